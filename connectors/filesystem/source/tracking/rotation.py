"""Finds a local text file again by its content, after it was renamed, copied or compressed."""

import contextlib
import math
import os
from collections.abc import Container, Iterator
from typing import NamedTuple

from zlib_ng.zlib_ng import crc32

from tailrace.connectors import TailraceError
from tailrace.connectors.filesystem.listing import Status
from tailrace.connectors.filesystem.source.tracking.inputs import FileChangedError, Inputs
from tailrace.connectors.filesystem.source.tracking.position import Position
from tailrace.connectors.filesystem.source.tracking.rotated_names import (
    log_of,
    uncompressed,
    unstamped,
)

_HEAD_BYTES = 4096
_PIECE_BYTES = 1 << 20
_MOST_SEARCHES = 5


class Successor(NamedTuple):
    """The file that now holds what was being read under another name."""

    name: str
    status: Status


class Rotation:
    """Recognises a file by a checksum of its first bytes, and of those that were read.

    The lister and the readers share no state. They agree because both ask these questions.
    """

    def __init__(self, inputs: Inputs) -> None:
        self._inputs, self._files = inputs, inputs.files

    def applies_to(self, name: str) -> bool:
        """Whether a file is followed through rotation: a local text file, but not of changes.

        Those are read in the order of their files' names, which rotation would upset.
        """
        is_log = self._files.is_local and self._inputs.options.format != "debezium_json"
        return is_log and self._inputs.format_of(name) not in ("parquet", "avro")

    def with_head(self, name: str, status: Status, position: Position) -> Position | None:
        """The position with the file's first bytes, or None if they say too little so far."""
        content = self._inputs.content(name, status)
        head = content.read(0, _HEAD_BYTES)
        if not head:
            return None
        # Each file of a CSV log starts with the same header.
        if len(head) < _HEAD_BYTES and self._inputs.format_of(name) == "csv":
            lines = head.splitlines(keepends=True)
            is_final = self._inputs.is_final(content)
            count = sum(is_final or line.endswith((b"\n", b"\r")) for line in lines)
            if count < 1 + self._inputs.options.csv_header:
                self._inputs.layout(content, status)  # Raises if that line is no header.
                return None
        return position._replace(head_length=len(head), head_checksum=crc32(head))

    def with_longer_head(self, name: str, status: Status, position: Position) -> Position:
        """The position with more of the file's first bytes, if it has grown by any."""
        if position.head_length >= _HEAD_BYTES or status.unchanged_since(position.stamp):
            return position
        head = self._inputs.content(name, status).read(0, _HEAD_BYTES)
        if crc32(head[: position.head_length]) != position.head_checksum:
            return position
        return position._replace(head_length=len(head), head_checksum=crc32(head))

    def has_head(self, name: str, status: Status, position: Position) -> bool:
        """Whether the file starts as the position's did."""
        length = position.head_length
        content = self._inputs.content(name, status)
        return not length or crc32(content.read(0, length)) == position.head_checksum

    def holds(self, name: str, status: Status, position: Position) -> bool:
        """Whether this is still the position's file, which may have been edited further on."""
        if status.unchanged_since(position.stamp):
            return True
        has_head = self.has_head(name, status, position)
        if not (has_head or position.has_read_head):
            return False
        try:
            self._inputs.verify(name, status, position, may_defer=has_head)
        except FileChangedError:
            return False
        return True

    def find(
        self, origin: str, position: Position, taken: Container[str], lost_at: float = math.inf
    ) -> Successor | None:
        """The rotated file with the content that was first seen at `origin`.

        `lost_at` is when, by the monotonic clock, the content had been missed.
        """
        if not (position.head_length or position.offset > position.start):
            return None
        path, entries = self._files.path_of(origin), None
        # A file that is renamed again during a search could be missed.
        for _ in range(_MOST_SEARCHES):
            paths, lost_at = self._inputs.rotated_files.of(path, lost_at), math.inf
            searched, entries = entries, list(map(self._files.name_of, paths))
            if entries == searched or not entries:
                break
            names = [name for name in entries if name != origin and name not in taken]
            if successor := next(self._matches(names, position), None):
                return successor
        return None

    def ends_before(self, name: str, status: Status, offset: int) -> bool:
        """Whether a copy lacks the last lines that were read, written just before a truncation."""
        content = self._inputs.content(name, status)
        return offset > 0 and not content.read(offset - 1, 1)

    def is_replaceable(self, origin: str, position: Position) -> bool:
        """Whether other content at `origin` is another file, rather than an edit of this one."""
        path = self._files.path_of(origin)
        log = log_of(path)
        return position.rotated or (log != uncompressed(path) and os.path.exists(log))

    def originals(self, name: str) -> list[str]:
        """The files that this one would be a copy of, if it were being compressed or rotated."""
        path = self._files.path_of(name)
        others = dict.fromkeys([uncompressed(path), unstamped(path), log_of(path)])
        return [self._files.name_of(other) for other in others if other != path]

    def is_copy(self, name: str, status: Status, original: str, *, in_full: bool) -> bool:
        """Whether all of a file is also at the start of another."""
        if (original_status := self._files.status(original)) is None:
            return False
        copy = self._inputs.content(name, status, may_be_unfinished=True)
        source, offset = self._inputs.content(original, original_status), 0
        while piece := copy.read(offset, _PIECE_BYTES if offset else _HEAD_BYTES):
            if piece != source.read(offset, len(piece)):
                return False
            if not in_full:
                break
            offset += len(piece)
        return True

    def _matches(self, names: list[str], position: Position) -> Iterator[Successor]:
        """The files among `names` that hold the position's content, the surest first."""
        alike, others = [], []
        for name in names:
            with contextlib.suppress(TailraceError):  # It is damaged, or has just been moved.
                if (status := self._files.status(name)) and status.size:
                    if not self.has_head(name, status, position):
                        others.append(Successor(name, status))
                    elif self.holds(name, status, position):
                        yield Successor(name, status)
                    elif position.head_length:
                        alike.append(Successor(name, status))
        yield from (each for each in alike if self.ends_before(*each, position.offset))
        if position.has_read_head and not position.rotated:  # It may have been edited.
            for each in others:
                with contextlib.suppress(TailraceError):
                    if self.holds(*each, position):
                        yield each
