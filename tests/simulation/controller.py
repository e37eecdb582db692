"""The controller's shell in simulated time. All that it decides or records is the real code's."""

import math
from collections import deque
from functools import partial

from simulation.clock import Process
from simulation.metadata import directly
from simulation.trace import require
from tailrace.controller.archive import Archive
from tailrace.controller.protocol import commands, lifecycle
from tailrace.controller.protocol.events import Reported, Tick
from tailrace.controller.protocol.instructions import Claim, CleanUp, Log, Send
from tailrace.controller.protocol.pipeline import Pipeline
from tailrace.controller.recorder import Recorder
from tailrace.controller.scheduling.fleet import FleetScheduler
from tailrace.dataflow.errors import RetryableError, TailraceError

_REPEATABLE_ORDERS = {"settle", "survey", "commit", "cancel"}


class Controller(Process):
    def __init__(self, world, name):
        super().__init__(world.clock)
        self.world, self.name = world, name
        self.links = {}
        self.is_shutting_down = False
        self.scheduler = FleetScheduler(None, lambda name, event: self.drivers[name].notify(event))
        self.drivers = {each.name: Driver(self, each) for each in world.pipelines}

    @property
    def is_superseded(self):
        return self.world.controller is not self

    def attach(self, link):
        if earlier := self.links.get(link.worker.name):
            self.link_closed(earlier)
        self.links[link.worker.name] = link
        self.scheduler.worker_joined(link.worker.hello)

    def worker_reported(self, link, pipeline, report):
        if self._is_open(link):
            self.drivers[pipeline.name].notify(Reported(report.attempt, link.worker.name, report))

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

    def _is_open(self, link):
        return self.links.get(link.worker.name) is link


class Driver:
    def __init__(self, controller, pipeline):
        self.controller, self.pipeline = controller, pipeline
        self.events = deque()
        self._world = controller.world
        stored = pipeline.store(directly, controller.name).take_over()
        self.state = Pipeline.loaded(stored.record, owes_commit=stored.owes_commit)
        self.store, folder = (
            pipeline.store(pipeline.perform, controller.name),
            pipeline.folder(pipeline.perform),
        )
        self._recorder = Recorder(self.store, Archive(self.store, lambda url: folder))
        self._name = f"{controller.name}/{pipeline.name}"
        self._alarm_at = math.inf
        self._keep, self._is_cleaning = None, False
        pipeline.conduct.loaded(stored.record)
        controller.after(0, self._catch_up)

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
        if self.state.now < self.controller.clock.now or not self.events:
            self._step(Tick(self.controller.clock.now))
        while self.events:
            self._step(self.events.popleft())
        if (deadline := self.state.deadline) != self._alarm_at:
            self._alarm_at = deadline
            if deadline != math.inf:
                self.controller.at(deadline, partial(self._ring, deadline))

    def _ring(self, deadline):
        if deadline == self._alarm_at:
            self._alarm_at = math.inf
            self._catch_up()

    def _step(self, event):
        before, trace = self.state, self._world.trace
        if not isinstance(event, Tick):
            trace.note(self._name, "<-", event)
        self.state, instructions = lifecycle.step(before, event)
        for instruction in instructions:
            trace.note(self._name, "  ->", instruction)
            self.pipeline.ledger.instructed(instruction)
        if not self.controller.is_superseded:
            self.pipeline.conduct.stepped(self, before, event, instructions)
        for instruction in instructions:
            self._carry_out(instruction)

    def _carry_out(self, instruction):
        controller = self.controller
        match instruction:
            case Send(worker, order):
                if link := controller.links.get(worker):
                    obey = partial(link.worker.obey, link, self.pipeline, order)
                    may_repeat = order.WhichOneof("kind") in _REPEATABLE_ORDERS
                    link.send(link.worker, obey, may_repeat=may_repeat)
            case Claim():
                controller.scheduler.claim(self.pipeline.name, instruction)
            case CleanUp(keep):
                self._keep = keep
                self._clean_up_next()
            case Log():
                pass
            case _:
                work = partial(self._recorder.carry_out, instruction)
                self._world.jobs.start(controller, work, self.notify)

    def _clean_up_next(self):
        if self._keep is not None and not self._is_cleaning:
            work, self._keep, self._is_cleaning = partial(self._clean_up, self._keep), None, True
            self._world.jobs.start(
                self.controller, work, self._cleaned_up, fault="stalling clean-up"
            )

    def _clean_up(self, keep):
        try:
            self._recorder.archive.clean_up(keep)
        except TailraceError as error:
            # Another controller's clean-up may have taken the files that this one meant to read.
            has_excuse = isinstance(error, RetryableError) or self._world.controller_count > 1
            require(has_excuse, "files", f"A clean-up failed: {error}")

    def _cleaned_up(self, _):
        self._is_cleaning = False
        self._clean_up_next()
