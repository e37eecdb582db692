"""A pipeline's life across attempts. This is the only writer of its status."""

import enum
import math
from dataclasses import dataclass, replace

from tailrace.controller.protocol import coordinator, execution, startup
from tailrace.controller.protocol.events import (
    AttemptBegun,
    AttemptEvent,
    Event,
    InstructionFailed,
    Reported,
    Reserved,
    SetupFailed,
    StartRequested,
    StopRequested,
    Tick,
    WorkerLost,
)
from tailrace.controller.protocol.execution import Ending, Execution
from tailrace.controller.protocol.instructions import (
    BeginAttempt,
    Instruction,
    Reserve,
    SaveStatus,
    send_to_all,
)
from tailrace.controller.protocol.startup import Startup
from tailrace.protos.control_pb2 import Cancel, Deploy, Failure, Order

STARTUP_TIMEOUT_SECONDS = 600.0
HEALTHY_SECONDS = 60.0
FIRST_BACKOFF_SECONDS = 0.1
LONGEST_BACKOFF_SECONDS = 10.0


class Status(enum.StrEnum):
    CREATED = "Created"
    SCHEDULING = "Scheduling"
    RUNNING = "Running"
    RECOVERING = "Recovering"
    STOPPING = "Stopping"
    STOPPED = "Stopped"
    FINISHING = "Finishing"
    FINISHED = "Finished"
    FAILED = "Failed"


AT_REST = frozenset({Status.STOPPED, Status.FINISHED, Status.FAILED})


@dataclass(frozen=True)
class Settings:
    parallelism: int
    checkpoint_interval: float
    max_restarts: int
    keep_open: bool = False
    overwrite: bool = False


@dataclass(frozen=True)
class Pipeline:
    settings: Settings
    status: Status = Status.CREATED
    wants_to_run: bool = False
    now: float = 0.0
    slots_wanted: int = 0
    slots: tuple[Deploy.Slot, ...] = ()
    is_beginning: bool = False
    attempt: Startup | Execution | None = None
    attempt_since: float = 0.0
    failures_in_a_row: int = 0
    retry_at: float = 0.0
    error: str | None = None

    @property
    def deadline(self) -> float:
        """When a Tick is next needed."""
        if isinstance(self.attempt, Execution):
            return self.attempt.deadline
        if self.attempt is not None:
            return self.attempt_since + STARTUP_TIMEOUT_SECONDS
        return self.retry_at if self.wants_to_run and self.retry_at > self.now else math.inf


Step = tuple[Pipeline, list[Instruction]]


def step(before: Pipeline, event: Event) -> Step:
    state, instructions = _react(before, event)
    for stage in (_drive_attempt, _gate):
        state, more = stage(state, event)
        instructions += more
    if (state.status, state.error) != (before.status, before.error):
        instructions.append(SaveStatus(state.status, state.error))
    return state, instructions


def _react(state: Pipeline, event: Event) -> Step:
    attempt = state.attempt
    match event:
        case Tick(now):
            return replace(state, now=now), []
        case StartRequested() if not state.wants_to_run and attempt is None:
            fresh = replace(state, failures_in_a_row=0, retry_at=0.0, error=None)
            return replace(fresh, wants_to_run=True, status=Status.SCHEDULING), []
        case StopRequested(immediate) if state.status not in AT_REST:
            if immediate or attempt is None:
                return _rest(state, Status.STOPPED)
            return replace(state, wants_to_run=False, status=Status.STOPPING), []
        case Reserved(slots):
            return replace(state, slots=slots), []
        case WorkerLost(worker, reason) if attempt and worker in attempt.workers:
            return _fail(state, Failure(message=f"Lost worker {worker}: {reason}."))
        case SetupFailed(failure) if attempt is None:
            state = replace(state, is_beginning=False)
            return _fail(state, failure) if state.wants_to_run else (state, [])
        case AttemptBegun():
            return _begin(replace(state, is_beginning=False), event)
        case InstructionFailed(number, failure) if attempt and number == attempt.attempt:
            return _fail(state, failure)
        case Reported(number, _, report) if attempt and number == attempt.attempt:
            if report.HasField("failure"):
                return _fail(state, report.failure)
    return state, []


def _begin(state: Pipeline, begun: AttemptBegun) -> Step:
    if not _may_start(state):
        return state, []
    attempt, instructions = startup.begin(begun, state.slots, overwrite=state.settings.overwrite)
    return replace(state, attempt=attempt, attempt_since=state.now), instructions


def _drive_attempt(state: Pipeline, event: Event) -> Step:
    if state.attempt is None:
        return state, []
    if isinstance(event, AttemptEvent) and event.attempt != state.attempt.attempt:
        return state, []
    if isinstance(state.attempt, Startup):
        return _drive_startup(state, state.attempt, event)
    return _drive_execution(state, state.attempt, event)


def _drive_startup(state: Pipeline, attempt: Startup, event: Event) -> Step:
    attempt, instructions = startup.step(attempt, event)
    state = replace(state, attempt=attempt)
    # Nothing has been read, so a stop only waits for the restored checkpoint's commit.
    if not state.wants_to_run and attempt.phase is not startup.Phase.SETTLING:
        return _rest(state, Status.STOPPED)
    if attempt.phase is startup.Phase.READY:
        settings = state.settings
        running, orders = execution.begin(
            attempt,
            interval=settings.checkpoint_interval,
            keep_open=settings.keep_open,
            now=state.now,
        )
        state = replace(state, attempt=running, attempt_since=state.now, error=None)
        return replace(state, status=Status.RUNNING), instructions + orders
    if state.now >= state.deadline:
        reason = f"Waited {STARTUP_TIMEOUT_SECONDS:.0f} s for {attempt.phase.value}."
        return _fail(state, Failure(message=reason))
    return state, instructions


def _drive_execution(state: Pipeline, attempt: Execution, event: Event) -> Step:
    if not state.wants_to_run:
        attempt = execution.end(attempt, Ending.HALT)
    attempt, instructions = execution.step(attempt, event, state.now)
    state = replace(state, attempt=attempt)
    input_ended = attempt.ending is Ending.END_OF_INPUT
    match attempt.checkpoints.phase:
        case coordinator.Halted():
            state, more = _rest(state, Status.FINISHED if input_ended else Status.STOPPED)
        case coordinator.GaveUp(reason):
            state, more = _fail(state, Failure(message=reason))
        case _:
            state, more = replace(state, status=Status.FINISHING) if input_ended else state, []
    return state, instructions + more


def _fail(state: Pipeline, failure: Failure) -> Step:
    if failure.kind == Failure.OUTPUT_CLOSED:
        return _rest(state, Status.STOPPED)
    was_healthy = (
        isinstance(state.attempt, Execution) and state.now - state.attempt_since >= HEALTHY_SECONDS
    )
    failures = 1 + (0 if was_healthy else state.failures_in_a_row)
    state = replace(state, failures_in_a_row=failures, error=failure.message)
    gives_up = failure.kind == Failure.FATAL or failures > state.settings.max_restarts
    if gives_up or not state.wants_to_run:
        return _rest(state, Status.FAILED)
    backoff = min(FIRST_BACKOFF_SECONDS * 2 ** min(failures - 1, 16), LONGEST_BACKOFF_SECONDS)
    return _drop_attempt(replace(state, status=Status.RECOVERING, retry_at=state.now + backoff))


def _rest(state: Pipeline, status: Status) -> Step:
    return _drop_attempt(replace(state, status=status, wants_to_run=False))


def _drop_attempt(state: Pipeline) -> Step:
    if state.attempt is None:
        return state, []
    cancel = Order(attempt=state.attempt.attempt, cancel=Cancel())
    return replace(state, attempt=None), send_to_all(state.attempt.workers, cancel)


def _gate(state: Pipeline, _: Event) -> Step:
    """Hold the slots that the intent needs, and begin an attempt if one may start."""
    instructions: list[Instruction] = []
    slots_wanted = state.settings.parallelism if state.wants_to_run or state.attempt else 0
    if slots_wanted != state.slots_wanted:
        state = replace(state, slots_wanted=slots_wanted, slots=state.slots[:slots_wanted])
        instructions.append(Reserve(slots_wanted))
    if _may_start(state) and not state.is_beginning:
        state = replace(state, is_beginning=True)
        instructions.append(BeginAttempt())
    return state, instructions


def _may_start(state: Pipeline) -> bool:
    return (
        state.wants_to_run
        and state.attempt is None
        and state.now >= state.retry_at
        and len(state.slots) == state.settings.parallelism
    )


def waiting_for(state: Pipeline) -> str | None:
    if isinstance(state.attempt, Execution):
        return coordinator.waiting_for(state.attempt.checkpoints)
    if state.attempt is not None:
        return state.attempt.phase.value
    if not state.wants_to_run:
        return None
    if state.now < state.retry_at:
        return "the back-off after a failure to pass"
    if lacking := state.settings.parallelism - len(state.slots):
        return f"{lacking} more free slot{'s' * (lacking > 1)}"
    return "the latest checkpoint to be read"
