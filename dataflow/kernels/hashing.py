"""The 64-bit hash of a key, and which subtask owns it.

Checkpoints are sorted and divided by this hash, so it must never change.
docs/stored-formats.md defines it.
Keys that SQL calls equal hash alike; keys that hash alike may still differ.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.kernels import buffers
from tailrace.dataflow.kernels.buffers import Int64s

Hashes = npt.NDArray[np.uint64]

_GOLDEN = np.uint64(0x9E37_79B9_7F4A_7C15)
_NULL = np.uint64(0x6C6C_756E_6C6C_756E)
_DAY_US = 86_400_000_000
_US_PER_UNIT = {"s": 1_000_000, "ms": 1_000, "us": 1}
_INTERVAL = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
_LOW_BYTES = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)
# Text is hashed about this much at a time, so that the temporaries stay in cache.
_BLOCK_BYTES = 1 << 20


class HashRange(NamedTuple):
    """A range of key hashes, with both ends included."""

    first: int
    last: int


ALL_HASHES = HashRange(0, 2**64 - 1)


def hash_keys(columns: Sequence[pa.Array], row_count: int) -> Hashes:
    """Hash each row of some key columns. With no columns, every hash is 0."""
    hashes = np.zeros(row_count, np.uint64)
    if row_count:
        for column in columns:
            hashes += _words(column)
            hashes += _GOLDEN
            _mix(hashes)
    return hashes


def is_one_to_one(columns: Sequence[pa.Array]) -> bool:
    """Whether keys like these differ only if their hashes do, which spares comparing them.

    It holds for one machine word, since mixing can be undone. NULL shares its word with a value.
    """
    if len(columns) != 1:
        return not columns
    kind = columns[0].type
    is_word = pa.types.is_signed_integer(kind) or pa.types.is_floating(kind)
    is_time = pa.types.is_timestamp(kind) and kind.unit == "us"
    return (is_word or is_time) and not columns[0].null_count


def subtask_of(hashes: Hashes, parallelism: int) -> Int64s:
    """The subtask that owns each hash."""
    return ((hashes >> 32) * np.uint64(parallelism) >> 32).view(np.int64)


def hash_range(subtask: int, parallelism: int) -> HashRange:
    """The hashes that a subtask owns."""

    def first_hash(owner: int) -> int:
        return -(-(owner << 32) // parallelism) << 32

    return HashRange(first_hash(subtask), first_hash(subtask + 1) - 1)


def _mix(words: Hashes) -> Hashes:
    """SplitMix64's finaliser, in place. It maps 0 to 0."""
    words ^= words >> 30
    words *= np.uint64(0xBF58_476D_1CE4_E5B9)
    words ^= words >> 27
    words *= np.uint64(0x94D0_49BB_1331_11EB)
    words ^= words >> 31
    return words


def _words(column: pa.Array) -> Hashes:
    """One word for each value, not yet mixed."""
    if not len(column):
        return np.empty(0, np.uint64)
    column = buffers.decoded(column)
    words = _words_ignoring_nulls(column)
    valid = buffers.validity(column)
    return words if valid is None else np.where(valid, words, _NULL)


def _words_ignoring_nulls(column: pa.Array) -> Hashes:
    kind, types = column.type, pa.types
    if types.is_integer(kind) or types.is_boolean(kind) or types.is_decimal(kind):
        low, high = buffers.wide_integers(column)
        return low.view(np.uint64) if high is None else _with_excess(low, high - (low >> 63))
    if types.is_floating(kind):
        return buffers.bits_of_floats(buffers.numbers(column)).view(np.uint64)
    if types.is_temporal(kind):
        return _time_words(column)
    if types.is_struct(kind):
        return hash_keys(column.flatten(), len(column))
    if types.is_union(kind):
        return _union_words(column)
    if types.is_map(kind):
        column = column.view(pa.list_(kind.field(0)))
    if types.is_nested(kind):
        lengths = buffers.numbers(column.value_lengths().fill_null(0)).astype(np.int64)
        _, places = buffers.spread(np.zeros_like(lengths), lengths)
        return _sequence_words(_words(column.flatten()), places, lengths, lengths)
    try:
        binary = column.cast(pa.large_binary())
    except pa.ArrowNotImplementedError:
        raise TailraceError(
            f"A value of type {kind} cannot be a key. Cast it to another type."
        ) from None
    block_rows = 1 + _BLOCK_BYTES * len(binary) // binary.nbytes
    blocks = range(0, len(binary), block_rows)
    return np.concatenate([_binary_words(binary.slice(start, block_rows)) for start in blocks])


def _with_excess(main: Int64s, excess: Int64s) -> Hashes:
    """Fold in what a narrower type cannot hold, so that values which it can hold hash alike."""
    return main.view(np.uint64) + _mix(excess.astype(np.uint64))


def _time_words(column: pa.Array) -> Hashes:
    kind = column.type
    if pa.types.is_interval(kind):
        # DuckDB compares intervals as if every month had 30 days.
        parts = buffers.raw_values(column, _INTERVAL)
        days = parts["months"].astype(np.int64) * 30 + parts["days"]
        # It also cuts nanoseconds off, towards zero.
        nanoseconds = parts["nanoseconds"]
        values = days * _DAY_US + (nanoseconds - np.fmod(nanoseconds, 1000)) // 1000
    else:
        values = buffers.numbers(column).astype(np.int64)
        if pa.types.is_date(kind):
            values *= _DAY_US if pa.types.is_date32(kind) else 1000
        elif kind.unit == "ns":
            return _with_excess(values // 1000, values % 1000)
        else:
            values *= _US_PER_UNIT[kind.unit]
    words: Hashes = values.view(np.uint64)
    return words


def _union_words(column: pa.UnionArray) -> Hashes:
    column = buffers.take(column, np.arange(len(column)))  # The accessors below ignore slicing.
    codes = buffers.numbers(column.type_codes)
    words = np.empty(len(column), np.uint64)
    for member, code in enumerate(column.type.type_codes):
        rows = np.flatnonzero(codes == code)
        places = buffers.numbers(column.offsets)[rows] if column.type.mode == "dense" else rows
        words[rows] = _words(column.field(member))[places]
    return words


def _binary_words(column: pa.LargeBinaryArray) -> Hashes:
    _, offset_buffer, data = column.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(column) + 1, column.offset * 8)
    first, size = int(offsets[0]), int(offsets[-1] - offsets[0])
    lengths = np.diff(offsets)
    width = max(int(lengths.max()) + 7 >> 3, 1)
    padded = np.zeros(size + 8 * width, np.uint8)
    if size:
        padded[:size] = np.frombuffer(data, np.uint8, size, first)
    if 8 * (width - 1) * len(column) <= 2 * size:
        rows_at_byte = np.ndarray((size + 1,), f"V{8 * width}", padded, strides=(1,))
        return _grid_words(rows_at_byte[offsets[:-1] - first].view("<u8"), lengths)

    word_at_byte: Hashes = np.ndarray((size + 1,), "<u8", padded, strides=(1,))
    counts = (lengths + 7) >> 3
    ends = np.cumsum(counts)
    places = np.arange(ends[-1]) - np.repeat(ends - counts, counts)
    words = word_at_byte[np.repeat(offsets[:-1] - first, counts) + (places << 3)]
    ragged = np.flatnonzero(lengths & 7)
    words[ends[ragged] - 1] &= _LOW_BYTES[lengths[ragged] & 7]
    return _sequence_words(words, places, counts, lengths)


def _grid_words(rows: Hashes, lengths: Int64s) -> Hashes:
    """As `_sequence_words`, at twice the speed, for text that was all read to one width."""
    terms = np.ascontiguousarray(rows.reshape(len(lengths), -1).T)
    places = np.arange(len(terms))[:, np.newaxis]
    ragged = slice(int(lengths.min()) >> 3, None)
    bytes_left = lengths - 8 * places[ragged]
    terms[ragged] &= _LOW_BYTES.take(bytes_left, mode="clip")
    terms += (places + 1).view(np.uint64) * _GOLDEN
    _mix(terms)[ragged] *= bytes_left > 0
    sums: Hashes = terms.sum(axis=0)
    return sums + lengths.view(np.uint64)


def _sequence_words(words: Hashes, places: Int64s, counts: Int64s, lengths: Int64s) -> Hashes:
    """Add up each value's `counts` words, each mixed with its place, and then its length."""
    terms = (places + 1).view(np.uint64)
    terms *= _GOLDEN
    terms += words
    totals = np.zeros(len(words) + 1, np.uint64)
    np.cumsum(_mix(terms), out=totals[1:])
    ends = np.cumsum(counts)
    sums: Hashes = totals[ends] - totals[ends - counts]
    return sums + lengths.view(np.uint64)
