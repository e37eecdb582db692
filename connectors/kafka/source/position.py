"""A split's position: where the reading of a partition began, and where it stands."""

import json
from dataclasses import asdict, dataclass
from typing import Self

from tailrace.connectors import Split
from tailrace.connectors.kafka.topic import topic_id_of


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
    start: int | None = None
    """The offset that the partition was first read from. Release 0.1.0 did not store it."""
    truncation: tuple[int, int] | None = None
    """In a replay of a log that has lost its last records: the pipeline's offset, and the log's
    end, at which the replay stops instead."""

    @classmethod
    def starting_at(
        cls, topic_id: str | None, partition: int, offset: int, end: int | None = None
    ) -> Self:
        """The position of a reader that has read nothing."""
        return cls(topic_id, partition, offset, end, Freshness(is_unread=True), offset)

    @property
    def split_id(self) -> str:
        """The id of the partition's split. Release 0.1.0 added ', run N' for each bounded run."""
        return f"partition {self.partition}"

    def is_in(self, topic_id: str | None) -> bool:
        """Whether it is an offset of the topic with this id, as far as the ids tell."""
        return not (self.topic_id and topic_id) or self.topic_id == topic_id

    def to_bytes(self) -> bytes:
        fields = asdict(self)
        if self.freshness == Freshness():
            del fields["freshness"]
        if self.truncation is None:
            del fields["truncation"]
        return json.dumps(fields).encode()

    @classmethod
    def of(cls, split: Split) -> Self:
        saved = json.loads(split.position)
        saved["freshness"] = Freshness(**saved.get("freshness", {}))
        saved["truncation"] = tuple(saved.get("truncation", ())) or None
        return cls(**saved | {"topic_id": topic_id_of(saved["topic_id"])})
