"""One consumer for all of a task's partitions, with a buffer for each partition."""

from collections.abc import Collection
from itertools import filterfalse

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from tailrace.connectors import RetryableError
from tailrace.connectors.kafka.cluster import OUT_OF_RANGE, Cluster
from tailrace.connectors.kafka.options import KafkaSourceOptions
from tailrace.connectors.kafka.source.buffer import PartitionBuffer, by_partition, piece_of
from tailrace.connectors.kafka.source.end_offsets import EndOffsets
from tailrace.connectors.kafka.source.losses import LossPolicy
from tailrace.connectors.kafka.source.splits import same_topic

HELD_BYTES = 64 << 20
# A partition comes a megabyte at a time, and what its buffer does not take is fetched again.
LEAST_SHARE_BYTES = 1 << 20
FETCHING = {
    # By default librdkafka stops fetching for a whole second each time its queue is full.
    "fetch.queue.backoff.ms": 5,
    # A partition that is assigned has to wait for the fetch that is under way.
    "fetch.wait.max.ms": 100,
    "fetch.error.backoff.ms": 100,
    "queued.min.messages": 30_000,
}
_LONG_REST_SECONDS = 0.5
_GATHERING = {"fetch.min.bytes": 512 << 10, "queued.min.messages": 50_000}
# A replay waits for no new record, and a fetch that did would hold up the next end.
_REPLAYING = {"fetch.wait.max.ms": 10}
# Transactions leave a few offsets that hold no record.
_NEGLIGIBLE_OFFSETS = 1024
# A few at a time stay in the processor's cache, and are gone before the garbage collector looks.
_STEP_MESSAGES, _STEP_BYTES = 512, 4 << 20
_FILL_BYTES = 16 << 20


class Fetcher:
    """Fills a task's partition buffers. They outlast their readers, so reopening costs nothing."""

    def __init__(
        self,
        cluster: Cluster,
        options: KafkaSourceOptions,
        group: str,
        topic_id: str | None,
        fields: Collection[str],
        rest_seconds: float,
        losses: LossPolicy,
    ) -> None:
        """`rest_seconds` is how long the engine leaves a partition that has caught up."""
        self._cluster = cluster
        self._losses = losses
        self._topic_id = topic_id
        self._fields = fields
        self._buffers: dict[int, PartitionBuffer] = {}
        self._partition_count = 0
        self._step = 64
        fixed = {
            "group.id": group,  # The client demands one, but never joins it.
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "error",
            "isolation.level": options.read_mode,
        }
        waiting = _REPLAYING if losses.is_replay else _waiting(rest_seconds)
        self._consumer: Consumer = cluster.client(Consumer, FETCHING | waiting, fixed)
        self.end_offsets = EndOffsets(cluster, topic_id, rest_seconds)

    @property
    def partition_count(self) -> int:
        """The topic's number of partitions, as of a moment ago."""
        return max(self._partition_count, self.end_offsets.partition_count)

    def buffer(
        self, partition: int, offset: int, end: int | None, *, is_unread: bool
    ) -> PartitionBuffer:
        if end is not None and offset >= end:  # It needs no fetch, and its partition may be gone.
            return PartitionBuffer(partition, offset, end, is_unread)
        if partition >= self._partition_count:
            # The client would look for new partitions only minutes from now.
            with self._cluster.naming_errors("read"):
                found = self._consumer.list_topics(
                    self._cluster.topic, self._cluster.timeout_seconds
                )
            self._partition_count = len(found.topics[self._cluster.topic].partitions)
        buffer = self._buffers.get(partition)
        if buffer is None or (buffer.offset, buffer.end) != (offset, end):
            self._unassign([buffer] if buffer else [])
            self._buffers[partition] = buffer = PartitionBuffer(partition, offset, end, is_unread)
            if end is None:
                self.end_offsets.add(partition)
        return buffer

    def fill(self, buffer: PartitionBuffer, row_count: int, wait_seconds: float = 0) -> None:
        """Take what has arrived, until the buffer has enough. Only the first record is awaited."""
        self.end_offsets.check()
        with self._cluster.naming_errors("read"):
            self.resume(buffer)
            size = (
                self._sort(self._consumer.consume(1, wait_seconds), buffer) if wait_seconds else 0
            )
            while buffer.row_count < row_count and buffer.is_assigned and size < _FILL_BYTES:
                messages = self._consumer.consume(step := self._step, 0)
                size += self._sort(messages, buffer)
                if len(messages) < step:
                    break

    def resume(self, buffer: PartitionBuffer) -> None:
        """Fetch for the buffer, if it is running low."""
        if not (buffer.is_assigned or buffer.is_complete or buffer.byte_count > self._share / 2):
            start = TopicPartition(self._cluster.topic, buffer.partition, buffer.fetched)
            self._consumer.incremental_assign([start])
            buffer.is_assigned = True

    def has_caught_up(self, buffer: PartitionBuffer) -> bool:
        """Whether the buffer has had all of its partition, as of a moment ago."""
        if not self.end_offsets.has_reached_end(buffer.partition, buffer.fetched):
            return False
        # The last fetch's answer shows a surge sooner than `end_offsets` does.
        partition = TopicPartition(self._cluster.topic, buffer.partition)
        _, end = self._consumer.get_watermark_offsets(partition, cached=True)
        return bool(end - buffer.fetched < _NEGLIGIBLE_OFFSETS)

    def close(self) -> None:
        self.end_offsets.close()
        self._consumer.close()

    @property
    def _share(self) -> float:
        return max(HELD_BYTES / len(self._buffers), LEAST_SHARE_BYTES)

    def _sort(self, messages: list[Message], read: PartitionBuffer) -> int:
        """Put records in their buffers, and return how many bytes they are."""
        if events := list(filter(Message.error, messages)):
            messages = list(filterfalse(Message.error, messages))
        size, buffers = 0, []
        for partition, own in by_partition(messages).items():
            buffers.append(self._buffers[partition])
            buffers[-1].add(piece := piece_of(own, self._fields))
            size += piece.size
        if messages:
            self._step = min(max(len(messages) * _STEP_BYTES // size, 1), _STEP_MESSAGES)
        for event in events:
            self._handle(event)
        # Buffers that the task is not reading stop, so that those it waits for can be reached.
        self._unassign(
            [n for n in buffers if n.is_complete or (n is not read and self._is_full(n))]
        )
        return size

    def _is_full(self, buffer: PartitionBuffer) -> bool:
        buffers = self._buffers.values()
        return buffer.byte_count > self._share and sum(n.byte_count for n in buffers) > HELD_BYTES

    def _handle(self, event: Message) -> None:
        error, partition = event.error(), event.partition()
        assert error is not None
        if error.code() == KafkaError._PARTITION_EOF:
            buffer, offset = self._buffers[partition or 0], event.offset() or 0
            buffer.has_all_readable = offset >= buffer.fetched
            buffer.pass_to(offset)
            self._unassign([buffer] if buffer.is_complete else [])
            if self._losses.is_replay and buffer.end is not None and not buffer.is_complete:
                self._check_log_reaches(buffer.partition, buffer.end)
        elif error.code() in OUT_OF_RANGE and partition in self._buffers:
            self._pass_lost_records(self._buffers[partition], error)
        elif error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:  # Reading needs no group.
            same_topic(self._cluster, self._topic_id)
            raise self._cluster.failure("read", error)

    def _pass_lost_records(self, buffer: PartitionBuffer, error: KafkaError) -> None:
        if buffer.is_complete:
            return
        cluster, number, first = self._cluster, buffer.partition, buffer.fetched
        same_topic(cluster, self._topic_id)
        place = f"partition {number} of topic {cluster.topic}"
        earliest = cluster.earliest([number])[number]
        self._check_log_reaches(number, first)
        if first >= earliest:
            raise RetryableError(f"Cannot read {place}: {error.str()}.")
        last = min(earliest, buffer.end or earliest) - 1
        loss = f"Offsets {first} to {last} of {place} were removed before they were read."
        self._losses.report(loss, "They are skipped.")
        self._unassign([buffer])
        buffer.skip_to(earliest)

    def _check_log_reaches(self, partition: int, offset: int) -> None:
        if offset > (latest := self._cluster.latest([partition], committed=False)[partition]):
            raise self._losses.failure(
                f"This pipeline has read up to offset {offset}, but partition {partition} of topic "
                f"{self._cluster.topic} now ends at {latest}: the brokers have lost records."
            )

    def _unassign(self, buffers: list[PartitionBuffer]) -> None:
        """Stop fetching for these buffers. The client drops what it holds for them."""
        if buffers := [buffer for buffer in buffers if buffer.is_assigned]:
            topic = self._cluster.topic
            self._consumer.incremental_unassign(
                [TopicPartition(topic, n.partition) for n in buffers]
            )
        for buffer in buffers:
            buffer.is_assigned = buffer.has_all_readable = False


def _waiting(rest_seconds: float) -> dict[str, int]:
    """Properties that make a broker batch its answers, if the linger is long anyway."""
    return _GATHERING if rest_seconds >= _LONG_REST_SECONDS else {}
