"""A pipeline's state machine, across attempts. `step` is the only writer of its status."""

from dataclasses import replace

from tailrace.controller.protocol import (
    backfill,
    commands,
    coordinator,
    events,
    execution,
    placement,
    reconcile,
    runs,
    startup,
)
from tailrace.controller.protocol.execution import Ending, Execution
from tailrace.controller.protocol.instructions import Log, MarkComplete
from tailrace.controller.protocol.pipeline import (
    STARTUP_TIMEOUT_SECONDS,
    Beginning,
    Capacity,
    Pipeline,
    Saving,
    Step,
    drop_attempt,
    fail,
    replace_attempt,
    terminate,
)
from tailrace.controller.protocol.records import Intent, Status
from tailrace.controller.protocol.startup import Startup
from tailrace.protos.checkpoint_pb2 import Snapshot
from tailrace.protos.control_pb2 import Failure, Job

SAVE_RETRY_SECONDS = 1.0


def step(before: Pipeline, event: events.Event) -> Step:
    """Return the state after an event, and the instructions to carry out."""
    if isinstance(event, events.AttemptEvent) and not is_current(before, event):
        return before, []
    state, instructions = react(before, event)
    state, more = _drive_attempt(state, event)
    instructions += more
    state, more = backfill.drive(state, event, step)
    instructions += more
    if any(isinstance(instruction, MarkComplete) for instruction in instructions):
        state = replace(state, has_pending_commit=True)
    for stage in reconcile.STAGES:
        state, more = stage(state)
        instructions += more
    if state.status is not before.status:
        instructions.append(Log("info", state.status))
    return state, instructions


def is_current(state: Pipeline, event: events.AttemptEvent) -> bool:
    """Whether an event belongs to the pipeline's current attempt."""
    return isinstance(state.attempt, Startup | Execution) and state.attempt.attempt == event.attempt


def react(state: Pipeline, event: events.Event) -> Step:
    """Apply an event to the pipeline itself. `step` then passes it on to the attempt."""
    if isinstance(event, events.Command):
        return commands.apply(state, event)
    attempt = state.attempt
    workers = attempt.workers if isinstance(attempt, Startup | Execution) else ()
    match event:
        case events.Tick(now, wall_time):
            return replace(state, now=now, wall_time=wall_time), []
        case events.Reserved(serial, slots, lacking) if serial == state.capacity.claim.serial:
            capacity = Capacity(state.capacity.claim, slots, lacking)
            if lacking:
                since = min(state.capacity.lacking_since, state.now)
                capacity = replace(capacity, lacking_since=since)
            return replace(state, capacity=capacity), []
        case events.LaunchFailed(reason) if state.rescale_to is not None:
            return reconcile.abandon_rescale(state, f"a worker did not start: {reason}")
        case events.LaunchFailed(reason) if state.placement.is_moving and attempt is not None:
            state = replace(state, placement=placement.give_up(state.placement, state.now))
            return state, [Log("warning", f"A further worker did not start: {reason}.")]
        case events.LaunchFailed(reason) if attempt is None and not state.is_terminal:
            return fail(state, Failure(message=f"A worker did not start: {reason}."))
        case events.WorkerLeaving(worker) if worker in workers:
            state, instructions = replace_attempt(state, Status.RESTARTING)
            return state, [*instructions, Log("info", f"Worker {worker} is handing its work over.")]
        case events.WorkerLost(worker, reason) if worker in workers:
            return fail(state, Failure(message=f"Lost worker {worker}: {reason}."))
        case events.SaveEnded():
            return _save_ended(state, event)
        case events.AttemptBegun(serial) if (
            isinstance(attempt, Beginning) and attempt.serial == serial
        ):
            return _begun(state, attempt, event)
        case events.BeginFailed(serial, failure) if (
            isinstance(attempt, Beginning) and attempt.serial == serial
        ):
            return fail(state, failure)
        case events.InstructionFailed(failure=failure) | events.Faulted(failure):
            return fail(state, failure)
        case events.Reported(report=report) if report.HasField("failure"):
            return fail(state, report.failure)
    return state, []


def _save_ended(state: Pipeline, event: events.SaveEnded) -> Step:
    if event.failure is None:
        return replace(state, saving=Saving(event.record)), []
    state = replace(state, saving=Saving(None, retry_at=state.now + SAVE_RETRY_SECONDS))
    if event.failure.kind == Failure.FATAL and not state.is_terminal:
        return fail(state, event.failure)
    return state, []


def _begun(state: Pipeline, beginning: Beginning, begun: events.AttemptBegun) -> Step:
    if not reconcile.may_run(state):
        return drop_attempt(state)
    if latest := begun.latest:
        state = runs.count(state, latest.manifest.lineage, latest.manifest.snapshot)
        state = replace(state, has_pending_commit=not latest.is_committed)
    if begun.restored:
        state = runs.count(state, begun.job.lineage, begun.restored.snapshot)
    elif any(state.totals):
        state = runs.count(state, begun.job.lineage, Snapshot())
    job = Job(is_first_start=not (state.totals.rows_read or state.failures_in_a_row))
    job.is_scheduled = beginning.settings.schedule is not None
    job.MergeFrom(begun.job)
    attempt, instructions = startup.begin(
        replace(begun, job=job), state.capacity.slots, beginning.settings
    )
    return replace(state, attempt=attempt), instructions


def _drive_attempt(state: Pipeline, event: events.Event) -> Step:
    if isinstance(state.attempt, Execution):
        return _drive_execution(state, state.attempt, event)
    if state.now >= state.attempt_deadline:
        reason = f"Waited {STARTUP_TIMEOUT_SECONDS:.0f} s for {state.waiting_for}."
        return fail(state, Failure(message=reason))
    if isinstance(state.attempt, Startup):
        return _drive_startup(state, state.attempt, event)
    return state, []


def _drive_startup(state: Pipeline, before: Startup, event: events.Event) -> Step:
    attempt, instructions = startup.step(before, event)
    state = replace(state, attempt=attempt)
    is_recommitting = attempt.phase is startup.Phase.RECOMMITTING
    if isinstance(event, events.Reported) and event.report.HasField("still_committing"):
        state = replace(state, attempt_since=state.now)
    if not is_recommitting and before.phase is not startup.Phase.INITIAL_CHECKPOINT:
        state = replace(state, has_pending_commit=False)
    # Nothing has been read, so only the pending commit is worth waiting for.
    is_unwanted = state.intent is Intent.STOP or not attempt.is_for(state.settings)
    if is_unwanted and not is_recommitting:
        return drop_attempt(state)
    if attempt.phase is not startup.Phase.READY:
        return state, instructions
    running, orders = execution.begin(attempt, state.now, state.target)
    state = replace(state, attempt=running, attempt_since=state.now, error=None)
    state, more = _drive_execution(state, running, events.Tick(state.now))
    return state, instructions + orders + more


def _drive_execution(state: Pipeline, attempt: Execution, event: events.Event) -> Step:
    is_draining = state.intent is Intent.DRAIN
    if state.intent is not Intent.RUN:
        attempt = execution.end(attempt, Ending.HALT, closes_windows=is_draining)
    phase_before, latest_before = attempt.checkpoints.phase, attempt.checkpoints.latest
    attempt, instructions = execution.aim(attempt, state.target)
    attempt, more = execution.step(attempt, event, state.settings, state.now)
    instructions += more
    state, phase = replace(state, attempt=attempt), attempt.checkpoints.phase
    if (latest := attempt.checkpoints.latest) is not latest_before:
        state = runs.count(state, latest.lineage, latest.snapshot)
    if isinstance(event, events.MarkedCommitted) and phase is not phase_before:
        state = replace(state, has_pending_commit=False)
    match phase:
        case coordinator.GaveUp(reason):
            state, more = fail(state, Failure(message=reason))
        case coordinator.Halted() if attempt.ending is Ending.END_OF_INPUT and (
            attempt.target == state.target
        ):
            state, more = terminate(state, Status.FINISHED)
        case coordinator.Halted() if attempt.ending is Ending.CAUGHT_UP:
            state, cancels = drop_attempt(state)
            state, more = runs.succeed(state)
            instructions += cancels
        case coordinator.Halted() if is_draining and attempt.checkpoints.closes_windows:
            state, more = terminate(state, Status.STOPPED)
        case coordinator.Halted():  # `reconcile` then finishes a stop, or begins the next attempt.
            state, more = drop_attempt(state)
        case _:
            more = []
    return state, instructions + more
