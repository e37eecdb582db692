"""Reads a table that has a key, as ranges of that key, a page to each short transaction."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import pyarrow as pa

from tailrace.connectors import Chunk, NoRows, Reader
from tailrace.connectors.formats.values.spelling import Spelling
from tailrace.connectors.sql.catalog import Relation, bind
from tailrace.connectors.sql.database import Database, Row
from tailrace.connectors.sql.decoding import PageSize, as_stored, chunk_of, key_texts

# Splits double in size after each so many, so that a huge table has few enough.
_SPLITS_OF_A_SIZE = 64


@dataclass(frozen=True)
class KeyRange:
    key: Sequence[str]
    after: Row | None
    until: Row | None
    """It is in the range."""

    def to_position(self) -> bytes:
        return json.dumps(asdict(self), default=lambda blob: {"hex": blob.hex()}).encode()

    @classmethod
    def of(cls, position: bytes) -> Self:
        def with_blobs(members: dict[str, Any]) -> object:
            return bytes.fromhex(members["hex"]) if "hex" in members else members

        return cls(**json.loads(position, object_hook=with_blobs))


class KeyedTable:
    """Only the database compares keys, so any type and collation will do."""

    def __init__(self, database: Database, relation: Relation, key: Sequence[str]) -> None:
        self.database, self.relation, self._key = database, relation, list(key)
        self._columns = [relation.column(name) for name in key]
        self._names = [f"t.{column.sql}" for column in self._columns]

    def ranges(self, after: Row | None, split_rows: int) -> list[KeyRange]:
        """They end at the highest key that there is now."""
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
        selected = [self.database.selected(column, pa.string()) for column in self._columns]
        sql, parameters = self._query(selected, part, order)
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
    def __init__(
        self,
        table: KeyedTable,
        rest: KeyRange,
        schema: pa.Schema,
        spelling: Spelling,
        page_size: PageSize,
    ) -> None:
        self._table, self._rest, self._schema = table, rest, schema
        self._spelling, self._page_size = spelling, page_size
        # The key is read too, to say which row is bad.
        wanted = bind(schema, table.relation)
        declared = {each.column.name: each.field.name for each in wanted}
        unused = pa.schema((name, pa.string()) for name in rest.key if name not in declared)
        wanted += bind(unused, table.relation)
        self._key = [declared.get(name, name) for name in rest.key]
        self._names = [each.field.name for each in wanted]
        self._selected = [table.database.selected(each.column, each.field.type) for each in wanted]

    def poll(self, max_records: int) -> Chunk | NoRows:
        table, name = self._table, str(self._table.relation.name)
        if self._rest.after == self._rest.until:
            return NoRows.ENDED

        def read_page() -> tuple[KeyRange, list[Row]]:
            page = table.start_of(self._rest, min(max_records, self._page_size.rows))
            return page, table.rows_in(page, self._selected)

        page, rows = table.database.run(f"read the table {name}", read_page)
        self._rest = replace(self._rest, after=page.until)
        if not rows:
            return NoRows.ENDED
        stored = as_stored(rows, self._names)
        self._page_size.note(stored)
        keys = stored.select(self._key)
        return chunk_of(
            stored, self._schema, self._spelling, lambda rows: key_texts(name, keys.take(rows))
        )

    def position(self) -> bytes:
        return self._rest.to_position()
