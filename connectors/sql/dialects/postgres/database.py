"""Connects to PostgreSQL through psycopg 3, and reads from it."""

from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from tailrace.connectors import RetryableError, TailraceError
from tailrace.connectors.formats import value_text
from tailrace.connectors.formats.arrays import Mask, as_mask, evaluate, matches
from tailrace.connectors.sql import value_checks
from tailrace.connectors.sql.catalog import (
    CREATED_COMMENT,
    Binding,
    Column,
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
from tailrace.connectors.sql.dialects.postgres import catalog
from tailrace.connectors.sql.dialects.postgres.loader import (
    KeyHistory,
    PostgresLoader,
    is_refusal,
    reason_of,
    text_sql,
)
from tailrace.connectors.support.postgres import CONNECTION_DEFAULTS, is_permanent, server_name

# For each transaction, since a pooler may hand the session to another client.
_SETTINGS = f"""
    SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO'; SET LOCAL IntervalStyle = 'postgres';
    SET LOCAL extra_float_digits = 3; SET LOCAL standard_conforming_strings = on;
    SET LOCAL lock_timeout = '{LOCK_WAIT_SECONDS}s'
"""
_READING = f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; {_SETTINGS}"
# A frozen writer must not keep its marker locked, and a commit must outlive the server's crash.
_WRITING = f"""
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {_SETTINGS}; SET CONSTRAINTS ALL IMMEDIATE;
    SET LOCAL idle_in_transaction_session_timeout = '60s';
    SELECT set_config('synchronous_commit', 'local', true)
    WHERE current_setting('synchronous_commit') = 'off'
"""
# Every other client of a table queues behind an ALTER TABLE that waits for its lock.
_ALTER_WAIT_SECONDS = 3
_CREATION_LOCK = int.from_bytes(b"tailrace")

# Connections, deadlocks, resources, operators' doings, locks, timeouts, and a standby.
_TRANSIENT_STATES = ("08", "40", "53", "57", "55P03", "55006", "25P03", "25006")
# Text that these types read without an error, in the spelling that they give back.
_KEY_TEXT = {
    "uuid": ("uuid", r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"),
    **dict.fromkeys(("smallint", "integer", "bigint"), ("bigint", r"^-?\d{1,19}$")),
}
_RESPELT = {
    "uuid": (r"^\{?([0-9a-fA-F]{4}-?){8}\}?$", _KEY_TEXT["uuid"][1]),
    "bpchar": ("", "(^|[^ ])$"),
}
_COMPARISON = """
    SELECT coalesce(collisdeterministic, true), typcategory = 'E'
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    LEFT JOIN pg_collation ON pg_collation.oid = attcollation
    WHERE attrelid = $1::regclass AND attname = $2
"""


class Postgres(Database):
    """A connection to a PostgreSQL database."""

    def __init__(self, url: sa.URL) -> None:
        super().__init__()
        query = {**CONNECTION_DEFAULTS, **url.query, "client_encoding": "utf8"}
        self._url = url.set(drivername="postgresql+psycopg", query=query)
        host, port = url.host or url.query.get("host"), url.port or url.query.get("port")
        self.address = server_name(host, port)
        self._key_history = KeyHistory()

    def _create_engine(self) -> sa.Engine:
        return sa.create_engine(
            self._url,
            poolclass=sa.NullPool,
            use_native_hstore=False,
            connect_args={"prepare_threshold": None},
        )

    def _connect(self, writes: bool) -> sa.Connection:
        try:
            return self._engine.connect()
        except sa.exc.ArgumentError as error:
            raise TailraceError(f"Cannot connect to {self.address}: {error}") from None
        except sa.exc.DBAPIError as error:
            reason = str(error.orig).strip().splitlines()[0].split("failed: ")[-1]
            has_to_answer = self.is_first_start and not self._has_connected
            is_final = is_permanent(reason, has_to_answer=has_to_answer)
            kind = TailraceError if is_final else RetryableError
            raise kind(f"Cannot connect to {self.address}: {' '.join(reason.split())}") from None

    def _begin(self, writes: bool) -> None:
        self.driver.execute(_WRITING if writes else _READING)

    def _classify(self, error: Any) -> tuple[type[TailraceError], str]:
        import psycopg

        if is_refusal(error):
            return RefusedError, reason_of(error)
        is_lost = not error.sqlstate and isinstance(error, psycopg.OperationalError)
        is_transient = is_lost or (error.sqlstate or "").startswith(_TRANSIENT_STATES)
        return RetryableError if is_transient else TailraceError, reason_of(error)

    def describe(self, name: TableName) -> Relation | None:
        schemas = (name.schema, name.schema and name.schema.lower())
        tables = (name.name, name.name.lower())
        spellings = [TableName(schema, table) for schema in schemas for table in tables]
        found = (catalog.describe(self.select, each) for each in dict.fromkeys(spellings))
        return next(filter(None, found), None)

    def constraints(self, relation: Relation) -> Constraints:
        return catalog.constraints(self.select, relation.name)

    def create_table(self, name: TableName, definitions: str) -> None:
        self.driver.execute(f"CREATE TABLE {name.sql} ({definitions})")
        self.driver.execute(f"COMMENT ON TABLE {name.sql} IS '{CREATED_COMMENT}'")

    def made_by_us(self, relation: Relation) -> bool:
        sql = "SELECT obj_description($1::regclass, 'pg_class')"
        return CREATED_COMMENT in (self.select(sql, [relation.name.sql])[0][0] or "")

    def add_column(self, name: TableName, definition: str) -> None:
        self.driver.execute(f"SET LOCAL lock_timeout = '{_ALTER_WAIT_SECONDS}s'")
        super().add_column(name, definition)

    def wait_to_create(self) -> None:
        self.select("SELECT 1 FROM pg_advisory_xact_lock($1)", [_CREATION_LOCK])

    def type_for(self, kind: pa.DataType) -> str:
        return catalog.type_for(kind)

    def loader(self, change: Change) -> Loader:
        return PostgresLoader(change, self.driver, self._key_history)

    def has_no_nulls(self, relation: Relation, column: Column) -> bool:
        sql = "SELECT attnotnull FROM pg_attribute WHERE attrelid = $1::regclass AND attname = $2"
        return bool(self.select(sql, [relation.name.sql, column.name])[0][0])

    def compares_text_exactly(self, relation: Relation, column: Column) -> bool:
        [(is_deterministic, is_enum)] = self.select(_COMPARISON, [relation.name.sql, column.name])
        is_known = column.type.base in ("text", "character varying", *_RESPELT)
        return bool(is_deterministic and (is_known or is_enum))

    def respelt_text(self, column: Column) -> tuple[str, str] | None:
        return _RESPELT.get(column.type.base)

    def placeholder(self, number: int) -> str:
        return f"${number}"

    def selected(self, column: Column, kind: pa.DataType) -> str:
        value, family = f"t.{column.sql}", column.type.family
        item_family = column.type.item and column.type.item.family
        if item_family is Family.BYTES:
            escaped = r"regexp_replace(encode(item, 'hex'), '(..)', '\\x\1', 'g')"
            items = f"ARRAY(SELECT {escaped} FROM unnest({value}) item)"
            value = f"CASE WHEN {value} IS NOT NULL THEN {items} END"
        if pa.types.is_nested(kind) and family is not Family.TEXT:
            value = f"to_json({value})"
        if Family.INTERVAL in (family, item_family):
            return f"replace({value}::text, '+', '')"  # DuckDB reads no plus sign there.
        return value if family is Family.BYTES else f"{value}::text"

    def select(self, sql: str, parameters: Row = ()) -> list[Row]:
        import psycopg

        with psycopg.RawCursor(self.driver) as cursor:
            return list(cursor.execute(sql, parameters, binary=True).fetchall())

    def select_key(self, sql: str, parameters: Row) -> Row | None:
        return next(iter(self.select(sql, parameters)), None)

    def stream(self, sql: str, page_rows: Callable[[], int]) -> Generator[list[Row], None, None]:
        self.driver.execute(f"DECLARE pages NO SCROLL CURSOR FOR {sql}")
        while rows := self.select(f"FETCH {page_rows()} FROM pages"):
            yield rows

    def matching(self, key: Sequence[Binding], keys: pa.RecordBatch) -> tuple[str, Row]:
        """A condition for these keys. Those that their column cannot hold must not reach a cast."""
        usable, tests = np.ones(len(keys), np.bool_), []
        for binding, values in zip(key, keys.columns, strict=True):
            stored, cast, texts, fits = _key_test(binding, values)
            usable &= fits
            tests.append((stored, cast, texts))
        numbers = range(1, len(key) + 1)
        wanted = ", ".join(f"k{n}::{cast}" for n, (_, cast, _) in enumerate(tests, 1))
        arrays = ", ".join(f"${n}::text[]" for n in numbers)
        listed = f"unnest({arrays}) keys({', '.join(f'k{n}' for n in numbers)})"
        condition = f"({', '.join(test[0] for test in tests)}) IN (SELECT {wanted} FROM {listed})"
        return condition, [texts.filter(usable).to_pylist() for _, _, texts in tests]


def _key_test(binding: Binding, values: pa.Array) -> tuple[str, str, pa.Array, Mask]:
    """What to compare, as which type, the keys as text, and which of them could match."""
    kind, target, stored = binding.field.type, binding.column.type, f"t.{binding.column.sql}"
    batch = pa.record_batch([values], names=["c0"])
    if value_checks.accepts(target, kind) and target.family not in (Family.PARSED, Family.JSON):
        errors = value_checks.ValueChecks([binding], [binding]).errors(batch)
        fits = np.ones(len(values), np.bool_) if errors is None else as_mask(errors.is_null())
        return (
            stored,
            target.base,
            value_text.select([text_sql("c0", kind, target)], batch)[0],
            fits,
        )
    [texts] = value_text.select([value_text.text_sql("c0", kind)], batch)
    if target.base in _KEY_TEXT:
        cast, pattern = _KEY_TEXT[target.base]
        readable = evaluate(f"TRY_CAST(value AS {cast}) IS NOT NULL", texts)
        return stored, cast, texts, matches(texts, pattern) & as_mask(readable)
    return f"{stored}::text", "text", texts, ~matches(texts, r"\x00")
