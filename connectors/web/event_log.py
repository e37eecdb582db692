"""Events that were posted to a table or that a server sent it, in checkpoint storage.

    claims/WRITER       The greatest name is the one writer that may acknowledge events
    segments/WRITER...  The events of one write. Writers never share a name, so none is overwritten
    adopted/WRITER      The segments that it found. An earlier writer's others came too late
    trimmed/POSITION    Everything before the greatest position may be gone

A new writer stores its claim and then lists the segments. Every writer stores a segment and then
lists the claims. So either the new one sees the segment, or the old one sees that it is replaced.
"""

import secrets
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from zlib_ng import zlib_ng

from tailrace.connectors import Folder, Indices, RetryableError, Scope, TailraceError
from tailrace.connectors.formats.arrays import bytes_of, cut

# A small segment still takes a block on disk. Counting that bounds the number of files.
_LEAST_SEGMENT_BYTES = 4096
_CACHED_BYTES = 32 << 20
# Fewer rows than this are cheaper to decode again, together with others, than to keep.
_FEWEST_CACHED_ROWS = 256
_POLL_BYTES, _POLL_FILES = 16 << 20, 64
_DELETING_THREADS = 8


class Position(NamedTuple):
    writer: str = "0"
    next: int = 0
    """Among that writer's events."""
    total: int = 0
    """Of all the events before it."""
    received_us: int = 0

    def __str__(self) -> str:
        return f"{self.writer}.{self.next:015}.{self.total}.{self.received_us}"

    @classmethod
    def of(cls, text: str) -> Self:
        writer, *numbers = text.split(".")
        return cls(writer, *map(int, numbers))

    def is_before(self, other: "Position") -> bool:
        return self[:2] < other[:2]


class Segment(NamedTuple):
    writer: str
    first: int
    length: int
    size: int
    received_us: int

    def __str__(self) -> str:
        return f"{self.writer}.{self.first:015}.{self.length}.{self.size}.{self.received_us}"

    @classmethod
    def of(cls, name: str) -> Self:
        writer, *numbers = name.split(".")[:5]
        return cls(writer, *map(int, numbers))

    def is_read_at(self, position: Position) -> bool:
        return (self.writer, self.first + self.length) <= position[:2]


class Events(NamedTuple):
    """Consecutive events of the log."""

    messages: pa.Array
    times_us: Indices
    """When each was received."""
    rows: pa.RecordBatch | None
    """One for each message, if those given to `append` are all still in memory."""


class EventLog:
    """One thread appends, one takes and one trims."""

    def __init__(self, folder: Folder, scope: Scope) -> None:
        self._scope = scope
        self._claims = folder / "claims"
        self._segments = folder / "segments"
        self._adopted = folder / "adopted"
        self._trimmed = folder / "trimmed"
        self._writer = ""
        self._written = self._received_us = 0
        self._lock = threading.Lock()
        self._unread: deque[Segment] = deque()
        self._cached: dict[Segment, pa.Array] = {}
        self._cached_rows: dict[Segment, pa.RecordBatch] = {}
        self._trimmed_to: Position | None = None
        self.unread_bytes = 0
        self.position = Position()

    def start(self) -> Position:
        """Where the events that no checkpoint has covered begin."""
        return _start_of(self._trimmed)

    def was_claimed_in_this_lineage(self) -> bool:
        return any(name.split("-")[2] == self._scope.lineage for name in _whole_files(self._claims))

    def claim(self, position: Position) -> None:
        """Become the only writer, and get ready to read from `position`."""
        scope, earlier = self._scope, _whole_files(self._claims)
        term, attempt, lineage, _ = earlier[-1].split("-") if earlier else ("0", "0", "", "")
        if lineage == scope.lineage and int(attempt) > scope.attempt:
            raise self._replaced()
        # Terms, unlike attempts, still grow after the metadata is restored from a backup.
        term = f"{int(term) + 1:010}"
        self._writer = f"{term}-{scope.attempt:010}-{scope.lineage}-{secrets.token_hex(3)}"
        self._claims.write(self._writer, [])
        found = self._adopt([Segment.of(name) for name in _whole_files(self._segments)])
        for name in earlier:
            self._claims.delete(name)
        self.position = position
        self._unread.extend(each for each in found if not each.is_read_at(position))
        self.unread_bytes = sum(each.size for each in self._unread)
        self._received_us = max([position.received_us, *(each.received_us for each in found)])

    def _adopt(self, listed: list[Segment]) -> list[Segment]:
        """Drop the segments that a writer's successor never saw: it was sent their events again."""
        adopters, too_late = _whole_files(self._adopted), set()
        if adopters:
            seen = set((self._adopted.read(adopters[-1]) or b"").decode().split())
            too_late = {s for s in listed if s.writer < adopters[-1] and str(s) not in seen}
        self.check_claim()
        for segment in too_late:
            self._segments.delete(str(segment))
        found = [each for each in listed if each not in too_late]
        self._adopted.write(self._writer, ["\n".join(map(str, found)).encode()])
        for name in adopters:
            self._adopted.delete(name)
        return found

    def last_unread(self) -> bytes | None:
        """The log's last event, unless it has been read."""
        return bytes(self._load(self._unread[-1])[-1].as_py()) if self._unread else None

    def check_claim(self) -> None:
        if _whole_files(self._claims)[-1:] != [self._writer]:
            raise self._replaced()

    def append(self, messages: pa.Array, rows: pa.RecordBatch | None = None) -> int:
        """Store messages, which may then be acknowledged, and return what they add to the backlog.

        `rows` are the same, decoded. If it raises, append no more.
        """
        # The time never goes back, so that no event is late by it.
        self._received_us = max(self._received_us, time.time_ns() // 1000)
        parts = _pack(messages)
        size = max(sum(map(len, parts)), _LEAST_SEGMENT_BYTES)
        segment = Segment(self._writer, self._written, len(messages), size, self._received_us)
        self._segments.write(str(segment), parts)
        self.check_claim()
        self._written += len(messages)
        with self._lock:
            self.unread_bytes += size
            if self.unread_bytes <= _CACHED_BYTES:
                self._cached[segment] = messages
                if rows is not None and len(rows) >= _FEWEST_CACHED_ROWS and rows.nbytes <= size:
                    self._cached_rows[segment] = rows
            self._unread.append(segment)
        return size

    def take(self, limit: int) -> Events:
        """Up to `limit` events from the position on."""
        parts: list[pa.Array] = []
        batches: list[pa.RecordBatch] = []
        times: list[int] = []
        size = files = 0
        while self._unread and limit and size < _POLL_BYTES and files < _POLL_FILES:
            segment, at = self._unread[0], self.position
            start = (at.next if at.writer == segment.writer else 0) - segment.first
            if start < 0:
                raise self._damaged(segment, f"the {-start} events before it are missing")
            if segment not in self._cached:
                self._cached[segment] = self._load(segment)
                files += 1
            parts.append(part := self._cached[segment].slice(start, limit))
            if segment in self._cached_rows:
                batches.append(self._cached_rows[segment].slice(start, limit))
            times.append(segment.received_us)
            size, limit, end = size + segment.size, limit - len(part), start + len(part)
            total = at.total + len(part)
            self.position = Position(segment.writer, segment.first + end, total, times[-1])
            if end == segment.length:
                with self._lock:
                    del self._cached[self._unread.popleft()]
                    self._cached_rows.pop(segment, None)
                    self.unread_bytes -= segment.size
        messages = pa.concat_arrays(parts or [pa.array([], pa.binary())])
        rows = pa.concat_batches(batches) if batches and len(batches) == len(parts) else None
        return Events(messages, np.repeat(np.array(times, np.int64), list(map(len, parts))), rows)

    def trim(self, position: Position) -> None:
        # A replaced writer must not remove what a fresh start is about to read.
        self.check_claim()
        if position == self._trimmed_to or not position.total:
            return
        self._trimmed.write(str(position), [])
        for name in self._trimmed.names():
            if name < str(position):
                self._trimmed.delete(name)
        read = [name for name in self._segments.names() if Segment.of(name).is_read_at(position)]
        with ThreadPoolExecutor(_DELETING_THREADS) as threads:
            list(threads.map(self._segments.delete, read))
        self._trimmed_to = position

    def _load(self, segment: Segment) -> pa.Array:
        stored = self._segments.read(str(segment))
        if stored is None:
            self.check_claim()
            raise self._damaged(segment, "it is missing")
        if zlib_ng.crc32(memoryview(stored)[4:]).to_bytes(4, "little") != stored[:4]:
            raise self._damaged(segment, "its checksum does not match")
        lengths = np.frombuffer(stored, "<i4", segment.length, offset=4)
        return cut(stored, np.cumsum(np.append(4 + lengths.nbytes, lengths)))

    def _replaced(self) -> RetryableError:
        return RetryableError(f"Another attempt has taken over the log in {self._segments.url}.")

    def _damaged(self, segment: Segment, problem: str) -> TailraceError:
        return TailraceError(
            f"Acknowledged events cannot be read from {self._segments.url_of(str(segment))}: "
            f"{problem}. Restore the folder from a backup."
        )


def count_unread(folder: Folder, position: Position | None) -> int:
    """The stored events from a position on, or else from the log's start."""
    at = position or _start_of(folder / "trimmed")
    return sum(
        each.length - max(at.next - each.first if each.writer == at.writer else 0, 0)
        for each in map(Segment.of, _whole_files(folder / "segments"))
        if not each.is_read_at(at)
    )


def _start_of(trimmed: Folder) -> Position:
    return Position.of(names[-1]) if (names := _whole_files(trimmed)) else Position()


def _whole_files(folder: Folder) -> list[str]:
    return [name for name in folder.names() if not name.endswith(".tmp")]


def _pack(messages: pa.Array) -> list[bytes | memoryview]:
    """A CRC-32 of the rest, each message's length, and then the messages."""
    lengths = np.asarray(pc.binary_length(messages), "<i4").tobytes()
    data = bytes_of(messages).data
    return [zlib_ng.crc32(data, zlib_ng.crc32(lengths)).to_bytes(4, "little"), lengths, data]
