"""The checkpoint coordinator of one running attempt. It takes one checkpoint at a time.

    Waiting -> Numbering -> Collecting -> Publishing -> Committing -> Waiting, or Halted
                                |
                                +-> aborted: Waiting

An aborted checkpoint loses nothing: workers put its tickets into the next one.

Sources may let rows gather between checkpoints. Waiting then ends with a ReadNow, so that the
watermarks of those rows are announced ahead of the barrier, and close their windows in time for it.
"""

import math
from dataclasses import dataclass, replace

from tailrace.controller.protocol import events
from tailrace.controller.protocol.instructions import (
    CleanUp,
    Instruction,
    Log,
    MarkCommitted,
    MarkComplete,
    TakeNumber,
    WriteManifest,
    send_to_all,
)
from tailrace.controller.protocol.records import Settings
from tailrace.dataflow.plan.counts import total_counts
from tailrace.protos.checkpoint_pb2 import Manifest, Snapshot
from tailrace.protos.control_pb2 import Barrier, Commit, Order, ReadNow

TIMEOUT_SECONDS = 600.0
MAX_ABORTS_IN_A_ROW = 3
# A source that is slower to obey is busy, and so has let nothing gather.
READ_NOW_SECONDS = 0.5


@dataclass(frozen=True)
class Waiting:
    """The phase between two checkpoints."""

    since: float
    read_now_at: float | None = None
    read_now_count: int = 0


@dataclass(frozen=True)
class Numbering:
    """The phase in which the metadata database gives the checkpoint its number."""


@dataclass(frozen=True)
class Collecting:
    """The phase in which barriers flow, and the workers in `waiting` have yet to save."""

    checkpoint: int
    is_final: bool
    waiting: frozenset[str]
    parts: tuple[Snapshot, ...] = ()


@dataclass(frozen=True)
class Publishing:
    """The phase in which the manifest is written, and then marked complete."""

    manifest: Manifest
    is_final: bool


@dataclass(frozen=True)
class Committing:
    """The phase in which the sinks of the workers in `waiting` commit their tickets."""

    checkpoint: int
    is_final: bool
    waiting: frozenset[str]


@dataclass(frozen=True)
class Halted:
    """The last phase of an attempt whose final checkpoint is committed."""


@dataclass(frozen=True)
class GaveUp:
    """The last phase of an attempt whose checkpoints keep failing or timing out."""

    reason: str


Phase = Waiting | Numbering | Collecting | Publishing | Committing | Halted | GaveUp


@dataclass(frozen=True)
class Coordinator:
    """The state of an attempt's checkpoint coordinator."""

    attempt: int
    workers: tuple[str, ...]
    start: Manifest
    """The checkpoint that this attempt started from, with this attempt's plan."""
    latest: Manifest
    settings: Settings
    phase: Phase
    phase_deadline: float = math.inf
    halting: bool = False
    """The next checkpoint starts as soon as it can, and is the last."""
    closes_windows: bool = False
    is_hurried: bool = False
    aborts: int = 0
    read_now_ordered: int = 0
    read_now_obeyed: int | None = None
    """The latest that all sources have obeyed. None if they need none."""
    idle_splits_lag: bool = False
    """Whether some have yet to follow the others, which takes a poll, and so a second ReadNow."""

    @property
    def deadline(self) -> float:
        if isinstance(self.phase, Waiting) and self.phase.read_now_at is not None:
            is_obeyed = self.read_now_obeyed == self.read_now_ordered
            return self.phase.read_now_at + (0 if is_obeyed else READ_NOW_SECONDS)
        if isinstance(self.phase, Waiting):
            is_due = self.halting or self.is_hurried
            return self.phase.since + (0 if is_due else self.settings.checkpoint_interval)
        return self.phase_deadline


Step = tuple[Coordinator, list[Instruction]]


def step(state: Coordinator, event: events.Event, now: float) -> Step:
    """Advance the checkpoint by one event, and act on its deadline if that has passed."""
    state, instructions = _react(state, event, now)
    if now >= state.deadline:
        state, overdue = _on_deadline(state, now)
        instructions += overdue
    return state, instructions


def _react(state: Coordinator, event: events.Event, now: float) -> Step:
    attempt, workers = state.attempt, state.workers
    match state.phase, event:
        case _, events.Reported(report=report) if report.HasField("sink_full"):
            return replace(state, is_hurried=True), []
        case Numbering(), events.Numbered(checkpoint=checkpoint):
            barrier = Barrier(
                checkpoint=checkpoint, halt=state.halting, close_windows=state.closes_windows
            )
            collecting = Collecting(checkpoint, state.halting, frozenset(workers))
            orders = send_to_all(workers, Order(attempt=attempt, barrier=barrier))
            return enter(state, collecting, now), orders
        case Collecting() as phase, events.Reported() as reported:
            return collect(state, phase, reported, now)
        case Publishing(manifest), events.ManifestWritten(checkpoint=n) if n == manifest.checkpoint:
            return state, [MarkComplete(attempt, manifest, state.settings.checkpoint_url)]
        case Publishing(manifest, is_final), events.MarkedComplete(checkpoint=n) if (
            n == manifest.checkpoint
        ):
            # Only now may rows become visible: until here, a crash would have replayed them.
            state = replace(state, latest=manifest, aborts=0)
            orders = send_to_all(workers, Order(attempt=attempt, commit=Commit(checkpoint=n)))
            return enter(state, Committing(n, is_final, frozenset(workers)), now), orders
        case Committing(n, _, waiting) as phase, events.Reported(worker=worker, report=report) if (
            report.HasField("committed") and report.committed.checkpoint == n and worker in waiting
        ):
            phase = replace(phase, waiting=waiting - {worker})
            return replace(state, phase=phase), [] if phase.waiting else [MarkCommitted(attempt, n)]
        case Committing(), events.Reported(report=report) if report.HasField("still_committing"):
            return enter(state, state.phase, now), []
        case Committing(n, is_final), events.MarkedCommitted(checkpoint=marked) if marked == n:
            state = enter(state, Halted() if is_final else Waiting(now), now)
            return state, [CleanUp(state.settings.keep_checkpoints)]
    return state, []


def collect(state: Coordinator, phase: Collecting, event: events.Reported, now: float) -> Step:
    """Take one worker's report on a checkpoint. After the last, write the manifest."""
    report = event.report
    if report.HasField("save_failed") and report.save_failed.checkpoint == phase.checkpoint:
        return _abort(state, report.save_failed.message, now)
    is_awaited = report.saved.checkpoint == phase.checkpoint and event.worker in phase.waiting
    if not (report.HasField("saved") and is_awaited):
        return state, []
    parts = (*phase.parts, report.saved.snapshot)
    if waiting := phase.waiting - {event.worker}:
        return replace(state, phase=replace(phase, waiting=waiting, parts=parts)), []
    manifest = _manifest(state, phase.checkpoint, parts)
    publishing = Publishing(manifest, phase.is_final)
    write = WriteManifest(state.attempt, manifest, state.settings.checkpoint_url)
    return enter(state, publishing, now), [write]


def _manifest(state: Coordinator, checkpoint: int, parts: tuple[Snapshot, ...]) -> Manifest:
    manifest = Manifest(
        checkpoint=checkpoint,
        attempt=state.attempt,
        lineage=state.start.lineage,
        plan=state.start.plan,
    )
    for part in parts:
        manifest.snapshot.MergeFrom(part)
    counts = total_counts([*state.start.snapshot.counts, *manifest.snapshot.counts])
    del manifest.snapshot.counts[:]
    manifest.snapshot.counts.extend(counts)
    return manifest


def _on_deadline(state: Coordinator, now: float) -> Step:
    if isinstance(state.phase, Waiting):
        count = state.phase.read_now_count
        is_obeyed = state.read_now_obeyed == state.read_now_ordered
        is_first = count == 0 and state.read_now_obeyed is not None
        if is_first or (count == 1 and is_obeyed and state.idle_splits_lag):
            number, phase = state.read_now_ordered + 1, Waiting(state.phase.since, now, count + 1)
            state = replace(state, phase=phase, read_now_ordered=number)
            order = Order(attempt=state.attempt, read_now=ReadNow(number=number))
            return state, send_to_all(state.workers, order)
        state = enter(replace(state, is_hurried=False), Numbering(), now)
        return state, [TakeNumber(state.attempt)]
    reason = f"Waited {TIMEOUT_SECONDS:.0f} s for {waiting_for(state)}."
    if isinstance(state.phase, Collecting):
        return _abort(state, reason, now)
    return enter(state, GaveUp(reason), now), []


def _abort(state: Coordinator, reason: str, now: float) -> Step:
    state = replace(state, aborts=state.aborts + 1)
    if state.aborts < MAX_ABORTS_IN_A_ROW:
        return enter(state, Waiting(now), now), [Log("warning", f"A checkpoint failed. {reason}")]
    return enter(state, GaveUp(f"{state.aborts} checkpoints in a row failed. {reason}"), now), []


def enter(state: Coordinator, phase: Phase, now: float) -> Coordinator:
    """Move to a phase, and set its deadline."""
    is_over = isinstance(phase, Halted | GaveUp)
    deadline = math.inf if is_over else now + TIMEOUT_SECONDS
    return replace(state, phase=phase, phase_deadline=deadline)


def waiting_for(state: Coordinator) -> str | None:
    """Say what the checkpoint is waiting for, in words for a status."""
    match state.phase:
        case Waiting() if state.halting:
            return "the sources to read the rows that are waiting"
        case Numbering():
            return "the metadata database to number a checkpoint"
        case Collecting(checkpoint, _, waiting):
            return f"{', '.join(sorted(waiting))} to save checkpoint {checkpoint}"
        case Publishing(manifest):
            return f"storage to record checkpoint {manifest.checkpoint}"
        case Committing(checkpoint, _, waiting):
            who = ", ".join(sorted(waiting)) or "the metadata database"
            return f"{who} to commit checkpoint {checkpoint}"
    return None
