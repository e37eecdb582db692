"""Reads a table that has a key by ranges of that key, each page in a short transaction."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa

from tailrace.connectors import Chunk, NoRows, Reader
from tailrace.connectors.formats.arrays import Mask
from tailrace.connectors.formats.row_keys import Hashes
from tailrace.connectors.formats.values import ParseOptions
from tailrace.connectors.sql.catalog import Relation, bind
from tailrace.connectors.sql.database import Database, Row
from tailrace.connectors.sql.source.decoding import (
    PageSize,
    as_stored,
    chunk_of,
    empty_chunk,
    key_texts,
)
from tailrace.connectors.sql.source.seen_keys import Piece, SeenKeys, fingerprints

# Splits double in size after each so many, so that a huge table has few enough.
_SPLITS_OF_A_SIZE = 64
_MOST_SCANNED_KEYS = 32_768

KeyFilter = Callable[[Hashes], Mask]
"""Says by their fingerprints which keys' rows are to be read."""


def to_json(members: dict[str, Any]) -> bytes:
    """A position's JSON, in which a key may hold bytes."""
    return json.dumps(members, default=lambda blob: {"hex": blob.hex()}).encode()


def from_json(position: bytes) -> Any:
    """The members that `to_json` was given."""

    def with_blobs(members: dict[str, Any]) -> object:
        return bytes.fromhex(members["hex"]) if "hex" in members else members

    return json.loads(position, object_hook=with_blobs)


@dataclass(frozen=True)
class KeyRange:
    """What is left to read of a range of keys. It is a split's position."""

    key: Sequence[str]
    after: Row | None
    until: Row | None
    """The range's last key, inclusive."""
    seen: Sequence[Piece] | None = None
    """The keys that were read from the whole range, if they are known."""
    key_types: Sequence[str] = ()
    """The key's types when `seen` was read. Another type may give the same key other text."""
    reads: Literal["all", "unseen", "keys"] = "all"
    """Which rows to read. 'keys' only marks the present rows as seen, if `seen` was not kept."""
    scan: int = 0
    """Counts the scans of the table. The ranges of each replace those of the one before."""
    begins_after: Row | None = None
    """The key before the whole range: empty for the first range, and None if it is not known."""
    then_until: Row | None = None
    """The last of some higher keys, which the range takes in once its rescan is over."""

    @property
    def read_until(self) -> Row | None:
        """The highest key that this scan or an earlier one has passed."""
        return self.after if self.reads == "all" else self.until

    @property
    def seen_count(self) -> int:
        return sum(piece["count"] for piece in self.seen or ())

    def to_position(self) -> bytes:
        return to_json(asdict(self))

    @classmethod
    def of(cls, position: bytes) -> Self:
        return cls(**from_json(position))


class KeyedTable:
    """A table that is read by ranges of its key.

    Only the database compares keys, so any type and collation will do.
    """

    def __init__(self, database: Database, relation: Relation, key: Sequence[str]) -> None:
        self.database, self.relation, self._key = database, relation, list(key)
        self._columns = [relation.column(name) for name in key]
        self._names = [f"t.{column.sql}" for column in self._columns]

    @property
    def key_types(self) -> list[str]:
        return [column.type.sql for column in self._columns]

    @property
    def selected_key(self) -> list[str]:
        return [self.database.selected(column, pa.string()) for column in self._columns]

    def knows_keys_of(self, part: KeyRange) -> bool:
        """Whether `seen` has every key that was read from the range, as this table spells it."""
        is_complete = part.reads != "keys" or part.after == part.until
        return part.seen is not None and part.key_types == self.key_types and is_complete

    def again(self, done: Sequence[KeyRange], split_rows: int) -> list[KeyRange]:
        """Ranges that rescan finished ones for new rows, and then those of any higher keys.

        A range keeps its place and its start, so that a backfill can follow it from scan to scan.
        The last one takes in higher keys while it is small, so that ranges do not pile up.
        """
        highest = done[-1].until
        if not any(map(self.knows_keys_of, done)):  # There may be one for each earlier run.
            done = self._cut(KeyRange(self._key, None, highest), split_rows)
        found = [
            KeyRange(self._key, after, each.until, each.seen, reads="unseen")
            if self.knows_keys_of(each)
            else KeyRange(self._key, after, each.until, reads="keys")
            for after, each in zip([None, *(each.until for each in done)], done, strict=False)
        ]
        higher = self.ranges(highest, split_rows)
        if higher and found[-1].reads == "unseen" and found[-1].seen_count < split_rows:
            found[-1] = replace(found[-1], then_until=higher.pop(0).until)
        return found + higher

    def ranges(self, after: Row | None, split_rows: int) -> list[KeyRange]:
        """Cut the keys after `after` into ranges, which end at the table's highest key."""
        highest = self._key_at(KeyRange(self._key, after, None), 0, "DESC")
        return self._cut(KeyRange(self._key, after, highest), split_rows) if highest else []

    def _cut(self, rest: KeyRange, split_rows: int) -> list[KeyRange]:
        found: list[KeyRange] = []
        while not found or found[-1].until != rest.until:
            found.append(self.start_of(rest, split_rows << len(found) // _SPLITS_OF_A_SIZE))
            rest = replace(rest, after=found[-1].until)
        return found

    def start_of(self, whole: KeyRange, row_count: int) -> KeyRange:
        return replace(whole, until=self._key_at(whole, row_count - 1) or whole.until)

    def rows_in(self, part: KeyRange, selected: Sequence[str]) -> list[Row]:
        return self.database.select(*self._query(selected, part))

    def _key_at(self, part: KeyRange, offset: int, order: str = "") -> Row | None:
        sql, parameters = self._query(self.selected_key, part, order)
        found = self.database.select_key(f"{sql} LIMIT 1 OFFSET {offset}", parameters)
        return found and list(found)

    def _query(self, selected: Sequence[str], part: KeyRange, order: str = "") -> tuple[str, Row]:
        conditions, parameters = ["1 = 1"], list[Any]()
        for operator, bound in ((">", part.after), ("<=", part.until)):
            if bound:
                numbers = range(len(parameters) + 1, len(parameters) + len(bound) + 1)
                marks = ", ".join(map(self.database.placeholder, numbers))
                conditions.append(f"({', '.join(self._names)}) {operator} ({marks})")
                parameters += bound
        ordering = ", ".join(f"{name} {order}" for name in self._names)
        rows = f"SELECT {', '.join(selected)} FROM {self.relation.name.sql} t"
        return f"{rows} WHERE {' AND '.join(conditions)} ORDER BY {ordering}", parameters


class RangeReader(Reader):
    """Reads the rows of one range that have not been read before."""

    def __init__(
        self,
        table: KeyedTable,
        rest: KeyRange,
        schema: pa.Schema,
        parsing: ParseOptions,
        page_size: PageSize,
        seen: SeenKeys | None,
        is_new: KeyFilter | None,
    ) -> None:
        """`seen` gets the keys that are read. `is_new` chooses the rows of a rescan."""
        self._is_new = is_new
        self._seen, self._scanned_keys = seen, _MOST_SCANNED_KEYS
        self._table, self.rest, self._schema = table, rest, schema
        self._parsing, self._page_size = parsing, page_size
        # The key is read too, to say which row is bad.
        wanted = bind(schema, table.relation)
        declared = {each.column.name: each.field.name for each in wanted}
        unused = pa.schema((name, pa.string()) for name in rest.key if name not in declared)
        wanted += bind(unused, table.relation)
        self._key = [declared.get(name, name) for name in rest.key]
        self._names = [each.field.name for each in wanted]
        self._selected = [table.database.selected(each.column, each.field.type) for each in wanted]
        # A fingerprint must not depend on the declared type.
        self._selected += [each for each in table.selected_key if each not in self._selected]
        self._key_places = [self._selected.index(each) for each in table.selected_key]
        self._extra_names = [""] * (len(self._selected) - len(self._names))

    def poll(self, max_records: int) -> Chunk | NoRows:
        table, name, seen = self._table, str(self._table.relation.name), self._seen
        if (rest := self.rest).after == rest.until:
            if not rest.then_until:
                return NoRows.ENDED
            self.rest = replace(rest, until=rest.then_until, then_until=None, reads="all")
        if self.rest.reads != "all" and not self._skip_seen():
            return empty_chunk(self._schema)

        def read_page() -> tuple[KeyRange, list[Row]]:
            page = table.start_of(self.rest, min(max_records, self._page_size.rows))
            return page, table.rows_in(page, self._selected)

        page, rows = table.database.run(f"read the table {name}", read_page)
        self.rest = replace(self.rest, after=page.until)
        if not rows:
            return self.poll(max_records)
        stored = as_stored(rows, [*self._names, *self._extra_names])
        self._page_size.note(stored)
        if self._is_new:
            found = fingerprints(stored.select(self._key_places))
            if self.rest.reads == "unseen":
                is_new = self._is_new(found)
                stored, found = stored.filter(is_new), found[is_new]
            if seen:
                seen.add(found)
        if not len(stored):
            return empty_chunk(self._schema)
        stored, keys = stored.select(range(len(self._names))), stored.select(self._key)
        return chunk_of(
            stored, self._schema, self._parsing, lambda rows: key_texts(name, keys.take(rows))
        )

    def position(self) -> bytes:
        return replace(self.rest, seen=self._seen.save() if self._seen else None).to_position()

    def _skip_seen(self) -> bool:
        """Go past some rows by their keys alone, and say whether a new one comes next."""
        table, rest, seen, find_new = self._table, self.rest, self._seen, self._is_new
        if find_new is None:  # The pipeline no longer asks for such rows.
            self.rest = replace(rest, after=rest.until)
            return False

        def scan() -> tuple[Row | None, Hashes, bool]:
            page = table.start_of(rest, self._scanned_keys)
            rows = table.rows_in(page, table.selected_key)
            found = fingerprints(as_stored(rows, rest.key)) if rows else np.empty(0, np.uint64)
            if rest.reads == "keys" or not (is_new := find_new(found)).any():
                return page.until, found, False
            skipped = int(is_new.argmax())
            return table.start_of(rest, skipped).until if skipped else rest.after, found, True

        after, found, has_new = table.database.run(f"read the table {table.relation.name}", scan)
        if seen and rest.reads == "keys":
            seen.add(found)
        self.rest = replace(rest, after=after)
        # Where new rows are many, looking far ahead would only read their keys again and again.
        self._scanned_keys = 256 if has_new else min(4 * self._scanned_keys, _MOST_SCANNED_KEYS)
        return has_new
