"""Rows to a topic: staged until their checkpoint is complete, or else sent at once.

librdkafka cannot resume a transaction after a crash, so none is held open across a checkpoint.
"""

import contextlib
import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING

import pyarrow as pa

from tailrace.connectors import (
    Parcel,
    Scope,
    StagedSink,
    Table,
    TailraceError,
    Writer,
    failing_at_first_start,
    require,
)
from tailrace.connectors.formats.values.arrays import printable
from tailrace.connectors.kafka.encoding import RecordEncoder
from tailrace.connectors.kafka.options import KafkaSinkOptions
from tailrace.connectors.kafka.properties import shared_properties
from tailrace.connectors.kafka.rules import TopicRules

if TYPE_CHECKING:
    from tailrace.connectors.kafka.cluster import Cluster
    from tailrace.connectors.kafka.transactions import Publisher

QUIET_SECONDS = 3600.0
"""Brokers forget a marker and a transactional id that are not used, by default after a week."""


class KafkaSink(StagedSink[KafkaSinkOptions]):
    options_model = KafkaSinkOptions
    identity_options = ("topic",)
    # A parcel is one transaction, which must end well within its timeout.
    parcel_rows = 200_000

    def __init__(self, options: KafkaSinkOptions, table: Table) -> None:
        super().__init__(options, table)
        require("confluent_kafka", "kafka", "The connector 'kafka'")
        self._properties = shared_properties(options, table)
        self._encoder = RecordEncoder(options, table)
        self._publishers: dict[str, Publisher] = {}

    @property
    def accepts_changes(self) -> bool:
        return self._encoder.values.writes_events or bool(self.table.primary_key)

    @property
    def shows_rows_early(self) -> bool:
        return self.options.commit_mode == "at_least_once"

    def open(self, scope: Scope, writer: int) -> Writer:
        from tailrace.connectors.kafka.producing import DirectWriter

        with failing_at_first_start(self.runtime.is_first_start):
            self._cluster.describe()
        if self._rules.is_compacted and not self._encoder.has_keys:
            raise TailraceError(
                f"Topic {self.options.topic} is compacted, so its messages need keys. "
                f"Give table {self.table.name} a PRIMARY KEY or sink.key_field."
            )
        if self.shows_rows_early:
            return DirectWriter(self._cluster, self._rules, self.encode)
        return RenewingWriter(partial(super().open, scope, writer))

    def begin(self, writer: str) -> None:
        """With a marker from the start, a missing one is never taken for 'nothing was sent'."""
        self._cluster.commit_offsets(self._name(writer), {0: 0})

    def encode(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        records, rows = self._encoder.encode(batch)
        return self._without_refused(records, rows.filter)

    def publish(self, parcel: Parcel, rows: pa.Table) -> None:
        [records] = rows.combine_chunks().to_batches()

        def as_rows(chosen: pa.Array) -> pa.RecordBatch:
            texts = {name: printable(records[name].filter(chosen)) for name in ("key", "value")}
            return pa.record_batch(texts)

        publisher = self._publisher(parcel.writer)
        try:
            if not publisher.has_published(parcel.number):
                # The topic's rules may have changed since the rows were staged.
                publisher.publish(parcel.number, self._without_refused(records, as_rows))
        except BaseException:
            self._publishers.pop(parcel.writer).close()
            raise

    def is_published(self, parcel: Parcel) -> bool:
        from tailrace.connectors.kafka.transactions import read_marker

        marker = read_marker(self._cluster, self._name(parcel.writer), parcel.number)
        return marker >= parcel.number

    def close(self) -> None:
        while self._publishers:
            self._publishers.popitem()[1].close()
        if "_cluster" in vars(self):
            vars(self).pop("_cluster").close()

    def _without_refused(
        self, records: pa.RecordBatch, rows_where: Callable[[pa.Array], pa.RecordBatch]
    ) -> pa.RecordBatch:
        if (faults := self._rules.faults(records)) is None:
            return records
        self.reject(rows_where(faults.is_valid()), faults.drop_null())
        return records.filter(faults.is_null())

    def _publisher(self, writer: str) -> "Publisher":
        """Starting one takes several round trips, so it is kept for the writer's next parcel."""
        from tailrace.connectors.kafka.transactions import Publisher

        for name, publisher in list(self._publishers.items()):
            if time.monotonic() - publisher.used_at > QUIET_SECONDS:
                self._publishers.pop(name).close()
        if writer not in self._publishers:
            self._publishers[writer] = Publisher(self._cluster, self._rules, self._name(writer))
        return self._publishers[writer]

    def _name(self, writer: str) -> str:
        return f"{self.options.transactional_id_prefix}-{writer}"

    @cached_property
    def _cluster(self) -> "Cluster":
        from tailrace.connectors.kafka.cluster import Cluster

        return Cluster(self.options, self._properties, creates=True)

    @cached_property
    def _rules(self) -> TopicRules:
        from tailrace.connectors.kafka.cluster import NotAllowedError

        settings = {}
        # The right to write does not include the right to see the topic's settings.
        with contextlib.suppress(NotAllowedError):
            settings = self._cluster.topic_settings()
        return TopicRules(settings, self._properties)


class RenewingWriter(Writer):
    """After a quiet spell it goes on under a new name, whose marker cannot have expired."""

    def __init__(self, open_writer: Callable[[], Writer]) -> None:
        self._open_writer = open_writer
        self._writer = open_writer()
        self._has_rows = False
        # The wall clock, as the brokers' is, and unlike the monotonic one it runs during sleep.
        self._marked_at = time.time()

    @property
    def is_full(self) -> bool:
        return self._writer.is_full

    def write(self, batch: pa.RecordBatch) -> None:
        if not self._has_rows and time.time() - self._marked_at > QUIET_SECONDS:
            self._writer, self._marked_at = self._open_writer(), time.time()
        self._has_rows = True
        self._writer.write(batch)

    def prepare(self, checkpoint: int) -> list[bytes]:
        self._has_rows = False
        if tickets := self._writer.prepare(checkpoint):
            self._marked_at = time.time()
        return tickets
