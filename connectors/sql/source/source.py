"""The `sql` source. It splits a table by ranges of its key, or copies one that has no key."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import pyarrow as pa

from tailrace.connectors import Folder, Lookup, Reader, Source, Split, Table
from tailrace.connectors.formats.sampling import INFERRED
from tailrace.connectors.formats.values import ParseOptions
from tailrace.connectors.sql.catalog import Relation, TableName, bind
from tailrace.connectors.sql.dialects import database_of
from tailrace.connectors.sql.options import TABLE_OPTION, SqlSourceOptions
from tailrace.connectors.sql.source.decoding import PageSize
from tailrace.connectors.sql.source.keyless import CopyPosition, CopyReader
from tailrace.connectors.sql.source.lookup import CachedLookup, SqlLookup
from tailrace.connectors.sql.source.ranges import KeyedTable, KeyRange, RangeReader
from tailrace.connectors.sql.source.seen_keys import SeenKeys

_WHOLE_TABLE = "whole"


class SqlSource(Source[SqlSourceOptions]):
    """Reads a table or view in PostgreSQL or SQLite."""

    options_model = SqlSourceOptions
    identity_options = TABLE_OPTION
    bounded = True
    supports_lookup = True
    is_snapshot = True

    def __init__(self, options: SqlSourceOptions, table: Table) -> None:
        super().__init__(options, table)
        self._database = database_of(options, table)
        self._name = TableName.parse(options.table, "table")
        self._purpose = f"read the table {self._name}"
        self._parsing = ParseOptions(options.timestamp_format)
        self._page_size = PageSize()
        self._scan = 0

    def infer_schema(self) -> pa.Schema:
        self._database.is_first_start = True
        relation = self._relation
        schema = self._database.run(self._purpose, lambda: self._database.infer_schema(relation))
        for place, column in enumerate(relation.columns):
            field, stored = schema.field(place), column.type
            is_decimal = pa.types.is_decimal(field.type)
            if not stored.sql or (is_decimal and field.type.scale != stored.scale):
                schema = schema.set(place, field.with_metadata({INFERRED: b""}))
        return schema

    def splits(self, known: Sequence[Split] | None) -> list[Split]:
        if known and known[0].id == _WHOLE_TABLE:
            return []
        self._database.is_first_start = known is None
        relation = self._relation
        bind(self.table.schema, relation)
        return self._database.run(self._purpose, lambda: self._new_splits(relation, known or []))

    def open(self, split: Split, columns: Sequence[str], metadata: Sequence[str]) -> Reader:
        database, schema = self._database, self._schema_of(columns)
        if split.id == _WHOLE_TABLE:
            return CopyReader(
                database, self._name, split.position, schema, self._parsing, self.runtime
            )
        rest = KeyRange.of(split.position)
        table = KeyedTable(database, self._relation, rest.key)
        seen = None
        if rest.seen is not None and self._tracks_keys:
            folder = Folder(f"{self.runtime.folder_url}-keys")
            seen = SeenKeys(folder, rest.seen, str(self._name))
        return RangeReader(table, rest, schema, self._parsing, self._page_size, seen)

    def obsolete(self, known: Sequence[Split]) -> list[str]:
        ranges = (split for split in known if split.id != _WHOLE_TABLE)
        return [split.id for split in ranges if KeyRange.of(split.position).scan < self._scan]

    def acknowledge(self, splits: Sequence[Split]) -> None:
        if splits[0].id == _WHOLE_TABLE and splits[0].finished:
            CopyPosition.of(splits[0].position).delete_copy(self.runtime.folder)

    def open_lookup(self, key_columns: Sequence[str], columns: Sequence[str]) -> Lookup:
        self._database.is_first_start = self.runtime.is_first_start
        schema = self._schema_of(columns)
        lookup = SqlLookup(self._database, self._relation, key_columns, schema, self._parsing)
        return CachedLookup(lookup, key_columns, schema, self.options)

    def close(self) -> None:
        self._database.close()

    @property
    def _tracks_keys(self) -> bool:
        return self.options.new_rows == "all" and self.runtime.keeps_state

    @cached_property
    def _relation(self) -> Relation:
        return self._database.run(self._purpose, lambda: self._database.existing(self._name))

    def _schema_of(self, columns: Sequence[str]) -> pa.Schema:
        return pa.schema([self.table.schema.field(name) for name in columns])

    def _new_splits(self, relation: Relation, known: Sequence[Split]) -> list[Split]:
        known = sorted(known, key=lambda split: int(split.id))
        earlier = [KeyRange.of(split.position) for split in known]
        if (key := earlier[-1].key if earlier else self._key_of(relation)) is None:
            return [Split(_WHOLE_TABLE, CopyPosition().to_bytes())]
        table, split_rows = KeyedTable(self._database, relation, key), self.options.split_rows
        ranges, self._scan = list[KeyRange](), earlier[-1].scan if earlier else 0
        if known and self._tracks_keys and all(split.finished for split in known):
            ranges += table.again([each for each in earlier if each.scan == self._scan], split_rows)
            self._scan += 1
        ranges += [
            replace(each, seen=[], key_types=table.key_types, scan=self._scan)
            for each in table.ranges(earlier[-1].until if earlier else None, split_rows)
        ]
        first = int(known[-1].id) + 1 if known else 0
        return [Split(str(n), each.to_position()) for n, each in enumerate(ranges, first)]

    def _key_of(self, relation: Relation) -> Sequence[str] | None:
        for key in () if relation.has_child_tables else relation.unique_keys:
            if all(self._database.has_no_nulls(relation, relation.column(name)) for name in key):
                return key
        return None
