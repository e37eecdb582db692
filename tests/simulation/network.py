"""A worker's stream to a controller: messages arrive in order, or the stream breaks."""

from functools import partial


class Link:
    """A simulated connection between a worker and a controller."""

    def __init__(self, world, worker, controller):
        self.worker, self.controller = worker, controller
        self._world = world
        self._is_broken = False
        self._busy_until = {worker: 0.0, controller: 0.0}

    def send(self, receiver, deliver, *, may_repeat=False):
        faults, clock = self._world.faults, self._world.clock
        if faults.strikes("lost message"):
            self._world.trace.reach("lost message", self.worker.name)
            self.cut()
        if self._is_broken:
            return
        arrival = max(self._busy_until[receiver], clock.now + faults.latency())
        self._busy_until[receiver] = arrival
        receiver.at(arrival, deliver)
        if may_repeat and faults.strikes("repeated message"):
            self._world.trace.reached["repeated message"] += 1
            clock.after(faults.outage(), partial(self.send, receiver, deliver))

    def cut(self):
        """Each end finds out in its own time."""
        if not self._is_broken:
            self._is_broken = True
            for end in (self.worker, self.controller):
                noticed_at = self._world.clock.now + self._world.faults.outage(2)
                end.at(max(noticed_at, self._busy_until[end]), partial(end.link_closed, self))
