"""What changed SQL would do to a checkpoint's state."""

from tailrace.dataflow.plans import state_names
from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.protos.plan_pb2 import Node, Plan


def state_losses(checkpoint: Manifest, plan: Plan) -> list[str]:
    """A line for each piece of state that `plan` would drop, or start empty in mid-stream."""
    tables_read = {counts.table for counts in checkpoint.snapshot.counts if counts.read}
    started = {
        node.source.state_name
        for node in checkpoint.plan.nodes
        if node.HasField("source") and node.source.table.name in tables_read
    }
    old_names, new_names = state_names(checkpoint.plan), state_names(plan)
    dropped = _state_behind(checkpoint.plan, started)
    added = _state_behind(plan, started)
    return [
        *(f"drops {what}" for name, what in dropped.items() if name not in new_names),
        *(f"starts {what} empty" for name, what in added.items() if name not in old_names),
    ]


def _state_behind(plan: Plan, sources: set[str]) -> dict[str, str]:
    """Describe, by name, the state of these sources and of all that their rows reach."""
    reached: dict[str, Node] = {}
    for node in plan.nodes:
        if node.source.state_name in sources or any(edge.node in reached for edge in node.inputs):
            reached[node.id] = node
    described = {}
    for node in reached.values():
        if node.HasField("source"):
            described[node.source.state_name] = f"the read positions of {node.source.table.name}"
        elif node.HasField("window_aggregate"):
            aggregate = node.window_aggregate
            described[aggregate.state_name] = f"the state of [{aggregate.description}]"
    return described
