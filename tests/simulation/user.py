"""Someone who sends random commands, whatever the status."""

import contextlib
import itertools
from dataclasses import replace
from functools import partial

from simulation.source import state_name, weight_of
from tailrace.controller.protocol.events import (
    BeginBackfill,
    CancelBackfill,
    CheckpointNow,
    Reconfigure,
    Restart,
    Start,
    Stop,
    Trigger,
)
from tailrace.controller.protocol.records import Backfill, Branch, Intent
from tailrace.dataflow.errors import RetryableError

_STOPS = [Intent.STOP, Intent.DRAIN, Intent.STOP_IMMEDIATELY, Intent.DELETE]
_PLAIN = [Start(), Start(), Restart(), Restart(force=True), CheckpointNow(), *map(Stop, _STOPS)]


class User:
    """A user who sends random commands."""

    def __init__(self, world):
        self._world, self._random = world, world.random
        self._versions = itertools.count(2)

    def act(self, driver):
        if driver.state.is_terminal and self._random.random() < 0.6:
            acts = [self._rewind, partial(_send, Start()), partial(_send, Restart())]
        else:
            acts = [partial(_send, command) for command in _PLAIN]
            acts += [self._rescale, self._rescale, self._retime, self._edit, self._savepoint]
        if self._world.schedules:
            acts += [partial(_send, Trigger())] * (len(acts) // 3) + [self._reschedule] * 2
        if self._random.random() < self._world.backfill_share:
            acts = [self._backfill]
            if driver.state.backfill:
                acts += [partial(_send, CancelBackfill()), self._rescale, *[_wait] * 6]
        self._random.choice(acts)(driver)

    def _backfill(self, driver):
        """The server checks for a pending rewind, but one may slip in after that."""
        random, pipeline, state = self._random, driver.pipeline, driver.state
        if pipeline.data.latest is None:
            return
        version = next(self._versions)
        # With the same weight it is a rebuild, whose state replaces one of the same name.
        weight = random.choice([version, version, weight_of(state.settings.plan)])
        changes = random.choice([{}, {}, {"parallelism": random.randint(1, 4)}])
        if self._world.schedules and random.random() < 0.2:
            changes["schedule"] = random.choice(self._world.schedules)
        name, plan = f"{version:08x}", partial(pipeline.source.plan, version, weight)
        settings = replace(state.settings, plan=plan(), version=version, origin=name, **changes)
        backfill = Backfill(
            name, settings, plan(is_replayed=True), runs_alone=random.random() < 0.1
        )
        if random.random() < 0.15:
            pipeline.backfill_checker.doomed.add(backfill.id)
        driver.command(BeginBackfill(backfill))

    def _rescale(self, driver):
        self._update(driver, parallelism=self._random.choice([1, 2, 3, 4, 12]))

    def _retime(self, driver):
        self._update(driver, checkpoint_interval=self._random.choice([0.5, 2, 5]))

    def _reschedule(self, driver):
        schedules = [*self._world.schedules, None]
        self._update(driver, schedule=self._random.choice(schedules))

    def _edit(self, driver):
        weight = weight_of(driver.state.settings.plan)
        self._update(driver, plan=driver.pipeline.source.plan(next(self._versions), weight))

    def _update(self, driver, **changes):
        settings = driver.state.settings
        wanted = {"parallelism": driver.state.rescale_to or settings.parallelism} | changes
        is_rescale = driver.state.backfill and changes.keys() == {"parallelism"}
        version = settings.version if is_rescale else next(self._versions)
        driver.command(Reconfigure(replace(settings, version=version, **wanted)))

    def _savepoint(self, driver):
        def pin():
            with contextlib.suppress(RetryableError):
                latest = driver.store.read().latest
                if latest and driver.store.pin(latest.number, is_pinned=True):
                    self._world.trace.reach("savepoint", latest.number)

        driver.command(CheckpointNow())
        self._world.jobs.start(driver.controller, pin, lambda _: None)

    def _rewind(self, driver):
        data, name = driver.pipeline.data, state_name(weight_of(driver.state.settings.plan))
        if kept := [each for each in data.store.checkpoints() if data.has_state(each.number, name)]:
            number = self._random.choice(kept).number
            data.rewinds.append(number)
            data.was_asked_to_rewind = True
            driver.command(Start(Branch(data.store.read().latest.lineage, number)))


def _wait(driver):
    pass


def _send(command, driver):
    driver.command(command)
