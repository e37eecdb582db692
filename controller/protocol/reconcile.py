"""The stages that run after every event, to bring a pipeline to what is wanted of it.

They finish a stop, claim capacity, begin an attempt and save the record.
"""

from dataclasses import replace

from tailrace.controller.protocol import placement, runs
from tailrace.controller.protocol.execution import Execution
from tailrace.controller.protocol.instructions import BeginAttempt, Claim, Log, Save
from tailrace.controller.protocol.pipeline import (
    Beginning,
    Capacity,
    Pipeline,
    Step,
    replace_attempt,
    terminate,
)
from tailrace.controller.protocol.records import Intent, Status
from tailrace.controller.protocol.startup import Startup

# The slots and memory that it takes to finish a pending commit for a stop.
_TO_COMMIT = (1, 0)


def finish_stopping(state: Pipeline) -> Step:
    """Stop a pipeline that has no attempt, once it has no pending commit."""
    is_under_way = isinstance(state.attempt, Startup | Execution)
    if state.is_terminal or state.intent is not Intent.STOP or is_under_way:
        return state, []
    if not state.has_pending_commit:
        return terminate(state, Status.STOPPED)
    # Until the claim is the stop's own, what is lacking is capacity for the whole pipeline.
    claimed = (state.capacity.claim.slot_count, state.capacity.claim.slot_bytes)
    if claimed != _TO_COMMIT or state.now < state.patience_deadline:
        return state, []
    state, instructions = terminate(state, Status.STOPPED)
    note = "No worker is free to commit the last checkpoint. The next start will."
    return state, [*instructions, Log("warning", note)]


def rescale(state: Pipeline) -> Step:
    """Switch to the new parallelism once its slots are ready, or give up after a while."""
    target, capacity = state.rescale_to, state.capacity
    if target is None or capacity.claim.slot_count != target:
        return state, []
    if capacity.slots:
        settings = replace(state.settings, parallelism=target)
        state = replace(
            state, settings=settings, rescale_to=None, transient_status=Status.RESCALING
        )
        return replace_attempt(state, Status.RESCALING)
    if state.now >= state.patience_deadline:
        return abandon_rescale(state, f"it needs {capacity.lacking}")
    return state, []


def abandon_rescale(state: Pipeline, reason: str) -> Step:
    """Keep the old parallelism, and log why."""
    kept = state.settings.parallelism
    message = f"Could not rescale to {state.rescale_to}, and stays at {kept}: {reason}."
    return replace(state, rescale_to=None), [Log("error", message)]


def move(state: Pipeline) -> Step:
    """Spread over more processes, or fewer, once their workers are ready."""
    running = state.attempt if isinstance(state.attempt, Execution) else None
    placed, slots = state.placement, state.capacity.slots
    if not (placed.is_moving and slots):
        return replace(state, placement=placement.follow(placed, running, state.now)), []
    state = replace(state, placement=replace(placed, is_moving=False))
    count = len({slot.worker for slot in slots})
    if running is None or count == len(running.workers):  # Its scheduler has no such choice.
        return state, []
    reason = "for a backlog" if placed.is_spread else "now that it keeps up"
    news = Log("info", f"Moving from {len(running.workers)} to {count} worker processes, {reason}.")
    state, instructions = replace_attempt(state, Status.RESTARTING)
    return state, [news, *instructions]


def claim(state: Pipeline) -> Step:
    """Ask the scheduler for the slots and memory that the pipeline now needs."""
    old, attempt = state.capacity.claim, state.attempt
    memory_bytes = state.settings.memory_bytes
    if (
        state.is_terminal
        or state.is_suspended
        or state.stands_aside
        or (state.is_between_runs and not state.cause_to_run)
    ):
        slot_count = 0
    elif state.intent is Intent.STOP:
        slot_count, memory_bytes = _TO_COMMIT
    else:
        slot_count = state.rescale_to or state.settings.parallelism
    plan = state.settings.plan
    new = Claim(
        old.serial,
        slot_count,
        _share(memory_bytes, slot_count),
        slots_per_process=placement.slots_per_process(plan, state.placement) if slot_count else 1,
        is_isolated=bool(slot_count and (plan.udf_files or state.settings.memory_bytes)),
    )
    capacity = state.capacity
    if _demand(new) != _demand(old):
        new, capacity = replace(new, serial=old.serial + 1), Capacity()
    if isinstance(attempt, Startup | Execution):
        occupied = tuple(slot.worker for slot in attempt.slots)
        slot_bytes = old.occupied_slot_bytes if old.occupied else old.slot_bytes
        new = replace(new, occupied=occupied, occupied_slot_bytes=slot_bytes)
    if new == old:
        return state, []
    return replace(state, capacity=replace(capacity, claim=new)), [new]


def begin(state: Pipeline) -> Step:
    """Begin an attempt, if one is wanted and has its slots. No other place begins one."""
    # A checkpoint of settings that a crash then forgot would be restored into the wrong plan.
    if state.attempt is not None or not (may_run(state) and state.is_stored):
        return state, []
    serial, settings = state.attempts_begun + 1, state.settings
    if state.intent is Intent.STOP:
        settings = replace(settings, branch=None, memory_bytes=0)
    state = replace(state, attempt=Beginning(serial, settings), attempt_since=state.now)
    return replace(state, attempts_begun=serial), [BeginAttempt(serial, settings)]


def may_run(state: Pipeline) -> bool:
    """Whether an attempt is wanted, has its slots, and is past the back-off after a failure."""
    is_wanted = not state.is_terminal and not (state.is_suspended or state.is_between_runs)
    is_free = not state.is_held and state.now >= state.retry_at
    return is_wanted and is_free and bool(state.capacity.slots)


def save(state: Pipeline) -> Step:
    """Store the record if it changed. One save at a time, so an old one never overwrites a new."""
    saving, record = state.saving, state.record
    if saving.in_flight or state.now < saving.retry_at or record == saving.stored:
        return state, []
    return replace(state, saving=replace(saving, in_flight=True)), [Save(record)]


def _demand(claim: Claim) -> tuple[int, int, int, bool]:
    return claim.slot_count, claim.slot_bytes, claim.slots_per_process, claim.is_isolated


def _share(total: int, part_count: int) -> int:
    return -(-total // part_count) if part_count else 0


STAGES = (finish_stopping, runs.follow, rescale, move, claim, begin, save)
