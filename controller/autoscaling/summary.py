"""Summarizes one window of load samples: how busy a pipeline is, and whether it keeps up."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from tailrace.controller.metrics.load import StepLoad

# Shares of a subtask's time. Nothing happens between the two, which is what stops flapping.
TARGET, OVERLOADED = 0.6, 0.85
# A source that has rows waiting for less of its time than this has caught up.
_BEHIND = 0.5
# In this share of a window's samples. Anything briefer is a burst.
_SUSTAINED = 0.9
# Seconds of lag gained in a second.
_GROWING = 0.05
_LARGEST_FACTOR = 4


@dataclass(frozen=True)
class Sample:
    """A pipeline's load since the previous sample of the same attempt."""

    time: float
    attempt: int
    parallelism: int
    steps: Sequence[StepLoad]
    lag_seconds: Mapping[str, float] = field(default_factory=dict)
    """How far each table's watermark is behind the clock, if it has one."""


@dataclass(frozen=True)
class _Backlog:
    table: str
    share: float
    is_gone: bool
    lag_seconds: float = 0.0
    growth: float = 0.0


class LoadSummary:
    """A summary of one window of samples: how busy the pipeline is, and whether it keeps up."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        """Summarize at least two samples, all of one attempt."""
        self.parallelism = samples[-1].parallelism
        by_name = defaultdict(list)
        for sample in samples:
            for load in sample.steps:
                by_name[load.name].append(load)
        steps = list(by_name.values())
        sources = [step for step in steps if step[0].table]
        self.rows_per_second = sum(fmean(s.rows_in_per_second for s in step) for step in sources)
        self._shares = [
            (fmean(s.busiest for s in step), fmean(map(_others, step))) for step in steps
        ]
        self.busiest, self._busiest_step = max(
            (share, step[0].name) for (share, _), step in zip(self._shares, steps, strict=True)
        )
        peaks = [max(step.busiest for step in sample.steps) for sample in samples]
        self._is_busy, self._busiest_lately = _is_sustained(peaks), peaks[-1]
        # Lag counts only while rows are waiting: otherwise it is the age of their timestamps.
        self._backlogs = [
            _backlog(step, samples[0], samples[-1])
            for step in sources
            if _is_sustained([s.behind for s in step], _BEHIND)
        ]
        self._worst = max(
            self._backlogs, key=lambda b: (b.growth > _GROWING, b.share), default=None
        )

    @property
    def is_falling_behind(self) -> bool:
        worst = self._worst
        return worst is not None and (worst.share >= OVERLOADED or worst.growth > _GROWING)

    @property
    def is_overloaded(self) -> bool:
        return self._is_busy or self.is_falling_behind

    @property
    def capacity(self) -> float:
        """The rows a second that it could read at full load."""
        share = 1.0 if self.is_falling_behind else self.busiest
        return self.rows_per_second / share if share else 0.0

    def ends_within(self, seconds: float) -> bool:
        """Whether the overload is passing by itself."""
        if not self._backlogs:
            return self._busiest_lately < OVERLOADED
        return all(
            each.is_gone or max(each.lag_seconds, 0) < -each.growth * seconds
            for each in self._backlogs
        )

    def needed_parallelism(self) -> int:
        """The parallelism that would end the overload, as far as one can tell."""
        factor = self.busiest / TARGET
        if self.is_falling_behind:
            # A source that is flat out hides how much more there is, unless its lag tells.
            # With less than double, some subtask would be left with as many splits as before.
            pace = 1 - max(backlog.growth for backlog in self._backlogs)
            factor = max(2, 1 / max(pace * TARGET, 1 / _LARGEST_FACTOR))
        return math.ceil(self.parallelism * factor)

    def would_be_calm_at(self, parallelism: int) -> bool:
        """Whether no subtask would pass the target. Splits move whole, so assume the worst case."""
        taken_on = math.ceil(self.parallelism / parallelism) - 1
        return all(busiest + others * taken_on <= TARGET for busiest, others in self._shares)

    def describe(self) -> str:
        worst = self._worst
        busy = f"the busiest subtask, in step {self._busiest_step}, is {self.busiest:.0%} busy"
        if worst is None or not self.is_falling_behind:
            return busy
        if worst.growth > _GROWING:
            return (
                f"the lag of table {worst.table} grows by {worst.growth:.2f} s a second, and {busy}"
            )
        return f"table {worst.table} has rows waiting {worst.share:.0%} of the time, and {busy}"


def _others(step: StepLoad) -> float:
    """The mean of the subtasks other than the busiest."""
    return (step.busy * step.subtasks - step.busiest) / max(step.subtasks - 1, 1)


def _is_sustained(shares: Sequence[float], level: float = OVERLOADED) -> bool:
    return fmean(share >= level for share in shares) >= _SUSTAINED


def _backlog(step: Sequence[StepLoad], first: Sample, last: Sample) -> _Backlog:
    table, share = step[0].table or "", fmean(each.behind for each in step)
    is_gone = step[-1].behind < _BEHIND
    before, after = first.lag_seconds.get(table), last.lag_seconds.get(table)
    # Times ahead of the clock say nothing of how much is left to read.
    if before is None or after is None or max(before, after) <= 0:
        return _Backlog(table, share, is_gone)
    return _Backlog(table, share, is_gone, after, (after - before) / (last.time - first.time))
