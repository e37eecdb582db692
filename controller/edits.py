"""What changed SQL would do to a checkpoint's state."""

from dataclasses import dataclass

from tailrace.dataflow.plans import state_names
from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.protos.plan_pb2 import Node, Plan


@dataclass(frozen=True)
class Edit:
    plan: Plan
    """The plan to run."""
    kept: list[str]
    new: list[str]
    dropped: list[str]
    losses: list[str]
    """Those of the above that need --allow-state-loss, a line for each."""


def assess(before: Manifest | Plan, plan: Plan, *, keep_state: bool = False) -> Edit:
    """From a checkpoint, or from a plan any of whose tables may yet give a row."""
    old = before.plan if isinstance(before, Manifest) else before
    if isinstance(before, Manifest):
        losses = state_losses(before, plan)
    else:
        losses = live_state_losses(before, plan)
    had, has = (_state_behind(p, state_names(p)) for p in (old, plan))
    return Edit(
        plan,
        kept=[what for name, what in has.items() if name in had],
        new=[what for name, what in has.items() if name not in had],
        dropped=[what for name, what in had.items() if name not in has],
        losses=losses,
    )


def state_losses(checkpoint: Manifest, plan: Plan) -> list[str]:
    """A line for each piece of state that `plan` would drop, or start empty in mid-stream."""
    tables_read = {counts.table for counts in checkpoint.snapshot.counts if counts.read}
    started = {
        node.source.state_name
        for node in checkpoint.plan.nodes
        if node.HasField("source") and node.source.table.name in tables_read
    }
    return _losses(checkpoint.plan, plan, started)


def live_state_losses(running: Plan, plan: Plan) -> list[str]:
    """Likewise for a running plan, any of whose tables may give a row before it is replaced."""
    return _losses(running, plan, {node.source.state_name for node in running.nodes} - {""})


def describe_losses(name: str, losses: list[str]) -> str:
    listed = "".join(f"  - {loss}\n" for loss in losses)
    return (
        f"The SQL of the pipeline {name} has changed in a way that loses state. It\n{listed}"
        "Nothing was changed."
    )


def _losses(old: Plan, new: Plan, started: set[str]) -> list[str]:
    old_names, new_names = state_names(old), state_names(new)
    dropped, added = _state_behind(old, started), _state_behind(new, started)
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
        elif node.HasField("state"):
            described[node.state.name] = f"the state of [{node.state.description}]"
    return described
