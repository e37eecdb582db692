"""Simulated time, and processes that can freeze or die in it."""

import heapq
import itertools
from collections import deque
from functools import partial

from simulation.trace import require

_MAX_STEPS = 100_000


class Clock:
    """A queue of callbacks in simulated time."""

    def __init__(self):
        self.now = 0.0
        self._due = []
        self._serials = itertools.count()

    def at(self, time, action):
        serial = next(self._serials)
        require(serial < _MAX_STEPS, "converges", "The cluster is spinning.")
        heapq.heappush(self._due, (max(time, self.now), serial, action))

    def after(self, seconds, action):
        self.at(self.now + seconds, action)

    def run_for(self, seconds):
        end = self.now + seconds
        while self._due and self._due[0][0] <= end:
            self.now, _, action = heapq.heappop(self._due)
            action()
        self.now = end


class Process:
    """A simulated process, whose callbacks wait while it is frozen and stop when it dies."""

    def __init__(self, clock):
        self.clock = clock
        self.is_dead = self.is_frozen = False
        self.cut_off_until = 0.0
        """It cannot reach the database before this."""
        self._backlog = deque()

    def at(self, time, action):
        self.clock.at(time, partial(self.run, action))

    def after(self, seconds, action):
        self.at(self.clock.now + seconds, action)

    def run(self, action):
        if self.is_frozen:
            self._backlog.append(action)
        elif not self.is_dead:
            action()

    def wake(self):
        self.is_frozen = False
        while self._backlog:
            self.run(self._backlog.popleft())


class Lane:
    """A thread of a process. It runs generators in turn, which yield how long each step takes."""

    def __init__(self, process):
        self._process = process
        self._waiting = deque()

    def submit(self, steps):
        self._waiting.append(steps)
        if len(self._waiting) == 1:
            self._advance()

    def _advance(self):
        while self._waiting:
            if (seconds := next(self._waiting[0], None)) is not None:
                self._process.after(seconds, self._advance)
                return
            self._waiting.popleft()
