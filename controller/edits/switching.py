"""Joins a backfill's last checkpoint to the pipeline's, both being at the same positions.

The result serves either version. The new one takes its state from the backfill's nodes, and
corrects its sinks from the earlier ones. The old one would still find all that it had.
"""

from collections.abc import Iterator, Mapping

from tailrace.controller.edits.migration import renamed
from tailrace.dataflow.plan.queries import plan_of_state
from tailrace.protos.checkpoint_pb2 import Manifest, SourceSnapshot
from tailrace.protos.plan_pb2 import Plan


def with_backfill(earlier: Plan, backfill: Plan, backfill_id: str) -> tuple[Plan, dict[str, str]]:
    """Add a backfill's nodes to the plan of a checkpoint's state.

    Also returns the new names of the earlier states that must make way for the backfill's.
    """
    plan, names = Plan.FromString(earlier.SerializeToString()), {}
    plan.backfill.CopyFrom(Plan.Backfill(id=backfill_id, udf_files=backfill.udf_files))
    taken = {node.state.name for node in backfill.nodes} - {""}
    copied = {node.state.spec.copied_table for node in backfill.nodes} - {""}
    spooled = {node.spool.sink for node in backfill.nodes} - {""}
    for node in plan.nodes:
        node.is_backfilled = False
        is_behind = node.state.spec.copied_table in copied
        if is_behind or node.state.name in taken:
            names[node.state.name] = f"replaced-{backfill_id}-{node.state.name}"
            node.state.name = names[node.state.name]
        if is_behind:  # The source goes on from a later place, so no plan may take this copy.
            node.state.unfiltered_fingerprint = node.state.name
        if node.spool.sink in spooled:
            node.spool.ClearField("sink")
    for node in backfill.nodes:
        plan.nodes.append(node)
        added = plan.nodes[-1]
        added.id, added.is_backfilled = f"{node.id}_{backfill_id}", True
        for edge in added.inputs:
            edge.node += f"_{backfill_id}"
    return plan, names


def switched(latest: Manifest, backfilled: Manifest, backfill_id: str) -> Manifest:
    """The pipeline's latest checkpoint, with the backfill's state and positions."""
    manifest = Manifest.FromString(latest.SerializeToString())
    earlier, names = with_backfill(plan_of_state(latest), backfilled.plan, backfill_id)
    manifest.earlier_plan.CopyFrom(earlier)
    snapshot = manifest.snapshot
    del snapshot.states[:]
    snapshot.states.extend(
        renamed(each, names.get(each.state_name, each.state_name))
        for each in latest.snapshot.states
    )
    snapshot.states.extend(backfilled.snapshot.states)
    sources = [node.source for node in backfilled.plan.nodes if node.HasField("source")]
    replayed = {each.state_name: each.is_replayed for each in sources}
    del snapshot.sources[:]
    snapshot.sources.extend(p for p in latest.snapshot.sources if p.state_name not in replayed)
    snapshot.sources.extend(_positions(latest, backfilled, replayed))
    new = {each.table.name for each in sources if not each.is_replayed}
    snapshot.counts.extend(each for each in backfilled.snapshot.counts if each.table in new)
    return manifest


def _positions(
    latest: Manifest, backfilled: Manifest, replayed: Mapping[str, bool]
) -> Iterator[SourceSnapshot]:
    """The backfill's positions, which fit the input as it is now, for the pipeline's splits."""
    ends = {(p.state_name, s.id): s for p in latest.snapshot.sources for s in p.splits}
    for part in backfilled.snapshot.sources:
        own = SourceSnapshot.FromString(part.SerializeToString())
        if replayed[part.state_name]:
            del own.splits[:]
            for split in part.splits:
                if end := ends.get((part.state_name, split.id)):
                    # One that had no history left was only set aside.
                    own.splits.append(split if split.finished == end.finished else end)
        yield own
