"""What a checkpoint stores for a split of a file."""

import struct
from typing import NamedTuple

from tailrace.connectors import Split, TailraceError
from tailrace.connectors.filesystem.listing import GONE

_NUMBERS = struct.Struct("<BB5qIQ")
_IDENTITY = struct.Struct("<3IQ")  # What version 2 adds, if it has anything to say.
_DETAILS = struct.Struct("<IQ")  # Likewise, version 3.
_PARTS = _NUMBERS, _IDENTITY, _DETAILS
_SIZE_BY_VERSION = {bytes([n]): sum(part.size for part in _PARTS[:n]) for n in (1, 2, 3)}
_FLAG_COUNT = 8  # The last fields, which are stored as bits in their order.


class Position(NamedTuple):
    """The byte range of a split, how far it has been read, and how its file is recognised.

    A split owns the records, or row groups, whose first byte is in [begin, end). The bounds need
    not fall between records, so they stay valid if unread bytes are edited.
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
    generation: int = 0
    """Tells apart the files that have had one name: it is the number of the file's first split."""
    head_length: int = 0
    head_checksum: int = 0
    """The checksum of the file's first bytes, by which it is found again after a rotation."""
    file_id: int = 0
    """As in the file's last known status, by which it is known again after any other rename."""
    last_line: int = 0
    """The checksum of the last line that was read, by which that is found again after an edit."""
    columns: int = 0
    """A mask of the Parquet columns that `checksum` covers, or 0 if it covers every byte."""
    started: bool = False
    skipping: bool = False
    """The rest of the current line is not ours: it is too long, or belongs to the split before."""
    open_line: bool = False
    """The last line that was read had no line end."""
    drained: bool = False
    """The file had nothing more for this split."""
    caught_up: bool = False
    """With this stamp, the file holds no further whole record."""
    rotated: bool = False
    """The file has been found under another name than the one in the split's id."""
    grown: bool = False
    """A bound of the range is where the file once ended, so it holds in any layout."""
    recorded: bool = False
    """If a later split takes over from this one, `SupersededSplits` says so. Not in release 0.1."""

    @property
    def has_read_head(self) -> bool:
        """Whether `checksum` covers the start of the file."""
        return self.offset > self.start == 0

    @property
    def is_untouched(self) -> bool:
        """Whether it is the only split of a file that has not been opened."""
        return not self.started and (self.begin, self.end) == (0, None)

    @property
    def reached(self) -> int:
        """Where the unread part of its range begins."""
        return max(self.offset, self.begin)

    @property
    def is_short(self) -> bool:
        """Whether its range goes on beyond what has been read."""
        return self.end is None or self.reached < self.end

    def closed_at(self, end: int) -> "Position":
        """This position, with a range that ends where another split takes over."""
        return self._replace(end=end, grown=True)

    def rewound(self) -> "Position":
        """The start of the same range of the same file."""
        if not self.started:
            return self
        return Position(
            self.begin,
            self.end,
            generation=self.generation,
            head_length=self.head_length,
            head_checksum=self.head_checksum,
            rotated=self.rotated,
            grown=self.grown or self.start == self.begin > 0,  # Release 0.1 had no flag for it.
            recorded=self.recorded,
        )

    def given_up(self) -> "Position":
        """This position in a file that is gone, and of which nothing more is expected."""
        return self._replace(drained=True, stamp=GONE)

    def to_bytes(self) -> bytes:
        flags = sum(1 << bit for bit, flag in enumerate(self[-_FLAG_COUNT:]) if flag)
        end = -1 if self.end is None else self.end
        numbers = self.begin, end, self.start, self.offset, self.count, self.checksum, self.stamp
        identity = self.generation, self.head_length, self.head_checksum, self.file_id
        version = 3 if self.last_line or self.columns else 2 if any(identity) else 1
        added = _IDENTITY.pack(*identity), _DETAILS.pack(self.last_line, self.columns)
        return _NUMBERS.pack(version, flags, *numbers) + b"".join(added[: version - 1])

    @classmethod
    def of(cls, split: Split) -> "Position":
        stored = split.position
        if _SIZE_BY_VERSION.get(stored[:1]) != len(stored):
            raise TailraceError(f"The position of {split.id} is from another version of Tailrace.")
        stored = stored.ljust(_SIZE_BY_VERSION[b"\3"], b"\0")
        _, flags, begin, end, *numbers = _NUMBERS.unpack_from(stored)
        identity = _IDENTITY.unpack_from(stored, _NUMBERS.size)
        details = _DETAILS.unpack_from(stored, _NUMBERS.size + _IDENTITY.size)
        states = [bool(flags >> bit & 1) for bit in range(_FLAG_COUNT)]
        return cls(begin, None if end < 0 else end, *[*numbers, *identity, *details, *states])


def split_id(name: str, number: int) -> str:
    """The id of a file's split with this number.

    Bytes of the name that are not UTF-8 are escaped.
    """
    escaped = name.replace("\\", "\\\\").encode(errors="surrogateescape")
    return f"{escaped.decode(errors='backslashreplace')}#{number}"


def split_number(split: Split) -> int:
    """The split's number among those of its file name."""
    return int(split.id.rpartition("#")[2])


def file_name(split: Split) -> str:
    """The name that the split's file had when it was first seen."""
    name = split.id.rpartition("#")[0]
    if "\\" not in name:
        return name
    raw = name.encode().decode("unicode_escape").encode("latin-1")
    return raw.decode(errors="surrogateescape")
