"""Once the faults end, every pipeline must reach its intent, and then give the whole answer."""

from simulation.schedule_checker import PERIODS
from simulation.trace import require
from tailrace.controller.protocol.events import Restart, Stop, Trigger
from tailrace.controller.protocol.records import Intent, Outcome, Status

# Longer than any back-off, and shorter than any timeout.
_PATIENCE_SECONDS = 90.0
_LOOK_SECONDS = 0.5


def wind_down(world):
    converge(world)
    had_backfill = any(driver.state.backfill for driver in _drivers(world))
    for _ in range(1 + had_backfill):  # One that was paused may yet fail, and end the run.
        for driver in _drivers(world):
            if driver.state.is_terminal:
                driver.command(Restart())
        converge(world)
    for driver in _drivers(world):
        driver.command(Trigger())
    converge(world)
    for driver in _drivers(world):
        driver.command(Stop())
    converge(world)
    for pipeline in world.pipelines:
        pipeline.data.check_sink_holds(pipeline.source.lengths())
        pipeline.schedule_checker.check_history()
        pipeline.backfill_checker.check_all_released()
    for member in (m for each in world.healthy_members() for m in each.scheduler.members()):
        room = (member.free_slots, member.free_memory_bytes)
        is_free = room == (member.slots, member.hello.memory_bytes)
        require(
            is_free, "capacity", f"With all stopped, {member.hello.worker} has only {room} free."
        )


def converge(world):
    since = world.clock.now
    world.clock.run_for(_LOOK_SECONDS)
    while obstacle := _obstacle(world, since):
        require(world.clock.now < since + _PATIENCE_SECONDS, "converges", obstacle)
        world.clock.run_for(_LOOK_SECONDS)


def _drivers(world):
    return [world.driver_of(pipeline) for pipeline in world.pipelines]


def _obstacle(world, since):
    if not all(_drivers(world)) or world.clock.now < world.faults.felt_until + _LOOK_SECONDS:
        return "No controller is serving."
    workers = [worker for worker in world.workers if not worker.is_dead]
    links = [link for each in world.healthy_members() for link in each.links.values()]
    for worker in workers:
        if worker.is_leaving or worker.link not in links:
            return f"{worker.name} has neither attached nor left."
    for driver in _drivers(world):
        if reason := _obstacle_of(driver, workers, since):
            state = driver.state
            return f"{driver.pipeline.name} is {state.status} ({state.waiting_for}): {reason}."
    return None


def _obstacle_of(driver, workers, since):
    state, pipeline = driver.state, driver.pipeline
    schedule = state.settings.schedule
    if reason := _obstacle_of_backfill(driver, workers):
        return reason
    if state.active_backfill and state.stands_aside:
        return None
    if schedule in PERIODS and pipeline.lifecycle.intent is Intent.RUN:
        has_run = pipeline.schedule_checker.succeeded_since >= max(
            since - 10, pipeline.source.complete_at
        )
        if has_run and not pipeline.schedule_checker.has_run_due:
            return None
        if state.status is Status.WAITING:
            return "its schedule has not fired"
    if pipeline.data.store.read().record != state.record:
        return "the database says otherwise"
    deployed = [a for worker in workers for a in worker.deployments() if a.key == pipeline.name]
    subtasks = sorted(subtask for attempt in deployed for subtask in attempt.subtasks)
    parallelism, intent = state.settings.parallelism, pipeline.lifecycle.intent
    if intent is Intent.RUN and state.status is Status.RUNNING:
        if schedule is not None:
            return "its run goes on"
        if state.attempt.attempt != pipeline.data.attempt:
            return "it is fenced off"
        if pipeline.source.is_bounded:
            return "its input has ended"
        return None if subtasks == list(range(parallelism)) else f"subtasks {subtasks} run"
    if subtasks:
        return f"subtasks {subtasks} run"
    if intent is Intent.STOP:
        return None if state.is_terminal else "it was to stop"
    if intent is Intent.RUN and state.status is Status.WAITING:
        return None
    if state.status not in (Status.SCHEDULING, Status.STOPPING) or not state.capacity.lacking:
        return f"it was to {intent}"
    if (fitting := _fitting(pipeline, parallelism, workers)) >= parallelism:
        return f"the fleet has room for {fitting} of its {parallelism} subtasks"
    driver.controller.world.trace.reached["waits for capacity"] += 1
    return None


def _obstacle_of_backfill(driver, workers):
    """A backfill must end, unless it is paused or the fleet is too small even for it alone."""
    state, pipeline, trace = driver.state, driver.pipeline, driver.controller.world.trace
    backfill, job = state.backfill, state.backfilling.job
    deployed = [a for worker in workers for a in worker.deployments() if a.pipeline is pipeline]
    if any(attempt.key != pipeline.name for attempt in deployed):
        return "its backfill runs"
    if backfill is None:
        return None
    if backfill.outcome:
        is_starved = backfill.outcome is Outcome.SWITCHED and state.capacity.lacking
        return None if is_starved else "its backfill is not released"
    if state.is_held and not (backfill.runs_alone and state.stands_aside):
        return "its backfill holds it"
    if pipeline.backfill_checker.is_paused:
        trace.reached["backfill stays paused"] += 1
        return "its paused backfill has slots" if job and job.capacity.claim.slot_count else None
    if not (job and job.capacity.lacking):
        return "its backfill has not ended"
    parallelism = min(job.settings.parallelism, backfill.settings.parallelism)
    if _fitting(pipeline, parallelism, workers, but=deployed) >= parallelism:
        return "the fleet has room for its backfill"
    return None


def _fitting(pipeline, parallelism, workers, but=()):
    """How many of its subtasks there is room for, if the attempts in `but` were to end."""
    slot_bytes = pipeline.memory_bytes // parallelism
    rooms = [worker.free_room(but) for worker in workers]
    return sum(min(n, memory // slot_bytes) if slot_bytes else n for n, memory in rooms)
