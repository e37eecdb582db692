"""The write-ahead log of an MQTT session, in checkpoint storage.

It is not fenced: the broker forgets a message whichever process acknowledges it. So each receiver
writes segments under a name of its own, and what a replaced one still stores is read.
"""

import gzip
import json
import math
import re
import secrets
import time
import zlib
from dataclasses import asdict, dataclass, field, replace
from typing import Self

import pyarrow as pa

from tailrace.connectors import Folder, TailraceError
from tailrace.connectors.support.segment_log import Segment, SegmentLog

SCHEMA = pa.schema(
    [("topic", pa.string()), ("payload", pa.binary()), ("timestamp", pa.timestamp("us"))]
)

_SEGMENT = re.compile(r"\w+-(\w+)-(\d+)-(\d+)-(\d+)\.arrow\.gz")
_SESSION = re.compile(r"(\w+)-(\d+)\.session")
_TRIMMED = ".trimmed"


@dataclass(frozen=True)
class Position:
    """How far a session's log has been read."""

    lineage: str
    read: dict[str, int] = field(default_factory=dict)
    """How many of each receiver's messages have been read."""
    total: int = 0
    """How many messages have been read in all. Release 0.1.0 did not count them."""

    def to_bytes(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def of(cls, saved: bytes) -> Self:
        return cls(**json.loads(saved))


class SessionLog(SegmentLog):
    """Keeps a session's messages from their arrival until a checkpoint covers them."""

    def __init__(
        self, folder: Folder, session: str, max_backlog: float = math.inf, rest_seconds: float = 0
    ) -> None:
        super().__init__(folder, max_backlog, rest_seconds)
        self.session = session
        self._queued_counts: dict[str, int] = {}

    def segments(self) -> list[Segment]:
        found = filter(None, map(_SEGMENT.fullmatch, self._own_files()))
        parts = ((each[1], int(each[2]), int(each[3]), int(each[4])) for each in found)
        return sorted(Segment(name, first, end - first, size) for name, first, end, size in parts)

    def seek(self, position: Position) -> None:
        """Read on from a position, forgetting the receivers whose segments are all trimmed."""
        present = {segment.writer for segment in self.segments()}
        self._read_counts = {name: n for name, n in position.read.items() if name in present}
        self._queued_counts = dict(self._read_counts)
        # It shares the counts, and so follows the reading.
        self.position = Position(position.lineage, self._read_counts, position.total)

    def enqueue_stored(self) -> None:
        """Offer the reader what other receivers have stored."""
        for segment in self.segments():
            if segment.end > self._queued_counts.get(segment.writer, 0):
                self._queued_counts[segment.writer] = segment.end
                self._enqueue(segment)

    def append(self, receiver: str, messages: pa.RecordBatch) -> None:
        """Store messages durably. They may then be acknowledged."""
        first = self._queued_counts.get(receiver, 0)
        segment = Segment(receiver, first, len(messages), messages.nbytes)
        content = gzip.compress(messages.serialize(), compresslevel=1)
        self._folder.write(self._name_of(segment), [content])
        self._queued_counts[receiver] = segment.end
        self._enqueue(segment, messages)

    def take(self, limit: int) -> pa.RecordBatch | None:
        """Up to `limit` messages from the position on, if there are any."""
        if not (parts := [part for _, _, part in self._read(limit)]):
            return None
        self.position = replace(self.position, total=self.position.total + sum(map(len, parts)))
        return pa.concat_batches(parts)

    def trim(self, position: Position) -> None:
        read = position.read
        if not (covered := [s for s in self.segments() if s.end <= read.get(s.writer, 0)]):
            return
        earlier = self._trim_marks()
        self._folder.write(f"{self.session}-{position.total}{_TRIMMED}", [])
        self._delete(map(self._name_of, covered))
        for total in (each for each in earlier if each < position.total):
            self._folder.delete(f"{self.session}-{total}{_TRIMMED}")

    def trimmed_total(self) -> int | None:
        """The `total` of the latest position before which messages were deleted, if it is known."""
        return max(self._trim_marks(), default=None)

    def _trim_marks(self) -> list[int]:
        marks = (name for name in self._own_files() if name.endswith(_TRIMMED))
        return [int(name.removesuffix(_TRIMMED).partition("-")[2]) for name in marks]

    def delete(self) -> None:
        for name in sorted(self._own_files(), key=lambda name: name.endswith(".session")):
            self._folder.delete(name)

    def _own_files(self) -> list[str]:
        return [name for name in self._folder.names() if name.startswith(f"{self.session}-")]

    def _name_of(self, segment: Segment) -> str:
        numbers = f"{segment.first}-{segment.end}-{segment.size}"
        return f"{self.session}-{segment.writer}-{numbers}.arrow.gz"

    def _load(self, segment: Segment) -> pa.RecordBatch:
        name = self._name_of(segment)
        try:
            content = gzip.decompress(self._folder.read(name) or b"")
            return pa.ipc.read_record_batch(pa.py_buffer(content), SCHEMA)
        except (OSError, EOFError, zlib.error):
            raise TailraceError(
                f"The MQTT messages in {self._folder.url_of(name)} are damaged or gone. "
                "Restore the file, or delete it to go on without them."
            ) from None


def new_session(folder: Folder, attempt: int) -> str:
    """Name a session, and note it before the broker hears of it, so that it can always be ended."""
    # With the usual prefix, that makes the 23 characters which every broker must take.
    session = secrets.token_hex(8)[:15]
    folder.write(f"{session}-{attempt}.session", [])
    return session


def sessions_in(folder: Folder) -> dict[str, int]:
    """The sessions of a table, each with the attempt that began it."""
    return {each[1]: int(each[2]) for each in map(_SESSION.fullmatch, folder.names()) if each}


def new_receiver_name(attempt: int) -> str:
    """A unique name for a receiver. Names sort by attempt, and then by time."""
    return f"{attempt:010}_{time.time_ns():x}_{secrets.token_hex(2)}"
