"""A standing worker: it attaches again and again, and obeys the newest attempt of each key."""

from functools import partial

from simulation.attempt import Attempt
from simulation.clock import Process
from simulation.network import Link
from simulation.replay import Replay
from simulation.trace import require
from tailrace.dataflow.network.rpc import HEARTBEAT_SECONDS
from tailrace.protos.control_pb2 import Hello


class Worker(Process):
    """A simulated worker process."""

    def __init__(self, world, name, slots, memory_bytes, find_controller):
        super().__init__(world.clock)
        self.world, self.name = world, name
        self.hello = Hello(
            worker=name, slots=slots, cores=slots, memory_bytes=memory_bytes, flight_url=name
        )
        self.link = None
        self.is_leaving = False
        self._attempts = {}
        self._find_controller = find_controller
        self.after(0, self._attach)

    def deployments(self):
        return [each for each in self._attempts.values() if each.subtasks and not each.is_cancelled]

    def free_room(self, but=()):
        deployments = [each for each in self.deployments() if each not in but]
        slots = sum(len(each.subtasks) for each in deployments)
        memory_bytes = sum(each.memory_bytes for each in deployments)
        return self.hello.slots - slots, self.hello.memory_bytes - memory_bytes

    def obey(self, link, pipeline, key, order):
        if link is not self.link:
            return
        current = self._attempts.get(key)
        if current is None or order.attempt > current.number:
            if current is not None:
                current.is_cancelled = True
            kind = Attempt if key == pipeline.name else Replay
            current = self._attempts[key] = kind(self, pipeline, key, order.attempt)
        if order.attempt == current.number and not current.is_cancelled:
            current.obey(order)
        if order.HasField("deploy"):
            require(min(self.free_room()) >= 0, "capacity", f"{self.name} is over-committed.")
            if len(self.deployments()) > 1:
                self.world.trace.reach("pipelines share a worker", self.name)

    def link_closed(self, link):
        if link is self.link:
            self.world.trace.note(self.name, "is detached")
            for attempt in self._attempts.values():
                attempt.is_cancelled = True
            self.link, self._attempts = None, {}
            self.after(HEARTBEAT_SECONDS, self._attach)

    def crash(self):
        self.is_dead = True
        if self.link:
            self.link.cut()

    def leave(self):
        self.is_leaving = True
        if link := self.link:
            link.send(link.controller, partial(link.controller.worker_leaving, link))
        self.after(HEARTBEAT_SECONDS, self._end_once_idle)

    def _end_once_idle(self):
        if not all(attempt.is_cancelled for attempt in self._attempts.values()):
            self.after(HEARTBEAT_SECONDS, self._end_once_idle)
            return
        self.is_dead = True
        if link := self.link:
            link.send(link.controller, partial(link.controller.link_closed, link))

    def _attach(self):
        controller = self._find_controller()
        if self.is_leaving:
            return
        if controller.is_dead or controller.is_frozen:
            self.after(HEARTBEAT_SECONDS, self._attach)
            return
        self.link = Link(self.world, self, controller)
        self.link.send(controller, partial(controller.attach, self.link))
