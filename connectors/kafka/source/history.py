"""Works out what the brokers still have of the records that a pipeline has read."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tailrace.connectors import History, Split
from tailrace.connectors.kafka.options import KafkaSourceOptions
from tailrace.connectors.kafka.source.bounds import Offsets, Time, start_of
from tailrace.connectors.kafka.source.position import Position

if TYPE_CHECKING:
    from tailrace.connectors.kafka.cluster import Cluster


class TopicHistory:
    """Finds where the replay of each partition starts, and what it will lack."""

    def __init__(self, cluster: "Cluster", options: KafkaSourceOptions, *, is_keyed: bool) -> None:
        """With `is_keyed`, the table needs only each key's last record, which compaction keeps."""
        self._cluster = cluster
        self._options = options
        self._is_keyed = is_keyed

    def of(self, split: Split) -> History:
        cluster, read = self._cluster, Position.of(split)
        topic, number = cluster.describe(), read.partition
        exists = number in topic.partitions
        earliest = cluster.earliest([number])[number] if exists else 0
        if not read.is_in(topic.id):
            return History(
                Position.starting_at(topic.id, number, earliest).to_bytes(),
                f"Topic {cluster.topic} was deleted and created again, so all that was read of its "
                f"partition {number} is gone. The pipeline would read the new one from its start.",
            )
        latest = cluster.latest([number], committed=False)[number] if exists else 0
        first, doubt = self._first_read(split, earliest)
        start = Position.starting_at(topic.id, number, min(max(first, earliest), latest))
        gaps = [doubt] if doubt else []
        if first < earliest:
            gaps.append(self._removal(read, first, earliest))
        if latest < read.offset:
            start = replace(start, truncation=(read.offset, latest))
            gaps.append(f"The brokers have lost offsets {latest} to {read.offset - 1}.")
        if start.offset < read.offset and self._compaction:
            gaps.append(self._compaction)
        if not gaps:
            return History(start.to_bytes())
        heading = f"Partition {number} of topic {cluster.topic} has history from offset "
        moment = self._time_of_first(number) if exists and start.offset == earliest else ""
        return History(start.to_bytes(), " ".join([f"{heading}{start.offset}{moment}.", *gaps]))

    def _first_read(self, split: Split, earliest: int) -> tuple[int, str | None]:
        """The offset that the split was first read from, and why that is a guess, if it is."""
        read = Position.of(split)
        if read.start is not None:
            return read.start, None
        if read.freshness.is_unread or not read.offset:
            return read.offset, None
        unknown = "An earlier release did not store where it was first read from"
        if split.id != read.split_id:
            return read.offset, (
                f"{unknown} in each run. To give it its history, run the pipeline once as it is."
            )
        match start_of(self._options):
            case Offsets(listed, others) if others is not None or read.partition in listed:
                return min(listed.get(read.partition, others or 0), read.offset), None
            case Time(millis):
                found = self._cluster.offsets_at([read.partition], millis)
                first = min(found.get(read.partition, read.offset), read.offset)
            case "latest" | "group":
                return min(earliest, read.offset), (
                    f"{unknown}, so a replay may add records that were never read. To start it "
                    "elsewhere, set source.offset to a time or to offsets."
                )
            case _:
                first = 0
        if first > earliest or not earliest:
            return first, None
        return min(earliest, read.offset), f"{unknown}, and retention has removed earlier records."

    @staticmethod
    def _removal(read: Position, first: int, earliest: int) -> str:
        # Markers and aborted records have offsets too, so offsets only bound the count.
        count = min(earliest, read.offset) - first
        removal = f"Retention has removed offsets {first} to {earliest - 1}"
        return (
            f"{removal}, with up to {count:,} records that were read." if count else f"{removal}."
        )

    def _time_of_first(self, partition: int) -> str:
        if (millis := self._cluster.earliest_millis(partition)) is None:
            return ", where it has no record yet"
        return f", written at {str(np.datetime64(millis // 1000, 's')).replace('T', ' ')} UTC"

    @cached_property
    def _compaction(self) -> str | None:
        """What compaction may have taken from the table's rows, if anything."""
        if self._is_keyed:
            return None
        if (settings := self._cluster.topic_settings()) is None:
            return "Compaction may have removed records: this login needs DescribeConfigs to tell."
        if "compact" not in settings.get("cleanup.policy", ""):
            return None
        return (
            "The topic is compacted, so any record but the last of each key may be gone. "
            "Only a table with a PRIMARY KEY has its whole history there."
        )
