"""A pipeline's recent past, for charts. It is kept in its controller's memory, and is bounded."""

import math
from array import array
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from tailrace.controller.protocol.records import RowTotals

SAMPLE_SECONDS = 2.0

# Workers report at their own pace, so a rate over one sample would jitter.
_SAMPLES_PER_RATE = 5
_FINE_POINTS = 450
_SAMPLES_PER_COARSE_POINT = 60
_COARSE_POINTS = 720


class Point(NamedTuple):
    """One point of a pipeline's charts. NaN stands for what was not measured."""

    time: float
    rows_read_per_second: float
    rows_written_per_second: float
    rejects_per_second: float
    busy: float
    back_pressured: float
    watermark_lag_seconds: float
    state_bytes: float


class Gauges(NamedTuple):
    """The values of a Point that are measured directly, and not as rates."""

    busy: float = math.nan
    back_pressured: float = math.nan
    watermark_lag_seconds: float = math.nan
    state_bytes: float = math.nan


_RATES = slice(1, 1 + 3)


class Trend:
    """Every sample of the last 15 minutes, and a point for every two minutes of the last day."""

    def __init__(self) -> None:
        # As arrays, points take half the memory.
        self._fine: deque[array[float]] = deque(maxlen=_FINE_POINTS)
        self._coarse: deque[array[float]] = deque(maxlen=_COARSE_POINTS)
        self._samples = 0
        self._previous: tuple[float, RowTotals] | None = None
        self._gains: deque[tuple[float, ...]] = deque(maxlen=_SAMPLES_PER_RATE)

    def sample(self, now: float, totals: RowTotals, gauges: Gauges) -> None:
        previous, self._previous = self._previous, (now, totals)
        if previous is None or now <= previous[0]:
            # The clock may have been set back, and points must stay in order.
            for kept in (self._fine, self._coarse):
                while kept and kept[-1][0] >= now:
                    kept.pop()
            return
        then, earlier = previous
        # A recovery takes the totals back to those of its checkpoint.
        pairs = zip(_counted(totals), _counted(earlier), strict=True)
        self._gains.append((now - then, *(max(new - old, 0) for new, old in pairs)))
        seconds, *rows = map(sum, zip(*self._gains, strict=True))
        self._fine.append(array("d", [now, *(count / seconds for count in rows), *gauges]))
        self._samples += 1
        if self._samples % _SAMPLES_PER_COARSE_POINT == 0:
            columns = list(zip(*list(self._fine)[-_SAMPLES_PER_COARSE_POINT:], strict=True))
            summary = list(map(_peak, columns))  # A short peak is what one looks for afterwards.
            summary[_RATES] = [sum(rates) / len(rates) for rates in columns[_RATES]]
            self._coarse.append(array("d", summary))

    def since(self, start: float) -> list[Point]:
        """Return the points since a time, oldest first, each as fine as is still kept."""
        first_fine = self._fine[0][0] if self._fine else math.inf
        rows = [*(row for row in self._coarse if row[0] < first_fine), *self._fine]
        return [Point(*row) for row in rows if row[0] >= start]


def _peak(values: Iterable[float]) -> float:
    return max((value for value in values if not math.isnan(value)), default=math.nan)


def _counted(totals: RowTotals) -> tuple[int, int, int]:
    return totals.rows_read, totals.rows_written, totals.rejects
