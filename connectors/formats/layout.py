"""Describes where the records of one text file lie, and finds line ends quickly."""

import codecs
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Indices
from tailrace.connectors.formats.errors import NOT_UTF8, Decoded

ReadBytes = Callable[[int, int], bytes]
"""From an offset and a length to those bytes of the file."""

SAMPLE_BYTES = 64 << 10
"""How much of a file's start decides how its numbers and dates are parsed."""

FILE_NOT_UTF8 = f"{NOT_UTF8}; if the input has another encoding, set the option 'encoding'"

_SMALL_BYTES = 16 << 10  # Below this, the number of calls matters more than their speed.
_SCAN_BYTES = 256 << 10  # Small enough for a comparison's result to stay in the cache.


class Layout(ABC):
    """How one text file is cut into records, and how those are decoded."""

    by_lines: ClassVar[bool] = True
    """Whether records end at line ends, so that a reader can start in the middle of the file."""
    skips_blank_lines = True
    data_start = 0
    newline = b"\n"

    @property
    @abstractmethod
    def kind(self) -> Hashable:
        """Equal for those layouts of one table that can decode each other's records."""

    def join(self, pieces: Sequence[pa.Array]) -> pa.Array:
        """The records of several files of this kind, as one array for `decode`."""
        return pa.concat_arrays(pieces) if len(pieces) > 1 else pieces[0]

    def at(self, read: ReadBytes, offset: int) -> "Layout":
        """The layout with which to go on from a record's start, which an earlier one has found."""
        return self

    def record_ends(self, data: bytes, final: bool) -> Indices:
        """Where each whole record ends, in data that starts with one. `final`: no more follows."""
        return line_ends(data, self.newline, final)

    def line_count(self, data: bytes | memoryview, record_count: int) -> int:
        """The line ends in these whole records."""
        return count_lines(data, self.newline)

    def resume_point(self, read: ReadBytes, offset: int) -> int:
        """A place before `offset` where the next line end is certain to end a record."""
        return offset - 1

    @abstractmethod
    def decode(self, records: pa.Array, columns: Sequence[str]) -> Decoded: ...

    def trim(self, records: pa.Array) -> pa.Array:
        """Records without what separates them."""
        return pc.replace_substring_regex(records, r"\r?\n$|\r$", "")

    def leading_lines(self, records: pa.Array) -> Indices:
        """How many line ends come before each record's first character."""
        return np.zeros(len(records), np.int64)


def bom_length(data: bytes | memoryview) -> int:
    """The length of the UTF-8 byte order mark that the data starts with, or 0."""
    return len(codecs.BOM_UTF8) if data[:3] == codecs.BOM_UTF8 else 0


def with_encoding_advice(decoded: Decoded) -> Decoded:
    """Have a file's records that are not UTF-8 name the option 'encoding', which messages lack."""
    if (bad := decoded.problems) is None:
        return decoded
    details = pc.if_else(pc.equal(bad.details, NOT_UTF8), FILE_NOT_UTF8, bad.details)
    return replace(decoded, problems=replace(bad, details=details))


def newline_of(head: bytes) -> bytes:
    """A file's line end: a line feed, unless its start has only carriage returns."""
    return b"\r" if b"\n" not in head and b"\r" in head[:-1] else b"\n"


def count_lines(data: bytes | memoryview, newline: bytes) -> int:
    """The number of line ends in the data."""
    if len(data) <= _SMALL_BYTES:
        return bytes(data).count(newline)
    return int(np.bitwise_count(_newline_bits(data, newline)).sum())


def line_ends(data: bytes, newline: bytes, final: bool) -> Indices:
    """The offset after each whole line. If the data is `final`, its last line needs no line end."""
    if len(data) <= _SMALL_BYTES:
        ends: Indices = (np.frombuffer(data, np.uint8) == newline[0]).nonzero()[0] + 1
    else:
        ends = _set_bits(_newline_bits(data, newline)) + 1
    return np.append(ends, len(data)) if final and data and not data.endswith(newline) else ends


def _set_bits(bits: npt.NDArray[np.uint8]) -> Indices:
    words = bits.view("<u8")
    places = np.flatnonzero(words != 0)
    words = words[places]
    if np.bitwise_count(words).max(initial=0) <= 1:  # No line is shorter than a word.
        return np.asarray((places << 6) + np.bitwise_count(words - 1))
    octets = np.flatnonzero(bits != 0)
    found = np.flatnonzero(np.unpackbits(bits[octets], bitorder="little").view(np.bool_))
    return np.asarray((octets[found >> 3] << 3) + (found & 7))


def _newline_bits(data: bytes | memoryview, newline: bytes) -> npt.NDArray[np.uint8]:
    """A bit for each byte, which leaves an eighth as much to search. They fill whole words."""
    view = np.frombuffer(data, np.uint8)
    parts = np.split(view, range(_SCAN_BYTES, len(view), _SCAN_BYTES))
    packed = [np.packbits(part == newline[0], bitorder="little") for part in parts]
    return np.concatenate([*packed, np.zeros(-sum(map(len, packed)) % 8, np.uint8)])
