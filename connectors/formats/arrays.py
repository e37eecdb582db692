"""Small operations on whole Arrow arrays, which decoders and connectors share."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Indices
from tailrace.dataflow.kernels import duck

Mask = npt.NDArray[np.bool_]

# RFC 3629, matched byte by byte.
_UTF8 = (
    r"^(?:[\x00-\x7f]|[\xc2-\xdf][\x80-\xbf]|\xe0[\xa0-\xbf][\x80-\xbf]|\xed[\x80-\x9f][\x80-\xbf]"
    r"|[\xe1-\xec\xee\xef][\x80-\xbf]{2}|\xf0[\x90-\xbf][\x80-\xbf]{2}|[\xf1-\xf3][\x80-\xbf]{3}"
    r"|\xf4[\x80-\x8f][\x80-\xbf]{2})*$"
)


def as_mask(flags: pa.Array) -> Mask:
    """A boolean array for NumPy, with NULL as false."""
    return np.asarray(flags.fill_null(False) if flags.null_count else flags)


def matches(text: pa.Array, pattern: str) -> Mask:
    """A mask of the values in which a regular expression finds a match."""
    return as_mask(pc.match_substring_regex(text, pattern))


def only(values: pa.Array, keep: Mask) -> pa.Array:
    """The same rows, with NULL wherever `keep` is false."""
    return values if keep.all() else pc.if_else(keep, values, pa.scalar(None, values.type))


def spread(values: pa.Array, rows: Indices, length: int) -> pa.Array:
    """An array of `length` with the values at `rows`, and NULL elsewhere."""
    sources = np.full(length, -1)
    sources[rows] = np.arange(len(rows))
    return values.take(pa.array(sources, mask=sources < 0))


def concat_text(*parts: pa.Array | str) -> pa.Array:
    """Concatenate text arrays and constants, row by row. A NULL in any gives NULL."""
    return pc.binary_join_element_wise(*parts, "")


def evaluate(expression: str, value: pa.Array) -> pa.Array:
    """A scalar DuckDB expression over the column `value`."""
    rows = pa.record_batch([value], names=["value"])
    return duck.map_rows(f"SELECT {expression} FROM input", rows).column(0)


def cut(data: bytes, bounds: Indices) -> pa.Array:
    """The bytes between each bound and the next, without a copy."""
    buffers = [None, pa.py_buffer(bounds.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(bounds) - 1, buffers)


def bytes_of(values: pa.Array) -> npt.NDArray[np.uint8]:
    """All the bytes of a text or binary array, end to end, without a copy."""
    _, offsets, data = values.buffers()
    if not len(values) or data is None:
        return np.empty(0, np.uint8)
    bounds = np.frombuffer(offsets, np.int32, len(values) + 1, values.offset * 4)
    return np.frombuffer(data, np.uint8)[bounds[0] : bounds[-1]]


def utf8_or_null(raw: pa.Array) -> pa.Array:
    """Binary values as text, with NULL for each that is not valid UTF-8."""
    if bytes_of(raw).max(initial=0) < 0x80:
        return raw.view(pa.string())
    try:
        return raw.cast(pa.string())
    except pa.ArrowInvalid:
        return only(raw, matches(raw, _UTF8)).cast(pa.string())


def printable(raw: pa.Array) -> pa.Array:
    r"""Bytes as text, with \xNN for each that is not UTF-8."""
    text = utf8_or_null(raw)
    if text.null_count == raw.null_count:
        return text
    rows = np.flatnonzero(as_mask(text.is_null()) & as_mask(raw.is_valid()))
    # Joined by NUL, they are all decoded in one call.
    escaped = pc.replace_substring(raw.take(rows), b"\0", rb"\x00")
    joined = bytes_of(pc.binary_join_element_wise(escaped, b"", b"\0")).tobytes()
    decoded = pc.split_pattern(pa.array([joined.decode(errors="backslashreplace")]), "\0")
    return pc.coalesce(text, spread(decoded.flatten(), rows, len(raw)))


def holds_type(kind: pa.DataType, test: Callable[[pa.DataType], bool]) -> bool:
    """Whether this type, or one nested in it, passes a test such as `pa.types.is_decimal`."""
    return test(kind) or any(holds_type(kind.field(n).type, test) for n in range(kind.num_fields))


def strict_cast(values: pa.Array, target: pa.DataType) -> pa.Array | None:
    """Arrow's cast, or None if any value fails it."""
    try:
        if len(values) > 1024:
            values.slice(0, 16).cast(target)  # A cast is slow to fail, as it tries every value.
        return values.cast(target)
    except pa.ArrowInvalid:
        return None


def rows_by_value(values: pa.Array) -> Iterator[tuple[Any, Indices]]:
    """Each distinct value but NULL, with the rows that have it."""
    codes = np.asarray(pc.dictionary_encode(values).indices.fill_null(-1))
    order = np.argsort(codes, kind="stable")[values.null_count :]
    for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        if len(rows):
            yield values[rows[0]].as_py(), rows
