"""The controller's shell in simulated time. All that it decides or records is the real code's."""

import math
from collections import deque
from functools import partial
from types import SimpleNamespace

from simulation import ambush
from simulation.clock import Process
from simulation.metadata import directly
from simulation.trace import require
from tailrace.controller.checkpoints.storage import CheckpointStorage
from tailrace.controller.driver.backfill_effects import BackfillExecutor
from tailrace.controller.driver.effects import EffectExecutor
from tailrace.controller.driver.keys import backfill_key, for_pipeline, pipeline_of
from tailrace.controller.protocol import commands, lifecycle
from tailrace.controller.protocol.events import Reported, Tick
from tailrace.controller.protocol.instructions import Claim, CleanUp, ForBackfill, Log, Send
from tailrace.controller.protocol.pipeline import abandon
from tailrace.controller.scheduling.fleet import FleetScheduler
from tailrace.dataflow.errors import RetryableError, TailraceError

_REPEATABLE_ORDERS = {"recommit", "enumerate_splits", "commit", "cancel"}
_MOST_ALARMS_A_SECOND = 20


class Controller(Process):
    """A simulated controller process, with the real scheduler."""

    def __init__(self, world, name):
        super().__init__(world.clock)
        self.world, self.name = world, name
        self.links = {}
        self.is_shutting_down = False
        self.scheduler = FleetScheduler(None, self._notify)
        self.drivers = {}

    def take_all(self):
        for pipeline in self.world.pipelines:
            stored = pipeline.store(directly, self.name).take_over()
            pipeline.data.owner = stored.owner
            self.drivers[pipeline.name] = Driver(self, pipeline, stored)

    def attach(self, link):
        if earlier := self.links.get(link.worker.name):
            self.link_closed(earlier)
        self.links[link.worker.name] = link
        self.scheduler.worker_joined(link.worker.hello)

    def worker_reported(self, link, key, report):
        if self._is_open(link):
            self._notify(key, Reported(report.attempt, link.worker.name, report))

    def worker_leaving(self, link):
        if self._is_open(link):
            self.scheduler.worker_leaving(link.worker.name)

    def link_closed(self, link):
        if self._is_open(link):
            del self.links[link.worker.name]
            link.send(link.worker, partial(link.worker.link_closed, link))
            self.scheduler.worker_left(link.worker.name, "its connection closed")

    def crash(self):
        self.is_dead = True
        self.cut_links()

    def cut_links(self):
        for worker in self.world.workers:
            if worker.link and worker.link.controller is self:
                worker.link.cut()

    def _notify(self, key, event):
        if driver := self.drivers.get(pipeline_of(key)):
            driver.notify(for_pipeline(key, event))

    def _is_open(self, link):
        return self.links.get(link.worker.name) is link


class Driver:
    """The simulated counterpart of the real driver. It shows every step to the checkers."""

    def __init__(self, controller, pipeline, stored):
        self.controller, self.pipeline, self.owner = controller, pipeline, stored.owner
        self.is_closed = False
        self.progress = SimpleNamespace(errors=[])
        self.events = deque()
        self._world = controller.world
        self.state = stored.loaded()
        self.store, folder = (
            pipeline.store(partial(pipeline.perform, owner=self.owner), self.owner),
            pipeline.folder(pipeline.perform),
        )
        executor = EffectExecutor(self.store, CheckpointStorage(self.store, lambda url: folder))
        self._shell, self._backfill = Shell(self, pipeline.name, executor), None
        self._name = f"{controller.name}/{pipeline.name}"
        self._alarm_at = math.inf
        self._rung_at = deque([-math.inf], _MOST_ALARMS_A_SECOND)
        if not self.is_superseded:
            pipeline.lifecycle.loaded(stored.record)
            pipeline.schedule_checker.loaded()
            pipeline.backfill_checker.loaded(self.state)
        controller.after(0, self._catch_up)

    @property
    def is_superseded(self):
        return self.pipeline.data.owner != self.owner

    def log(self, line):
        self._world.trace.note(self._name, line)

    def abandon(self):
        if not self.is_closed:
            self.state, instructions = abandon(self.state)
            for instruction in instructions:
                self._carry_out(instruction)
            self.is_closed = True

    def notify(self, event):
        self.events.append(event)
        if len(self.events) == 1:
            self.controller.after(0, self._catch_up)

    def command(self, command):
        self._catch_up()
        if not commands.refusal(self.state, command):
            self.events.append(command)
            self._catch_up()

    def _catch_up(self):
        if self.is_closed:
            return
        tick = Tick(self._world.clock.now, self._world.wall_time())
        if (self.state.now, self.state.wall_time) != (tick.now, tick.wall_time) or not self.events:
            self._step(tick)
        while self.events:
            self._step(self.events.popleft())
        if (deadline := self.state.deadline) != self._alarm_at:
            self._alarm_at = deadline
            if deadline != math.inf:
                self.controller.at(deadline, partial(self._ring, deadline))

    def _ring(self, deadline):
        if deadline == self._alarm_at:
            self._alarm_at = math.inf
            self._rung_at.append(self._world.clock.now)
            is_calm = self._rung_at[-1] - self._rung_at[0] > 1
            require(is_calm, "busy loop", f"{self._name} wakes again and again.")
            self._catch_up()

    def _step(self, event):
        before, trace = self.state, self._world.trace
        if not isinstance(event, Tick):
            trace.note(self._name, "<-", event)
        self.state, instructions = lifecycle.step(before, event)
        for instruction in instructions:
            trace.note(self._name, "  ->", instruction)
            self.pipeline.data.instructed(instruction)
        if not self.is_superseded:
            self.pipeline.lifecycle.stepped(self, before, event, instructions)
            self.pipeline.schedule_checker.stepped(self, before, event, instructions)
            self.pipeline.backfill_checker.stepped(self, before, event, instructions)
        if self.state.backfilling.stage is not before.backfilling.stage:
            ambush.stage_entered(self)
        for instruction in instructions:
            if seconds := ambush.delay_of(self, instruction):
                self.controller.after(seconds, partial(self._carry_out, instruction))
            else:
                self._carry_out(instruction)

    def _carry_out(self, instruction):
        if isinstance(instruction, ForBackfill):
            self._shell_of(instruction.backfill).carry_out(instruction.instruction)
        elif not isinstance(instruction, Log):
            self._shell.carry_out(instruction)

    def _shell_of(self, backfill):
        key = backfill_key(self.pipeline.name, backfill.id)
        if self._backfill is None or self._backfill.key != key:
            executor = BackfillExecutor(self.store, self._shell.executor.storage, backfill)
            self._backfill = Shell(self, key, executor)
        return self._backfill


class Shell:
    """Carries out the instructions of a pipeline, or those of its backfill."""

    def __init__(self, driver, key, executor):
        self.key, self.executor = key, executor
        self._driver, self._controller, self._world = (
            driver,
            driver.controller,
            driver.controller.world,
        )
        self._keep, self._is_cleaning = None, False

    def carry_out(self, instruction):
        controller = self._controller
        match instruction:
            case Send(worker, order):
                if link := controller.links.get(worker):
                    obey = partial(link.worker.obey, link, self._driver.pipeline, self.key, order)
                    may_repeat = order.WhichOneof("kind") in _REPEATABLE_ORDERS
                    link.send(link.worker, obey, may_repeat=may_repeat)
            case Claim():
                controller.scheduler.claim(self.key, instruction)
            case CleanUp(keep):
                self._keep = keep
                self._clean_up_next()
            case _:
                work = partial(self.executor.carry_out, instruction)
                self._world.jobs.start(controller, work, self._recorded)

    def _recorded(self, outcome):
        if self.executor.is_superseded and not self._driver.is_closed:
            self._world.trace.reach("owner finds itself shut out", self._controller.name, self.key)
            self._driver.abandon()
        self._driver.notify(for_pipeline(self.key, outcome))

    def _clean_up_next(self):
        if self._keep is not None and not self._is_cleaning:
            work, self._keep, self._is_cleaning = partial(self._clean_up, self._keep), None, True
            self._world.jobs.start(
                self._controller, work, self._cleaned_up, fault="stalling clean-up"
            )

    def _clean_up(self, keep):
        try:
            self.executor.storage.clean_up(keep)
        except TailraceError as error:
            # Another controller's clean-up may have taken the files that this one meant to read.
            has_excuse = isinstance(error, RetryableError) or self._world.controller_count > 1
            if isinstance(self.executor, BackfillExecutor):  # So may its release.
                active = self._driver.state.active_backfill
                has_excuse |= not active or active.id != self.executor.backfill.id
            require(has_excuse, "files", f"A clean-up failed: {error}")

    def _cleaned_up(self, _):
        self._is_cleaning = False
        self._clean_up_next()
