"""A topic as a table, with a split for each partition."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import pyarrow as pa

from tailrace.connectors import (
    Chunk,
    History,
    Reader,
    RetryableError,
    Split,
    Table,
    TailraceError,
    failing_at_first_start,
    require,
)
from tailrace.connectors.formats.debezium import DebeziumCapableSource
from tailrace.connectors.kafka.metadata import METADATA_TYPES, field_of
from tailrace.connectors.kafka.options import KafkaSourceOptions
from tailrace.connectors.kafka.properties import shared_properties
from tailrace.connectors.kafka.source.bounds import end_of, start_of
from tailrace.connectors.kafka.source.decoding import RecordDecoder
from tailrace.connectors.kafka.source.history import TopicHistory
from tailrace.connectors.kafka.source.losses import LossPolicy
from tailrace.connectors.kafka.source.position import Position
from tailrace.connectors.kafka.source.reader import PartitionReader
from tailrace.connectors.kafka.source.replay import ReplayReader
from tailrace.connectors.kafka.source.splits import Enumerator

if TYPE_CHECKING:
    from tailrace.connectors.kafka.cluster import Cluster
    from tailrace.connectors.kafka.source.compaction import Compaction
    from tailrace.connectors.kafka.source.fetcher import Fetcher

logger = logging.getLogger(__name__)

# Brokers drop the offsets of a group with no members some time after their last commit.
RECOMMIT_SECONDS = 30.0


class KafkaSource(DebeziumCapableSource[KafkaSourceOptions]):
    """Reads a topic exactly once, as an append-only table or a changelog table."""

    options_model = KafkaSourceOptions
    # Brokers come and go. The topic's id, in each position, tells another cluster apart.
    identity_options = ("topic",)
    runs_python = True
    polls_block = False
    can_replay = True
    longest_rest_seconds = math.inf
    event_time_metadata = "timestamp"

    def __init__(self, options: KafkaSourceOptions, table: Table) -> None:
        super().__init__(options, table)
        require("confluent_kafka", "kafka", "The connector 'kafka'")
        self._properties = shared_properties(options, table)
        start_of(options)
        self._end = end_of(options)
        self._decoder = RecordDecoder(options, table)
        self.metadata_types = {**METADATA_TYPES, **self._decoder.values.metadata_types}
        self._fetcher: Fetcher | None = None
        self._nothing: Chunk | None = None
        self._has_listed = self._has_warned = False
        self._obsolete: list[str] = []
        self._opened: set[str] = set()
        self._acknowledged: dict[int, int] = {}
        self._acknowledged_at = 0.0

    @property
    def bounded(self) -> bool:
        return self._end is not None

    @property
    def emits_changes(self) -> bool:
        return self._decoder.reads_upserts or self._decoder.values.emits_changes

    @property
    def can_truncate(self) -> bool:
        return self._decoder.values.emits_changes

    @property
    def has_history(self) -> bool:
        return True

    def history_of(self, split: Split) -> History:
        return self._history.of(split)

    def infer_schema(self) -> pa.Schema:
        return self._decoder.values.infer_schema()

    def splits(self, known: Sequence[Split] | None) -> list[Split]:
        self._obsolete = []
        try:
            with failing_at_first_start(not known):
                enumerator = self._enumerator
                if self._has_listed and not self.bounded and enumerator.knows_all(known or ()):
                    return []
                if known:
                    found, self._obsolete = enumerator.later_splits(known)
                else:
                    found = enumerator.first_splits()
        except RetryableError:
            if not self._has_listed:
                raise
            return []  # The readers report an outage, and decide when it has been too long.
        self._has_listed = True
        return found

    def obsolete(self, known: Sequence[Split]) -> list[str]:
        # While they are read, the known positions say nothing of where the readers are.
        return [] if self.is_being_read else self._obsolete

    def open(self, split: Split, columns: Sequence[str], metadata: Sequence[str]) -> Reader:
        from tailrace.connectors.kafka.source.buffer import schema_id_fields
        from tailrace.connectors.kafka.source.fetcher import Fetcher

        start = Position.of(split)
        start = replace(start, topic_id=start.topic_id or self._topic_id)
        if self._fetcher is None or self._nothing is None:
            fields = {*map(field_of, metadata), *self._decoder.record_fields}
            fields |= schema_id_fields(self.options)
            self._nothing = self._decoder.nothing(columns, metadata)
            self._decode = partial(self._decoder.chunk, columns, metadata)
            self._fetcher = Fetcher(
                self._cluster,
                self.options,
                self._group,
                start.topic_id,
                fields,
                self.rest_seconds,
                self._losses,
            )
        read = partial(
            PartitionReader,
            self._fetcher,
            decode=self._decode,
            nothing=self._nothing,
            compaction=self._compaction,
        )
        if self.runtime.backfill:
            return ReplayReader(start, read)
        # The table may have gained or lost its end since the position was saved.
        if self.bounded != (start.end is not None):
            start = replace(start, end=self._ends.get(start.partition))
        self._opened.add(split.id)
        return read(replace(start, truncation=None))

    @property
    def _losses(self) -> LossPolicy:
        return LossPolicy(self.options.on_data_loss == "skip", bool(self.runtime.backfill))

    @cached_property
    def _history(self) -> TopicHistory:
        return TopicHistory(self._cluster, self.options, is_keyed=bool(self.table.primary_key))

    @cached_property
    def _compaction(self) -> "Compaction | None":
        from tailrace.connectors.kafka.source.compaction import Compaction

        return Compaction(self._cluster, self.options, self._losses) if self.emits_changes else None

    @cached_property
    def _topic_id(self) -> str | None:
        """The topic's current id, for positions saved before the brokers had topic ids."""
        return self._cluster.describe().id

    def acknowledge(self, splits: Sequence[Split]) -> None:
        """Commit offsets to the group, for lag monitors. Recovery never reads them."""
        if not self.runtime.keeps_state:
            return
        # A replay, or a finished split of an earlier run, would take the group's offsets back.
        positions = (Position.of(split) for split in splits if split.id in self._opened)
        offsets = dict(sorted((position.partition, position.offset) for position in positions))
        is_recent = time.monotonic() - self._acknowledged_at < RECOMMIT_SECONDS
        if not offsets or (offsets == self._acknowledged and is_recent):
            return
        if not (self._fetcher and self._fetcher.end_offsets.is_in_touch):
            return
        try:
            self._cluster.commit_offsets(self._group, offsets)
            self._acknowledged, self._has_warned = offsets, False
            self._acknowledged_at = time.monotonic()
        except TailraceError as failure:
            if not self._has_warned:
                logger.warning("%s Only the lag that monitors show is affected.", failure)
            self._has_warned = True

    def close(self) -> None:
        if self._fetcher:
            self._fetcher.close()
            self._fetcher = None
        if "_cluster" in vars(self):
            vars(self).pop("_compaction", None)
            vars(self).pop("_history", None)
            vars(self).pop("_cluster").close()

    @property
    def _group(self) -> str:
        default = f"{self.options.group_id_prefix}-{self.runtime.pipeline}-{self.table.name}"
        return self.options.group_id or default

    @cached_property
    def _cluster(self) -> "Cluster":
        from tailrace.connectors.kafka.cluster import Cluster

        return Cluster(self.options, self._properties, creates=False)

    @property
    def _enumerator(self) -> Enumerator:
        return Enumerator(self._cluster, self.options, self._group)

    @cached_property
    def _ends(self) -> dict[int, int]:
        return self._enumerator.ends(self._cluster.describe().partitions)
