"""A queue in front of a source and one more step, scaled by the real policy. Time is in windows."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field

from tailrace.controller.autoscaling.policy import Autoscaler
from tailrace.controller.autoscaling.summary import Sample
from tailrace.controller.metrics.load import StepLoad

WINDOW = 60.0
TICK = WINDOW / 10
ROWS = 1000
"""What one subtask does in a second. Loads and backlogs are counted in these."""


@dataclass
class Model:
    load: Callable[[float], float]
    seed: int
    parallelism: int = 1
    least: int = 1
    most: int = 32
    noise: float = 0.05
    splits: int = 10_080
    hot_share: float = 0.0
    """Of the rows, those with one key."""
    cores: float = math.inf
    sink_limit: float = math.inf
    slots: float = math.inf
    overhead: float = 0.0
    """The share of its time that a subtask spends however few rows it gets."""
    cold_speed: float = 1.0
    """For most of a window after each start."""
    has_event_time: bool = True
    event_time_speed: float = 1.0
    now: float = 0.0
    backlog: float = 0.0
    rescales: list = field(default_factory=list)
    refusals: list = field(default_factory=list)
    reasons: list = field(default_factory=list)

    def __post_init__(self):
        self._random = random.Random(self.seed)
        self._policy = Autoscaler(self.least, self.most, WINDOW)
        self._attempt, self._started_at = 0, 0.0
        self._arrivals, self._unread = [], 0  # Times with sums of rows, and the first not read.
        self._arrived = 0.0

    @property
    def sizes(self):
        return [parallelism for _, parallelism in self.rescales]

    def run(self, windows):
        end = self.now + windows
        while self.now < end:
            if decision := self._policy.decide(self._sample()):
                self.reasons.append(decision.reason)
                if decision.parallelism > self.slots:
                    self.refusals.append((self.now, decision.parallelism))
                else:
                    self.parallelism = decision.parallelism
                    self.rescales.append((self.now, self.parallelism))
                    self.restart()
        return self

    def restart(self):
        self._arrive()
        self._attempt, self._started_at = self._attempt + 1, self.now

    def _jitter(self):
        return self._random.lognormvariate(-(self.noise**2) / 2, self.noise)

    def _arrive(self):
        self.now += TICK / WINDOW
        rows = self.load(self.now) * self._jitter() * TICK
        self.backlog, self._arrived = self.backlog + rows, self._arrived + rows
        self._arrivals.append((self.now, self._arrived))

    def _sample(self):
        self._arrive()
        count = self.parallelism
        speed = min(self.cores / count, 1) * self._jitter()
        speed *= self.cold_speed if self.now - self._started_at < 0.9 else 1
        # For each step, the share of all rows that its busiest subtask gets.
        reading = math.ceil(self.splits / count) / self.splits
        grouping = self.hot_share + (1 - self.hot_share) / count
        capacity = min(speed / max(reading, grouping), self.sink_limit)
        rate = min(self.backlog / TICK, capacity)
        self.backlog = max(self.backlog - rate * TICK, 0)

        def step(name, share, **more):
            busy, busiest = (
                self.overhead + (1 - self.overhead) * rate * part / speed
                for part in (1 / count, share)
            )
            return StepLoad(name, subtasks=count, busy=busy, busiest=busiest, **more)

        behind = 1.0 if rate == capacity else rate / capacity * 0.4
        source = step("read", reading, table="t", rows_in_per_second=rate * ROWS, behind=behind)
        lags = {"t": self._lag() * WINDOW} if self.has_event_time else {}
        steps = [source, step("group", grouping)]
        return Sample(self.now * WINDOW, self._attempt, count, steps, lags)

    def _lag(self):
        read = self._arrived - self.backlog
        while self._unread < len(self._arrivals) - 1 and self._arrivals[self._unread][1] < read:
            self._unread += 1
        return self.now - self._arrivals[self._unread][0] * self.event_time_speed
