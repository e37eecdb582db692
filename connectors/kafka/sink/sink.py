"""The Kafka sink, which stages rows until their checkpoint is complete or sends them at once.

librdkafka cannot resume a transaction after a crash, so none is held open across a checkpoint.
"""

import contextlib
import logging
import time
from collections.abc import Generator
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
from tailrace.connectors.formats.arrays import printable
from tailrace.connectors.kafka.options import KafkaSinkOptions
from tailrace.connectors.kafka.properties import shared_properties
from tailrace.connectors.kafka.sink.encoding import RecordEncoder
from tailrace.connectors.kafka.sink.parcel_status import ParcelStatuses

if TYPE_CHECKING:
    from tailrace.connectors.kafka.cluster import Cluster
    from tailrace.connectors.kafka.sink.rules import TopicRules
    from tailrace.connectors.kafka.sink.transactions import Publisher

logger = logging.getLogger(__name__)

QUIET_SECONDS = 3600.0
"""How long an unused publisher is kept. Brokers forget an unused transactional id after a week."""
_VERSION = "-v2"
"""The suffix of a writer's name that tells its markers' layout from that of release 0.1.0."""


class KafkaSink(StagedSink[KafkaSinkOptions]):
    """A topic that takes a table's rows, or its changes."""

    options_model = KafkaSinkOptions
    identity_options = ("topic",)
    # The client makes an object of each message of a transaction.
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

    def check(self) -> None:
        from tailrace.connectors.kafka.sink.checks import check_topic

        if settings := check_topic(self.options, self._properties):
            self._check_keys("compact" in settings.get("cleanup.policy", ""))
        self._encoder.check()

    def open(self, scope: Scope, writer: int) -> Writer:
        from tailrace.connectors.kafka.sink.producing import DirectWriter

        with failing_at_first_start(self.runtime.is_first_start):
            topic = self._cluster.describe()
        self._check_keys(self._rules.is_compacted)
        if not self.shows_rows_early:
            return super().open(scope, writer)
        first = Parcel(self.writer_name(scope, writer), 1)
        mark_written = partial(self._statuses.add, first, "done", self.options.topic, topic.id)
        return DirectWriter(
            self._cluster, self._rules, self.encode, self._reject_records, mark_written
        )

    @staticmethod
    def writer_name(scope: Scope, writer: int) -> str:
        return StagedSink.writer_name(scope, writer) + _VERSION

    def begin(self, writer: str) -> None:
        """Read the writer's marker, so that a missing right shows before any commit is pending."""
        from tailrace.connectors.kafka.sink.markers import Marker

        marker = Marker(self._cluster, self.options.transactional_id_prefix, writer)
        self._cluster.group_offsets(marker.group, [0])

    def encode(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        records, rows = self._encoder.encode(batch)
        if (errors := self._rules.errors(records)) is None:
            return records
        self.reject(rows.filter(errors.is_valid()), errors.drop_null())
        return records.filter(errors.is_null())

    def publish(self, parcel: Parcel, rows: pa.Table) -> None:
        from tailrace.connectors.kafka.sink.refusals import Refusals

        [records] = rows.combine_chunks().to_batches()
        refusals = Refusals(self.runtime.folder, parcel, records, self._reject_records)
        self._publisher(parcel.writer).publish(parcel, records, refusals)
        # Once a later parcel is done, no ticket of release 0.1.0 needs its marker.
        if parcel.number == 1 and parcel.attempt > 1 and parcel.writer.endswith(_VERSION):
            with contextlib.suppress(TailraceError):
                for group in self._first_markers(self.runtime.scope):
                    self._cluster.delete_group(group)

    def is_published(self, parcel: Parcel) -> bool:
        from tailrace.connectors.kafka.sink.markers import Marker

        if self._statuses.status(parcel) == "done":
            return True
        marker = Marker(self._cluster, self.options.transactional_id_prefix, parcel.writer)
        return (marker.last_parcel() or 0) >= parcel.number

    def list_keys(self) -> Generator[pa.RecordBatch, None, None]:
        from tailrace.connectors.kafka.sink.listing import live_keys

        for keys in live_keys(self._cluster):
            yield self._encoder.decode_keys(keys)

    def earlier_output(self, scope: Scope) -> str | None:
        if self.table.reconcile:  # Each earlier row is replaced or deleted.
            return None
        name, written = self.options.topic, self._statuses.earlier_topics(scope)
        if scope.attempt <= 1 and not written:
            return None
        with failing_at_first_start():
            topic = self._cluster.describe()
        is_same = any(
            other == name and (other_id == topic.id or not (other_id and topic.id))
            for other, other_id in written
        )
        if not (is_same or any(self._first_markers(scope).values())):
            return None
        ends = self._cluster.latest(topic.partitions, committed=False)
        if ends == self._cluster.earliest(topic.partitions):
            return None
        return f"topic {name}, from which it cannot be removed"

    def check_removal(self, scope: Scope) -> None:
        if place := self.earlier_output(scope):
            logger.warning("Earlier output stays in %s. Its rows are written again.", place)

    def remove_earlier_output(self, scope: Scope) -> None:
        """Forget the earlier output. Its records cannot be told from those of other producers."""
        self._statuses.remove_earlier(scope)

    def forget(self) -> None:
        prefix, owner = self.options.transactional_id_prefix, self.runtime.scope.owner
        for group in self._cluster.groups():
            if group.startswith((f"{prefix}-marker-{owner}-", f"{prefix}-{owner}-")):
                self._cluster.delete_group(group)

    def close(self) -> None:
        while self._publishers:
            self._publishers.popitem()[1].close()
        if "_cluster" in vars(self):
            vars(self).pop("_cluster").close()

    def _first_markers(self, scope: Scope) -> dict[str, int]:
        """The offset in this topic of each group that a writer of release 0.1.0 has left."""
        start = f"{self.options.transactional_id_prefix}-{scope.owner}-"
        with contextlib.suppress(TailraceError):
            own = (group for group in self._cluster.groups() if group.startswith(start))
            return {g: at for g in own for at in self._cluster.group_offsets(g, [0]).values()}
        return {}

    def _check_keys(self, is_compacted: bool) -> None:
        if is_compacted and not self._encoder.has_keys:
            raise TailraceError(
                f"Topic {self.options.topic} is compacted, so its messages need keys. "
                f"Give table {self.table.name} a PRIMARY KEY or sink.key_field."
            )

    def _reject_records(self, records: pa.RecordBatch, reasons: pa.Array) -> None:
        texts = {name: printable(records[name]) for name in ("key", "value")}
        self.reject(pa.record_batch(texts), reasons)

    def _publisher(self, writer: str) -> "Publisher":
        """A writer's publisher. It is cached, since starting one takes several round trips."""
        from tailrace.connectors.kafka.sink.transactions import Publisher

        for name, publisher in list(self._publishers.items()):
            if time.monotonic() - publisher.used_at > QUIET_SECONDS:
                self._publishers.pop(name).close()
        if writer not in self._publishers:
            self._publishers[writer] = Publisher(
                self._cluster, self._rules, self.options, self._statuses, writer, self.keep_alive
            )
        return self._publishers[writer]

    @property
    def _statuses(self) -> ParcelStatuses:
        return ParcelStatuses(self.runtime)

    @cached_property
    def _cluster(self) -> "Cluster":
        from tailrace.connectors.kafka.cluster import Cluster

        return Cluster(self.options, self._properties, creates=True)

    @cached_property
    def _rules(self) -> "TopicRules":
        from tailrace.connectors.kafka.sink.rules import TopicRules

        settings = self._cluster.topic_settings()
        return TopicRules(settings, self._properties, has_keys=self._encoder.has_keys)
