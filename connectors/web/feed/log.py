"""Keeps what a server has sent in checkpoint storage, until a checkpoint covers it.

Each lineage has a write-ahead log of its own, since a fresh start or a rewind asks the server anew.
"""

import threading
from collections.abc import Sequence
from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Indices, Runtime
from tailrace.connectors.support.write_ahead_log import Position, WriteAheadLog

MARK = b"%s\n%s\n"
"""The prefix of a stored message: the server's resume token after it, and its type."""
NO_MARK = MARK % (b"", b"")

_BUFFER_BYTES, _BUFFER_MESSAGES = 16 << 20, 65_536
_GATHER_SECONDS = 0.05
_IN_LOG, _REACHED = b"@", b"+"


class FeedPosition(NamedTuple):
    """Where a feed's reader is, in its log and at the server."""

    lineage: str
    """The lineage whose log this is in. Empty before the first reader, and in release 0.1.0."""
    in_log: Position
    was_reached: bool
    """Whether the server has ever answered."""
    at_server: bytes

    def to_bytes(self) -> bytes:
        in_log = f"{self.lineage} {self.in_log} ".encode()
        return _IN_LOG + in_log + (_REACHED + self.at_server) * self.was_reached

    @classmethod
    def of(cls, saved: bytes) -> Self:
        lineage, in_log = "", Position()
        if saved.startswith(_IN_LOG):
            name, place, saved = saved.removeprefix(_IN_LOG).split(b" ", 2)
            lineage, in_log = name.decode(), Position.of(place.decode())
        return cls(lineage, in_log, bool(saved), saved.removeprefix(_REACHED))


class Taken(NamedTuple):
    """Consecutive messages of a feed."""

    messages: pa.Array
    marks: tuple[pa.Array, pa.Array]
    times_us: Indices
    number: int
    """The number of the first message, among all that the log has had."""
    is_last: bool
    """Whether the log has no more."""


class FeedLog:
    """Buffers a feed's messages, and writes them to its write-ahead log on a thread of its own."""

    def __init__(
        self, runtime: Runtime, saved: FeedPosition, max_backlog: int, rest_seconds: float
    ) -> None:
        self._folder, self._lineage = runtime.folder, runtime.scope.lineage
        own = self._folder / self._lineage
        self._events = events = WriteAheadLog(own, runtime.scope, max_backlog, rest_seconds)
        events.claim(saved.in_log if saved.lineage == self._lineage else events.start())
        last = events.last_unread()
        self.was_reached = saved.was_reached or last is not None
        self.resume_from = saved.at_server if last is None else last.partition(b"\n")[0]
        """The server's resume token after all that has been put, such as an SSE event id."""
        self.failure: BaseException | None = None
        self._after_taken = saved.at_server
        self._has_other_lineages = True
        self._lock = threading.Lock()
        self._messages: list[bytes] = []
        self._marks: list[bytes] = []
        self._unstored = self._unstored_bytes = 0
        self._has_unstored, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._keep_storing, name="feed log", daemon=True)
        self._thread.start()

    @property
    def is_stored(self) -> bool:
        """Whether all that has been put is durable."""
        return not self._unstored

    @property
    def is_full(self) -> bool:
        return (
            self._unstored >= _BUFFER_MESSAGES
            or self._unstored_bytes >= _BUFFER_BYTES
            or self._unstored_bytes >= self._events.free_bytes
        )

    @property
    def position(self) -> FeedPosition:
        in_log = self._events.position
        return FeedPosition(self._lineage, in_log, self.was_reached, self._after_taken)

    def put(self, messages: Sequence[bytes], marks: Sequence[bytes], then: bytes) -> None:
        """Add messages, to be stored atomically. `then` is the new `resume_from`."""
        with self._lock:
            if not self._messages:
                self._has_unstored.set()
            self._messages += messages
            self._marks += marks
            self._unstored += len(messages)
            self._unstored_bytes += sum(map(len, messages))
            self.resume_from = then

    def take(self, limit: int) -> Taken | None:
        """Up to `limit` of the stored messages, if there are any."""
        events, taken = self._events, None
        number = events.position.total + 1
        if found := events.take(limit):
            stored, times_us, _ = found
            parts = pc.split_pattern(stored, b"\n", max_splits=2)
            places, kinds, messages = (pc.list_element(parts, n) for n in range(3))
            self._after_taken = places[-1].as_py()
            taken = Taken(messages, (places, kinds), times_us, number, not events.unread_bytes)
        with self._lock:
            if self.is_stored and not events.unread_bytes:  # A server can move on with no message.
                self._after_taken = self.resume_from
        return taken

    def trim(self, position: FeedPosition) -> None:
        if position.lineage != self._lineage:
            return
        self._events.trim(position.in_log)
        if self._has_other_lineages:
            for name in set(self._folder.names()) - {self._lineage}:
                (self._folder / name).delete_all()
            self._has_other_lineages = False

    def close(self) -> None:
        """Store what has been put, for the next start to read."""
        self._closed.set()
        self._has_unstored.set()
        self._thread.join()

    def _keep_storing(self) -> None:
        try:
            while not self._closed.is_set():
                self._has_unstored.wait()
                self._has_unstored.clear()
                self._store()
                self._closed.wait(_GATHER_SECONDS)
            self._store()
        except BaseException as error:  # The reader raises it.
            self.failure = error

    def _store(self) -> None:
        with self._lock:
            messages, marks, size = self._messages, self._marks, self._unstored_bytes
            self._messages, self._marks = [], []
        if not messages:
            return
        columns = (pa.array(each, pa.binary()) for each in (marks, messages))
        self._events.append(pc.binary_join_element_wise(*columns, b""))
        with self._lock:
            self._unstored -= len(messages)
            self._unstored_bytes -= size
