"""The `sql` source. It splits a table by ranges of its key, or copies one that has no key."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import pyarrow as pa

from tailrace.connectors import Folder, History, Lookup, Reader, Source, Split, Table
from tailrace.connectors.formats.sampling import INFERRED
from tailrace.connectors.formats.values import ParseOptions
from tailrace.connectors.sql.catalog import Relation, TableName, bind
from tailrace.connectors.sql.dialects import database_of
from tailrace.connectors.sql.options import TABLE_OPTION, SqlSourceOptions
from tailrace.connectors.sql.source.decoding import PageSize
from tailrace.connectors.sql.source.history import HistoryReader, history_of_range
from tailrace.connectors.sql.source.keyless import CopyPosition, CopyReader, history_of_copy
from tailrace.connectors.sql.source.lookup import CachedLookup, SqlLookup
from tailrace.connectors.sql.source.ranges import KeyedTable, KeyFilter, KeyRange, RangeReader
from tailrace.connectors.sql.source.seen_keys import SeenKeys

_WHOLE_TABLE = "whole"


class SqlSource(Source[SqlSourceOptions]):
    """Reads a table or view in PostgreSQL or SQLite."""

    options_model = SqlSourceOptions
    identity_options = TABLE_OPTION
    bounded = True
    supports_lookup = True
    is_snapshot = True
    has_history = True
    reports_obsolete_history = True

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
        relation = self._checked_relation
        return self._database.run(self._purpose, lambda: self._new_splits(relation, known or []))

    def open(self, split: Split, columns: Sequence[str], metadata: Sequence[str]) -> Reader:
        schema = self._schema_of(columns)
        if split.id == _WHOLE_TABLE:
            copies, attempt = self._copies, self.runtime.scope.attempt
            return CopyReader(
                self._database, self._name, split.position, schema, self._parsing, copies, attempt
            )

        def read(
            rest: KeyRange, is_new: KeyFilter | None, seen: SeenKeys | None = None
        ) -> RangeReader:
            table = self._table_of(rest)
            return RangeReader(table, rest, schema, self._parsing, self._page_size, seen, is_new)

        if self.runtime.backfill:
            return HistoryReader(split.position, self._table_of, self._seen_of, read)
        seen = self._seen_of(rest := KeyRange.of(split.position))
        return read(rest, seen.lacks if seen else None, seen)

    def history_of(self, split: Split) -> History:
        name = self._checked_relation.name
        if split.id == _WHOLE_TABLE:
            return history_of_copy(split, self._database, name)
        return history_of_range(split, self._table_of(KeyRange.of(split.position)))

    def obsolete(self, known: Sequence[Split]) -> list[str]:
        ranges = (split for split in known if split.id != _WHOLE_TABLE)
        return [split.id for split in ranges if KeyRange.of(split.position).scan < self._scan]

    def acknowledge(self, splits: Sequence[Split]) -> None:
        if splits[0].id == _WHOLE_TABLE and splits[0].finished:
            CopyPosition.of(splits[0].position).delete_copy(self._copies)

    def forget(self) -> None:
        if self.runtime.backfill:
            self._copies.delete_all()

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

    @property
    def _copies(self) -> Folder:
        """Where a table with no key is copied to. A backfill keeps clear of the pipeline's copy."""
        backfill = self.runtime.backfill
        return Folder(f"{self.runtime.folder_url}-{backfill}") if backfill else self.runtime.folder

    @cached_property
    def _relation(self) -> Relation:
        return self._database.run(self._purpose, lambda: self._database.existing(self._name))

    @cached_property
    def _checked_relation(self) -> Relation:
        """The database's table, which has every declared column."""
        bind(self.table.schema, self._relation)
        return self._relation

    def _table_of(self, part: KeyRange) -> KeyedTable:
        return KeyedTable(self._database, self._relation, part.key)

    def _seen_of(self, part: KeyRange) -> SeenKeys | None:
        if part.seen is None or not self._tracks_keys:
            return None
        return SeenKeys(Folder(f"{self.runtime.folder_url}-keys"), part.seen, str(self._name))

    def _schema_of(self, columns: Sequence[str]) -> pa.Schema:
        return pa.schema([self.table.schema.field(name) for name in columns])

    def _new_splits(self, relation: Relation, known: Sequence[Split]) -> list[Split]:
        known = sorted(known, key=lambda split: int(split.id))
        earlier = [KeyRange.of(split.position) for split in known]
        if (key := earlier[-1].key if earlier else self._key_of(relation)) is None:
            return [Split(_WHOLE_TABLE, CopyPosition().to_bytes())]
        table, split_rows = KeyedTable(self._database, relation, key), self.options.split_rows
        first, self._scan = (int(known[-1].id) + 1, earlier[-1].scan) if known else (0, 0)
        if known and self._tracks_keys and all(split.finished for split in known):
            ranges, first, self._scan = table.again(earlier, split_rows), 0, self._scan + 1
        else:
            highest = earlier[-1].then_until or earlier[-1].until if earlier else None
            ranges = table.ranges(highest, split_rows)
        starts = (
            replace(
                each,
                seen=each.seen or [],
                key_types=table.key_types,
                scan=self._scan,
                begins_after=each.after or [],
            )
            for each in ranges
        )
        return [Split(str(n), each.to_position()) for n, each in enumerate(starts, first)]

    def _key_of(self, relation: Relation) -> Sequence[str] | None:
        for key in () if relation.has_child_tables else relation.unique_keys:
            if all(self._database.has_no_nulls(relation, relation.column(name)) for name in key):
                return key
        return None
