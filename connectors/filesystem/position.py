"""What a checkpoint stores for a split of a file."""

import struct
from typing import NamedTuple

from tailrace.connectors import Split, TailraceError

_VERSION = 1
_NUMBERS = struct.Struct("<BB5qIQ")
_FLAG_COUNT = 5  # The last fields, which are stored as bits in their order.


class Position(NamedTuple):
    """A split owns the records, or row groups, whose first byte is in [begin, end).

    The bounds need not fall between records, so they stay valid if unread bytes are edited.
    """

    begin: int = 0
    end: int | None = None
    """None for a file's last split, which reads on to wherever the file ends."""
    start: int = 0
    offset: int = 0
    """The bytes in [start, offset) have been read, and must never change."""
    count: int = 0  # type: ignore[assignment]
    """The line ends in those bytes, or the rows returned of a Parquet split or Avro block."""
    checksum: int = 0
    stamp: int = 0
    """The file's stamp when the checksum was last known to hold."""
    started: bool = False
    skipping: bool = False
    """The rest of the current line is not ours: it is too long, or belongs to the split before."""
    open_line: bool = False
    """The last line that was read had no line end."""
    drained: bool = False
    """The file had nothing more for this split."""
    caught_up: bool = False
    """With this stamp, the file holds no further whole record."""

    def to_bytes(self) -> bytes:
        flags = sum(1 << bit for bit, flag in enumerate(self[-_FLAG_COUNT:]) if flag)
        end = -1 if self.end is None else self.end
        offsets = self.begin, end, self.start, self.offset
        return _NUMBERS.pack(_VERSION, flags, *offsets, self.count, self.checksum, self.stamp)

    @classmethod
    def of(cls, split: Split) -> "Position":
        if len(split.position) != _NUMBERS.size or split.position[0] != _VERSION:
            raise TailraceError(f"The position of {split.id} is from another version of Tailrace.")
        _, flags, begin, end, *numbers = _NUMBERS.unpack(split.position)
        states = [bool(flags >> bit & 1) for bit in range(_FLAG_COUNT)]
        return cls(begin, None if end < 0 else end, *[*numbers, *states])


def split_id(name: str, number: int) -> str:
    """A name may hold bytes that are not UTF-8, which a checkpoint's text may not."""
    escaped = name.replace("\\", "\\\\").encode(errors="surrogateescape")
    return f"{escaped.decode(errors='backslashreplace')}#{number}"


def file_name(split: Split) -> str:
    name = split.id.rpartition("#")[0]
    if "\\" not in name:
        return name
    raw = name.encode().decode("unicode_escape").encode("latin-1")
    return raw.decode(errors="surrogateescape")
