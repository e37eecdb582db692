"""Columns as NumPy arrays of 64-bit integers."""

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tailrace.dataflow.times import BEGINNING

Int64s = npt.NDArray[np.int64]


def as_microseconds(times: pa.Array) -> Int64s:
    """The values of a microsecond timestamp column, with NULL as BEGINNING."""
    values = times.view(pa.int64())
    return np.asarray(values.fill_null(BEGINNING) if values.null_count else values)
