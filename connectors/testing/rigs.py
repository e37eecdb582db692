"""Rigs: what a connector's author tells the suite about the connector and its server."""

import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from tailrace.connectors.api.registry import Connector, find_connector

Row = Mapping[str, Any]

SCHEMA = pa.schema([("id", pa.int64()), ("text", pa.string())])
_TEXTS = (
    "plain",
    "'); DROP TABLE rows; --",
    'two\nlines,\t"quoted" \\N',
    None,
    "../../Zoë 日本 🙂 %s {0} :name",
)
# A shorter value may turn up in a ticket or a position by chance.
_SHORTEST_SECRET = 8


class Guarantee(enum.Enum):
    """The delivery guarantee that the suite holds a connector to."""

    EXACTLY_ONCE = enum.auto()
    AT_LEAST_ONCE = enum.auto()
    AT_MOST_ONCE = enum.auto()
    """For a source that cannot go back: what it read since a checkpoint is lost in a crash."""


@dataclass(frozen=True)
class _Rig:
    connector: Connector | str
    """The connector, or its installed name."""
    options: Mapping[str, str]
    """As in a WITH clause, for a table that no other check uses."""
    folder: Path
    """An empty folder, for checkpoint storage and relative paths."""
    _: KW_ONLY
    guarantee: Guarantee = Guarantee.EXACTLY_ONCE
    keyed: bool = False
    """Whether `id` is the primary key. A keyed sink is given an updating query."""
    patience: float = 30.0
    """How many seconds rows may take to arrive."""

    @property
    def loaded(self) -> Connector:
        return find_connector(self.connector) if isinstance(self.connector, str) else self.connector

    @property
    def primary_key(self) -> tuple[str, ...]:
        return ("id",) if self.keyed else ()

    def check_holds_no_option(self, stored: bytes) -> None:
        for name, value in self.options.items():
            if len(value) >= _SHORTEST_SECRET and value.encode() in stored:
                raise AssertionError(f"A checkpoint would store the value of '{name}': {stored!r}")


@dataclass(frozen=True, kw_only=True)
class SinkRig(_Rig):
    """A sink under test, and a way to read what it has written."""

    read: Callable[[], Iterable[Row]]
    """The `id` and `text` of each row that an independent client sees now, repeats included.
    For a keyed sink, the table that the changes leave."""


@dataclass(frozen=True, kw_only=True)
class SourceRig(_Rig):
    """A source under test, and a way to give it rows."""

    publish: Callable[[Sequence[Row]], None] | None = None
    """Adds rows to the input, over several splits if it can. It runs on a thread of its own.
    None for input that is fixed and ends: its rows are then whatever one clean read gives."""
    takes_rows_while_down: bool = True
    """False if `publish` needs an open reader, as with a source that listens or subscribes."""


def numbered_row(number: int) -> Row:
    """The test row with this id. The texts include NULL, quotes, line breaks and emoji."""
    return {"id": number, "text": _TEXTS[number % len(_TEXTS)]}
