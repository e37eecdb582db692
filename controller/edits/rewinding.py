"""Keeps what a rewind needs to correct updating sinks, which still hold the later results.

The state behind those results goes along with the restored checkpoint, until a checkpoint of the
new lineage holds their retraction.
"""

import itertools
from collections.abc import Sequence

from zlib_ng.zlib_ng import crc32

from tailrace.controller.edits.corrections import after_rewind, held_routes
from tailrace.controller.edits.migration import (
    SUPERSEDED,
    match_checkpoint,
    match_superseded,
    renamed,
)
from tailrace.controller.edits.plan_graph import PlanGraph
from tailrace.dataflow.plan.queries import plan_of_state
from tailrace.dataflow.storage.folder import Folder
from tailrace.protos.checkpoint_pb2 import Manifest, StateSnapshot
from tailrace.protos.plan_pb2 import Plan


def superseding(restored: Manifest, latest: Manifest, source: Folder, target: Folder) -> Manifest:
    """`restored`, with the state of `latest` that sinks hold, whose files are copied."""
    plan, states = _held_by_sinks(latest)
    # Damage may be the reason for the rewind, and must not stand in its way.
    if not states or restored.checkpoint == latest.checkpoint or not _copy(states, source, target):
        return restored
    rewound = Manifest.FromString(restored.SerializeToString())
    rewound.earlier_plan.CopyFrom(plan_of_state(restored))
    rewound.earlier_plan.superseded.CopyFrom(plan)
    del rewound.snapshot.states[:]
    own = [each for each in restored.snapshot.states if not each.state_name.startswith(SUPERSEDED)]
    rewound.snapshot.states.extend([*own, *states])
    return rewound


def corrected_tables(restored: Manifest, latest: Manifest, plan: Plan) -> set[str]:
    """The sinks that a rewind takes back to what `restored` gives."""
    matching = match_checkpoint(restored, plan)
    superseded = match_superseded(_held_by_sinks(latest)[0], plan)
    corrections = (after_rewind(matching, superseded, sink) for sink in matching.new.sinks)
    return {each.node.sink.table.name for each in corrections if each and each.retracted}


def _held_by_sinks(latest: Manifest) -> tuple[Plan, list[StateSnapshot]]:
    plan, states = plan_of_state(latest), latest.snapshot.states
    if plan.HasField("superseded"):  # Nothing has run since the last rewind.
        return plan.superseded, [each for each in states if each.state_name.startswith(SUPERSEDED)]
    graph = PlanGraph(plan)
    names = {route.root.state.name for sink in graph.sinks for route in held_routes(graph, sink)}
    return plan, [renamed(s, SUPERSEDED + s.state_name) for s in states if s.state_name in names]


def _copy(states: Sequence[StateSnapshot], source: Folder, target: Folder) -> bool:
    """False if a file is missing or damaged."""
    runs = sorted((run for each in states for run in each.runs), key=lambda run: run.file)
    for name, own in itertools.groupby(runs, key=lambda run: run.file):
        content = memoryview(source.read(name) or b"")
        if any(crc32(content[run.offset :][: run.length]) != run.crc32 for run in own):
            return False
        target.write(name, [content])
    return True
