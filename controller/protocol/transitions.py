"""The state transitions that commands and the lifecycle share."""

from dataclasses import replace

from tailrace.controller.protocol import execution
from tailrace.controller.protocol.execution import Ending, Execution
from tailrace.controller.protocol.instructions import Instruction, Log, send_to_all
from tailrace.controller.protocol.pipeline import Pipeline
from tailrace.controller.protocol.records import Intent, Status
from tailrace.controller.protocol.startup import Startup
from tailrace.protos.control_pb2 import Cancel, Failure, Order

HEALTHY_SECONDS = 60.0
FIRST_BACKOFF_SECONDS = 0.1
LONGEST_BACKOFF_SECONDS = 30.0

Step = tuple[Pipeline, list[Instruction]]


def drop_attempt(state: Pipeline) -> Step:
    """Cancel the attempt. What it read since its last complete checkpoint is read again."""
    attempt = state.attempt
    state = replace(state, attempt=None, failures_in_a_row=_failures_in_a_row(state))
    if not isinstance(attempt, Startup | Execution):
        return state, []
    return state, send_to_all(attempt.workers, Order(attempt=attempt.attempt, cancel=Cancel()))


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
    """Zero after a healthy spell. Without a checkpoint, even a long one has got nowhere."""
    attempt = state.attempt
    is_healthy = (
        isinstance(attempt, Execution)
        and state.now - state.attempt_since >= HEALTHY_SECONDS
        and attempt.checkpoints.latest.attempt == attempt.attempt
    )
    return 0 if is_healthy else state.failures_in_a_row
