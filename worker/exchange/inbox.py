"""The queues into one task, with a byte credit for each and barrier alignment across them."""

import contextlib
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import pyarrow as pa

from tailrace.dataflow.plan.schemas import joined
from tailrace.dataflow.times import BEGINNING, END
from tailrace.worker.operators.base import MAX_BATCH_ROWS, Rows
from tailrace.worker.state.expiry import ExpiredKeys

CREDIT_BYTES = 4 << 20
# Counted for each batch on top of its buffers, so that tiny batches use up credit too.
_BATCH_OVERHEAD_BYTES = 1024
# A backlog is over after a few takes in a row with fewer rows than this.
_BACKLOG_ROWS, _QUIET_TAKES = 8192, 4


class CancelledError(Exception):
    """Unwinds a thread whose attempt is over."""


@dataclass(frozen=True)
class Watermark:
    """Says that a channel will carry no more rows from before this event time."""

    time_us: int


@dataclass(frozen=True)
class Barrier:
    """Divides the rows that a checkpoint covers from later ones."""

    checkpoint: int
    expired: frozenset[ExpiredKeys] = frozenset()
    """The keys that later steps must forget at this point."""
    is_behind: bool = False
    """Whether some source before it had a backlog."""


Item: TypeAlias = pa.RecordBatch | Watermark | Barrier
Waiting: TypeAlias = Callable[[], contextlib.AbstractContextManager[None]]
"""What a sender is inside of while it has no credit."""


def credit_cost(batch: pa.RecordBatch) -> int:
    """The bytes of a channel's credit that a batch uses up."""
    return int(batch.nbytes) + _BATCH_OVERHEAD_BYTES


def _larger(batches: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    """The batches as one, unless they are so large that copying them would save nothing."""
    is_large = sum(map(len, batches)) >= len(batches) * MAX_BATCH_ROWS // 4
    return batches if is_large else [joined(batches)]


def _cannot_wait(item: Item | Rows) -> bool:
    return isinstance(item, Barrier) or (isinstance(item, Watermark) and item.time_us == END)


@dataclass
class _Queue:
    port: int
    items: deque[tuple[Item, int]] = field(default_factory=deque)
    used_bytes: int = 0
    watermark_us: int = BEGINNING
    at_barrier: Barrier | None = None


class Inbox:
    """A task's input: a bounded queue for each sender, with barriers aligned across them."""

    def __init__(self, ports: Sequence[int] = (0,)) -> None:
        """`ports` has the port of each sender."""
        self._queues = [_Queue(port) for port in ports]
        self._turns = deque(self._queues)
        self._watermark_us = BEGINNING
        self._changed = threading.Condition()
        self._cancelled = False
        self._is_pressing = threading.Event()

    def put(self, sender: int, item: Item, waiting: Waiting = contextlib.nullcontext) -> None:
        """Queue an item. A batch waits for credit, while watermarks and barriers never wait."""
        queue = self._queues[sender]
        cost = credit_cost(item) if isinstance(item, pa.RecordBatch) else 0
        with self._changed:
            # An empty queue admits a batch of any size.
            while cost and queue.used_bytes and queue.used_bytes + cost > CREDIT_BYTES:
                self._is_pressing.set()
                with waiting():
                    self._wait()
            newest = queue.items[-1][0] if queue.items else None
            if isinstance(item, Watermark) and isinstance(newest, Watermark):
                queue.items.pop()
            queue.items.append((item, cost))
            queue.used_bytes += cost
            if queue.used_bytes > CREDIT_BYTES // 2 or _cannot_wait(item):
                self._is_pressing.set()
            self._changed.notify_all()

    def linger(self, seconds: float) -> None:
        """Wait for an item, then up to `seconds` for more. Many rows or a barrier end the wait."""
        with self._changed:
            while not any(queue.items and queue.at_barrier is None for queue in self._queues):
                self._wait()
        self._is_pressing.wait(seconds)

    def take(self, timeout: float | None = None) -> list[Rows | Watermark | Barrier]:
        """Wait for, in this order and each if there are any: rows, a watermark, a barrier.

        Small batches are joined, so they grow under load and leave at once when it is quiet.
        """
        with self._changed:
            while True:
                batches = self._gather()
                signals = self._signals()
                if batches or signals:
                    break
                if not self._wait(timeout):
                    break
            if self._cancelled:
                raise CancelledError
            if not any(queue.items for queue in self._queues):
                self._is_pressing.clear()
            self._changed.notify_all()
        rows = (Rows(each, port=port) for port, parts in batches.items() for each in _larger(parts))
        return [*rows, *signals]

    def cancel(self) -> None:
        with self._changed:
            self._cancelled = True
            self._is_pressing.set()
            self._changed.notify_all()

    def _wait(self, timeout: float | None = None) -> bool:
        if self._cancelled:
            raise CancelledError
        return self._changed.wait(timeout)

    def _gather(self) -> dict[int, list[pa.RecordBatch]]:
        batches: dict[int, list[pa.RecordBatch]] = defaultdict(list)
        row_count = byte_count = 0
        self._turns.rotate()
        for queue in self._turns:
            while queue.items and queue.at_barrier is None:
                item, cost = queue.items[0]
                if isinstance(item, Barrier):
                    queue.at_barrier = item
                elif isinstance(item, Watermark):
                    queue.watermark_us = item.time_us
                else:
                    row_count += item.num_rows
                    byte_count += cost
                    if batches and (row_count > MAX_BATCH_ROWS or byte_count > CREDIT_BYTES):
                        return batches
                    batches[queue.port].append(item)
                queue.items.popleft()
                queue.used_bytes -= cost
        return batches

    def _signals(self) -> list[Watermark | Barrier]:
        signals: list[Watermark | Barrier] = []
        lowest_us = min(queue.watermark_us for queue in self._queues)
        if lowest_us > self._watermark_us:
            self._watermark_us = lowest_us
            signals.append(Watermark(lowest_us))
        barriers = {queue.at_barrier for queue in self._queues}
        if None not in barriers:
            # Every sender passes on every barrier, in order.
            (checkpoint,) = {each.checkpoint for each in barriers if each}
            expired = frozenset(keys for each in barriers if each for keys in each.expired)
            is_behind = any(each.is_behind for each in barriers if each)
            signals.append(Barrier(checkpoint, expired, is_behind))
            for queue in self._queues:
                queue.at_barrier = None
        return signals


class WatermarkPacer:
    """Holds watermarks back during a backlog, until this many bytes of rows have gone on.

    A watermark that is held back always goes on ahead of the next barrier.
    """

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._held: list[Watermark] = []
        self._byte_count, self._quiet_count = 0, _QUIET_TAKES

    def paced(self, items: list[Rows | Watermark | Barrier]) -> list[Rows | Watermark | Barrier]:
        """What to process of the items that one `Inbox.take` gave."""
        if not self._most_bytes:
            return items
        rows = [each for each in items if isinstance(each, Rows)]
        self._held = [each for each in items if isinstance(each, Watermark)] or self._held
        self._byte_count += sum(each.batch.nbytes for each in rows)
        is_backlog = sum(each.batch.num_rows for each in rows) >= _BACKLOG_ROWS
        self._quiet_count = 0 if is_backlog else self._quiet_count + 1
        is_due = self._byte_count >= self._most_bytes or self._quiet_count >= _QUIET_TAKES
        if not (is_due or any(map(_cannot_wait, items))):
            return [*rows]
        watermarks, self._held = self._held, []
        if watermarks:
            self._byte_count = 0
        return [*rows, *watermarks, *(each for each in items if isinstance(each, Barrier))]


@dataclass(frozen=True)
class Channel:
    """One sender's end of an inbox."""

    inbox: Inbox
    sender: int

    def put(self, item: Item, waiting: Waiting = contextlib.nullcontext) -> None:
        self.inbox.put(self.sender, item, waiting)
