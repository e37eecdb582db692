"""Assigns rows to windows, which are known by their numbers.

From one window to the next, neither the start nor the end ever goes back.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from tailrace.dataflow import times
from tailrace.dataflow.kernels import buffers
from tailrace.dataflow.kernels.buffers import Bools, Int64s, as_microseconds, column_of
from tailrace.dataflow.kernels.zones import Zone, zone_called
from tailrace.dataflow.plan.schemas import schema_from_bytes
from tailrace.protos import plan_pb2
from tailrace.protos.plan_pb2 import Window
from tailrace.worker.operators.base import MAX_BATCH_ROWS, Operator, Rows

TIMESTAMP = pa.timestamp("us")

_Numbers = TypeVar("_Numbers", int, Int64s)


class AssignWindows(Operator):
    """Appends the bounds of each window that holds a row to a copy of that row."""

    def __init__(self, node: plan_pb2.Node) -> None:
        self._schema = schema_from_bytes(node.schema)
        self._time_column = node.assign_windows.time_column
        self._grid = grid_of(node.assign_windows.window)
        self._updating = node.updating

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        column = rows.batch.column(self._time_column)
        times_us, has_time = as_microseconds(column), buffers.validity(column)
        firsts = self._grid.first_ending_after(times_us)
        if self._grid.tumbles:
            yield self._with_bounds(rows, self._grid.bounds(firsts, has_time))
            return

        counts = self._grid.last_started_by(times_us) - firsts + 1
        if has_time is not None:
            counts[~has_time] = 1
        for sources, steps in buffers.spread_in_parts(counts, MAX_BATCH_ROWS):
            windows = firsts[sources] + steps
            if (is_repeat := self._grid.repeats(windows)) is not None:
                kept = np.flatnonzero(~is_repeat)
                sources, windows = sources[kept], windows[kept]
            bounds = self._grid.bounds(windows, None if has_time is None else has_time[sources])
            yield self._with_bounds(rows.take(sources), bounds)

    def _with_bounds(self, rows: Rows, bounds: list[pa.Array]) -> Rows:
        columns = rows.batch.columns
        place = len(columns) - self._updating  # A weight stays last.
        columns[place:place] = bounds
        return Rows(pa.RecordBatch.from_arrays(columns, schema=self._schema), rows.origin)


class WindowGrid(ABC):
    """Numbers the windows of one shape, and maps between times and those numbers."""

    has_gaps: bool
    """Some times are in no window."""
    tumbles: bool
    """Every time is in one window."""

    @abstractmethod
    def start(self, window: _Numbers) -> _Numbers: ...

    @abstractmethod
    def end(self, window: _Numbers) -> _Numbers: ...

    @abstractmethod
    def first_ending_after(self, time_us: _Numbers) -> _Numbers:
        """The first window that holds the time, unless it lies in a gap."""

    @abstractmethod
    def last_started_by(self, time_us: _Numbers) -> _Numbers:
        """The last window that holds the time, unless it lies in a gap."""

    @abstractmethod
    def pane_of(self, times_us: Int64s) -> Int64s:
        """A number that is equal for times that are in the same windows."""

    @abstractmethod
    def pane_start(self, panes: Int64s) -> Int64s: ...

    def repeats(self, windows: Int64s) -> Bools | None:
        """Mark the windows that have the bounds of the one before, because clocks jumped."""
        return None

    def last_ending_with(self, window: int) -> int:
        return self.first_ending_after(self.end(window)) - 1

    def covers(self, times_us: Int64s) -> Bools:
        return self.first_ending_after(times_us) <= self.last_started_by(times_us)

    def bounds(self, windows: Int64s, valid: Bools | None = None) -> list[pa.Array]:
        """The start and end columns."""
        return [column_of(bound(windows), TIMESTAMP, valid) for bound in (self.start, self.end)]


def grid_of(window: Window) -> WindowGrid:
    """Build the grid of a plan's window."""
    return _EvenGrid(window) if times.is_even(window) else _CalendarGrid(window)


class _EvenGrid(WindowGrid):
    """Window k is [k * slide + offset, k * slide + offset + size)."""

    def __init__(self, window: Window) -> None:
        self._size_us = window.size_us
        self._slide_us = window.slide_us
        self._pane_us = times.pane_length(window)
        self._offset_us = window.offset_us % window.slide_us
        self.has_gaps = window.slide_us > window.size_us
        self.tumbles = window.slide_us == window.size_us

    def start(self, window: _Numbers) -> _Numbers:
        return window * self._slide_us + self._offset_us

    def end(self, window: _Numbers) -> _Numbers:
        return self.start(window) + self._size_us

    def first_ending_after(self, time_us: _Numbers) -> _Numbers:
        return (time_us - (self._offset_us + self._size_us)) // self._slide_us + 1

    def last_started_by(self, time_us: _Numbers) -> _Numbers:
        return (time_us - self._offset_us) // self._slide_us

    def pane_of(self, times_us: Int64s) -> Int64s:
        return (times_us - self._offset_us) // self._pane_us

    def pane_start(self, panes: Int64s) -> Int64s:
        return panes * self._pane_us + self._offset_us


@dataclass(frozen=True)
class _Marks:
    """Numbered local times, a whole number of months or else a fixed length apart."""

    months: int
    length_us: int
    offset_months: int
    offset_us: int

    def at(self, marks: Int64s) -> Int64s:
        if not self.months:
            return marks * self.length_us + self.offset_us
        months = (marks * self.months + self.offset_months).astype("datetime64[M]")
        return months.astype("datetime64[us]").astype(np.int64) + self.offset_us

    def last_by(self, locals_us: Int64s) -> Int64s:
        if not self.months:
            return (locals_us - self.offset_us) // self.length_us
        months = (locals_us - self.offset_us).astype("datetime64[us]").astype("datetime64[M]")
        return (months.astype(np.int64) - self.offset_months) // self.months


class _CalendarGrid(WindowGrid):
    """Windows that vary in length: in months, by a zone's clocks, or cumulating."""

    # Beyond any window of a usable time, and far from overflow.
    _REACH_US = 2 * times.LATEST

    def __init__(self, window: Window) -> None:
        self._zone: Zone = zone_called(window.time_zone or "+00:00")
        self._cumulates = window.cumulates
        size, slide = (window.size_months, window.size_us), (window.slide_months, window.slide_us)
        months, offset_us = window.offset_months, window.offset_us
        self._starts = _Marks(*(size if window.cumulates else slide), months, offset_us)
        reach_months, reach_us = slide if window.cumulates else size
        self._ends = _Marks(*slide, months + reach_months, offset_us + reach_us)
        self.has_gaps = slide > size
        self.tumbles = slide == size

    def start(self, window: _Numbers) -> _Numbers:
        marks = np.asarray(window)
        if self._cumulates:
            marks = self._starts.last_by(self._ends.at(marks) - 1)
        return _like(window, self._zone.first_instant(self._starts.at(marks)))

    def end(self, window: _Numbers) -> _Numbers:
        return _like(window, self._zone.first_instant(self._ends.at(np.asarray(window))))

    def first_ending_after(self, time_us: _Numbers) -> _Numbers:
        return _like(time_us, self._ends.last_by(self._local(time_us)) + 1)

    def last_started_by(self, time_us: _Numbers) -> _Numbers:
        marks = self._starts.last_by(self._local(time_us))
        if self._cumulates:
            marks = self._ends.last_by(self._starts.at(marks + 1))
        return _like(time_us, marks)

    def pane_of(self, times_us: Int64s) -> Int64s:
        locals_us = self._local(times_us)
        start_us, end_us = (each.at(each.last_by(locals_us)) for each in (self._starts, self._ends))
        return np.maximum(start_us, end_us)

    def pane_start(self, panes: Int64s) -> Int64s:
        return self._zone.first_instant(panes)

    def repeats(self, windows: Int64s) -> Bools | None:
        is_repeat: Bools = self.end(windows) == self.end(windows - 1)
        if is_repeat.any():
            is_repeat &= self.start(windows) == self.start(windows - 1)
        return is_repeat if is_repeat.any() else None

    def _local(self, time_us: int | Int64s) -> Int64s:
        return self._zone.latest_local(np.clip(time_us, -self._REACH_US, self._REACH_US))


def _like(given: _Numbers, result: Any) -> _Numbers:
    return int(result) if isinstance(given, int) else np.asarray(result)
