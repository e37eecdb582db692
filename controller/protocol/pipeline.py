"""A pipeline's state, what can be read off it, and the transitions that end an attempt."""

import enum
import math
from dataclasses import dataclass, field, replace

from tailrace.controller.protocol import coordinator, execution
from tailrace.controller.protocol.execution import Ending, Execution
from tailrace.controller.protocol.instructions import (
    Claim,
    ForBackfill,
    Instruction,
    Log,
    ReadLatest,
    Release,
    Switch,
    send_to_all,
)
from tailrace.controller.protocol.placement import Placement
from tailrace.controller.protocol.records import (
    TERMINAL_STATUSES,
    Backfill,
    Cause,
    Intent,
    Record,
    Result,
    RowTotals,
    ScheduleState,
    Settings,
    Status,
)
from tailrace.controller.protocol.startup import Startup
from tailrace.controller.protocol.targets import Target
from tailrace.protos.control_pb2 import Cancel, Deploy, Failure, Order

STARTUP_TIMEOUT_SECONDS = 600.0
# How long a rescale, or a stop with a pending commit, waits for capacity that is not there.
PATIENCE_SECONDS = 5.0
# The time of day may be set, or the machine sleep, while a run is awaited.
CLOCK_CHECK_SECONDS = 60.0
_INTERRUPTION = "Its controller stopped, or lost its lease. The next run goes on from there."
HEALTHY_SECONDS = 60.0
FIRST_BACKOFF_SECONDS = 0.1
LONGEST_BACKOFF_SECONDS = 30.0


@dataclass(frozen=True)
class Capacity:
    """The slots that a pipeline has claimed, and the scheduler's answer."""

    claim: Claim = field(default_factory=Claim)
    slots: tuple[Deploy.Slot, ...] = ()
    lacking: str | None = None
    lacking_since: float = math.inf


@dataclass(frozen=True)
class Beginning:
    """An attempt that is still fencing off the earlier ones."""

    serial: int
    settings: Settings


@dataclass(frozen=True)
class Saving:
    """What the metadata database holds of a pipeline, and whether a save is under way."""

    stored: Record | None
    """None if in doubt, as after a failed save, which may or may not have been stored."""
    in_flight: bool = False
    retry_at: float = 0.0


class Stage(enum.Enum):
    """How far a backfill has got."""

    CATCHING_UP = enum.auto()
    HALTING = enum.auto()
    """The pipeline halts, and the backfill reads up to its last checkpoint."""
    SWITCHING = enum.auto()
    """The checkpoint with both states may have been stored, so there is no going back."""
    DELIVERING = enum.auto()
    """The new version has yet to commit its first checkpoint, which corrects the sinks."""


@dataclass(frozen=True)
class Backfilling:
    """What a controller knows of its pipeline's backfill. A new controller starts without it."""

    job: "Pipeline | None" = None
    """The pipeline that the backfill runs as."""
    stage: Stage = Stage.CATCHING_UP
    yields: bool = False
    """Whether the pipeline has given up its slots, since there are too few for both."""
    yield_changes_at: float = 0.0
    """Until then it does not give them up again, or take them back."""
    asked: ReadLatest | Switch | Release | None = None
    """The instruction whose outcome is awaited."""
    retry_at: float = 0.0
    trouble: str | None = None
    """Why that instruction last failed."""
    target_checkpoint: int = -1
    """The checkpoint at which it is switching."""
    round_count: int = 0
    round_began_at: float = 0.0
    last_round_seconds: float = math.inf
    awaits_checkpoints: bool = False
    """Whether a round is over, and both have been told to take a checkpoint."""


@dataclass(frozen=True)
class Pipeline:
    """The whole state of a pipeline in its controller. `record` is the part that is stored."""

    settings: Settings
    intent: Intent
    saving: Saving
    terminal_status: Status | None = None
    """Stopped, Finished or Failed. Only a command leaves these."""
    transient_status: Status = Status.SCHEDULING
    """Why the pipeline is between two attempts, when it is."""
    rescale_to: int | None = None
    """Becomes the parallelism once its capacity is ready."""
    restarts: int = 0
    error: str | None = None
    runs: ScheduleState = field(default_factory=ScheduleState)
    totals: RowTotals = field(default_factory=RowTotals)
    """The row counts of the latest checkpoint."""
    now: float = 0.0
    wall_time: float = 0.0
    has_pending_commit: bool = False
    """The latest checkpoint may be complete with its tickets not yet committed."""
    is_suspended: bool = False
    capacity: Capacity = field(default_factory=Capacity)
    placement: Placement = field(default_factory=Placement)
    attempt: Beginning | Startup | Execution | None = None
    attempt_since: float = 0.0
    attempts_begun: int = 0
    failures_in_a_row: int = 0
    retry_at: float = 0.0
    backfill: Backfill | None = None
    backfilling: Backfilling = field(default_factory=Backfilling)
    target: Target | None = None
    """Set if this is the job of another pipeline's backfill."""

    @classmethod
    def loaded(
        cls,
        record: Record,
        *,
        has_pending_commit: bool,
        totals: RowTotals | None = None,
        checkpointed_at: float = 0.0,
        lineage: str | None = None,
        switched_by: str | None = None,
    ) -> "Pipeline":
        """Build the state from a stored record. The next attempt fences off what ran before.

        `switched_by` is the id of the backfill whose switch made the latest checkpoint, if any did.
        """
        backfill = record.backfill
        is_switching = backfill and backfill.id == switched_by and backfill.outcome is None
        was_waiting = record.status in (Status.CREATED, Status.SCHEDULING, Status.WAITING)
        runs, totals = record.runs, totals or RowTotals()
        is_rewound = runs.lineage not in (None, lineage)
        if run := runs.open_run:
            reached = run.before if is_rewound else totals
            run = run.closed(
                Result.INTERRUPTED, checkpointed_at, reached, record.restarts, _INTERRUPTION
            )
            runs = replace(runs, run=run, asked=runs.asked or Cause.RECOVERY)
        if record.runs.open_run or is_rewound:
            runs = replace(runs, counted=totals, lineage=lineage)
        return cls(
            record.settings,
            record.intent,
            # A crash may have come between storing a run's end and listing it.
            Saving(None if runs.run else record),
            terminal_status=record.status if record.status in TERMINAL_STATUSES else None,
            transient_status=Status.SCHEDULING if was_waiting else Status.RECOVERING,
            rescale_to=record.rescale_to,
            restarts=record.restarts,
            error=record.error,
            runs=runs,
            totals=totals,
            has_pending_commit=has_pending_commit,
            backfill=backfill,
            backfilling=Backfilling(stage=Stage.SWITCHING if is_switching else Stage.CATCHING_UP),
        )

    @property
    def record(self) -> Record:
        observed = (self.status, self.rescale_to, self.restarts, self.error, self.runs)
        return Record(self.settings, self.intent, *observed, self.backfill)

    @property
    def is_terminal(self) -> bool:
        """Whether it is Stopped, Finished or Failed."""
        return self.terminal_status is not None

    @property
    def has_failed(self) -> bool:
        return self.terminal_status is Status.FAILED

    @property
    def active_backfill(self) -> Backfill | None:
        """Its backfill, unless that has switched, failed or been cancelled."""
        return self.backfill if self.backfill and self.backfill.outcome is None else None

    @property
    def stands_aside(self) -> bool:
        """Whether it neither runs nor holds slots until its backfill is over."""
        backfill = self.active_backfill
        is_wanted = backfill and (backfill.runs_alone or self.backfilling.yields)
        return bool(backfill and is_wanted and not backfill.is_paused)

    @property
    def is_held(self) -> bool:
        """Whether its backfill keeps it from running."""
        is_close = self.backfilling.stage in (Stage.HALTING, Stage.SWITCHING)
        return self.stands_aside or (is_close and self.active_backfill is not None)

    @property
    def is_idle(self) -> bool:
        """Whether it has no attempt and is storing nothing, and the same goes for its backfill."""
        job = self.backfilling.job
        is_busy = self.attempt or self.saving.in_flight or self.backfilling.asked
        return not is_busy and (job is None or job.is_idle)

    @property
    def is_between_runs(self) -> bool:
        """Whether it has a schedule and no open run. A stop recommits without a run."""
        is_scheduled = self.settings.schedule is not None
        return is_scheduled and self.intent is not Intent.STOP and not self.runs.open_run

    @property
    def cause_to_run(self) -> Cause | None:
        runs = self.runs
        if not self.is_between_runs:
            return None
        if runs.asked is not None:
            return runs.asked
        if self.intent is Intent.DRAIN:
            return Cause.DRAIN
        if runs.next_at is not None and runs.next_at <= self.wall_time:
            return Cause.SCHEDULE
        return Cause.RECOVERY if self.has_pending_commit or self.attempt else None

    @property
    def is_opening(self) -> bool:
        """Whether its sources have been told to read, and not all have shown that they can."""
        attempt = self.attempt
        return isinstance(attempt, Execution) and not attempt.ending and bool(attempt.opening_until)

    @property
    def status(self) -> Status:
        running = self.attempt if isinstance(self.attempt, Execution) else None
        if self.terminal_status is not None:
            return self.terminal_status
        if running and running.ending is Ending.END_OF_INPUT:
            return Status.FINISHING
        if self.intent is not Intent.RUN:
            return Status.STOPPING
        if self.rescale_to is not None:
            return Status.RESCALING
        if self.is_between_runs and self.cause_to_run is None:
            return Status.WAITING
        if self.is_held:
            return Status.RUNNING
        if running and running.ending in (None, Ending.CAUGHT_UP) and not self.is_opening:
            return Status.RUNNING
        if self.attempt is None and self.capacity.lacking and self.now >= self.retry_at:
            return Status.SCHEDULING
        return self.transient_status

    @property
    def is_stored(self) -> bool:
        """Whether a new controller would pursue the same as this one."""
        stored = self.saving.stored
        if stored is None or self.saving.in_flight:
            return False
        wanted = (self.settings, self.intent, self.rescale_to, self.runs, self.backfill)
        held = (stored.settings, stored.intent, stored.rescale_to, stored.runs, stored.backfill)
        return held == wanted

    @property
    def attempt_deadline(self) -> float:
        if isinstance(self.attempt, Execution):
            return self.attempt.deadline
        return math.inf if self.attempt is None else self.attempt_since + STARTUP_TIMEOUT_SECONDS

    @property
    def patience_deadline(self) -> float:
        return self.capacity.lacking_since + PATIENCE_SECONDS

    @property
    def deadline(self) -> float:
        """When a Tick is next needed."""
        waits = [
            self.retry_at,
            self.saving.retry_at,
            self.patience_deadline,
            self.placement.deadline,
            self.backfilling.retry_at,
            self.backfilling.yield_changes_at,
        ]
        if self.runs.next_at is not None and self.status is Status.WAITING:
            # A moment later, lest rounding leave the time of day just short of it.
            seconds = self.runs.next_at - self.wall_time + 0.001
            waits.append(self.now + min(seconds, CLOCK_CHECK_SECONDS))
        job = self.backfilling.job
        due = [self.attempt_deadline, job.deadline if job else math.inf]
        return min([*due, *(time for time in waits if time > self.now)])

    @property
    def waiting_for(self) -> str | None:
        attempt, capacity = self.attempt, self.capacity
        if self.is_terminal:
            return None
        if self.status is Status.WAITING:
            return "a trigger" if self.runs.next_at is None else "its next scheduled run"
        if self.is_held and attempt is None:
            return "its backfill"
        if isinstance(attempt, Startup):
            return attempt.phase.value
        if isinstance(attempt, Beginning):
            return "the latest checkpoint to be read"
        if self.is_opening:
            return "the sources to answer"
        if attempt is not None and self.rescale_to is None:
            return coordinator.waiting_for(attempt.checkpoints)
        if self.now < self.retry_at:
            return "the back-off after a failure to pass"
        if not (capacity.slots or self.is_between_runs):
            return capacity.lacking or "workers to start"
        return "the metadata database"


Step = tuple[Pipeline, list[Instruction]]


def drop_attempt(state: Pipeline) -> Step:
    """Cancel the attempt. What it read since its last complete checkpoint is read again."""
    attempt = state.attempt
    state = replace(state, attempt=None, failures_in_a_row=_failures_in_a_row(state))
    if not isinstance(attempt, Startup | Execution):
        return state, []
    return state, send_to_all(attempt.workers, Order(attempt=attempt.attempt, cancel=Cancel()))


def abandon(state: Pipeline) -> Step:
    """Cancel the attempt and give up the slots, and those of the backfill too."""
    state, instructions = drop_attempt(state)
    instructions.append(Claim())
    if state.backfill and (job := state.backfilling.job):
        instructions += (ForBackfill(state.backfill, each) for each in abandon(job)[1])
    return state, instructions


def replace_attempt(state: Pipeline, status: Status) -> Step:
    """End the attempt with no work lost, so that the next one can begin."""
    if state.attempt is None:
        return state, []
    state = replace(state, transient_status=status)
    if isinstance(state.attempt, Execution):
        return replace(state, attempt=execution.end(state.attempt, Ending.HALT)), []
    return drop_attempt(state)


def terminate(state: Pipeline, status: Status) -> Step:
    """Cancel the attempt, and enter a terminal status."""
    return drop_attempt(replace(state, terminal_status=status, intent=Intent.STOP, rescale_to=None))


def fail(state: Pipeline, failure: Failure) -> Step:
    """Cancel the attempt, then recover after a back-off, or become Failed."""
    if failure.kind == Failure.OUTPUT_CLOSED:
        return terminate(state, Status.STOPPED)
    state, instructions = drop_attempt(state)
    failures = state.failures_in_a_row + 1
    state = replace(state, failures_in_a_row=failures, error=failure.message)
    if failure.kind == Failure.FATAL or failures > state.settings.max_restarts:
        state, _ = terminate(state, Status.FAILED)
        return state, [*instructions, Log("error", failure.message)]
    backoff = min(FIRST_BACKOFF_SECONDS * 2 ** min(failures - 1, 16), LONGEST_BACKOFF_SECONDS)
    state = replace(state, restarts=state.restarts + 1, retry_at=state.now + backoff)
    sequel = "Stopping at" if state.intent is Intent.STOP else "Recovering from"
    note = f"{failure.message.removesuffix('.')}. {sequel} the last checkpoint."
    return replace(state, transient_status=Status.RECOVERING), [*instructions, Log("error", note)]


def _failures_in_a_row(state: Pipeline) -> int:
    """The count of failures, which a healthy spell resets if it has completed a checkpoint."""
    attempt = state.attempt
    is_healthy = (
        isinstance(attempt, Execution)
        and state.now - state.attempt_since >= HEALTHY_SECONDS
        and attempt.checkpoints.latest.attempt == attempt.attempt
    )
    return 0 if is_healthy else state.failures_in_a_row
