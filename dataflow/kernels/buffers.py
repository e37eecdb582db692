"""Arrow columns as NumPy arrays and back, without copying where the layout allows."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tailrace.dataflow.times import BEGINNING

Bools = npt.NDArray[np.bool_]
Numbers = npt.NDArray[Any]

Int64s = npt.NDArray[np.int64]


def decoded(column: pa.Array) -> pa.Array:
    """The same values in the one layout that the kernels handle for their type."""
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        return decoded(column.storage)
    if pa.types.is_dictionary(kind):
        return decoded(column.dictionary).take(column.indices)
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        return column.cast(pa.large_binary())
    if pa.types.is_decimal(kind) and kind.bit_width != 128:
        return column.cast(pa.decimal128(min(kind.precision, 38), kind.scale))
    if pa.types.is_null(kind):
        return pa.nulls(len(column), pa.int8())
    return column


def validity(column: pa.Array) -> Bools | None:
    """Mark the rows that are not NULL, or return None if none is NULL."""
    return as_bools(column.is_valid()) if column.null_count else None


def as_bools(column: pa.Array) -> Bools:
    """A boolean column with no NULLs as a NumPy array."""
    if not len(column):
        return np.empty(0, np.bool_)
    skipped, first = divmod(column.offset, 8)
    packed = np.frombuffer(column.buffers()[1], np.uint8, offset=skipped)
    return np.unpackbits(packed, count=first + len(column), bitorder="little")[first:].view(
        np.bool_
    )


def raw_values(column: pa.Array, dtype: npt.DTypeLike) -> Numbers:
    """The buffer of a fixed-width column. What lies under a NULL is arbitrary."""
    if not len(column):
        return np.empty(0, dtype)
    width = column.type.byte_width
    count = len(column) * width // np.dtype(dtype).itemsize
    return np.frombuffer(column.buffers()[1], dtype, count, column.offset * width)


def is_number(kind: pa.DataType) -> bool:
    """Whether each value is stored as one machine number, which orders as the value does."""
    return bool(pa.types.is_primitive(kind) and not pa.types.is_interval(kind))


def numbers(column: pa.Array) -> Numbers:
    """The values of a column whose type `is_number`. What lies under a NULL is arbitrary."""
    kind = column.type
    if pa.types.is_boolean(kind):
        return as_bools(column.fill_null(False) if column.null_count else column).view(np.int8)
    letter = (
        "f" if pa.types.is_floating(kind) else "u" if pa.types.is_unsigned_integer(kind) else "i"
    )
    return raw_values(column, f"{letter}{kind.byte_width}")


def wide_integers(column: pa.Array) -> tuple[Int64s, Int64s | None]:
    """Integers or unscaled decimals as their low and high 64 bits.

    The high half is None if every value fits the low one.
    """
    if pa.types.is_decimal(column.type):
        halves = raw_values(column, np.int64)
        low, high = halves[0::2], halves[1::2]
        if column.type.precision <= 18:
            return low, None
    else:
        low = numbers(column).astype(np.int64, copy=False)
        if not pa.types.is_uint64(column.type):
            return low, None
        high = np.zeros_like(low)
    return low, None if np.array_equal(high, low >> 63) else high


def bits_of_floats(floats: Numbers) -> Int64s:
    """The bits of each value as a double, with one zero and one NaN."""
    with np.errstate(invalid="ignore"):
        values = np.add(floats, 0.0, dtype=np.float64)
    bits: Int64s = values.view(np.int64)
    bits[np.isnan(values)] = 0x7FF8_0000_0000_0000
    return bits


def column_of(values: Numbers, kind: pa.DataType, valid: Bools | None = None) -> pa.Array:
    """A column over `values`, which have the width of its type (a byte each for booleans)."""
    stored = np.packbits(values, bitorder="little") if pa.types.is_boolean(kind) else values
    bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    data = pa.py_buffer(np.ascontiguousarray(stored))
    return pa.Array.from_buffers(kind, len(values), [bitmap, data])


def take(rows: Any, indices: Int64s) -> Any:
    """Some rows of an Arrow column or batch."""
    return rows.take(column_of(indices, pa.int64()))


def take_or_slice(columns: Sequence[pa.Array], indices: Int64s) -> list[pa.Array]:
    """Some rows of columns, which are not copied if they are a long, unbroken stretch.

    A short slice would keep all the other rows in memory.
    """
    count = len(indices)
    is_long = columns and count and 20 * count >= len(columns[0])
    if is_long and indices[-1] - indices[0] == count - 1 and (np.diff(indices) == 1).all():
        return [column.slice(indices[0], count) for column in columns]
    return [take(column, indices) for column in columns]


def spread(starts: Int64s, counts: Int64s) -> tuple[Int64s, Int64s]:
    """Count up from each start. Returns whose each number is, and the numbers.

    >>> spread(np.array([5, 9, 2]), np.array([2, 0, 1]))
    (array([0, 0, 2]), array([5, 6, 2]))
    """
    if counts.max(initial=0) <= 1:
        owners = np.flatnonzero(counts != 0)
        return owners, starts[owners].astype(np.int64, copy=False)
    owners = np.repeat(np.arange(len(counts)), counts)
    shifts = starts - (np.cumsum(counts) - counts)
    return owners, shifts[owners] + np.arange(len(owners))


def spread_in_parts(counts: Int64s, part_size: int) -> Iterator[tuple[Int64s, Int64s]]:
    """Like `spread` from 0, but cut by output row, since a single count may be in the millions."""
    if counts.max(initial=0) <= 1:
        owners = np.flatnonzero(counts != 0)
        for start in range(0, len(owners), part_size):
            yield (part := owners[start : start + part_size]), np.zeros_like(part)
        return
    ends = np.cumsum(counts)
    starts = ends - counts
    for start in range(0, int(ends[-1]) if len(ends) else 0, part_size):
        stop = start + part_size
        chunk = slice(ends.searchsorted(start, "right"), starts.searchsorted(stop))
        done = np.maximum(start - starts[chunk], 0)
        owners, numbers = spread(done, np.minimum(ends[chunk], stop) - starts[chunk] - done)
        yield owners + chunk.start, numbers


def as_microseconds(times: pa.Array) -> Int64s:
    """The values of a microsecond timestamp column, with NULL as BEGINNING."""
    values = times.view(pa.int64())
    return np.asarray(values.fill_null(BEGINNING) if values.null_count else values)
