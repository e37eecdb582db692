"""Where a reader is in a stream."""

import json
from dataclasses import asdict, dataclass
from typing import Self


@dataclass(frozen=True)
class Position:
    created: str
    """When the stream was made. A namesake counts its sequences from 1 again."""
    next: int
    """The sequence to read from."""
    wanted_from: int
    """The lowest sequence whose removal would be a loss. It is beyond `next` where the messages
    between had other subjects, or were there before the first start."""
    last_time_ns: int | None = None
    """When the message before `next` was stored, if it was read."""

    def to_bytes(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def of(cls, saved: bytes) -> Self:
        return cls(**json.loads(saved))
