"""Event times that no window could hold."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.dataflow.kernels.buffers import Bools, Int64s, as_microseconds
from tailrace.dataflow.times import EARLIEST, LATEST
from tailrace.worker.operators.base import Rows


def times_as_text(times_us: Int64s) -> pa.Array:
    text = pa.array(times_us, pa.timestamp("us")).cast(pa.string())
    return pc.replace_substring(text, ".000000", "")


def join_text(*parts: str | pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def without_bad_rows(rows: Rows, bad: Int64s, details: pa.Array) -> Rows:
    """Hand the rows numbered `bad` to their table's policy, and return the others."""
    assert rows.origin is not None
    rows.origin.reject_bad(bad, details)
    return rows.without(bad)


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
    return without_bad_rows(rows, bad, details)
