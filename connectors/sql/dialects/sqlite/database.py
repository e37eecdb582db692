"""Connects to SQLite through the standard library, and reads from it."""

import contextlib
import itertools
import os
import re
import sqlite3
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import sqlalchemy as sa

from tailrace.connectors import RetryableError, TailraceError, make_folder, naming_errors
from tailrace.connectors.sql.catalog import (
    CREATED_COMMENT,
    MARKER_TABLE,
    Binding,
    Column,
    ColumnType,
    Constraints,
    Family,
    Relation,
    TableName,
)
from tailrace.connectors.sql.database import (
    LOCK_WAIT_SECONDS,
    Change,
    Database,
    Loader,
    RefusedError,
    Row,
)
from tailrace.connectors.sql.dialects.sqlite import constraints as sqlite_constraints
from tailrace.connectors.sql.dialects.sqlite.loader import (
    SqliteLoader,
    is_refusal,
    parameters_of,
    text_of_times,
)
from tailrace.connectors.sql.value_checks import is_beyond_sqlite
from tailrace.connectors.support.local_paths import check_can_write

# A declared type is of the first family whose pattern it holds, which is SQLite's own rule.
_FAMILIES = (
    ("INT", Family.INTEGER),
    ("CHAR|CLOB|TEXT", Family.TEXT),
    ("BLOB|^$|^ANY$", Family.ANY),
    ("REAL|FLOA|DOUB", Family.FLOAT),
    ("DEC|NUM|BOOL", Family.NUMBER),
    ("", Family.NUMBER_IF_POSSIBLE),
)
_INFERRED = (
    ("INT", pa.int64()),
    ("REAL|FLOA|DOUB|DEC|NUM", pa.float64()),
    ("BLOB", pa.binary()),
    ("BOOL", pa.bool_()),
    ("DATETIME|TIMESTAMP", pa.timestamp("us")),
    ("DATE", pa.date32()),
    ("TIME", pa.time64("us")),
    ("", pa.string()),
)
_SAMPLED_ROWS = 10_000
_IN_MEMORY = Path(":memory:")
# Version 0.1 left no mark, but SQLite keeps the statement, and that was spelt just so.
_NAME = r'"(?:[^"]|"")+"'
_COLUMN = (
    rf"{_NAME} (?:BOOLEAN|INTEGER|REAL|BLOB|DATE|TIME|TIMESTAMP|TEXT|DECIMAL(?:_BLOB)?\(\d+, \d+\))"
    "(?: NOT NULL)?"
)
_MADE_WITHOUT_MARK = (
    rf'CREATE TABLE (?:"main"\.)?{_NAME} \({_COLUMN}(?:, {_COLUMN})*'
    rf"(?:, PRIMARY KEY \({_NAME}(?:, {_NAME})*\))?\)"
)


class Sqlite(Database):
    """A connection to a SQLite file."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = Path(path)
        self.address = f"the SQLite file {path}"

    @property
    def exists(self) -> bool:
        return os.path.exists(self._path)

    def for_dry_run(self) -> Self:
        if self.exists:
            return self
        check_can_write(self._path.parent)
        stand_in = type(self)(str(_IN_MEMORY))
        stand_in.address = self.address
        return stand_in

    def _create_engine(self) -> sa.Engine:
        return sa.create_engine(
            sa.URL.create("sqlite", database=str(self._path)),
            poolclass=sa.NullPool,
            connect_args={
                "timeout": LOCK_WAIT_SECONDS,
                "isolation_level": None,  # The library begins no transaction by itself.
                "check_same_thread": False,
                "cached_statements": 16,  # A lookup's are large, and seldom repeat.
            },
        )

    def _connect(self, writes: bool) -> sa.Connection:
        with naming_errors("open", str(self._path)):
            if writes:
                make_folder(self._path.parent)
            else:
                self._path.stat()  # Or SQLite would create it.
        connection = self._engine.connect()
        connection.exec_driver_sql("PRAGMA foreign_keys = ON")
        connection.commit()
        return connection

    def _begin(self, writes: bool) -> None:
        self.driver.execute("BEGIN IMMEDIATE" if writes else "BEGIN")

    def _classify(self, error: Any) -> tuple[type[TailraceError], str]:
        if is_refusal(error):
            return RefusedError, str(error)
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        is_busy = code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)
        return RetryableError if is_busy else TailraceError, str(error)

    def describe(self, name: TableName) -> Relation | None:
        if name.schema and name.schema.lower() != "main":
            raise TailraceError(f"SQLite has no schema {name.schema}. Did you mean '\"{name}\"'?")
        ask = self.driver.execute
        rows = ask("SELECT * FROM pragma_table_xinfo(?) WHERE hidden <> 1", [name.name]).fetchall()
        if not rows:
            return None
        indexes = ask(
            'SELECT name, origin FROM pragma_index_list(?) WHERE "unique" AND NOT partial '
            "ORDER BY origin <> 'pk', name",
            [name.name],
        ).fetchall()
        listing = "SELECT name FROM pragma_index_info(?) ORDER BY seqno"
        keys = [[column for (column,) in ask(listing, [index])] for index, _ in indexes]
        # A primary key that has no index is the row's own number.
        has_index = any(origin == "pk" for _, origin in indexes)
        row_number = [row[1] for row in rows if row[5] and not has_index]
        columns = [
            Column(
                column,
                _column_type(declared),
                refuses_null=bool(not_null) and column not in row_number,
                has_default=default is not None,
                is_generated=bool(hidden),
            )
            for _, column, declared, not_null, default, _, hidden in rows
        ]
        usable = [key for key in (row_number, *keys) if key and None not in key]
        return Relation(TableName(None, name.name), columns, usable)

    def constraints(self, relation: Relation) -> Constraints:
        return sqlite_constraints.constraints(self.driver, relation)

    def create_table(self, name: TableName, definitions: str) -> None:
        self.driver.execute(f"CREATE TABLE {name.sql} (/* {CREATED_COMMENT} */ {definitions})")

    def made_by_us(self, relation: Relation) -> bool:
        query = "SELECT sql FROM sqlite_master WHERE type = 'table' AND name = ? COLLATE NOCASE"
        [statement] = self.select_key(query, [relation.name.name]) or [""]
        has_markers = self.select_key(query, [MARKER_TABLE]) is not None
        is_written_as_ours = re.fullmatch(_MADE_WITHOUT_MARK, statement) is not None
        return CREATED_COMMENT in statement or (has_markers and is_written_as_ours)

    def type_for(self, kind: pa.DataType) -> str:
        types = pa.types
        if kind == pa.uint64():
            kind = pa.decimal128(20, 0)
        if types.is_decimal(kind):
            # Unless its name says BLOB, a column turns long digits into the nearest float.
            name = "DECIMAL_BLOB" if is_beyond_sqlite(kind) else "DECIMAL"
            return f"{name}({kind.precision}, {kind.scale})"
        created = (
            (types.is_boolean, "BOOLEAN"),
            (types.is_integer, "INTEGER"),
            (types.is_floating, "REAL"),
            (types.is_binary, "BLOB"),
            (types.is_date, "DATE"),
            (types.is_time, "TIME"),
            (types.is_timestamp, "TIMESTAMP"),
        )
        return next((name for applies, name in created if applies(kind)), "TEXT")

    def loader(self, change: Change) -> Loader:
        return SqliteLoader(change, self.driver)

    def infer_schema(self, relation: Relation) -> pa.Schema:
        return pa.schema(
            (each.name, each.type.inferred if each.type.sql else self._sampled_type(relation, each))
            for each in relation.columns
        )

    def _sampled_type(self, relation: Relation, column: Column) -> pa.DataType:
        sample = f"SELECT typeof(t.{column.sql}) FROM {relation.name.sql} t LIMIT {_SAMPLED_ROWS}"
        seen = {kind for (kind,) in self.driver.execute(sample)} - {"null"}
        if "blob" in seen:
            return pa.binary()
        if not seen or "text" in seen:
            return pa.string()
        return pa.float64() if "real" in seen else pa.int64()

    def has_no_nulls(self, relation: Relation, column: Column) -> bool:
        """Whether a column has no NULL. Even a primary key may, so the rows are checked."""
        nulls = f"SELECT 1 FROM {relation.name.sql} t WHERE t.{column.sql} IS NULL LIMIT 1"
        return column.refuses_null or not self.select(nulls)

    def compares_text_exactly(self, relation: Relation, column: Column) -> bool:
        others = (
            "SELECT 1 FROM pragma_index_list(?) AS list, pragma_index_xinfo(list.name) AS part "
            "WHERE list.\"unique\" AND part.name = ? AND upper(part.coll) <> 'BINARY'"
        )
        return not self.select(others, [relation.name.name, column.name])

    def stored_text(self, values: pa.Array, column: Column) -> pa.Array | None:
        if pa.types.is_temporal(values.type):
            return text_of_times(values, column.type.family)
        return super().stored_text(values, column)

    def placeholder(self, number: int) -> str:
        return "?"

    def selected(self, column: Column, kind: pa.DataType) -> str:
        return f"t.{column.sql}"

    def select(self, sql: str, parameters: Row = ()) -> list[Row]:
        with self._text_as_bytes():
            return list(self.driver.execute(sql, parameters).fetchall())

    def select_key(self, sql: str, parameters: Row) -> Row | None:
        return next(iter(self.driver.execute(sql, parameters).fetchall()), None)

    def stream(self, sql: str, page_rows: Callable[[], int]) -> Generator[list[Row], None, None]:
        with self._text_as_bytes(), contextlib.closing(self.driver.execute(sql)) as cursor:
            while rows := cursor.fetchmany(page_rows()):
                yield rows

    def matching(self, key: Sequence[Binding], keys: pa.RecordBatch) -> tuple[str, Row]:
        # The same timestamp can be stored as different texts.
        forms = ["julianday({})" if pa.types.is_timestamp(k.field.type) else "{}" for k in key]
        stored = ", ".join(f.format(f"t.{k.column.sql}") for f, k in zip(forms, key, strict=True))
        wanted = ", ".join(form.format(f"+column{n}") for n, form in enumerate(forms, 1))
        listed = ", ".join([f"({', '.join('?' * len(key))})"] * len(keys))
        values = list(itertools.chain.from_iterable(parameters_of(keys, key)))
        return f"({stored}) IN (SELECT {wanted} FROM (VALUES {listed}))", values

    @contextlib.contextmanager
    def _text_as_bytes(self) -> Iterator[None]:
        """Fetch text as bytes, since one value that is not UTF-8 would fail the whole query."""
        driver = self.driver
        driver.text_factory = bytes
        try:
            yield
        finally:
            driver.text_factory = str


def _column_type(declared: str) -> ColumnType:
    name = declared.upper()
    family = next(family for pattern, family in _FAMILIES if re.search(pattern, name))
    inferred = next(kind for pattern, kind in _INFERRED if re.search(pattern, name))
    found = ColumnType(declared, family, inferred, holds_nul=True)
    if decimal := re.match(r"(?:DEC|NUM)\w*\s*\(\s*(\d+)\s*(?:,\s*(\d+)\s*)?\)", name):
        digits, scale = int(decimal[1]), int(decimal[2] or 0)
        if digits and scale <= digits <= 38:
            return replace(found, inferred=pa.decimal128(digits, scale), scale=scale)
    return replace(found, size=64) if family in (Family.INTEGER, Family.FLOAT) else found
