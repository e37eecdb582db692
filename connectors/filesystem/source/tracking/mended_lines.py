"""Finds where the lines that were read end, in a text file that has been edited since."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from zlib_ng.zlib_ng import crc32

from tailrace.connectors import Indices
from tailrace.connectors.filesystem.content import Content
from tailrace.connectors.filesystem.source.tracking.position import Position
from tailrace.connectors.formats.layout import line_ends

_TAIL_BYTES = 1024
_PIECE_BYTES = 16 << 20


class EndOfRead(NamedTuple):
    """Where a backfill stops in an edited file."""

    offset: int | None
    """None for wherever the split's range ends."""
    is_certain: bool
    """False if lines that were read may lie after it, or lines that were appended before it."""


def last_line_checksum(data: bytes | memoryview, newline: bytes) -> int:
    """The checksum of the end of the last line, without its line end. It is 0 for a blank line."""
    tail = bytes(data[-2 * _TAIL_BYTES :]).removesuffix(newline)
    return crc32(tail.rpartition(newline)[2].removesuffix(b"\r")[-_TAIL_BYTES:])


def end_of_read(content: Content, newline: bytes, stop: Position, *, is_whole: bool) -> EndOfRead:
    """Recognise the last line that was read, after as many lines as before or at the file's end.

    `is_whole` says that the split had been read to its end.
    """
    count, seen, counted, last = stop.count + stop.open_line, 0, None, None
    for lines in _pieces(content, stop.start, newline):
        if seen < count <= seen + len(lines.bounds) - 1:
            counted = lines.line(count - seen - 1)
        seen, last = seen + len(lines.bounds) - 1, lines.line(len(lines.bounds) - 2)
    same_count = counted.end if counted else None if count else stop.start
    ends_as_before = is_whole and last is not None and last.is_the_last_of(stop)
    if (stop.begin, stop.end) != (0, None):  # An edit moves lines between splits.
        return EndOfRead(None if is_whole else same_count, ends_as_before)
    if not count or (counted and counted.is_the_last_of(stop)):
        return EndOfRead(same_count, True)
    if last and ends_as_before:
        return EndOfRead(last.end, True)
    # The last line itself was mended, unless it has moved up and others were appended.
    is_mended = is_whole and seen == count and not _has_last_line(content, newline, stop)
    return EndOfRead(same_count, is_mended)


class _Line(NamedTuple):
    end: int
    checksum: int

    def is_the_last_of(self, stop: Position) -> bool:
        return self.checksum == stop.last_line != 0


class _Lines(NamedTuple):
    offset: int
    data: memoryview
    bounds: Indices
    newline: bytes

    def line(self, number: int) -> _Line:
        start, end = self.bounds[number : number + 2].tolist()
        return _Line(self.offset + end, last_line_checksum(self.data[start:end], self.newline))


def _pieces(content: Content, offset: int, newline: bytes) -> Iterator[_Lines]:
    while data := content.read(offset, _PIECE_BYTES):
        ends = line_ends(data, newline, len(data) < _PIECE_BYTES)
        if len(ends):
            yield _Lines(offset, memoryview(data), np.append(0, ends), newline)
        offset += int(ends[-1]) if len(ends) else len(data)


def _has_last_line(content: Content, newline: bytes, stop: Position) -> bool:
    return any(
        line.is_the_last_of(stop)
        for lines in _pieces(content, stop.start, newline)
        for line in map(lines.line, range(len(lines.bounds) - 1))
    )
