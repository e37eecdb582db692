"""Once the faults end, every pipeline must reach its intent, and then give the whole answer."""

from simulation.trace import require
from tailrace.controller.protocol.events import Restart, Stop
from tailrace.controller.protocol.records import Intent, Status

# Longer than any back-off, and shorter than any timeout.
_PATIENCE_SECONDS = 90.0
_LOOK_SECONDS = 0.5


def wind_down(world):
    _settle(world)
    world.add_worker(slots=24, memory_bytes=1000)
    _settle(world)
    drivers = world.controller.drivers.values()
    for driver in drivers:
        if driver.state.rest is not None:
            driver.command(Restart())
    _settle(world)
    for driver in drivers:
        driver.command(Stop())
    _settle(world)
    for pipeline in world.pipelines:
        pipeline.ledger.check_sink_holds(pipeline.source.lengths())
    for member in world.controller.scheduler.members():
        room = (member.free_slots, member.free_memory_bytes)
        is_free = room == (member.slots, member.hello.memory_bytes)
        require(is_free, "capacity", f"At rest, {member.hello.worker} has only {room} free.")


def _settle(world):
    deadline = world.clock.now + _PATIENCE_SECONDS
    world.clock.run_for(_LOOK_SECONDS)
    while unrest := _unrest(world):
        require(world.clock.now < deadline, "settles", unrest)
        world.clock.run_for(_LOOK_SECONDS)


def _unrest(world):
    if not world.is_serving or world.clock.now < world.faults.felt_until + _LOOK_SECONDS:
        return "No controller is serving."
    workers = [worker for worker in world.workers if not worker.is_dead]
    for worker in workers:
        link = world.controller.links.get(worker.name)
        if worker.is_leaving or link is None or link is not worker.link:
            return f"{worker.name} has neither attached nor left."
    for driver in world.controller.drivers.values():
        if reason := _unrest_of(driver, workers):
            state = driver.state
            return f"{driver.pipeline.name} is {state.status} ({state.waiting_for}): {reason}."
    return None


def _unrest_of(driver, workers):
    state, pipeline = driver.state, driver.pipeline
    if pipeline.ledger.store.read().record != state.record:
        return "the database says otherwise"
    deployed = [a for worker in workers for a in worker.deployments() if a.pipeline is pipeline]
    subtasks = sorted(subtask for attempt in deployed for subtask in attempt.subtasks)
    parallelism, wish = state.settings.parallelism, pipeline.conduct.wish
    if wish is Intent.RUN and state.status is Status.RUNNING:
        if state.attempt.attempt != pipeline.ledger.attempt:
            return "it is fenced off"
        if pipeline.source.is_bounded:
            return "its input has ended"
        return None if subtasks == list(range(parallelism)) else f"subtasks {subtasks} run"
    if subtasks:
        return f"subtasks {subtasks} run"
    if wish is Intent.STOP:
        return None if state.rest is not None else "it was to stop"
    if state.status not in (Status.SCHEDULING, Status.STOPPING) or not state.capacity.lacking:
        return f"it was to {wish}"
    slot_bytes = pipeline.memory_bytes // parallelism
    rooms = [worker.free_room() for worker in workers]
    fitting = sum(min(n, memory // slot_bytes) if slot_bytes else n for n, memory in rooms)
    if fitting >= parallelism:
        return f"the fleet has room for {fitting} of its {parallelism} subtasks"
    driver.controller.world.trace.reached["waits for capacity"] += 1
    return None
