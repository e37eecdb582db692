"""Reads a table that has a key by ranges of that key, each page in a short transaction."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa

from tailrace.connectors import Chunk, NoRows, Reader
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
    """Counts the passes over the table. The ranges of each replace those of the one before."""

    def to_position(self) -> bytes:
        return json.dumps(asdict(self), default=lambda blob: {"hex": blob.hex()}).encode()

    @classmethod
    def of(cls, position: bytes) -> Self:
        def with_blobs(members: dict[str, Any]) -> object:
            return bytes.fromhex(members["hex"]) if "hex" in members else members

        return cls(**json.loads(position, object_hook=with_blobs))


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

    def again(self, done: Sequence[KeyRange], split_rows: int) -> Iterator[KeyRange]:
        """Ranges that rescan finished ones for new rows. Small neighbours are joined."""
        joined: KeyRange | None = None
        for each in done:
            is_known = each.seen is not None and each.key_types == self.key_types
            seen = list(each.seen or []) if is_known else []
            if joined and is_known and joined.reads == "unseen":
                both = [*(joined.seen or []), *seen]
                if sum(piece["count"] for piece in both) <= split_rows:
                    joined = replace(joined, until=each.until, seen=both)
                    continue
            if joined:
                yield joined
            after = joined.until if joined else None
            reads: Literal["unseen", "keys"] = "unseen" if is_known else "keys"
            joined = KeyRange(
                self._key, after, each.until, seen, self.key_types, reads, each.scan + 1
            )
        if joined:
            yield joined

    def ranges(self, after: Row | None, split_rows: int) -> list[KeyRange]:
        """Cut the keys after `after` into ranges, which end at the table's highest key."""
        highest = self._key_at(KeyRange(self._key, after, None), 0, "DESC")
        rest, found = KeyRange(self._key, after, highest), list[KeyRange]()
        while highest and (not found or found[-1].until != highest):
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
    ) -> None:
        self._seen, self._scanned_keys = seen, _MOST_SCANNED_KEYS
        self._table, self._rest, self._schema = table, rest, schema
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
        if self._rest.after == self._rest.until:
            return NoRows.ENDED
        if self._rest.reads != "all" and not self._skip_seen():
            return empty_chunk(self._schema)

        def read_page() -> tuple[KeyRange, list[Row]]:
            page = table.start_of(self._rest, min(max_records, self._page_size.rows))
            return page, table.rows_in(page, self._selected)

        page, rows = table.database.run(f"read the table {name}", read_page)
        self._rest = replace(self._rest, after=page.until)
        if not rows:
            return NoRows.ENDED
        stored = as_stored(rows, [*self._names, *self._extra_names])
        self._page_size.note(stored)
        if seen:
            found = fingerprints(stored.select(self._key_places))
            if self._rest.reads == "unseen":
                is_new = seen.lacks(found)
                stored, found = stored.filter(is_new), found[is_new]
            seen.add(found)
        if not len(stored):
            return empty_chunk(self._schema)
        stored, keys = stored.select(range(len(self._names))), stored.select(self._key)
        return chunk_of(
            stored, self._schema, self._parsing, lambda rows: key_texts(name, keys.take(rows))
        )

    def position(self) -> bytes:
        return replace(self._rest, seen=self._seen.save() if self._seen else None).to_position()

    def _skip_seen(self) -> bool:
        """Go past some rows by their keys alone, and say whether a new one comes next."""
        table, rest, seen = self._table, self._rest, self._seen
        if seen is None:  # The pipeline no longer asks for such rows.
            self._rest = replace(rest, after=rest.until)
            return False

        def scan() -> tuple[Row | None, Hashes, bool]:
            page = table.start_of(rest, self._scanned_keys)
            rows = table.rows_in(page, table.selected_key)
            found = fingerprints(as_stored(rows, rest.key)) if rows else np.empty(0, np.uint64)
            if rest.reads == "keys" or not (is_new := seen.lacks(found)).any():
                return page.until, found, False
            skipped = int(is_new.argmax())
            return table.start_of(rest, skipped).until if skipped else rest.after, found, True

        after, found, has_new = table.database.run(f"read the table {table.relation.name}", scan)
        if rest.reads == "keys":
            seen.add(found)
        self._rest = replace(rest, after=after)
        # Where new rows are many, looking far ahead would only read their keys again and again.
        self._scanned_keys = 256 if has_new else min(4 * self._scanned_keys, _MOST_SCANNED_KEYS)
        return has_new
