"""Reads a sink's own topic, to find the keys whose last record is no tombstone."""

import bisect
import contextlib
import time
from collections.abc import Iterator
from itertools import filterfalse

import pyarrow as pa
from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from tailrace.connectors import OutageError
from tailrace.connectors.formats.row_keys import last_of_each_key
from tailrace.connectors.kafka.cluster import Cluster

_STEP_MESSAGES, _STEP_SECONDS = 2048, 0.05
_BATCH_KEYS = 65_536
_RECORDS = pa.schema({"key": pa.binary(), "is_live": pa.bool_()})
_READING = {
    "group.id": "unused",
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "earliest",
    "isolation.level": "read_committed",
}


def live_keys(cluster: Cluster) -> Iterator[pa.Array]:
    """The keys that the topic holds a value for. Those of one partition at a time are in memory."""
    partitions = cluster.describe().partitions
    # Past any open transaction, since committed records may follow its first.
    starts, ends = cluster.earliest(partitions), cluster.latest(partitions, committed=False)
    quick = {"fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 5}
    consumer: Consumer = cluster.client(Consumer, quick, _READING)
    with contextlib.closing(consumer), cluster.naming_errors("list the keys of"):
        consumer.list_topics(cluster.topic, cluster.timeout_seconds)
        for number in (each for each in partitions if starts[each] < ends[each]):
            consumer.assign([TopicPartition(cluster.topic, number, starts[number])])
            keys = _replay(_records(cluster, consumer, number, ends[number]))
            for start in range(0, len(keys), _BATCH_KEYS):
                yield keys.slice(start, _BATCH_KEYS)


def _records(
    cluster: Cluster, consumer: Consumer, partition: int, end: int
) -> Iterator[pa.RecordBatch]:
    moved_at = time.monotonic()
    while time.monotonic() - moved_at < cluster.timeout_seconds:
        messages = consumer.consume(_STEP_MESSAGES, _STEP_SECONDS)
        records = list(filterfalse(Message.error, messages))
        count = bisect.bisect_left(records, end, key=lambda each: each.offset() or 0)
        has_ended = count < len(records)
        if count:
            keys, values = (
                pa.array(map(part, records[:count]), pa.binary())
                for part in (Message.key, Message.value)
            )
            yield pa.record_batch([keys, values.is_valid()], schema=_RECORDS)
            moved_at = time.monotonic()
        for event in filter(Message.error, messages):
            error = event.error()
            assert error is not None
            if error.code() == KafkaError._PARTITION_EOF:
                has_ended |= event.partition() == partition and (event.offset() or 0) >= end
            elif error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:  # Reading needs no group.
                raise cluster.failure("list the keys of", error)
        if has_ended:
            return
    raise OutageError(
        f"Cannot list the keys of topic {cluster.topic} at {cluster.servers}: partition "
        f"{partition} does not answer, or has an open transaction."
    )


def _replay(batches: Iterator[pa.RecordBatch]) -> pa.Array:
    """The keys that are left. Records are folded whenever they outnumber the keys so far."""
    parts, unfolded = [pa.RecordBatch.from_pylist([], _RECORDS)], 0

    def folded() -> pa.RecordBatch:
        records = pa.concat_batches(parts)
        last = records.take(last_of_each_key(records, ["key"])) if len(records) else records
        return last.filter(last["is_live"])

    for batch in batches:
        parts.append(batch)
        if (unfolded := unfolded + len(batch)) > max(len(parts[0]), _BATCH_KEYS):
            parts, unfolded = [folded()], 0
    return folded()["key"]
