"""A wrapper of the Kafka producer, and the at-least-once writer that uses it directly."""

from collections import deque
from collections.abc import Callable
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from confluent_kafka import KafkaError, KafkaException, Message, Producer

from tailrace.connectors import TailraceError, Writer
from tailrace.connectors.formats.arrays import as_mask
from tailrace.connectors.kafka.cluster import Cluster
from tailrace.connectors.kafka.properties import Properties
from tailrace.connectors.kafka.sink.rules import REFUSALS, TopicRules

Reject = Callable[[pa.RecordBatch, pa.Array], None]
"""Takes records that the topic will never accept, and a reason for each."""

_QUEUED_BYTES = 32 << 20
_QUEUED_RECORD_BYTES = 200  # What the client keeps beside each.


class RefusedError(TailraceError):
    """The brokers refused a batch for what is in it. `messages` are all that were not written."""

    def __init__(self, error: KafkaError, messages: list[Message]) -> None:
        super().__init__(error.str())
        self.error, self.messages = error, messages


class Sender:
    """A producer for the topic, which tells why records were not delivered."""

    def __init__(
        self, cluster: Cluster, rules: TopicRules, defaults: Properties, fixed: Properties
    ) -> None:
        self._cluster = cluster
        failed: list[tuple[KafkaError, Message]] = []
        self._failed = failed
        fixed = fixed | {
            "enable.idempotence": True,
            # The client takes no less.
            "message.max.bytes": min(max(rules.max_bytes, 1000), 10**9),
            "batch.size": rules.batch_bytes,
            # Callers bound the queue themselves, by waiting instead of failing.
            "queue.buffering.max.messages": 2**31 - 1,
            "queue.buffering.max.kbytes": 2**31 - 1,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, message: failed.append((error, message)),
        }
        defaults = defaults | {"partitioner": "murmur2_random"}
        self.producer: Producer = cluster.client(Producer, defaults, fixed)

    @property
    def has_failed(self) -> bool:
        self.producer.poll(0)
        return bool(self._failed)

    def send(self, records: pa.RecordBatch) -> None:
        def column(name: str) -> Any:
            return records[name].to_numpy(zero_copy_only=False)

        names = records.schema.names
        arguments = [repeat(self._cluster.topic), column("value"), column("key")]
        if "millis" in names or "headers" in names:
            millis = records["millis"].fill_null(0).to_pylist() if "millis" in names else repeat(0)
            headers = records["headers"].to_pylist() if "headers" in names else repeat(None)
            any_partition, no_callback = repeat(-1), repeat(None)
            arguments += [any_partition, no_callback, no_callback, millis, headers]
        try:
            deque(map(self.producer.produce, *arguments), maxlen=0)
        except KafkaException as failure:
            if failure.args[0].code() == KafkaError._STATE:
                self.flush()  # The transaction has failed, and only a delivery report says why.
            raise

    def flush(self) -> None:
        """Wait for every record, as long as the brokers confirm some within each timeout."""
        seconds, before = self._cluster.timeout_seconds, len(self.producer)
        while left := self.producer.flush(seconds):
            if left >= before:
                reason = f"{left:,} messages were not confirmed in {seconds:.0f} seconds"
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT, reason))
            before = left
        if self._failed:
            errors, messages = zip(*self._failed, strict=True)
            self._failed.clear()
            if refusal := next((each for each in errors if each.code() in REFUSALS), None):
                raise RefusedError(refusal, list(messages))
            raise KafkaException(errors[0])

    def close(self) -> None:
        # Its own close() would wait for brokers without a limit. Dropping it disconnects too.
        self.producer.purge(blocking=False)
        del self.producer


class DirectWriter(Writer):
    """The at-least-once writer: it sends rows at once, and a checkpoint waits for them."""

    def __init__(
        self,
        cluster: Cluster,
        rules: TopicRules,
        encode: Callable[[pa.RecordBatch], pa.RecordBatch],
        reject: Reject,
        before_first_row: Callable[[], None],
    ) -> None:
        self._cluster, self._rules = cluster, rules
        self._encode, self._reject = encode, reject
        self._before_first_row: Callable[[], None] | None = before_first_row
        self._sender = self._new_sender()
        self._unconfirmed: list[pa.RecordBatch] = []
        self._unconfirmed_bytes = 0

    def write(self, batch: pa.RecordBatch) -> None:
        records = self._encode(batch)
        if len(records) and self._before_first_row:
            self._before_first_row()
            self._before_first_row = None
        is_idle = self._sender.has_failed or not len(self._sender.producer)
        if is_idle or self._unconfirmed_bytes > _QUEUED_BYTES:
            self._flush()
        self._unconfirmed.append(records)
        self._unconfirmed_bytes += records.nbytes + len(records) * _QUEUED_RECORD_BYTES
        with self._cluster.naming_errors("write to"):
            self._sender.send(records)

    def prepare(self, checkpoint: int) -> list[bytes]:
        self._flush()
        return []

    def close(self) -> None:
        self._sender.close()

    def _new_sender(self) -> Sender:
        # Under a quota a record may wait for long. `flush` tells that from an outage.
        return Sender(self._cluster, self._rules, {"message.timeout.ms": 0}, {})

    def _flush(self) -> None:
        with self._cluster.naming_errors("write to"):
            try:
                self._sender.flush()
            except RefusedError as refusal:
                self._send_again(pa.concat_batches(self._unconfirmed), refusal)
        self._unconfirmed, self._unconfirmed_bytes = [], 0

    def _send_again(self, sent: pa.RecordBatch, refusal: RefusedError) -> None:
        """Resend the unwritten records in halves, until the refused record is found."""
        if len(sent) == 1:
            self._reject(sent, self._rules.learn(refusal.error, sent))
            return
        records = _to_repeat(sent, refusal.messages)
        parts = [records[: len(records) // 2], records[len(records) // 2 :]]
        if self._rules.shrink_batches(refusal.error, records):
            self._sender.close()
            self._sender, parts = self._new_sender(), [records]
        for part in parts:
            if (errors := self._rules.errors(part)) is not None:
                self._reject(part.filter(errors.is_valid()), errors.drop_null())
            allowed = part if errors is None else part.filter(errors.is_null())
            try:
                self._sender.send(allowed)
                self._sender.flush()
            except RefusedError as again:
                self._send_again(allowed, again)


def _to_repeat(sent: pa.RecordBatch, failed: list[Message]) -> pa.RecordBatch:
    """The records that failed, and the later ones of their keys, which must not be overtaken."""

    def contents(keys: pa.Array, values: pa.Array) -> pa.Array:
        return pc.binary_join_element_wise(keys, values, b"\0", null_handling="replace")

    keys, values = (pa.array(map(f, failed), pa.binary()) for f in (Message.key, Message.value))
    chosen = as_mask(pc.is_in(contents(sent["key"], sent["value"]), contents(keys, values)))
    places = np.flatnonzero(chosen)
    first = pc.index_in(sent["key"], sent["key"].take(places), skip_nulls=True)
    first_failed = np.append(places, len(sent))[np.asarray(first.fill_null(len(places)))]
    return sent.filter(chosen | (np.arange(len(sent)) > first_failed))
