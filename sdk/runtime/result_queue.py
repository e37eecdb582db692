"""Batches on their way from a query's tasks to the program that reads them."""

import threading
import time
from collections import deque

import pyarrow as pa

from tailrace.connectors import OutputClosedError, Table
from tailrace.worker.exchange.inbox import credit_cost

# At the first, sources pause. At the second, so does a step that makes many rows of few.
_FULL_BYTES, _OVERFULL_BYTES = 4 << 20, 32 << 20


class ResultQueue:
    def __init__(self) -> None:
        self._batches: deque[pa.RecordBatch] = deque()
        self._bytes = 0
        self._changed = threading.Condition()
        self._has_ended = self._is_closed = False
        self._blocked_seconds = 0.0
        self._blocked_at: float | None = None

    def take(self, table: Table, batch: pa.RecordBatch) -> None:
        with self._changed:
            while self._bytes >= _OVERFULL_BYTES and not self._is_closed:
                self._blocked_at = self._blocked_at or time.monotonic()
                self._changed.wait()
            if self._is_closed:
                raise OutputClosedError("The stream was closed.")
            self._batches.append(batch)
            self._bytes += credit_cost(batch)
            self._changed.notify_all()

    def is_full(self) -> bool:
        return self._bytes >= _FULL_BYTES

    def is_closed(self) -> bool:
        return self._is_closed

    def clock(self) -> float:
        """It stands still while the reader blocks a task, so that no checkpoint times out."""
        with self._changed:
            return (self._blocked_at or time.monotonic()) - self._blocked_seconds

    def next(self, timeout: float) -> pa.RecordBatch | None:
        """None after the last. Raises TimeoutError if none comes in time."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._batches or self._has_ended, timeout):
                raise TimeoutError
            if not self._batches:
                return None
            batch = self._batches.popleft()
            self._bytes -= credit_cost(batch)
            self._unblock()
            return batch

    def end(self) -> None:
        """No more will come."""
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()

    def close(self) -> None:
        """No more will be read."""
        with self._changed:
            self._has_ended = self._is_closed = True
            self._batches.clear()
            self._unblock()

    def _unblock(self) -> None:
        if self._blocked_at is not None:
            self._blocked_seconds += time.monotonic() - self._blocked_at
            self._blocked_at = None
        self._changed.notify_all()
