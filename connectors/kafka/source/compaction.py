"""Finds out whether compaction may have removed tombstones that an updating table has not read.

A tombstone stays for at least the topic's `delete.retention.ms` after the row that it deletes was
last there to be read. So a table loses none while it catches up at least that often. When it has
not, and meets offsets with no record, those have to prove to be recent, or transaction markers.
In a first read, it is also enough that every record which it has read is still there.
"""

import bisect
import contextlib
import json
import math
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import filterfalse
from typing import Any

from confluent_kafka import Consumer, Message, TopicPartition

from tailrace.connectors import RetryableError
from tailrace.connectors.kafka.cluster import OUT_OF_RANGE, Cluster
from tailrace.connectors.kafka.options import KafkaSourceOptions
from tailrace.connectors.kafka.source.buffer import PartitionBuffer
from tailrace.connectors.kafka.source.end_offsets import EndOffsets
from tailrace.connectors.kafka.source.losses import LossPolicy
from tailrace.connectors.kafka.source.position import Freshness

_DEFAULT_RETENTION_MILLIS = 86_400_000
# A reader that keeps up knows so only every few seconds, whatever the retention.
_KEEPING_UP_SECONDS = 10.0
_STATISTICS_MILLIS = 50


class Compaction:
    """Checks whether a topic's log cleaner has removed records from a range of offsets."""

    def __init__(self, cluster: Cluster, options: KafkaSourceOptions, losses: LossPolicy) -> None:
        self.cluster = cluster
        self.losses = losses
        self._options = options

    @cached_property
    def retention_seconds(self) -> float:
        """The topic's tombstone retention. If its settings are hidden, Kafka's default."""
        settings = self.cluster.topic_settings() or {}
        if "compact" not in settings.get("cleanup.policy", "compact"):
            return math.inf
        return int(settings.get("delete.retention.ms", _DEFAULT_RETENTION_MILLIS)) / 1000

    def is_recent(self, partition: int, offset: int) -> bool:
        """Whether a record before this offset was written within the retention."""

        def has_earlier_from(seconds: float) -> bool:
            found = self.cluster.offsets_at([partition], max(int(seconds * 1000), 0))
            return found.get(partition, offset) < offset

        # Timestamps that are ahead of the clock say nothing about when records were written.
        now = time.time()
        return has_earlier_from(now - self.retention_seconds) and not has_earlier_from(now + 1)

    def verify(self, buffer: PartitionBuffer, start: int, freshness: Freshness) -> None:
        """Apply `source.on_data_loss` if a tombstone may be gone from the fetched records."""
        partition, end, first = buffer.partition, buffer.fetched, freshness.first_offset
        with self.cluster.naming_errors("read"):
            if self._is_whole(partition, start, end):
                return
            # The cleaner removes a row before its tombstone. So none is lost if no row has gone.
            fetched_count = freshness.read_count + buffer.row_count
            if first is not None and self._count(partition, first, end) == fetched_count:
                return
        self.losses.report(
            f"Partition {partition} of topic {self.cluster.topic} was compacted between offsets "
            f"{start} and {end - 1}, which went unread for longer than its delete.retention.ms. "
            "Tombstones may be gone, so this table may keep rows that were deleted."
        )

    def _is_whole(self, partition: int, start: int, end: int) -> bool:
        """Whether every offset of a range still holds a record or a transaction marker.

        It reads them again, aborted records too. Only the client's statistics count markers.
        """
        topic = self.cluster.topic
        # Each is the next offset to fetch, and how many before it had no record or marker.
        reports: deque[tuple[int, int]] = deque(maxlen=3)

        def note(text: str) -> None:
            own = json.loads(text)["topics"].get(topic, {}).get("partitions", {})
            if (counts := own.get(str(partition))) and counts["next_offset"] > start:
                reached = counts["next_offset"]
                reports.append((reached, reached - start - counts["rxmsgs"]))

        settings = {
            "isolation.level": "read_uncommitted",
            "statistics.interval.ms": _STATISTICS_MILLIS,
            "stats_cb": note,
        }
        with self._reading(partition, start, settings) as consumer:
            reached, moved_at = start, time.monotonic()
            while time.monotonic() - moved_at < self.cluster.timeout_seconds:
                last = consumer.consume(10_000, _STATISTICS_MILLIS / 1000)[-1:]
                if (error := last and last[0].error()) and error.code() in OUT_OF_RANGE:
                    return False
                if reports and reports[-1][0] > reached:
                    reached, moved_at = reports[-1][0], time.monotonic()
                # A report's two numbers are not of one instant, so several must agree.
                missing = {count for _, count in reports}
                is_sure = len(reports) == reports.maxlen and len(missing) == 1
                if is_sure and (max(missing) > 0 or reports[0][0] >= end):
                    return missing == {0}
        raise self._too_slow(partition)

    def _count(self, partition: int, start: int, end: int) -> int:
        """How many records a reader now finds at these offsets."""
        settings = {"isolation.level": self._options.read_mode, "enable.partition.eof": True}
        with self._reading(partition, start, settings) as consumer:
            count, moved_at = 0, time.monotonic()
            while time.monotonic() - moved_at < self.cluster.timeout_seconds:
                if not (messages := consumer.consume(10_000, _STATISTICS_MILLIS / 1000)):
                    continue
                records = list(filterfalse(Message.error, messages))
                found = bisect.bisect_left(records, end, key=lambda each: each.offset() or 0)
                count, moved_at = count + found, time.monotonic()
                if found < len(messages):
                    return count
        raise self._too_slow(partition)

    @contextlib.contextmanager
    def _reading(self, partition: int, start: int, settings: dict[str, Any]) -> Iterator[Consumer]:
        fixed = {"group.id": "unused", "enable.auto.commit": False, "auto.offset.reset": "error"}
        quick = {"fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 5}
        consumer: Consumer = self.cluster.client(Consumer, quick, fixed | settings)
        with contextlib.closing(consumer):
            consumer.list_topics(self.cluster.topic, self.cluster.timeout_seconds)
            consumer.assign([TopicPartition(self.cluster.topic, partition, start)])
            yield consumer

    def _too_slow(self, partition: int) -> RetryableError:
        topic = self.cluster.topic
        return RetryableError(f"Timed out checking {topic} partition {partition} for compaction.")


class TombstoneGuard:
    """Watches one partition for missed tombstones, and keeps its `Freshness` up to date."""

    def __init__(
        self,
        compaction: Compaction,
        buffer: PartitionBuffer,
        end_offsets: EndOffsets,
        saved: Freshness,
    ) -> None:
        self.freshness = saved
        self._compaction, self._buffer, self._end_offsets = compaction, buffer, end_offsets
        self._renewed_at = -math.inf
        # A time, and where the partition ended after it.
        self._goal: tuple[float, int] | None = None
        if buffer.end is not None and not compaction.losses.is_replay:
            number, now = buffer.partition, time.time()
            self._goal = now, compaction.cluster.latest([number], committed=False)[number]

    def aim_at(self, offset: int, moment: float) -> None:
        """Count as caught up by that time on reaching this offset, if that is any later."""
        if moment > (self.freshness.caught_up_at or math.inf):
            self._goal = moment, offset

    def update(self) -> None:
        """Check for gaps. Call it after each fetch, before records go on, and on catching up."""
        buffer, now = self._buffer, time.time()
        if self.freshness.is_unread:
            if not buffer.row_count:
                return
            self._renew(now)
            self.freshness = replace(self.freshness, first_offset=buffer.offset)
        gap, buffer.gap = buffer.gap, None
        if gap is not None and self.freshness.doubted_from is None and self._is_stale(gap, now):
            self.freshness = replace(self.freshness, doubted_from=gap)
        self._goal = self._goal or self._end_offsets.end_of(buffer.partition)
        has_reached = self._goal is not None and buffer.offset >= self._goal[1]
        if has_reached or (buffer.is_complete and not buffer.row_count):
            # Only now, since the cleaner may be at work ahead of the reader.
            if (start := self.freshness.doubted_from) is not None and start < buffer.offset:
                self._compaction.verify(buffer, start, self.freshness)
                self.freshness = replace(self.freshness, doubted_from=None)
            if self._goal and has_reached and self.freshness.doubted_from is None:
                self._renew(max(self._goal[0], self.freshness.caught_up_at or 0))
            self._goal = None

    def note_read(self, count: int) -> None:
        if self.freshness.first_offset is not None:
            self.freshness = replace(self.freshness, read_count=self.freshness.read_count + count)

    def _is_stale(self, gap: int, now: float) -> bool:
        """Whether a tombstone at that offset may have been there for its whole retention."""
        unread_seconds = now - (self.freshness.caught_up_at or 0)
        is_keeping_up = now - self._renewed_at < _KEEPING_UP_SECONDS
        if is_keeping_up or unread_seconds <= self._compaction.retention_seconds:
            return False
        return not self._compaction.is_recent(self._buffer.partition, gap)

    def _renew(self, moment: float) -> None:
        self.freshness, self._renewed_at = Freshness(caught_up_at=moment), moment
