"""A worker's resources, and how many tasks run each chain of a plan on which slots.

A task is a thread. More of them than cores only cut batches into smaller pieces, unless they spend
their time waiting. So a chain that only computes gets fewer tasks than there are slots, and each
task does the work of several subtasks.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tailrace.dataflow.plan.queries import chains_of, lookup_of
from tailrace.protos.control_pb2 import ConnectorTraits, Deploy, Reservation
from tailrace.protos.plan_pb2 import Node, Plan

# Even a chain that only computes waits for the disk now and then.
_FEWEST_THREADS = 4


@dataclass(frozen=True)
class Resources:
    """Slots and memory. As with a Counter, `|` is the larger of each, and `&` the smaller."""

    slots: int
    memory_bytes: int

    @classmethod
    def of(cls, reserved: Reservation) -> "Resources":
        return cls(reserved.slots, reserved.memory_bytes)

    def as_reservation(self) -> Reservation:
        return Reservation(slots=self.slots, memory_bytes=self.memory_bytes)

    def covers(self, other: "Resources") -> bool:
        return self.slots >= other.slots and self.memory_bytes >= other.memory_bytes

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(self.slots + other.slots, self.memory_bytes + other.memory_bytes)

    def __sub__(self, other: "Resources") -> "Resources":
        return Resources(self.slots - other.slots, self.memory_bytes - other.memory_bytes)

    def __or__(self, other: "Resources") -> "Resources":
        return Resources(max(self.slots, other.slots), max(self.memory_bytes, other.memory_bytes))

    def __and__(self, other: "Resources") -> "Resources":
        return Resources(min(self.slots, other.slots), min(self.memory_bytes, other.memory_bytes))


NO_RESOURCES = Resources(0, 0)


def slots_of_tasks(
    chain: Sequence[Node], slots: Sequence[Deploy.Slot], traits: ConnectorTraits
) -> Sequence[Deploy.Slot]:
    """The slot of each of a chain's tasks. Workers keep their shares of the work."""
    inputs = chain[0].inputs
    if inputs and not inputs[0].keys:  # It gathers all rows in one place.
        return slots[:1]
    if any(_waits(node, traits) for node in chain):
        return slots
    counts = Counter(slot.worker for slot in slots)
    slots_per_task = max(
        math.ceil(counts[slot.worker] / max(slot.cores, _FEWEST_THREADS)) for slot in slots
    )
    seen: Counter[str] = Counter()
    chosen = []
    for slot in slots:
        if seen[slot.worker] % slots_per_task == 0:
            chosen.append(slot)
        seen[slot.worker] += 1
    return chosen


def readers_of(
    plan: Plan, slots: Sequence[Deploy.Slot], traits: ConnectorTraits
) -> dict[str, tuple[str, ...]]:
    """Map each source's state name to the worker of each task that reads it."""
    return {
        chain[0].source.state_name: tuple(s.worker for s in slots_of_tasks(chain, slots, traits))
        for chain in chains_of(plan).values()
        if chain[0].HasField("source")
    }


def feeds_waiting_step(plan: Plan, node: Node, traits: ConnectorTraits) -> bool:
    """Whether a node's rows reach a step that waits on something outside, such as a UDF."""
    reached = {node.id}
    for each in plan.nodes:
        if any(edge.node in reached for edge in each.inputs):
            if _waits(each, traits):
                return True
            reached.add(each.id)
    return False


def _waits(node: Node, traits: ConnectorTraits) -> bool:
    match node.WhichOneof("operator"):
        case "source":
            return node.source.state_name in traits.blocking_sources
        case "sink":
            return node.sink.table.name in traits.early_sinks
        case "python_call":
            return True
    return lookup_of(node) is not None
