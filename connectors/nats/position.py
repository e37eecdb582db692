"""A reader's position in a stream, and whether it is one of the stream that is there now."""

import json
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from tailrace.connectors import Indices
from tailrace.connectors.nats.connection import Connection


@dataclass(frozen=True)
class Position:
    """Where a reader is in a stream, and what it has read."""

    created: str
    """When the stream was created. A new one of the same name counts its sequences from 1."""
    next: int
    """The sequence to read from."""
    wanted_from: int
    """The lowest sequence whose removal would be a loss. It is beyond `next` where the messages
    between had other subjects, or were there before the first start."""
    last_time_ns: int | None = None
    """When the message before `next` was stored, if it was read."""
    first: int | None = None
    """The sequence of the first message that was read."""
    count: int | None = 0
    """How many messages were read. Release 0.1.0 stored neither this nor `first`."""
    follows_lost_stream: bool = False
    """Whether the table had read an earlier stream of this name."""
    has_gaps: bool = False
    """Whether a replay began with messages known to be gone, and so will fall short of `count`."""
    truncation: tuple[int, int] | None = None
    """In a replay of a stream that has lost its last messages: the pipeline's next sequence, and
    the stream's, at which the replay stops instead."""

    def having_read(self, sequences: Indices) -> Self:
        if self.count is None or not len(sequences):
            return self
        first = self.first or int(sequences[0])
        return replace(self, first=first, count=self.count + len(sequences))

    def is_in(self, stream: dict[str, Any], connection: Connection) -> bool:
        """Whether the stream with this info is the one that was read, and still reaches here."""
        if stream["created"] == self.created:
            return bool(stream["state"]["last_seq"] + 1 >= self.next)
        # An edit between two restarts of a server changes the date, so look for our last message.
        if self.last_time_ns is None:
            return False
        return connection.stored_at_ns(stream["config"]["name"], self.next - 1) == self.last_time_ns

    def to_bytes(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def of(cls, saved: bytes) -> Self:
        fields = json.loads(saved)
        fields.setdefault("count", None if fields.get("last_time_ns") else 0)
        fields["truncation"] = tuple(fields.get("truncation") or ()) or None
        return cls(**fields)
