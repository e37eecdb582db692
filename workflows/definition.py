"""A workflow's definition, as CREATE WORKFLOW gives it and a plan holds it."""

from collections.abc import Mapping
from functools import cached_property, lru_cache
from graphlib import TopologicalSorter

from pydantic import BaseModel, ConfigDict

from tailrace.protos.plan_pb2 import Plan

CONNECTOR = "_workflow"
DEFINITION_OPTION = "definition"

_LONGEST_BACKOFF_SECONDS = 300.0
_TASKS_AT_A_TIME = 20_000


class Stage(BaseModel):
    """One stage of a workflow, and the stages that it waits for."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str
    after: tuple[str, ...] = ()
    """Keys of other stages."""


class Definition(BaseModel):
    """A workflow's stages and limits.

    Plans and the database store it as JSON, so it only ever gains fields, with defaults.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str
    triggers: tuple[str, ...]
    stages: Mapping[str, Stage]
    """By key, which is the name in lower case."""
    max_parallel: int
    max_backlog: int
    max_attempts: int
    backoff_seconds: float
    lease_seconds: float

    @cached_property
    def ancestors(self) -> dict[str, frozenset[str]]:
        found: dict[str, frozenset[str]] = {}
        graph = {key: stage.after for key, stage in self.stages.items()}
        for key in TopologicalSorter(graph).static_order():
            found[key] = frozenset(graph[key]).union(*(found[each] for each in graph[key]))
        return found

    @property
    def suspect_expiries(self) -> int:
        """How many expired leases in a row suggest that a task kills its consumers."""
        return 2 if self.max_attempts > 2 else 1

    @property
    def instances_at_a_time(self) -> int:
        """How many instances one transaction loads, each with all its tasks."""
        return _TASKS_AT_A_TIME // len(self.stages)

    def describe_stages(self) -> str:
        def describe(stage: Stage) -> str:
            after = " and ".join(self.stages[key].name for key in stage.after)
            return f"{stage.name} after {after}" if after else stage.name

        return ", ".join(map(describe, self.stages.values()))

    def backoff(self, failures: int) -> float:
        doubled: float = self.backoff_seconds * 2 ** min(failures - 1, 30)
        return min(doubled, max(self.backoff_seconds, _LONGEST_BACKOFF_SECONDS))


@lru_cache(maxsize=1024)
def parse_definition(text: str) -> Definition:
    """Parse a definition's JSON. Results are cached."""
    return Definition.model_validate_json(text)


def workflows_of(plan: Plan) -> dict[str, Definition]:
    """A plan's workflows, by name in lower case."""
    tables = [node.sink.table for node in plan.nodes if node.sink.table.connector == CONNECTOR]
    return {t.name.lower(): parse_definition(t.options[DEFINITION_OPTION]) for t in tables}


def lost_outputs(old: Plan, new: Plan) -> list[str]:
    """What running `new` would delete of the instances in flight."""
    kept, lost = workflows_of(new), []
    for key, workflow in workflows_of(old).items():
        if key not in kept:
            lost.append(f"the instances of workflow {workflow.name}")
            continue
        removed = [s.name for k, s in workflow.stages.items() if k not in kept[key].stages]
        lost += [f"the outputs of stage {name} of workflow {workflow.name}" for name in removed]
    return lost
