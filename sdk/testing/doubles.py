"""A test's fixtures, which stand for its sources' data and its sinks' destinations.

Like the real ones, they outlive a crash of the pipeline.
"""

import itertools
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from tailrace.dataflow.changes.changelog import WEIGHT
from tailrace.testing.difference import show
from tailrace.testing.errors import mistake
from tailrace.testing.values import Row

METADATA_PREFIX = "metadata "
"""Goes before a metadata key, where that names a value in a row."""


class Record(NamedTuple):
    """One row that a test gave to a source table, or deleted from it."""

    row: Row
    weight: int
    identity: bytes
    """Its primary key, or else all its values."""
    replaces: bool

    @property
    def stored(self) -> Row:
        return {k: v for k, v in self.row.items() if not k.startswith(METADATA_PREFIX)}


class Feed:
    """A source table: all that it has been given, in order, and the rows that this leaves."""

    def __init__(self) -> None:
        self.log: list[Record | int] = []
        """An integer is a watermark."""
        self.is_ended = False
        self.metadata_types: Mapping[str, pa.DataType] = {}
        self.has_edits = False
        """Whether the real source gives row edits, and not weights."""
        self.taken: dict[int, int] = {}
        """For each attempt, how much of the log has gone through the source's chain."""
        self._held: dict[bytes, list[Row]] = {}

    @property
    def rows(self) -> list[Row]:
        return [row for rows in self._held.values() for row in rows]

    def change(
        self, rows: Iterable[Row], weight: int, key: Sequence[str], given: Sequence[object]
    ) -> None:
        """Insert or delete rows, matched by `key` if there is one. Errors point into `given`."""
        held, records = {identity: list(each) for identity, each in self._held.items()}, []
        for row, written in zip(rows, given, strict=True):
            stored = [name for name in sorted(row) if not name.startswith(METADATA_PREFIX)]
            values = [(n, row.get(n)) for n in key or stored if row.get(n) is not None]
            same = held.setdefault(identity := repr(values).encode(), [])
            if weight < 0 and not same:
                how = (
                    f"with this {', '.join(key)}" if key else "with all these values, and no others"
                )
                raise mistake(f"The table has no row {how}: {show(dict(values))}", written)
            records.append(Record(row, weight, identity, bool(key and same) or weight < 0))
            if records[-1].replaces:
                same.pop()
            same += [row] * (weight > 0)
        self._held = held
        self.log += records


class Capture:
    """A sink table: its committed rows, with the retracted ones taken out."""

    def __init__(self) -> None:
        self.is_upsert = False
        """Whether the real sink replaces the row of a primary key, with no retraction."""
        self.counts: Counter[str] = Counter()
        self.last_seen: Counter[str] = Counter()
        self._rows: dict[str, Row] = {}
        self._by_key: dict[str, str] = {}

    def rows_in(self, counts: Counter[str]) -> list[Row]:
        return [self._rows[identity] for identity in counts.elements()]

    def commit(self, batch: pa.RecordBatch, upsert_key: Sequence[str]) -> None:
        for row in batch.to_pylist():
            weight = row.pop(WEIGHT.name, 1)
            self._rows[identity := repr(row)] = row
            self.counts[identity] += weight
            if upsert_key:
                key = repr([row[name] for name in upsert_key])
                if key in self._by_key:
                    self.counts[self._by_key[key]] -= 1
                self._by_key[key] = identity


@dataclass
class Fixtures:
    """The feeds and captures of one pipeline under test, by their tables' names in lower case."""

    on_taken: Callable[[], object] = lambda: None
    feeds: dict[str, Feed] = field(default_factory=dict)
    captures: dict[str, Capture] = field(default_factory=dict)
    staged: dict[bytes, Callable[[], None]] = field(default_factory=dict)
    """How to commit each ticket that has not been."""
    ticket_numbers: "itertools.count[int]" = field(default_factory=itertools.count)
    committing: threading.Lock = field(default_factory=threading.Lock)
