"""A reader's position: which table, which snapshot of it, and how far along the log."""

from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

CENTS_SCALE = 2
"""The decimals that `money` is sent with, whatever its currency has."""


class Place(NamedTuple):
    """A place in the log. Every transaction that commits before `lsn` has been read."""

    lsn: int = 0
    changes: int = 0
    """How many changes have been read of the transaction that commits at `lsn`."""


class Commit(NamedTuple):
    """A commit's LSN and time, which tell it from one at the same LSN after a restore."""

    lsn: int = 0
    time_us: int | None = None
    """The commit's time. None stands for the last commit that a snapshot saw."""


class Definition(NamedTuple):
    """A column's definition in the catalog, as far as a change to it can alter stored values."""

    number: int
    type: int
    version: int
    """The id of the transaction that last altered the column."""
    labels: tuple[str, ...]
    """The labels, if the column is an enum."""


class Basis(BaseModel):
    """The catalog facts that a snapshot relies on, as they can change rows without being logged."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    key: tuple[str, ...]
    key_constraint: int | None
    """The primary key's OID. While a key was dropped, rows may have shared its values."""
    columns: dict[str, Definition]
    files: dict[int, int]
    """For the table and each partition, the file that holds its rows."""
    publication: str
    """A version of the publication, which changes whenever it is altered."""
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
    """The catalog facts behind the rows that were read. None until a snapshot is complete."""

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode()


def lsn_text(lsn: int) -> str:
    """An LSN as PostgreSQL writes it, such as '16/B374D848'."""
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"


def lsn_of(text: str) -> int:
    """Parse an LSN such as '16/B374D848'."""
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)
