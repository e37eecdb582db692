"""The part of a write-ahead log that does not depend on its file format or its fencing."""

import math
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from tailrace.connectors import Folder

CACHED_BYTES = 32 << 20
_POLL_BYTES, _POLL_FILES = 16 << 20, 64
_DELETING_THREADS = 8


class Segment(NamedTuple):
    """One file of a log: the records of one write. Segments sort in the order of their arrival."""

    writer: str
    first: int
    """How many records its writer stored before it."""
    length: int
    size: int
    """The bytes that it adds to the backlog."""
    received_us: int = 0

    @property
    def end(self) -> int:
        return self.first + self.length


class SegmentLog(ABC):
    """Immutable segment files in a folder, and a queue of those that are unread.

    One thread appends, one reads and one trims. Records are an Arrow array or record batch.
    """

    def __init__(
        self, folder: Folder, max_backlog: float = math.inf, rest_seconds: float = 0
    ) -> None:
        """`rest_seconds` is the source's: how long it may go unpolled once it has caught up."""
        self._folder = folder
        self._max_backlog, self._rest_seconds = max_backlog, rest_seconds
        self._lock = threading.Lock()
        self._unread: deque[Segment] = deque()
        self._cached: dict[Segment, Any] = {}
        self._read_counts: dict[str, int] = {}
        """How many of each writer's records have been read."""
        self._linger_ends_at = 0.0
        self._lingering_bytes = 0
        self.unread_bytes = 0

    @abstractmethod
    def segments(self) -> list[Segment]:
        """All the stored segments, in order."""

    @abstractmethod
    def _name_of(self, segment: Segment) -> str: ...

    @abstractmethod
    def _load(self, segment: Segment) -> Any:
        """Return a segment's records, or raise if its file is damaged."""

    @property
    def free_bytes(self) -> float:
        """How much more may be stored before the source should turn senders away.

        What arrives while a reader that has caught up lingers does not count: it is not behind.
        """
        return self._max_backlog + self._lingering_bytes - self.unread_bytes

    def _enqueue(self, segment: Segment, records: Any = None) -> None:
        """Offer a stored segment to the reader. Its `records` save reading the file back."""
        with self._lock:
            self.unread_bytes += segment.size
            if time.monotonic() < self._linger_ends_at:
                self._lingering_bytes += segment.size
            if records is not None and self.unread_bytes <= CACHED_BYTES:
                self._cached[segment] = records
            self._unread.append(segment)

    def _read(self, limit: int) -> Iterator[tuple[Segment, int, Any]]:
        """Take up to `limit` records: each segment, the place of the first in it, and a slice."""
        size = files = 0
        while self._unread and limit and size < _POLL_BYTES and files < _POLL_FILES:
            segment = self._unread[0]
            start = max(self._read_counts.get(segment.writer, 0) - segment.first, 0)
            if segment not in self._cached:
                self._cached[segment] = self._load(segment)
                files += 1
            part = self._cached[segment].slice(start, limit)
            yield segment, start, part
            size, limit = size + segment.size, limit - len(part)
            self._read_counts[segment.writer] = end = segment.first + start + len(part)
            if end == segment.end:
                with self._lock:
                    del self._cached[self._unread.popleft()]
                    self.unread_bytes -= segment.size
        with self._lock:
            if size and self._unread:
                self._linger_ends_at = 0.0
            else:
                self._linger_ends_at = time.monotonic() + self._rest_seconds
                self._lingering_bytes = 0

    def _delete(self, names: Iterable[str]) -> None:
        with ThreadPoolExecutor(_DELETING_THREADS) as threads:
            list(threads.map(self._folder.delete, names))
