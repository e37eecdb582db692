"""A write-ahead log in checkpoint storage, for a source that is sent its records.

    claims/WRITER       The greatest name is the one writer that may acknowledge events
    segments/WRITER...  The events of one write. Writers never share a name, so none is overwritten
    adopted/WRITER      The segments that it found. An earlier writer's others came too late
    trimmed/POSITION    Everything before the greatest position may be gone

A new writer stores its claim and then lists the segments. Every writer stores a segment and then
lists the claims. So either the new one sees the segment, or the old one sees that it is replaced.
"""

import math
import secrets
import time
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from zlib_ng import zlib_ng

from tailrace.connectors import Folder, Indices, RetryableError, Scope, TailraceError
from tailrace.connectors.formats.arrays import bytes_of, cut
from tailrace.connectors.support.segment_log import CACHED_BYTES, Segment, SegmentLog

# A small segment still takes a block on disk. Counting that bounds the number of files.
_LEAST_SEGMENT_BYTES = 4096
# Fewer rows than this are cheaper to decode again, together with others, than to keep.
_FEWEST_CACHED_ROWS = 256


class Position(NamedTuple):
    """A place in the log. Store it as `str(position)`, and read it back with `of`."""

    writer: str = "0"
    next: int = 0
    """The number of the next event, among that writer's."""
    total: int = 0
    """How many events of all writers lie before it."""
    received_us: int = 0

    def __str__(self) -> str:
        return f"{self.writer}.{self.next:015}.{self.total}.{self.received_us}"

    @classmethod
    def of(cls, text: str) -> Self:
        writer, *numbers = text.split(".")
        return cls(writer, *map(int, numbers))

    def is_before(self, other: "Position") -> bool:
        return self[:2] < other[:2]

    def is_past(self, segment: Segment) -> bool:
        return (segment.writer, segment.end) <= self[:2]


class Events(NamedTuple):
    """Consecutive events of the log."""

    messages: pa.Array
    times_us: Indices
    """When each was received."""
    rows: pa.RecordBatch | None
    """A decoded row for each message, if those given to `append` are all still in memory."""


class WriteAheadLog(SegmentLog):
    """Keeps messages from their arrival until a checkpoint covers them, and fences older writers.

    Call `claim` first. Then one thread may `append`, one `take` and one `trim`.
    """

    def __init__(
        self, folder: Folder, scope: Scope, max_backlog: float = math.inf, rest_seconds: float = 0
    ) -> None:
        super().__init__(folder / "segments", max_backlog, rest_seconds)
        self._scope = scope
        self._claims = folder / "claims"
        self._adopted = folder / "adopted"
        self._trimmed = folder / "trimmed"
        self._writer = ""
        self._written = self._received_us = 0
        self._cached_rows: dict[Segment, pa.RecordBatch] = {}
        self._trimmed_to: Position | None = None
        self.position = Position()

    def start(self) -> Position:
        """Where the events that no checkpoint has covered begin."""
        return _start_of(self._trimmed)

    def segments(self) -> list[Segment]:
        return list(map(_segment_of, _whole_files(self._folder)))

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
        found = self._adopt(self.segments())
        for name in earlier:
            self._claims.delete(name)
        self.position, self._read_counts = position, {position.writer: position.next}
        for segment in found:
            if not position.is_past(segment):
                self._enqueue(segment)
        self._received_us = max([position.received_us, *(each.received_us for each in found)])

    def _adopt(self, listed: list[Segment]) -> list[Segment]:
        """Record the earlier writers' segments that count, and delete those stored too late.

        A segment that its writer's successor never saw was not acknowledged, so it was sent again.
        """
        adopters, too_late = _whole_files(self._adopted), set()
        if adopters:
            seen = set((self._adopted.read(adopters[-1]) or b"").decode().split())
            earlier = (each for each in listed if each.writer < adopters[-1])
            too_late = {each for each in earlier if self._name_of(each) not in seen}
        self.check_claim()
        for segment in too_late:
            self._folder.delete(self._name_of(segment))
        found = [each for each in listed if each not in too_late]
        self._adopted.write(self._writer, ["\n".join(map(self._name_of, found)).encode()])
        for name in adopters:
            self._adopted.delete(name)
        return found

    def last_unread(self) -> bytes | None:
        """The log's last event, unless it has been read."""
        return bytes(self._load(self._unread[-1])[-1].as_py()) if self._unread else None

    def check_claim(self) -> None:
        if _whole_files(self._claims)[-1:] != [self._writer]:
            raise self._replaced()

    def append(self, messages: pa.Array, rows: pa.RecordBatch | None = None) -> None:
        """Store a binary array of messages durably. They may then be acknowledged.

        `rows` are the same, decoded. If it raises, append no more.
        """
        # The time never goes back, so that no event is late by it.
        self._received_us = max(self._received_us, time.time_ns() // 1000)
        parts = _pack(messages)
        size = max(sum(map(len, parts)), _LEAST_SEGMENT_BYTES)
        segment = Segment(self._writer, self._written, len(messages), size, self._received_us)
        self._folder.write(self._name_of(segment), parts)
        self.check_claim()
        self._written += len(messages)
        is_cached = self.unread_bytes + size <= CACHED_BYTES
        if (
            is_cached
            and rows is not None
            and len(rows) >= _FEWEST_CACHED_ROWS
            and rows.nbytes <= size
        ):
            self._cached_rows[segment] = rows
        self._enqueue(segment, messages)

    def take(self, limit: int) -> Events | None:
        """Up to `limit` events from the position on, if there are any. Call it at every poll."""
        parts, batches, times = [], [], []
        for segment, start, part in self._read(limit):
            at, end = self.position, segment.first + start + len(part)
            if missing := segment.first + start - (at.next if at.writer == segment.writer else 0):
                raise self._damaged(segment, f"the {missing} events before it are missing")
            self.position = Position(segment.writer, end, at.total + len(part), segment.received_us)
            parts.append(part)
            times.append(segment.received_us)
            if segment in self._cached_rows:
                batches.append(self._cached_rows[segment].slice(start, len(part)))
                if end == segment.end:
                    del self._cached_rows[segment]
        if not parts:
            return None
        rows = pa.concat_batches(batches) if len(batches) == len(parts) else None
        times_us = np.repeat(np.array(times, np.int64), list(map(len, parts)))
        return Events(pa.concat_arrays(parts), times_us, rows)

    def trim(self, position: Position) -> None:
        """Delete the events before a position, once a complete checkpoint has it."""
        # A replaced writer must not remove what a fresh start is about to read.
        self.check_claim()
        if position == self._trimmed_to or not position.total:
            return
        self._trimmed.write(str(position), [])
        for name in self._trimmed.names():
            if name < str(position):
                self._trimmed.delete(name)
        # Listed by name, to include the temporary files that a crash left.
        self._delete(n for n in self._folder.names() if position.is_past(_segment_of(n)))
        self._trimmed_to = position

    def _name_of(self, segment: Segment) -> str:
        writer, first, length, size, received_us = segment
        return f"{writer}.{first:015}.{length}.{size}.{received_us}"

    def _load(self, segment: Segment) -> pa.Array:
        stored = self._folder.read(self._name_of(segment))
        if stored is None:
            self.check_claim()
            raise self._damaged(segment, "it is missing")
        if zlib_ng.crc32(memoryview(stored)[4:]).to_bytes(4, "little") != stored[:4]:
            raise self._damaged(segment, "its checksum does not match")
        lengths = np.frombuffer(stored, "<i4", segment.length, offset=4)
        return cut(stored, np.cumsum(np.append(4 + lengths.nbytes, lengths)))

    def _replaced(self) -> RetryableError:
        return RetryableError(f"Another attempt has taken over the log in {self._folder.url}.")

    def _damaged(self, segment: Segment, problem: str) -> TailraceError:
        url = self._folder.url_of(self._name_of(segment))
        return TailraceError(
            f"Acknowledged events cannot be read from {url}: "
            f"{problem}. Restore the folder from a backup."
        )


def count_unread(folder: Folder, position: Position | None) -> int:
    """Count the stored events from a position on, or else from the log's start."""
    at = position or _start_of(folder / "trimmed")
    return sum(
        each.length - max(at.next - each.first if each.writer == at.writer else 0, 0)
        for each in map(_segment_of, _whole_files(folder / "segments"))
        if not at.is_past(each)
    )


def _segment_of(name: str) -> Segment:
    writer, *numbers = name.split(".")[:5]
    return Segment(writer, *map(int, numbers))


def _start_of(trimmed: Folder) -> Position:
    return Position.of(names[-1]) if (names := _whole_files(trimmed)) else Position()


def _whole_files(folder: Folder) -> list[str]:
    return [name for name in folder.names() if not name.endswith(".tmp")]


def _pack(messages: pa.Array) -> list[bytes | memoryview]:
    """A CRC-32 of the rest, each message's length, and then the messages."""
    lengths = np.asarray(pc.binary_length(messages), "<i4").tobytes()
    data = bytes_of(messages).data
    return [zlib_ng.crc32(data, zlib_ng.crc32(lengths)).to_bytes(4, "little"), lengths, data]
