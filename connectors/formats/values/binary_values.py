"""Reads and writes the varints and decimals of binary formats, a column at a time."""

from decimal import Decimal

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats.arrays import as_mask, bytes_of, cut, only

Octets = npt.NDArray[np.uint8]

MAX_PRECISION = 76
_VARINT_STEPS = np.uint64(1) << np.arange(7, 64, 7, dtype=np.uint64)


def join_bytes(*parts: pa.Array | bytes) -> pa.Array:
    """Concatenate binary arrays and constants, row by row."""
    return pc.binary_join_element_wise(*parts, b"")


def varint(number: int) -> bytes:
    """Encode a number as a zigzag varint, as Avro and a registry's message indexes do."""
    rest, octets = (number << 1) ^ (number >> 63), bytearray()
    while rest > 0x7F:
        octets.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*octets, rest])


def read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """The number and where it ends. Raises IndexError if the data ends first."""
    number = 0
    for place in range(10):
        octet = data[offset + place]
        number |= (octet & 0x7F) << 7 * place
        if octet < 0x80:
            return (number >> 1) ^ -(number & 1), offset + place + 1
    raise ValueError("a number is too long")


def varints(numbers: npt.ArrayLike) -> pa.Array:
    """Encode each number as a zigzag varint."""
    signed = np.asarray(numbers, np.int64)
    zigzag = ((signed << 1) ^ (signed >> 63)).view(np.uint64)
    width = int(np.searchsorted(_VARINT_STEPS, zigzag.max(initial=0), side="right")) + 1
    octets = np.empty((len(signed), width), np.uint8)
    lengths = np.ones(len(signed), np.int64)
    for place in range(width):
        goes_on = zigzag > 0x7F
        octets[:, place] = zigzag.astype(np.uint8) | goes_on.view(np.uint8) << 7
        lengths += goes_on
        zigzag = zigzag >> np.uint64(7)
    return _ragged(octets, np.arange(width) < lengths[:, None])


def each_row(octets: Octets) -> pa.Array:
    """Each row of a matrix of bytes as one binary value."""
    return cut(octets.tobytes(), np.arange(len(octets) + 1) * octets.shape[1])


def octets_of(values: pa.Array) -> Octets:
    """A row of bytes for each value of a fixed width."""
    width = values.type.byte_width
    data = np.frombuffer(values.buffers()[1] or b"", np.uint8)
    return data[values.offset * width :][: len(values) * width].reshape(-1, width)


def decimal_type(precision: int, scale: int) -> pa.DataType:
    """The 128-bit or 256-bit decimal type with this precision and scale."""
    return (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)


def decimals_from_bytes(raw: pa.Array, kind: pa.DataType) -> pa.Array:
    """Decode unscaled big-endian two's complement. NULL where it is empty or too long."""
    width, lengths = kind.byte_width, np.asarray(pc.binary_length(raw).fill_null(0))
    tails = pc.binary_slice(raw, -width, 2**31 - 1).fill_null(b"")
    kept, data = np.minimum(lengths, width), bytes_of(tails)
    negative = np.append(data, 0)[np.cumsum(kept) - kept] >= 0x80
    octets = np.repeat(negative.astype(np.uint8) * 0xFF, width).reshape(-1, width)
    octets[np.arange(width) >= width - kept[:, None]] = data
    values = pa.Array.from_buffers(kind, len(raw), [None, pa.py_buffer(octets[:, ::-1].tobytes())])
    fits = lengths > 0
    if (longer := lengths > width).any():  # The bytes that were cut off may only repeat the sign.
        heads = pc.binary_slice(raw, 0, -width)
        signs = np.where(
            negative, *(np.asarray(pc.count_substring(heads, each)) for each in (b"\xff", b"\0"))
        )
        fits &= ~longer | (signs == lengths - width)
    low, high = (pa.scalar(Decimal((s, (9,) * kind.precision, -kind.scale)), kind) for s in (1, 0))
    fits &= as_mask(pc.and_(pc.greater_equal(values, low), pc.less_equal(values, high)))
    return only(values, fits)


def decimals_to_bytes(values: pa.Array, size: int | None = None) -> pa.Array:
    """Encode each decimal in `size` bytes, which must hold the precision, or in the fewest."""
    octets = octets_of(values)[:, ::-1]
    signs = (octets >> 7) * np.uint8(0xFF)
    if size is not None:
        padding = np.repeat(signs[:, :1], max(size - octets.shape[1], 0), axis=1)
        return each_row(np.hstack([padding, octets[:, -size:]]))
    is_needed = np.ones(octets.shape, np.bool_)
    is_needed[:, :-1] = octets[:, :-1] != signs[:, 1:]
    return _ragged(octets, np.logical_or.accumulate(is_needed, axis=1))


def _ragged(octets: Octets, kept: npt.NDArray[np.bool_]) -> pa.Array:
    return cut(octets[kept].tobytes(), np.append(0, np.cumsum(kept.sum(axis=1))))
