"""A session's messages in checkpoint storage, from their arrival until a checkpoint covers them.

Each receiver writes segments under a name of its own, so a process that has been replaced and does
not know it yet overwrites nothing, and what it still stores is read.
"""

import gzip
import json
import re
import secrets
import time
import zlib
from dataclasses import asdict, dataclass, field
from typing import NamedTuple, Self

import pyarrow as pa

from tailrace.connectors import Folder, TailraceError

SCHEMA = pa.schema(
    [("topic", pa.string()), ("payload", pa.binary()), ("timestamp", pa.timestamp("us"))]
)

_SEGMENT = re.compile(r"\w+-(\w+)-(\d+)-(\d+)-(\d+)\.arrow\.gz")
_SESSION = re.compile(r"(\w+)-(\d+)\.session")
_TRIMMED = ".trimmed"


class Segment(NamedTuple):
    """They sort in the order of their arrival."""

    receiver: str
    first: int
    """How many messages its receiver stored before it."""
    end: int
    size: int
    """In bytes, before compression."""


@dataclass(frozen=True)
class Position:
    lineage: str
    read: dict[str, int] = field(default_factory=dict)
    """How many of each receiver's messages have been read."""
    total: int = 0
    """How many have been read in all. Release 0.1.0 did not count them."""

    def to_bytes(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def of(cls, saved: bytes) -> Self:
        return cls(**json.loads(saved))


class Journal:
    def __init__(self, folder: Folder, session: str) -> None:
        self._folder, self.session = folder, session

    @classmethod
    def create(cls, folder: Folder, attempt: int) -> Self:
        """The session is noted before the broker hears of it, so that it can always be ended."""
        # With the usual prefix, that makes the 23 characters which every broker must take.
        session = secrets.token_hex(8)[:15]
        folder.write(f"{session}-{attempt}.session", [])
        return cls(folder, session)

    def segments(self) -> list[Segment]:
        found = (_SEGMENT.fullmatch(name) for name in self._own_files())
        return sorted(Segment(each[1], *map(int, each.groups()[1:])) for each in found if each)

    def append(self, receiver: str, first: int, messages: pa.RecordBatch) -> Segment:
        segment = Segment(receiver, first, first + len(messages), messages.nbytes)
        content = gzip.compress(messages.serialize(), compresslevel=1)
        self._folder.write(self._name_of(segment), [content])
        return segment

    def read(self, segment: Segment) -> pa.RecordBatch:
        name = self._name_of(segment)
        try:
            content = gzip.decompress(self._folder.read(name) or b"")
            return pa.ipc.read_record_batch(pa.py_buffer(content), SCHEMA)
        except (OSError, EOFError, zlib.error):
            raise TailraceError(
                f"The MQTT messages in {self._folder.url_of(name)} are damaged or gone. "
                "Restore the file, or delete it to go on without them."
            ) from None

    def trim(self, position: Position) -> None:
        read = position.read
        if not (covered := [s for s in self.segments() if s.end <= read.get(s.receiver, 0)]):
            return
        earlier = self._trim_marks()
        self._folder.write(f"{self.session}-{position.total}{_TRIMMED}", [])
        for segment in covered:
            self._folder.delete(self._name_of(segment))
        for total in (each for each in earlier if each < position.total):
            self._folder.delete(f"{self.session}-{total}{_TRIMMED}")

    def trimmed_total(self) -> int | None:
        """The `total` of the latest position before which messages were deleted, if it is known."""
        return max(self._trim_marks(), default=None)

    def _trim_marks(self) -> list[int]:
        marks = (name for name in self._own_files() if name.endswith(_TRIMMED))
        return [int(name.removesuffix(_TRIMMED).partition("-")[2]) for name in marks]

    def delete(self) -> None:
        for name in sorted(self._own_files(), key=lambda name: name.endswith(".session")):
            self._folder.delete(name)

    def _own_files(self) -> list[str]:
        return [name for name in self._folder.names() if name.startswith(f"{self.session}-")]

    def _name_of(self, segment: Segment) -> str:
        return f"{self.session}-{'-'.join(map(str, segment))}.arrow.gz"


def sessions_in(folder: Folder) -> dict[str, int]:
    """Each with the attempt that began it."""
    return {each[1]: int(each[2]) for each in map(_SESSION.fullmatch, folder.names()) if each}


def new_receiver_name(attempt: int) -> str:
    return f"{attempt:010}_{time.time_ns():x}_{secrets.token_hex(2)}"
