"""Windows by number: window k is [k * slide + offset, k * slide + offset + size)."""

from typing import TypeVar

import pyarrow as pa

from tailrace.dataflow import times
from tailrace.dataflow.buffers import Bools, column_of
from tailrace.dataflow.times import Int64s
from tailrace.protos.plan_pb2 import Window

TIMESTAMP = pa.timestamp("us")

_Numbers = TypeVar("_Numbers", int, Int64s)


class WindowGrid:
    def __init__(self, window: Window) -> None:
        self.size_us = window.size_us
        self.slide_us = window.slide_us
        self.pane_us = times.pane_length(window)
        self._offset_us = window.offset_us % window.slide_us

    @property
    def has_gaps(self) -> bool:
        return self.slide_us > self.size_us

    def start(self, window: _Numbers) -> _Numbers:
        return window * self.slide_us + self._offset_us

    def end(self, window: _Numbers) -> _Numbers:
        return self.start(window) + self.size_us

    def first_ending_after(self, time_us: _Numbers) -> _Numbers:
        """The first window that holds the time, unless it lies in a gap."""
        return (time_us - (self._offset_us + self.size_us)) // self.slide_us + 1

    def last_started_by(self, time_us: _Numbers) -> _Numbers:
        """The last window that holds the time, unless it lies in a gap."""
        return (time_us - self._offset_us) // self.slide_us

    def covers(self, times_us: Int64s) -> Bools:
        return (times_us - self._offset_us) % self.slide_us < self.size_us

    def pane_of(self, times_us: Int64s) -> Int64s:
        return (times_us - self._offset_us) // self.pane_us

    def pane_start(self, panes: Int64s) -> Int64s:
        return panes * self.pane_us + self._offset_us

    def bounds(self, windows: Int64s, valid: Bools | None = None) -> list[pa.Array]:
        """The start and end columns."""
        starts = self.start(windows)
        return [column_of(bound, TIMESTAMP, valid) for bound in (starts, starts + self.size_us)]
