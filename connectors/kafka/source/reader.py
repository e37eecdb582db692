"""Reads one partition from its buffer."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow as pa

from tailrace.connectors import Chunk, FetchingReader, NoRows, Undecoded
from tailrace.connectors.kafka.source.position import Freshness, Position

if TYPE_CHECKING:
    from tailrace.connectors.kafka.source.compaction import Compaction
    from tailrace.connectors.kafka.source.fetcher import Fetcher

_WAIT_SECONDS = 0.02
_STALLED_SECONDS = 1.0


class PartitionReader(FetchingReader):
    """The reader of one partition, which shares its task's consumer with the others."""

    def __init__(
        self,
        fetcher: "Fetcher",
        start: Position,
        decode: Callable[[Sequence[pa.RecordBatch]], Chunk],
        nothing: Chunk,
        compaction: "Compaction | None",
    ) -> None:
        """`nothing` is an empty chunk. Unlike CAUGHT_UP, it keeps the partition from going idle.

        `compaction` is for a changelog table, which must not miss a tombstone.
        """
        from tailrace.connectors.kafka.source.compaction import TombstoneGuard

        self._fetcher = fetcher
        self._start = start
        self._buffer = fetcher.buffer(
            start.partition, start.offset, start.end, is_unread=start.freshness.is_unread
        )
        self._guard = compaction and TombstoneGuard(
            compaction, self._buffer, fetcher.end_offsets, start.freshness
        )
        self._decode = decode
        self._nothing = nothing
        self._waiting_since: float | None = None

    def fetch(self, max_records: int) -> Undecoded[pa.RecordBatch] | Chunk | NoRows:
        buffer = self._buffer
        is_waiting = self._waiting_since is not None and not buffer.row_count
        self._fetcher.fill(buffer, max_records, _WAIT_SECONDS if is_waiting else 0)
        if self._guard:
            self._guard.update()
        waiting_since, self._waiting_since = self._waiting_since, None
        if buffer.row_count:
            records = buffer.take(max_records)
            if self._guard:
                self._guard.note_read(len(records))
                count = pa.scalar(self._fetcher.partition_count, pa.int32())
                records = records.append_column("partition_count", pa.repeat(count, len(records)))
            self._fetcher.resume(buffer)
            size = records.get_total_buffer_size()
            return Undecoded(records, len(records), size, self._decode, self._is_caught_up())
        if buffer.is_complete:
            return NoRows.ENDED
        if self._is_caught_up():
            return NoRows.CAUGHT_UP
        if buffer.has_all_readable:
            return replace(self._nothing, caught_up=True)
        # Partitions that are ahead in time wait for a fetch, but not for a broker that is down.
        self._waiting_since = waiting_since or time.monotonic()
        is_stalled = time.monotonic() - self._waiting_since > _STALLED_SECONDS
        return replace(self._nothing, caught_up=is_stalled, awaits_upstream=True)

    def position(self) -> bytes:
        return self.reached.to_bytes()

    @property
    def reached(self) -> Position:
        freshness = self._guard.freshness if self._guard else Freshness()
        return replace(self._start, offset=self._buffer.offset, freshness=freshness)

    def catches_up_at(self, offset: int, moment: float) -> None:
        """Learn that the partition ended at or before this offset at that time."""
        if self._guard:
            self._guard.aim_at(offset, moment)

    def _is_caught_up(self) -> bool:
        buffer = self._buffer
        if buffer.row_count or buffer.end is not None or not self._fetcher.has_caught_up(buffer):
            return False
        if self._guard:
            self._guard.update()  # A scheduled run may end here, with no further poll.
        return True
