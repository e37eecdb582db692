"""Handing records to a producer, and the writer that does so without waiting for a checkpoint."""

from collections import deque
from collections.abc import Callable
from itertools import repeat
from typing import Any

import pyarrow as pa
from confluent_kafka import KafkaError, KafkaException, Producer

from tailrace.connectors import Writer
from tailrace.connectors.kafka.cluster import Cluster
from tailrace.connectors.kafka.properties import Properties
from tailrace.connectors.kafka.rules import TopicRules

_QUEUED_BYTES = 32 << 20
_QUEUED_RECORD_BYTES = 200  # What the client keeps beside each.


def new_producer(cluster: Cluster, rules: TopicRules, fixed: Properties) -> Producer:
    fixed = fixed | {
        "enable.idempotence": True,
        # It bounds a batch too, which the topic's limit applies to. The client takes no less.
        "message.max.bytes": min(max(rules.max_bytes, 1000), 10**9),
        # Callers bound the queue themselves, by waiting instead of failing.
        "queue.buffering.max.messages": 2**31 - 1,
        "queue.buffering.max.kbytes": 2**31 - 1,
    }
    defaults = {"partitioner": "murmur2_random", "batch.size": min(rules.max_bytes, 10**6)}
    producer: Producer = cluster.client(Producer, defaults, fixed)
    return producer


def produce(producer: Producer, topic: str, records: pa.RecordBatch) -> None:
    def column(name: str) -> Any:
        return records[name].to_numpy(zero_copy_only=False)

    names = records.schema.names
    arguments = [repeat(topic), column("value"), column("key")]
    if "millis" in names or "headers" in names:
        millis = records["millis"].fill_null(0).to_pylist() if "millis" in names else repeat(0)
        headers = records["headers"].to_pylist() if "headers" in names else repeat(None)
        any_partition, no_callback = repeat(-1), repeat(None)
        arguments += [any_partition, no_callback, no_callback, millis, headers]
    deque(map(producer.produce, *arguments), maxlen=0)


class DirectWriter(Writer):
    """At least once: a checkpoint waits until the brokers have every row before it."""

    def __init__(
        self,
        cluster: Cluster,
        rules: TopicRules,
        encode: Callable[[pa.RecordBatch], pa.RecordBatch],
    ) -> None:
        self._cluster = cluster
        self._encode = encode
        errors: deque[KafkaError] = deque(maxlen=1)
        reporting = {
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: errors.append(error),
        }
        self._errors = errors
        self._producer = new_producer(cluster, rules, reporting)
        self._unflushed_bytes = 0

    def write(self, batch: pa.RecordBatch) -> None:
        records = self._encode(batch)
        if not len(self._producer):
            self._unflushed_bytes = 0
        elif self._unflushed_bytes > _QUEUED_BYTES:
            self._flush()
        self._unflushed_bytes += records.nbytes + len(records) * _QUEUED_RECORD_BYTES
        with self._cluster.naming_errors("write to"):
            produce(self._producer, self._cluster.topic, records)
            self._producer.poll(0)
            self._check_deliveries()

    def prepare(self, checkpoint: int) -> list[bytes]:
        self._flush()
        return []

    def close(self) -> None:
        # Its own close() would wait for brokers without a limit. Dropping it disconnects too.
        self._producer.purge(blocking=False)
        del self._producer

    def _flush(self) -> None:
        seconds = self._cluster.timeout_seconds
        with self._cluster.naming_errors("write to"):
            if count := self._producer.flush(seconds):
                reason = f"{count:,} messages were not confirmed in {seconds:.0f} seconds"
                self._errors.append(KafkaError(KafkaError._TIMED_OUT, reason))
            self._check_deliveries()
        self._unflushed_bytes = 0

    def _check_deliveries(self) -> None:
        if self._errors:
            raise KafkaException(self._errors[0])
