"""Split enumeration: which partitions are read, from where and up to where."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from tailrace.connectors import Split, TailraceError
from tailrace.connectors.kafka.options import KafkaSourceOptions
from tailrace.connectors.kafka.source.bounds import Bound, Offsets, Time, end_of, start_of
from tailrace.connectors.kafka.source.losses import USE_WHAT_IS_LEFT
from tailrace.connectors.kafka.source.position import Position
from tailrace.connectors.kafka.topic import Topic

if TYPE_CHECKING:
    from tailrace.connectors.kafka.cluster import Cluster


def same_topic(cluster: "Cluster", topic_id: str | None) -> "Topic":
    """Describe the topic, and raise if it is not the one that the offsets were saved for."""
    topic = cluster.describe()
    if topic.id and topic_id and topic.id != topic_id:
        raise TailraceError(
            f"Topic {cluster.topic} at {cluster.servers} is not the one that this pipeline has "
            "been reading: it was deleted and created again, or this is another cluster. "
            f"The saved offsets do not apply to it. {USE_WHAT_IS_LEFT}"
        )
    return topic


def _split_at(position: Position) -> Split:
    return Split(position.split_id, position.to_bytes())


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
        return [
            _split_at(Position.starting_at(topic.id, n, starts[n], ends.get(n)))
            for n in topic.partitions
        ]

    def knows_all(self, known: Sequence[Split]) -> bool:
        """Whether each partition has a split. It takes one request, where listing takes several."""
        partitions = {Position.of(split).partition for split in known}
        return partitions.issuperset(self._cluster.partitions())

    def later_splits(self, known: Sequence[Split]) -> tuple[list[Split], list[str]]:
        """Splits for new partitions and for records after an earlier run's end, and obsolete ids.

        A later run's split replaces the earlier one, so that a replay reads a partition in order.
        """
        saved = [(Position.of(split), split) for split in known]
        # Splits that ended before the brokers had topic ids have none.
        topic = same_topic(self._cluster, max(position.topic_id or "" for position, _ in saved))
        # A rebuild leaves these, if the topic was created again with fewer partitions.
        absent = [s.id for p, s in saved if p.partition not in topic.partitions and not p.offset]
        unfinished = {p.partition for p, s in saved if not s.finished and s.id not in absent}
        if unfinished and end_of(self._options):
            return [], absent
        reached = {p.partition: p for p, _ in sorted(saved, key=lambda pair: pair[0].offset)}
        starts = {p.partition: p.start for p, s in saved if s.id == p.split_id}
        in_several_splits = {p.partition for p, s in saved if s.id != p.split_id}
        ends, found = self.ends(topic.partitions), {}
        for number in topic.partitions:
            last = reached.get(number) or Position.starting_at(None, number, 0)
            start, end = starts.get(number, last.start), ends.get(number)
            has_more = number not in unfinished and (end is None or end > last.offset)
            if has_more or number in in_several_splits:
                found[number] = _split_at(replace(last, topic_id=topic.id, start=start, end=end))
        return list(found.values()), absent + [s.id for p, s in saved if p.partition in found]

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
