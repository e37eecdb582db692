"""A pipeline's recent past, for charts. It is kept in its controller's memory, and is bounded."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from tailrace.controller.protocol.records import Tally

SAMPLE_SECONDS = 2.0

# Workers report at their own pace, so a rate over one sample would jitter.
_SAMPLES_PER_RATE = 5
_FINE_POINTS = 450
_SAMPLES_PER_COARSE_POINT = 60
_COARSE_POINTS = 720


class Point(NamedTuple):
    """NaN stands for what was not measured."""

    time: float
    rows_read_per_second: float
    rows_written_per_second: float
    rejects_per_second: float
    busy: float
    back_pressured: float
    watermark_lag_seconds: float
    state_bytes: float


class Gauges(NamedTuple):
    busy: float = math.nan
    back_pressured: float = math.nan
    watermark_lag_seconds: float = math.nan
    state_bytes: float = math.nan


_RATES = slice(1, 1 + 3)


class Trend:
    """Every sample of the last 15 minutes, and a point for every two minutes of the last day."""

    def __init__(self) -> None:
        self.fine = self.coarse = np.empty((0, len(Point._fields)))
        self._samples = 0
        self._previous: tuple[float, Tally] | None = None
        self._gains: deque[tuple[float, ...]] = deque(maxlen=_SAMPLES_PER_RATE)

    def sample(self, now: float, totals: Tally, gauges: Gauges) -> None:
        previous, self._previous = self._previous, (now, totals)
        if previous is None or now <= previous[0]:
            # The clock may have been set back, and points must stay in order.
            self.fine, self.coarse = (kept[kept[:, 0] < now] for kept in (self.fine, self.coarse))
            return
        then, earlier = previous
        # A recovery takes the totals back to those of its checkpoint.
        gains = np.maximum(np.subtract(_counted(totals), _counted(earlier)), 0)
        self._gains.append((now - then, *gains))
        seconds, *rows = np.sum(self._gains, axis=0)
        point = [now, *(count / seconds for count in rows), *gauges]
        self.fine = np.vstack([self.fine[1 - _FINE_POINTS :], point])
        self._samples += 1
        if self._samples % _SAMPLES_PER_COARSE_POINT == 0:
            span = self.fine[-_SAMPLES_PER_COARSE_POINT:]
            summary = np.fmax.reduce(span)  # A short peak is what one looks for afterwards.
            summary[_RATES] = span[:, _RATES].mean(axis=0)
            self.coarse = np.vstack([self.coarse[1 - _COARSE_POINTS :], summary])

    def since(self, start: float) -> list[Point]:
        """Oldest first, each as fine as is still kept."""
        first_fine = self.fine[0, 0] if len(self.fine) else math.inf
        points = np.vstack([self.coarse[self.coarse[:, 0] < first_fine], self.fine])
        return [Point(*row) for row in points[points[:, 0] >= start].tolist()]


def _counted(totals: Tally) -> tuple[int, int, int]:
    return totals.rows_read, totals.rows_written, totals.rejects
