"""Reads and writes a registry's prefix on each record: a schema's id, and Protobuf's indexes.

The id is a zero and four bytes, or a one and the sixteen bytes of a GUID.
"""

from collections.abc import Sequence
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats.arrays import as_mask, only
from tailrace.connectors.formats.values.binary_values import read_varint, varint

ID_END, _GUID_END = 5, 17
_VARINT = r"(?:[\x80-\xff]{0,2}[\x00-\x7f])"
_INDEXES = "|".join(rf"\x{2 * count:02x}{_VARINT}{{{count}}}" for count in range(1, 33))


def frame(schema_id: int, indexes: Sequence[int] | None = None) -> bytes:
    """The prefix of the messages of this schema, and of this Protobuf message type."""
    start = b"\0" + schema_id.to_bytes(4)
    if indexes is None:
        return start
    numbers = [0] if list(indexes) == [0] else [len(indexes), *indexes]
    return start + b"".join(map(varint, numbers))


def frames_of(messages: pa.Array, *, has_indexes: bool) -> pa.Array:
    """The prefix of each message, or NULL if it has none."""
    frames = _frames(messages, b"\0", ID_END, has_indexes)
    if frames.null_count > messages.null_count:
        return pc.coalesce(frames, _frames(messages, b"\1", _GUID_END, has_indexes))
    return frames


def _frames(messages: pa.Array, magic: bytes, id_end: int, has_indexes: bool) -> pa.Array:
    length = id_end + has_indexes
    frames = pc.binary_slice(messages, 0, length)
    is_framed = pc.and_(pc.starts_with(frames, magic), pc.equal(pc.binary_length(frames), length))
    frames = only(frames, as_mask(is_framed))
    if has_indexes and (longer := as_mask(pc.invert(pc.ends_with(frames, b"\0")))).any():
        pattern = rf"(?s)^(?P<frame>.{{{id_end}}}(?:{_INDEXES}))"
        found = pc.extract_regex(only(messages, longer), pattern)
        return pc.if_else(longer, pc.struct_field(found, [0]), frames)
    return frames


def parse_frame(written: bytes) -> tuple[int | UUID, list[int]]:
    """The schema's id and the Protobuf indexes in a prefix."""
    numbers, offset = [], _GUID_END if written[0] else ID_END
    own = written[1:offset]
    while offset < len(written):
        number, offset = read_varint(written, offset)
        numbers.append(number)
    return UUID(bytes=own) if written[0] else int.from_bytes(own, signed=True), numbers[1:] or [0]


def after(messages: pa.Array, length: int) -> pa.Array:
    """The messages without their first `length` bytes."""
    return pc.binary_replace_slice(messages, 0, length, b"") if length else messages


def without_schema_ids(messages: pa.Array) -> pa.Array:
    """Strip any prefix from JSON messages, which never start with a zero and need no schema."""
    is_framed = pc.and_(pc.starts_with(messages, b"\0"), pc.greater(pc.binary_length(messages), 5))
    return pc.if_else(is_framed, after(messages, ID_END), messages)
