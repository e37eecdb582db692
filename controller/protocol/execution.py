"""An attempt whose sources are reading: its tables, its checkpoints and how it ends."""

import enum
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from tailrace.controller.protocol import coordinator, tables
from tailrace.controller.protocol.coordinator import Coordinator, Waiting
from tailrace.controller.protocol.events import Event, Reported
from tailrace.controller.protocol.feedback import Feedback
from tailrace.controller.protocol.instructions import Instruction, Send, send_to_all
from tailrace.controller.protocol.records import Settings
from tailrace.controller.protocol.startup import Startup
from tailrace.controller.protocol.tables import Table
from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.protos.control_pb2 import AddSplits, Begin, Deploy, Order


class Ending(enum.Enum):
    HALT = enum.auto()
    """Sources stop at a barrier, and no window closes for it."""
    DRAIN = enum.auto()
    """Sources stop at a barrier, and every window closes before it."""
    END_OF_INPUT = enum.auto()
    CAUGHT_UP = enum.auto()
    """A scheduled run has read what was new. Its windows stay open."""


@dataclass(frozen=True)
class Execution:
    slots: tuple[Deploy.Slot, ...]
    tables: Mapping[str, Table]
    checkpoints: Coordinator
    is_scheduled: bool = False
    ending: Ending | None = None
    feedback: Feedback = field(default_factory=Feedback)

    @property
    def attempt(self) -> int:
        return self.checkpoints.attempt

    @property
    def workers(self) -> tuple[str, ...]:
        return self.checkpoints.workers

    @property
    def deadline(self) -> float:
        clocks = [] if self.ending else [table.deadline for table in self.tables.values()]
        return min([self.checkpoints.deadline, *clocks])


Step = tuple[Execution, list[Instruction]]


def begin(ready: Startup, now: float) -> Step:
    assert ready.checkpoint is not None and ready.snapshot is not None
    start = Manifest(lineage=ready.job.lineage, plan=ready.job.plan, snapshot=ready.snapshot)
    checkpoints = Coordinator(
        ready.attempt, ready.workers, start, ready.checkpoint, ready.settings, Waiting(now)
    )
    state = Execution(ready.slots, {}, checkpoints, ready.settings.schedule is not None)
    state = replace(state, feedback=Feedback.of(ready.job.plan))
    instructions: list[Instruction] = []
    sources = [node.source for node in ready.job.plan.nodes if node.HasField("source")]
    for index, spec in enumerate(sources):
        table, hands = tables.restore(
            spec,
            ready.snapshot.sources,
            parallelism=len(ready.slots),
            first_subtask=index,
            keep_open=ready.settings.keep_open or state.is_scheduled,
        )
        state = _with_table(state, table)
        instructions += _hand_out(state, hands) + _announce(state, table)
    return state, instructions + send_to_all(
        state.workers, Order(attempt=state.attempt, begin=Begin())
    )


def end(state: Execution, ending: Ending) -> Execution:
    """Make the next checkpoint the last. The first reason for ending stands."""
    if state.ending is not None:
        return state
    halting = replace(state.checkpoints, halting=True, closes_windows=ending is Ending.DRAIN)
    return replace(state, checkpoints=halting, ending=ending)


def halt(state: Execution) -> Execution:
    """As `end`, but running out of input no longer finishes the pipeline, or a run."""
    if state.ending in (Ending.END_OF_INPUT, Ending.CAUGHT_UP):
        state = replace(state, ending=None)
    return end(state, Ending.HALT)


def hurry(state: Execution) -> Execution:
    """Start the next checkpoint as soon as the one in progress, if any, is over."""
    return replace(state, checkpoints=replace(state.checkpoints, is_hurried=True))


def step(state: Execution, event: Event, settings: Settings, now: float) -> Step:
    instructions: list[Instruction] = []
    # Once ending, time stands still: a window closed behind the last barrier is never committed.
    if state.ending is None:
        state, instructions = _follow_tables(state, event, now)
        if state.is_scheduled and all(table.has_caught_up for table in state.tables.values()):
            state = end(state, Ending.CAUGHT_UP)
        elif all(table.ended for table in state.tables.values()):
            state = end(state, Ending.END_OF_INPUT)
    checkpoints, more = coordinator.step(replace(state.checkpoints, settings=settings), event, now)
    feedback = state.feedback.after(state.checkpoints.phase, checkpoints.phase, state.tables)
    state = replace(state, checkpoints=checkpoints, feedback=feedback)
    if isinstance(checkpoints.phase, Waiting) and feedback.needs_checkpoint(state.tables):
        state = hurry(state)
    return state, instructions + more


def _follow_tables(state: Execution, event: Event, now: float) -> Step:
    instructions: list[Instruction] = []
    changed = [table for table in state.tables.values() if now >= table.deadline]
    if isinstance(event, Reported) and event.report.HasField("source_progress"):
        progress = event.report.source_progress
        changed.append(tables.record(state.tables[progress.state_name], progress))
    elif isinstance(event, Reported) and event.report.HasField("splits_found"):
        found = event.report.splits_found
        table, hands = tables.deal(state.tables[found.state_name], found.splits)
        changed.append(table)
        instructions += _hand_out(state, hands)
    for table in changed:
        advanced = tables.advance(table, now)
        state = _with_table(state, advanced)
        if advanced.progress != table.progress:
            instructions += _announce(state, advanced)
    return state, instructions


def _with_table(state: Execution, table: Table) -> Execution:
    return replace(state, tables={**state.tables, table.spec.state_name: table})


def _hand_out(state: Execution, hands: Iterable[AddSplits]) -> list[Instruction]:
    return [
        Send(state.slots[hand.subtask].worker, Order(attempt=state.attempt, add_splits=hand))
        for hand in hands
    ]


def _announce(state: Execution, table: Table) -> list[Instruction]:
    return send_to_all(state.workers, Order(attempt=state.attempt, table_progress=table.progress))
