"""Faults and commands aimed at a backfill's switch, which is too brief for random ones to hit."""

from functools import partial

from tailrace.controller.protocol.events import CancelBackfill, Restart
from tailrace.controller.protocol.instructions import MarkComplete
from tailrace.controller.protocol.pipeline import Stage


def stage_entered(driver):
    """Perhaps crash the controller, or have the user act, in the middle of the new stage."""
    world = driver.controller.world
    if driver.state.backfilling.stage is Stage.CATCHING_UP or not _strikes(world):
        return
    acts = [partial(world.user.act, driver), partial(driver.command, CancelBackfill())]
    if not world.faults.is_gentle:
        acts += [partial(world.crash, driver.controller)] * 2
    seconds = world.faults.latency() + world.faults.latency()
    driver.controller.after(seconds, partial(_if_serving, driver, world.random.choice(acts)))


def delay_of(driver, instruction):
    """Perhaps leave the pipeline's last checkpoint in doubt, to complete after it has been read."""
    world, is_halting = driver.controller.world, driver.state.backfilling.stage is Stage.HALTING
    if not (is_halting and isinstance(instruction, MarkComplete) and _strikes(world)):
        return 0
    restart = partial(driver.command, Restart(force=True))
    driver.controller.after(0, partial(_if_serving, driver, restart))
    return sum(world.faults.latency() for _ in range(world.random.randint(2, 8)))


def _strikes(world):
    return not world.faults.are_over and world.random.random() < world.ambush_chance


def _if_serving(driver, act):
    world = driver.controller.world
    if world.driver_of(driver.pipeline) is driver and not world.faults.are_over:
        act()
