"""Split enumeration: which partitions are read, from where and up to where."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Self

from tailrace.connectors import Split, TailraceError
from tailrace.connectors.kafka.options import KafkaSourceOptions
from tailrace.connectors.kafka.source.bounds import Bound, Offsets, Time, end_of, start_of
from tailrace.connectors.kafka.topic import Topic, topic_id_of

if TYPE_CHECKING:
    from tailrace.connectors.kafka.cluster import Cluster


READ_ANEW = (
    "To read the topic from the start and correct the updating sinks, give the table another "
    "name, and run or update the pipeline with --allow-state-loss."
)


@dataclass(frozen=True)
class Freshness:
    """What a changelog table knows about whether it may have missed a partition's tombstone."""

    is_unread: bool = False
    """Whether it has read no record, and so has no row to delete."""
    caught_up_at: float | None = None
    """When it read its first record, or a later time by which it has all that was there."""
    doubted_from: int | None = None
    """The first offset that held no record and may have held a tombstone."""
    first_offset: int | None = None
    """The offset of the first record that was read. It is cleared on first catching up."""
    read_count: int = 0
    """How many records have been read since `first_offset`."""


@dataclass(frozen=True)
class Position:
    """Where the reading of a partition stands."""

    topic_id: str | None
    partition: int
    offset: int
    end: int | None
    freshness: Freshness = Freshness()

    def to_bytes(self) -> bytes:
        fields = asdict(self)
        if self.freshness == Freshness():
            del fields["freshness"]
        return json.dumps(fields).encode()

    @classmethod
    def of(cls, split: Split) -> Self:
        saved = json.loads(split.position)
        saved["freshness"] = Freshness(**saved.get("freshness", {}))
        return cls(**saved | {"topic_id": topic_id_of(saved["topic_id"])})


_UNREAD = Freshness(is_unread=True)


def same_topic(cluster: "Cluster", topic_id: str | None) -> "Topic":
    """Describe the topic, and raise if it is not the one that the offsets were saved for."""
    topic = cluster.describe()
    if topic.id and topic_id and topic.id != topic_id:
        raise TailraceError(
            f"Topic {cluster.topic} at {cluster.servers} is not the one that this pipeline has "
            "been reading: it was deleted and created again, or this is another cluster. "
            f"The saved offsets do not apply to it. {READ_ANEW}"
        )
    return topic


class Enumerator:
    """Turns bounds into offsets. Positions keep them, so that each is resolved once."""

    def __init__(self, cluster: "Cluster", options: KafkaSourceOptions, group: str) -> None:
        self._cluster = cluster
        self._options = options
        self._group = group
        self._committed = options.read_mode == "read_committed"

    def first_splits(self) -> list[Split]:
        topic, start = self._cluster.describe(), start_of(self._options)
        starts = self._resolve(start, topic.partitions, "earliest")
        if isinstance(start, Offsets) or start == "group":
            for number, latest in self._cluster.latest(starts, committed=False).items():
                if starts[number] > latest:
                    raise TailraceError(
                        f"Cannot start at offset {starts[number]}: partition {number} of topic "
                        f"{self._cluster.topic} ends at {latest}."
                    )
        ends = self.ends(topic.partitions)
        positions = (
            Position(topic.id, n, starts[n], ends.get(n), _UNREAD) for n in topic.partitions
        )
        return [Split(f"partition {each.partition}", each.to_bytes()) for each in positions]

    def knows_all(self, known: Sequence[Split]) -> bool:
        """Whether each partition has a split. It takes one request, where listing takes several."""
        partitions = {Position.of(split).partition for split in known}
        return partitions.issuperset(self._cluster.partitions())

    def later_splits(self, known: Sequence[Split]) -> list[Split]:
        """Splits for new partitions, and for the records after the end of an earlier run."""
        positions = [Position.of(split) for split in known]
        # Splits that ended before the brokers had topic ids have none.
        topic = same_topic(self._cluster, max(p.topic_id or "" for p in positions))
        unfinished = {p.partition for p, s in zip(positions, known, strict=True) if not s.finished}
        if unfinished and end_of(self._options):
            return []
        reached = {p.partition: p for p in sorted(positions, key=lambda p: p.offset)}
        runs = Counter(position.partition for position in positions)
        ends, found = self.ends(topic.partitions), []
        for number in topic.partitions:
            last = reached.get(number, Position(None, number, 0, None, _UNREAD))
            position = replace(last, topic_id=topic.id, end=ends.get(number))
            if number not in unfinished and (
                position.end is None or position.end > position.offset
            ):
                sequel = f", run {runs[number] + 1}" if runs[number] else ""
                found.append(Split(f"partition {number}{sequel}", position.to_bytes()))
        return found

    def ends(self, partitions: range) -> dict[int, int]:
        """Each partition's end offset. None is past the latest, so a bounded table never waits."""
        if (end := end_of(self._options)) is None:
            return {}
        latest = self._resolve("latest", partitions)
        if end == "latest":
            return latest
        return {n: min(at, latest[n]) for n, at in self._resolve(end, partitions).items()}

    def _resolve(
        self, bound: Bound, partitions: range, unlisted: Bound = "latest"
    ) -> dict[int, int]:
        cluster = self._cluster
        match bound:
            case "earliest":
                return cluster.earliest(partitions)
            case "latest":
                return cluster.latest(partitions, committed=self._committed)
            case "group":
                fallback = self._resolve(self._options.group_fallback, partitions)
                return fallback | cluster.group_offsets(self._group, partitions)
            case Time(millis):
                # The latest are asked for first, so that no record slips in between.
                return self._resolve("latest", partitions) | cluster.offsets_at(partitions, millis)
            case Offsets(listed, others):
                for number in listed.keys() - partitions:
                    raise TailraceError(f"Topic {cluster.topic} has no partition {number}.")
                if others is not None:
                    return dict.fromkeys(partitions, others)
                return self._resolve(unlisted, partitions) | listed
