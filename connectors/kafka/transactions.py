"""Publishes one writer's parcels, each in a transaction that also advances the writer's marker.

The marker is the number of the last parcel, kept as the offset of a group of the writer's own, on
partition 0. The writer's name is also the transactional id, so whoever starts to publish for it
ends the open transaction of anyone who did before, and fences them for good.
"""

import contextlib
import time

import pyarrow as pa
from confluent_kafka import Consumer, KafkaException, TopicPartition

from tailrace.connectors import TailraceError
from tailrace.connectors.kafka.cluster import Cluster
from tailrace.connectors.kafka.producing import new_producer, produce
from tailrace.connectors.kafka.rules import TopicRules

_ABORT_SECONDS = 1.0


def read_marker(cluster: Cluster, name: str, parcel: int) -> int:
    marker = cluster.group_offsets(name, [0]).get(0)
    if marker is None:
        raise TailraceError(
            f"Cannot tell whether some rows have reached topic {cluster.topic}: the offset of "
            f"group {name}, which records that, has expired or was deleted. Nothing was sent. "
            f"Commit that group's offset for partition 0 as {parcel - 1} to send them, perhaps "
            f"again, or as {parcel} to leave them out."
        )
    return marker


class Publisher:
    """After any error the marker is unknown, so close it and make another."""

    def __init__(self, cluster: Cluster, rules: TopicRules, name: str) -> None:
        self._cluster = cluster
        self._name = name
        self._marker: int | None = None
        self.used_at = time.monotonic()
        # The only way to name a group in a transaction. With no brokers, it connects to nothing.
        with contextlib.closing(Consumer({"group.id": name, "log_level": 0})) as consumer:
            self._group = consumer.consumer_group_metadata()
        self._producer = new_producer(cluster, rules, {"transactional.id": name})

    def has_published(self, parcel: int) -> bool:
        self.used_at = time.monotonic()
        if self._marker is None:
            seconds = self._cluster.timeout_seconds
            with self._cluster.naming_errors("start a transaction for"):
                # Connecting first spares the half second that the client would sleep.
                self._producer.list_topics(self._cluster.topic, seconds)
                self._producer.init_transactions(seconds)
            # Only now can nobody else move the marker without making our next commit fail.
            self._marker = read_marker(self._cluster, self._name, parcel)
        if self._marker < parcel - 1:
            raise TailraceError(
                f"Topic {self._cluster.topic} lacks rows that were committed to it: the offset of "
                f"group {self._name} has gone back from {parcel - 1} to {self._marker}."
            )
        return self._marker >= parcel

    def publish(self, parcel: int, records: pa.RecordBatch) -> None:
        producer, topic, seconds = (
            self._producer,
            self._cluster.topic,
            self._cluster.timeout_seconds,
        )
        with self._cluster.naming_errors("commit to"):
            producer.begin_transaction()
            produce(producer, topic, records)
            marker = TopicPartition(topic, 0, parcel)
            producer.send_offsets_to_transaction([marker], self._group, seconds)
            producer.commit_transaction(seconds)
        self._marker = parcel

    def close(self) -> None:
        # An open transaction holds up readers. If this fails, recovery or its timeout ends it.
        with contextlib.suppress(KafkaException):
            self._producer.abort_transaction(_ABORT_SECONDS)
        del self._producer  # Its own close() would wait for brokers without a limit.
