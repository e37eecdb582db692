"""An attempt whose sources are reading: its tables, its checkpoints and how it ends."""

import enum
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tailrace.controller.protocol import coordinator, tables
from tailrace.controller.protocol.coordinator import (
    Collecting,
    Committing,
    Coordinator,
    Numbering,
    Phase,
    Waiting,
)
from tailrace.controller.protocol.events import Event, Reported
from tailrace.controller.protocol.instructions import Instruction, Send, send_to_all
from tailrace.controller.protocol.records import Settings
from tailrace.controller.protocol.startup import Startup
from tailrace.controller.protocol.tables import Table
from tailrace.controller.protocol.targets import Target
from tailrace.dataflow.plan.queries import sources_behind, sources_cut_off
from tailrace.dataflow.times import END
from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.protos.control_pb2 import AddSplits, Begin, Deploy, Order, SourceProgress
from tailrace.protos.plan_pb2 import Plan
from tailrace.workflows.definition import CONNECTOR

# A source that is slow to answer may well be healthy.
OPENING_SECONDS = 5.0


class Ending(enum.Enum):
    """Why an attempt's next checkpoint is its last."""

    HALT = enum.auto()
    """The controller has ordered it, for a stop, a restart, a rescale or an update."""
    END_OF_INPUT = enum.auto()
    CAUGHT_UP = enum.auto()
    """A scheduled run has read what was new. Its windows stay open."""


@dataclass(frozen=True)
class WorkflowInputs:
    """Tracks which workflows, named in lower case, have had all their input.

    Until then, a workflow's table of completed instances cannot end. Events become instances when a
    checkpoint commits. So once a workflow's sources have ended, it needs one more checkpoint, which
    begins after that and does not wait for the interval.
    """

    sources: Mapping[str, set[str]] = field(default_factory=dict)
    """The state names of each workflow's sources."""
    ended_at_barrier: frozenset[str] = frozenset()
    """The workflows whose sources had ended when the latest barrier was sent."""
    complete: frozenset[str] = frozenset()
    """Those whose events have all become instances."""

    @classmethod
    def of(cls, plan: Plan) -> "WorkflowInputs":
        sinks = [node for node in plan.nodes if node.sink.table.connector == CONNECTOR]
        return cls({node.sink.table.name.lower(): sources_behind(plan, node) for node in sinks})

    def needs_checkpoint(self, tables: Mapping[str, Table]) -> bool:
        return bool(self._exhausted(tables) - self.complete)

    def after(self, before: Phase, now: Phase, tables: Mapping[str, Table]) -> "WorkflowInputs":
        if isinstance(before, Numbering) and isinstance(now, Collecting):
            return replace(self, ended_at_barrier=self._exhausted(tables))
        if isinstance(before, Committing) and not isinstance(now, Committing):
            return replace(self, complete=self.ended_at_barrier)
        return self

    def _exhausted(self, tables: Mapping[str, Table]) -> frozenset[str]:
        sources = self.sources.items()
        return frozenset(name for name, each in sources if all(tables[t].ended for t in each))


@dataclass(frozen=True)
class Execution:
    """The state of an attempt that is running."""

    slots: tuple[Deploy.Slot, ...]
    tables: Mapping[str, Table]
    checkpoints: Coordinator
    readers: Mapping[str, tuple[str, ...]]
    """By a source's state name, the worker of each task that reads it."""
    is_scheduled: bool = False
    ending: Ending | None = None
    workflows: WorkflowInputs = field(default_factory=WorkflowInputs)
    full_limits: frozenset[str] = frozenset()
    """The ids of a bare SELECT's Limit nodes that have all their rows."""
    cut_off: frozenset[str] = frozenset()
    """The state names of the sources whose rows can no longer pass those."""
    opening_until: float | None = None
    """Set until every source has read from its restored position, which it may yet refuse."""
    target: Target | None = None
    """Set if it is a backfill's. It then ends only at a final target."""

    def has_reached(self, target: Target) -> bool:
        """Whether a backfill is at this target, and has caught up with the tables that are new."""
        return self.target == target and all(t.has_caught_up for t in self.tables.values())

    @property
    def attempt(self) -> int:
        return self.checkpoints.attempt

    @property
    def workers(self) -> tuple[str, ...]:
        return self.checkpoints.workers

    @property
    def deadline(self) -> float:
        clocks = [] if self.ending else [table.deadline for table in self.tables.values()]
        return min([self.checkpoints.deadline, self.opening_until or math.inf, *clocks])


Step = tuple[Execution, list[Instruction]]


def begin(ready: Startup, now: float, target: Target | None = None) -> Step:
    """Start an attempt that is deployed: assign its splits, and tell its sources to read."""
    assert ready.checkpoint is not None and ready.snapshot is not None
    start = Manifest(lineage=ready.job.lineage, plan=ready.job.plan, snapshot=ready.snapshot)
    checkpoints = Coordinator(
        ready.attempt, ready.workers, start, ready.checkpoint, ready.settings, Waiting(now)
    )
    state = Execution(
        ready.slots, {}, checkpoints, ready.readers, ready.settings.schedule is not None
    )
    workflows = WorkflowInputs.of(ready.job.plan)
    state = replace(state, workflows=workflows, opening_until=now + OPENING_SECONDS)
    state = _with_full_limits(state)
    instructions: list[Instruction] = []
    sources = [node.source for node in ready.job.plan.nodes if node.HasField("source")]
    for index, spec in enumerate(sources):
        table, assigned = tables.restore(
            spec,
            ready.snapshot.sources,
            parallelism=len(ready.readers[spec.state_name]),
            first_subtask=index,
            keep_open=ready.settings.keep_open or state.is_scheduled,
            target=target.tables.get(spec.state_name) if target else None,
        )
        state = _with_table(state, table)
        instructions += _send_splits(state, assigned) + _announce(state, table)
    state, ends = aim(state, target)
    order = Order(attempt=state.attempt, begin=Begin())
    return state, instructions + ends + send_to_all(state.workers, order)


def aim(state: Execution, target: Target | None) -> Step:
    """Have a backfill read on to a later target."""
    if target is None or target is state.target or state.ending:
        return state, []
    instructions: list[Instruction] = []
    for name, own in target.tables.items():
        table = state.tables[name]
        before, has_ended = table.target, table.progress.watermark_us == END
        if before and before.ends != own.ends and (has_ended or own.reopens(before)):
            return end(state, Ending.HALT), instructions  # Only a new attempt reads after the end.
        if table.target is not own:
            table, ends, assigned = tables.aim(table, own)
            state = _with_table(state, table)
            instructions += send_to_all(
                state.workers, Order(attempt=state.attempt, read_up_to=ends)
            )
            instructions += _send_splits(state, assigned)
    return replace(state, target=target), instructions


def end(state: Execution, ending: Ending, *, closes_windows: bool = False) -> Execution:
    """Make the next checkpoint the last. The first reason for ending stands."""
    if state.ending is not None:
        return state
    halting = replace(state.checkpoints, halting=True, closes_windows=closes_windows)
    return replace(state, checkpoints=halting, ending=ending)


def halt(state: Execution) -> Execution:
    """Like `end`, but running out of input no longer finishes the pipeline or its scheduled run."""
    if state.ending in (Ending.END_OF_INPUT, Ending.CAUGHT_UP):
        state = replace(state, ending=None)
    return end(state, Ending.HALT)


def hurry(state: Execution) -> Execution:
    """Start the next checkpoint as soon as the one in progress, if any, is over."""
    return replace(state, checkpoints=replace(state.checkpoints, is_hurried=True))


def step(state: Execution, event: Event, settings: Settings, now: float) -> Step:
    """Advance a running attempt by one event."""
    instructions: list[Instruction] = []
    # Once ending, time stands still: a window closed behind the last barrier is never committed.
    if state.ending is None:
        state, instructions = _follow_tables(state, event, now)
        if state.target:
            if state.target.is_final and state.has_reached(state.target):
                state = end(state, Ending.END_OF_INPUT)
        elif state.is_scheduled and all(table.has_caught_up for table in state.tables.values()):
            state = end(state, Ending.CAUGHT_UP)
        elif all(table.ended for table in state.tables.values()):
            state = end(state, Ending.END_OF_INPUT)
        elif all(table.ended or name in state.cut_off for name, table in state.tables.items()):
            state = end(state, Ending.END_OF_INPUT, closes_windows=True)
    elif isinstance(state.checkpoints.phase, Waiting):  # The last barrier awaits a ReadNow.
        answers = [each for each in _progress_in(event) if each.HasField("read_now")]
        state, instructions = _advance(state, _recorded(state, answers), now)
    if state.opening_until is not None and (
        now >= state.opening_until or not any(each.is_opening for each in state.tables.values())
    ):
        state = replace(state, opening_until=None)
    obeyed = min((n for table in state.tables.values() for n in table.read_nows), default=None)
    lags = any(table.idle_splits_lag for table in state.tables.values())
    checkpoints = replace(
        state.checkpoints, settings=settings, read_now_obeyed=obeyed, idle_splits_lag=lags
    )
    checkpoints, more = coordinator.step(checkpoints, event, now)
    workflows = state.workflows.after(state.checkpoints.phase, checkpoints.phase, state.tables)
    state = replace(state, checkpoints=checkpoints, workflows=workflows)
    if isinstance(checkpoints.phase, Waiting) and workflows.needs_checkpoint(state.tables):
        state = hurry(state)
    return state, instructions + more


def _follow_tables(state: Execution, event: Event, now: float) -> Step:
    instructions: list[Instruction] = []
    changed = {name: table for name, table in state.tables.items() if now >= table.deadline}
    changed |= _recorded(state, _progress_in(event))
    if isinstance(event, Reported) and event.report.HasField("splits_found"):
        found = event.report.splits_found
        changed[found.state_name], assigned = tables.assign(
            state.tables[found.state_name], found.splits
        )
        instructions += _send_splits(state, assigned)
    elif isinstance(event, Reported) and event.report.HasField("splits_obsolete"):
        gone = event.report.splits_obsolete
        changed[gone.state_name] = tables.forget(state.tables[gone.state_name], gone.ids)
        instructions += send_to_all(state.workers, Order(attempt=state.attempt, drop_splits=gone))
    elif isinstance(event, Reported) and event.report.HasField("limit_reached"):
        state = _with_full_limits(state, event.report.limit_reached)
    state, announcements = _advance(state, changed, now)
    return state, instructions + announcements


def _with_full_limits(state: Execution, *node_ids: str) -> Execution:
    full = state.full_limits.union(node_ids)
    cut_off = sources_cut_off(state.checkpoints.latest.plan, full)
    return replace(state, full_limits=full, cut_off=frozenset(cut_off))


def _progress_in(event: Event) -> Sequence[SourceProgress]:
    return event.report.progress.sources if isinstance(event, Reported) else ()


def _recorded(state: Execution, reports: Iterable[SourceProgress]) -> dict[str, Table]:
    changed: dict[str, Table] = {}
    for report in reports:
        name = report.state_name
        changed[name] = tables.record(changed.get(name, state.tables[name]), report)
    return changed


def _advance(state: Execution, changed: Mapping[str, Table], now: float) -> Step:
    instructions: list[Instruction] = []
    for table in changed.values():
        advanced = tables.advance(table, now)
        state = _with_table(state, advanced)
        if advanced.progress != table.progress:
            instructions += _announce(state, advanced)
    return state, instructions


def _with_table(state: Execution, table: Table) -> Execution:
    return replace(state, tables={**state.tables, table.spec.state_name: table})


def _send_splits(state: Execution, assigned: Iterable[AddSplits]) -> list[Instruction]:
    orders = ((each, Order(attempt=state.attempt, add_splits=each)) for each in assigned)
    return [Send(state.readers[each.state_name][each.subtask], order) for each, order in orders]


def _announce(state: Execution, table: Table) -> list[Instruction]:
    return send_to_all(state.workers, Order(attempt=state.attempt, table_progress=table.progress))
