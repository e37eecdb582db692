"""What happens to whole processes."""

from functools import partial

from simulation.lifecycle_checker import BAD_DATA
from tailrace.controller.protocol.events import Suspend
from tailrace.protos.control_pb2 import Failure

_SILENCE_SECONDS = 7.0


def strike(world):
    kinds = [_worker_joins, _worker_leaves]
    if world.schedules:
        kinds.append(_clock_jumps)
    if not world.faults.is_gentle:
        kinds += [_worker_crashes, _worker_freezes, _worker_freezes, _bad_data]
        if world.is_serving:
            kinds += [_controller_crashes, _controller_freezes, _controller_shuts_down]
    fault = world.random.choice(kinds)
    workers = [w for w in world.workers if not (w.is_dead or w.is_frozen or w.is_leaving)]
    if workers:
        worker = world.random.choice(workers)
        name = fault.__name__.replace("_", " ").strip()
        world.trace.reach(name, world.controller.name if "controller" in name else worker.name)
        fault(world, worker)


def _clock_jumps(world, _):
    world.wall_offset += world.random.choice([-8, -3, 3, 86400])
    for pipeline in world.pipelines:
        pipeline.schedule_checker.clock_jumped()


def _worker_joins(world, _):
    world.add_worker()


def _worker_leaves(world, worker):
    worker.leave()
    world.clock.after(world.faults.outage(), world.add_worker)


def _worker_crashes(world, worker):
    worker.crash()
    world.clock.after(world.faults.outage(), world.add_worker)


def _worker_freezes(world, worker):
    seconds = world.faults.outage(2 * _SILENCE_SECONDS)
    worker.is_frozen = True
    world.clock.after(seconds, worker.wake)
    if (link := worker.link) and seconds > _SILENCE_SECONDS:
        link.controller.after(_SILENCE_SECONDS, partial(link.controller.link_closed, link))


def _bad_data(world, worker):
    for attempt in worker.deployments()[-1:]:
        attempt.report(failure=Failure(kind=Failure.FATAL, message=BAD_DATA))


def _controller_crashes(world, _):
    world.crash(world.controller)


def _controller_freezes(world, _):
    """It loses its lock on the database, and wakes beside its successor."""
    old, faults, clock = world.controller, world.faults, world.clock
    old.is_frozen = True
    replaced_in = faults.outage(1)
    wakes_in = replaced_in + faults.outage(4)
    clock.after(replaced_in, world.start_controller)
    clock.after(faults.outage(4), old.cut_links)
    clock.after(wakes_in, old.wake)
    clock.after(wakes_in + faults.outage(4), old.crash)
    faults.felt_until = max(faults.felt_until, clock.now + wakes_in + 4)


def _controller_shuts_down(world, _):
    controller = world.controller
    controller.is_shutting_down = True
    for driver in controller.drivers.values():
        driver.command(Suspend())

    def exit_once_idle():
        if not all(driver.state.is_idle for driver in controller.drivers.values()):
            controller.after(0.2, exit_once_idle)
        else:
            _controller_crashes(world, None)

    exit_once_idle()
