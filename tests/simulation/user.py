"""Someone who sends random commands, whatever the status."""

import contextlib
import itertools
from dataclasses import replace
from functools import partial

from tailrace.controller.protocol.events import (
    CheckpointNow,
    Reconfigure,
    Restart,
    Start,
    Stop,
    Trigger,
)
from tailrace.controller.protocol.records import Branch, Intent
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
        self._random.choice(acts)(driver)

    def _rescale(self, driver):
        self._update(driver, parallelism=self._random.choice([1, 2, 3, 4, 12]))

    def _retime(self, driver):
        self._update(driver, checkpoint_interval=self._random.choice([0.5, 2, 5]))

    def _reschedule(self, driver):
        schedules = [*self._world.schedules, None]
        self._update(driver, schedule=self._random.choice(schedules))

    def _edit(self, driver):
        self._update(driver, plan=driver.pipeline.source.plan(revision=next(self._versions)))

    def _update(self, driver, **changes):
        settings = driver.state.settings
        wanted = {"parallelism": driver.state.rescale_to or settings.parallelism} | changes
        driver.command(Reconfigure(replace(settings, version=next(self._versions), **wanted)))

    def _savepoint(self, driver):
        def pin():
            with contextlib.suppress(RetryableError):
                latest = driver.store.read().latest
                if latest and driver.store.pin(latest.number, is_pinned=True):
                    self._world.trace.reach("savepoint", latest.number)

        driver.command(CheckpointNow())
        self._world.jobs.start(driver.controller, pin, lambda _: None)

    def _rewind(self, driver):
        data = driver.pipeline.data
        if kept := data.store.checkpoints():
            number = self._random.choice(kept).number
            data.rewinds.append(number)
            driver.command(Start(Branch(data.store.read().latest.lineage, number)))


def _send(command, driver):
    driver.command(command)
