"""A workflow's instances in a test: each completes at once, with the outputs that it gives."""

import json
from collections.abc import Mapping
from datetime import datetime, timedelta
from graphlib import TopologicalSorter
from typing import Any

import pyarrow as pa
from pydantic_core import to_jsonable_python

from tailrace.client.stage_task import StageTask
from tailrace.connectors.formats.value_text import json_objects
from tailrace.testing.doubles import METADATA_PREFIX
from tailrace.testing.errors import mistake, one_of
from tailrace.testing.values import Row, as_json
from tailrace.workflows.definition import Definition

Stages = Mapping[str, Mapping[str, Any]]
"""By workflow and stage: an output, or the function of a StageTask that returns one."""

_FIRST_INSTANCE_AT = datetime(2000, 1, 1)


def outputs_by_key(stages: Stages, workflows: Mapping[str, Definition]) -> Stages:
    found = {}
    for name, outputs in stages.items():
        key = one_of(name, workflows, "workflow")
        known, holder = workflows[key].stages, f"The workflow {name} has"
        found[key] = {one_of(stage, known, "stage", holder): outputs[stage] for stage in outputs}
    return found


def completed(
    workflow: Definition, outputs: Mapping[str, Any], events: pa.RecordBatch, earlier: int
) -> list[Row]:
    """Numbered in the order of their text, since writers commit in any."""
    if lacking := [stage.name for key, stage in workflow.stages.items() if key not in outputs]:
        raise mistake(
            f"An event started the workflow {workflow.name}, whose consumers a test does not "
            f"run. Give each stage's output, as in stages: {{{workflow.name}: "
            f"{{{', '.join(f'{name}: {{...}}' for name in lacking)}}}}}"
        )
    texts = sorted(json_objects(events).cast(pa.string()).to_pylist())
    return [_run(workflow, outputs, text, n) for n, text in enumerate(texts, earlier + 1)]


def _run(workflow: Definition, outputs: Mapping[str, Any], event: str, number: int) -> Row:
    stages, done = workflow.stages, dict[str, Any]()
    for key in TopologicalSorter({key: stages[key].after for key in stages}).static_order():
        if callable(output := outputs[key]):
            before = {
                stages[each].name: done[stages[each].name] for each in workflow.ancestors[key]
            }
            output = output(StageTask(f"{number}-{key}", str(number), 1, json.loads(event), before))
        done[stages[key].name] = to_jsonable_python(as_json(output))
    time = _FIRST_INSTANCE_AT + timedelta(seconds=number)
    row = {"instance_id": str(number), "event": event, "outputs": json.dumps(done)}
    return row | {"started_at": time, f"{METADATA_PREFIX}completed_at": time}
