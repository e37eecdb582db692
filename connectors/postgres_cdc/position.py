"""A reader's position: which table, which snapshot of it, and how far along the log."""

from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

CENTS_SCALE = 2
"""The decimals that `money` is sent with, whatever its currency has."""


class Place(NamedTuple):
    """A place in the log. Every transaction that commits before `lsn` has been read."""

    lsn: int = 0
    changes: int = 0
    """How many changes have been read of the one that commits at `lsn`."""


class Commit(NamedTuple):
    """A commit's LSN and time, which tell it from one at the same LSN after a restore."""

    lsn: int = 0
    time_us: int | None = None
    """None stands for whatever a snapshot saw."""


class Definition(NamedTuple):
    """A column's definition in the catalog, as far as a change to it can alter stored values."""

    number: int
    type: int
    version: int
    """The transaction that last altered it."""
    labels: tuple[str, ...]
    """Of an enum."""


class Basis(BaseModel):
    """The catalog facts that a snapshot relies on, as they can change rows without being logged."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    key: tuple[str, ...]
    key_constraint: int | None
    """While a primary key was away, rows may have shared its values."""
    columns: dict[str, Definition]
    files: dict[int, int]
    """For the table and each partition, the file that holds its rows."""
    publication: str
    """Changes when the publication does."""
    money_scale: int = CENTS_SCALE


class Position(BaseModel):
    """The position of the table's one split, which checkpoints store as JSON."""

    model_config = ConfigDict(defer_build=True)

    system: str
    """The server's system identifier."""
    timeline: int | None = None
    server_started: str | None = None
    relation: int
    generation: int = 0
    place: Place = Place()
    last_commit: Commit = Commit()
    basis: Basis | None = None
    """None while the table has yet to be copied in full."""

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode()


def lsn_text(lsn: int) -> str:
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"


def lsn_of(text: str) -> int:
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)
