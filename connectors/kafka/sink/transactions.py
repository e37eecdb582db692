"""Publishes one writer's parcels, in transactions that also advance the writer's marker.

The writer's name is the transactional id, so whoever starts to publish for it ends the open
transaction of anyone who did before, and fences them for good. A parcel takes these steps, and
after a crash the status files and the marker say which is next:

1. A transaction sets the marker to none of its rows.
2. A status file says that it is begun. From here on, a missing marker has expired.
3. Transactions send its rows in order, and count them in the marker.
4. A status file says that it is done, and the marker is deleted.
"""

import contextlib
import time
from collections.abc import Callable

import numpy as np
import pyarrow as pa
from confluent_kafka import KafkaError, KafkaException

from tailrace.connectors import OptionError, Parcel, RetryableError
from tailrace.connectors.kafka.cluster import Cluster
from tailrace.connectors.kafka.options import KafkaSinkOptions
from tailrace.connectors.kafka.sink.markers import Marker
from tailrace.connectors.kafka.sink.parcel_status import ParcelStatuses
from tailrace.connectors.kafka.sink.producing import RefusedError, Sender
from tailrace.connectors.kafka.sink.refusals import Refusals
from tailrace.connectors.kafka.sink.rules import TopicRules, sizes_of

_ABORT_SECONDS = 1.0
FIRST_BYTES, _LEAST_BYTES = 64 << 10, 1 << 10
# The client's default, and the most that brokers allow by default.
_USUAL_TRANSACTION_SECONDS, _LONGEST_TRANSACTION_SECONDS = 60, 900


class Pace:
    """Sizes the next transaction in bytes, by how long the last ones took.

    It starts small, since what a transaction has sent stays in the topic if it is aborted.
    """

    def __init__(self, limit_seconds: float) -> None:
        self.limit_seconds = limit_seconds
        self.bytes = float(FIRST_BYTES)
        self._growth = 2.0

    def committed(self, size: int, seconds: float) -> None:
        # A quota lets a burst through and then holds the client up, so leave a wide margin.
        target = self.limit_seconds / 6
        if seconds > target and size > _LEAST_BYTES:
            self._slow_down(min(size, self.bytes) * max(target / seconds, 0.25))
        elif size > self.bytes / 2:
            self.bytes *= self._growth

    def failed(self, size: int, seconds: float) -> bool:
        """Note a failure. Return True for a timeout that a smaller transaction may avoid."""
        if seconds < self.limit_seconds or min(size, self.bytes) <= _LEAST_BYTES:
            return False
        self._slow_down(min(size, self.bytes) / 4)
        return True

    def restart(self) -> None:
        self.bytes = min(self.bytes, FIRST_BYTES)

    def _slow_down(self, size: float) -> None:
        self.bytes, self._growth = max(size, _LEAST_BYTES), 1.1


def transactional_sender(cluster: Cluster, rules: TopicRules, name: str) -> Sender:
    """A sender that has taken over the transactional id."""
    seconds = cluster.timeout_seconds
    wanted = min(max(2 * seconds, _USUAL_TRANSACTION_SECONDS), _LONGEST_TRANSACTION_SECONDS)
    while True:
        limit = {"transaction.timeout.ms": int(wanted * 1000)}
        sender = Sender(cluster, rules, limit, {"transactional.id": name})
        try:
            # Connecting first spares the half second that the client would sleep.
            sender.producer.list_topics(timeout=seconds, topic=cluster.topic)
            sender.producer.init_transactions(seconds)
            return sender
        except KafkaException as failure:
            sender.close()
            is_too_long = failure.args[0].code() == KafkaError.INVALID_TRANSACTION_TIMEOUT
            if not is_too_long or wanted < 2:
                raise cluster.failure("start a transaction for", failure.args[0]) from None
            wanted /= 2


class Publisher:
    """Sends one writer's parcels to the topic exactly once."""

    def __init__(
        self,
        cluster: Cluster,
        rules: TopicRules,
        options: KafkaSinkOptions,
        statuses: ParcelStatuses,
        writer: str,
        keep_alive: Callable[[], None],
    ) -> None:
        self._cluster, self._rules, self._options = cluster, rules, options
        self._statuses, self._keep_alive = statuses, keep_alive
        self._name = f"{options.transactional_id_prefix}-{writer}"
        self._marker = Marker(cluster, options.transactional_id_prefix, writer)
        self._topic_id = cluster.describe().id
        own = str(cluster.properties.get("transaction.timeout.ms", ""))
        longest = int(own) / 1000 if own.isdigit() else _LONGEST_TRANSACTION_SECONDS
        self._pace = Pace(min(cluster.timeout_seconds, longest))
        self._sender: Sender | None = None
        self.used_at = time.monotonic()

    def publish(self, parcel: Parcel, records: pa.RecordBatch, refusals: Refusals) -> None:
        self.used_at = time.monotonic()
        try:
            if (status := self._statuses.status(parcel)) == "begun":
                refusals.repeat()
            if status != "done":
                self.send_records(parcel, records, refusals)
                self._statuses.add(parcel, "done", self._cluster.topic, self._topic_id)
        except BaseException:
            self.close()
            raise
        refusals.delete_notes()
        self._marker.delete(parcel)

    def close(self) -> None:
        self._drop_sender()
        self._marker.close()

    def _drop_sender(self) -> None:
        """Abort any open transaction. The next sender takes over the transactional id again."""
        if sender := self._sender:
            self._sender = None
            # An open transaction holds up readers. If this fails, recovery or its timeout ends it.
            with contextlib.suppress(KafkaException):
                sender.producer.abort_transaction(_ABORT_SECONDS)
            sender.close()

    def send_records(self, parcel: Parcel, records: pa.RecordBatch, refusals: Refusals) -> None:
        total, bounds = len(records), np.append(0, np.cumsum(sizes_of(records)))
        suspect_end = 0  # The brokers have refused a record before this one.
        sent = self._resume(parcel, total)
        while sent < total:
            end = int(np.searchsorted(bounds, bounds[sent] + self._pace.bytes, "right")) - 1
            if sent < suspect_end:
                end = min(end, (sent + suspect_end) // 2)
            end = max(end, sent + 1)
            places, part = refusals.allowed(sent, end, self._rules)
            size, started = int(bounds[end] - bounds[sent]), time.monotonic()
            try:
                self._commit(parcel, end, total, part)
            except RefusedError as refusal:
                self._pace.restart()
                if len(part) == 1:
                    refusals.add(places, self._rules.learn(refusal.error, part))
                    suspect_end = 0
                elif not self._rules.shrink_batches(refusal.error, part):
                    suspect_end = end
            except RetryableError:
                if len(part) <= 1 or not self._pace.failed(size, time.monotonic() - started):
                    raise
            else:
                self._pace.committed(size, time.monotonic() - started)
                self._keep_alive()
                sent = end
                continue
            self._drop_sender()
            sent = self._resume(parcel, total)

    def _resume(self, parcel: Parcel, total: int) -> int:
        """Fence the other committers, and return how many of the parcel's rows have been sent."""
        if self._sender is None:
            self._sender = transactional_sender(self._cluster, self._rules, self._name)
        # A marker is set before 'begun' and deleted after 'done', hence the order of these reads.
        was_begun = self._statuses.status(parcel) is not None
        if (sent := self._marker.rows_sent(parcel)) is None:
            last = self._marker.last_parcel()
            if (last or 0) >= parcel.number or self._statuses.status(parcel) == "done":
                return total
            if (was_begun or last is None) and self._options.commit_mode == "exactly_once":
                # As an OptionError, so that a script's earlier brokers and prefix are tried too.
                raise OptionError(
                    "sink.commit_mode",
                    f"Cannot tell whether some rows have reached topic {self._cluster.topic}: the "
                    "consumer group that tracks their commit has expired or was deleted. Nothing "
                    "was sent. To send them, perhaps again, set sink.commit_mode = "
                    "'at_least_once' until the pipeline runs. To leave them out, create the "
                    f"empty file {self._statuses.url_of(parcel, 'done')}.",
                )
            self._commit(parcel, sent := 0, total)
        if not was_begun:
            self._statuses.add(parcel, "begun", self._cluster.topic, self._topic_id)
            # A successor with another prefix has not fenced us.
            if self._statuses.status(parcel) == "done":
                return total
        return sent

    def _commit(
        self, parcel: Parcel, sent: int, total: int, records: pa.RecordBatch | None = None
    ) -> None:
        """One transaction, after which `sent` rows are in the topic or among the rejects."""
        assert self._sender
        sender, seconds = self._sender, self._cluster.timeout_seconds
        with self._cluster.naming_errors("commit to"):
            sender.producer.begin_transaction()
            if records is not None:
                sender.send(records)
                sender.flush()
            for offset, group in self._marker.offsets(parcel, sent, total):
                sender.producer.send_offsets_to_transaction([offset], group, seconds)
            sender.producer.commit_transaction(seconds)
