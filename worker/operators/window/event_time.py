"""Rejects rows by their event time: those that are late, and those that no window could hold."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.dataflow.errors import RowError
from tailrace.dataflow.kernels.buffers import Bools, Int64s, as_microseconds
from tailrace.dataflow.times import EARLIEST, FOREVER, LATEST
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.operators.base import Context, Operator, Rows
from tailrace.worker.operators.window.assign import grid_of
from tailrace.worker.rejects.policy import show_row
from tailrace.worker.state.store import restored_times

_TIME = "the time that places the row in a window"


class RejectLate(Operator):
    """Rejects rows that arrive after a result of theirs is final.

    Each row is judged by its own split's watermark, so batching and timing play no part.
    """

    def __init__(self, node: Node, context: Context) -> None:
        self._spec = node.reject_late
        self._grid = grid_of(self._spec.window)
        self._reject = context.reject
        # The end of an earlier run's input closed windows that no split's watermark had reached.
        ours = [each for each in context.restored if each.state_name in self._spec.state_names]
        self._closed_until_us, _ = restored_times(ours)

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        column, window = self._spec.time_column, self._spec.window
        if rows.origin:
            rows = without_unusable_times(rows, column, _TIME)
        times_us = as_microseconds(rows.batch.column(column))
        if not rows.origin:
            _check_usable(rows, times_us)
        final_us = self._final_times(rows)
        behind = np.flatnonzero(times_us < final_us)
        ends_us = self._grid.end(self._grid.first_ending_after(times_us[behind]))
        is_late = (ends_us <= final_us[behind]) & self._grid.covers(times_us[behind])
        late = behind[is_late]
        if len(late):
            what = "results before " if window.size_us == 1 else "windows that end by "
            details = join_text(
                "its time is ",
                times_as_text(times_us[late]),
                f", but {what}",
                times_as_text(final_us[late]),
                " were already final",
            )
            if rows.origin:
                rows.origin.reject_late(late, details)
            else:
                self._reject("late", rows.take(late).batch, details)
            rows = rows.without(late)
        yield rows

    def _final_times(self, rows: Rows) -> Int64s:
        if rows.origin is None or self._spec.lag_us == FOREVER:
            return np.full(rows.batch.num_rows, self._closed_until_us)
        watermarks_us = np.maximum(rows.origin.watermarks(), EARLIEST - 1)
        final_us: Int64s = np.maximum(watermarks_us - self._spec.lag_us, self._closed_until_us)
        return final_us


def _check_usable(rows: Rows, times_us: Int64s) -> None:
    for row in np.flatnonzero((times_us < EARLIEST) | (times_us > LATEST))[:1]:
        shown = show_row(rows.batch, row)
        raise RowError(
            f"In this row, {_TIME} is NULL or outside the years 1 to 9999: {shown}\n"
            "  Filter such rows out before the window."
        )


def times_as_text(times_us: Int64s) -> pa.Array:
    """Format event times for the details of rejects."""
    text = pa.array(times_us, pa.timestamp("us")).cast(pa.string())
    return pc.replace_substring(text, ".000000", "")


def join_text(*parts: str | pa.Array) -> pa.Array:
    """Concatenate strings and text columns, row by row."""
    return pc.binary_join_element_wise(*parts, "")


def without_unusable_times(
    rows: Rows, column: str, label: str, checked: Bools | bool = True
) -> Rows:
    """Take out `checked` rows whose time is NULL or outside the years 1 to 9999, as bad data."""
    times = rows.batch.column(column)
    times_us = as_microseconds(times)
    bad = np.flatnonzero(((times_us < EARLIEST) | (times_us > LATEST)) & checked)
    if not len(bad):
        return rows
    details = pc.if_else(
        times.take(bad).is_null(),
        f"{label} is missing or NULL",
        f"{label} is outside the years 1 to 9999",
    )
    return rows.without_bad(bad, details)
