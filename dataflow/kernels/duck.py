"""DuckDB as a kernel over Arrow batches, set up the same way wherever SQL is bound or run."""

import contextlib
import functools
import os
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator

import duckdb
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

SETTINGS = {
    "threads": "1",
    "autoinstall_known_extensions": "false",
    "autoload_known_extensions": "false",
    "python_enable_replacements": "false",
}
_SANDBOX = {**SETTINGS, "async_threads": "0", "enable_external_access": "false"}
SEMANTICS = """
    SET GLOBAL integer_division = true;
    SET GLOBAL ieee_floating_point_ops = false;
    SET GLOBAL TimeZone = 'UTC';
"""

TRICKLE_BATCHES = 8
_SMALL_ROWS, _SMALL_BYTES = 4096, 4 << 20
_PREPARED_PER_THREAD = 256
_per_thread = threading.local()
_database: duckdb.DuckDBPyConnection | None = None
_database_lock = threading.Lock()

# DuckDB hands results over in whole units, and reads a unit or two ahead.
_UNIT_ROWS, _MOST_FILLERS = 256, 64


def connection() -> duckdb.DuckDBPyConnection:
    """This thread's connection. It computes on this thread alone and can reach no file."""
    if not hasattr(_per_thread, "connection"):
        _per_thread.connection = _connect()
    opened: duckdb.DuckDBPyConnection = _per_thread.connection
    return opened


def _connect() -> duckdb.DuckDBPyConnection:
    """Connect to the one database of this process, since opening another takes 15 ms."""
    global _database
    with _database_lock:
        if _database is not None:
            with contextlib.suppress(duckdb.FatalException):  # A fatal error may have closed it.
                return _database.cursor().execute("BEGIN; ROLLBACK")  # Fails if so.
        _database = duckdb.connect(config=dict(_SANDBOX)).execute(SEMANTICS)
        return _database.cursor()


def _forget_database() -> None:
    """Have a forked child open its own, since another thread may have held this one's locks."""
    global _database, _database_lock
    _database, _database_lock = None, threading.Lock()


os.register_at_fork(after_in_child=_forget_database)


def define(statement: str) -> None:
    """Run a CREATE ... IF NOT EXISTS. Two at once would conflict, as threads share the catalog."""
    own = connection()
    with _database_lock:
        own.execute(statement)


class _Stream:
    """Hides that the rows are pyarrow's. DuckDB would otherwise push filters down to
    pyarrow.dataset, which is slow to import and compares NaN differently."""

    def __init__(self, rows: pa.RecordBatch | pa.Table) -> None:
        self.rows = rows
        self._schema = rows.schema

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.rows.__arrow_c_stream__()


class Trickle:
    """Tells whether batches have been small for so long that an `OpenQuery` would pay."""

    def __init__(self) -> None:
        self._small_count = 0

    def goes_on(self, rows: pa.RecordBatch) -> bool:
        is_small = 0 < rows.num_rows <= _SMALL_ROWS and rows.get_total_buffer_size() <= _SMALL_BYTES
        self._small_count += is_small
        return is_small and self._small_count > TRICKLE_BATCHES

    def reset(self) -> None:
        self._small_count = 0


class Prepared:
    """One query over one schema, on one thread."""

    def __init__(self, sql: str, schema: pa.Schema) -> None:
        self._sql = sql
        self._stream = _Stream(pa.Table.from_batches([], schema))
        self._relation = connection().cursor().register("input", self._stream).sql(sql)
        self._trickle = Trickle()
        self._open: OpenQuery | None = None

    def run(self, rows: pa.RecordBatch | pa.Table) -> pa.RecordBatch:
        self._stream.rows = rows
        try:
            return one_batch(self._relation.to_arrow_table())
        finally:
            self._stream.rows = None

    def map(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        if self._trickle.goes_on(rows):
            try:
                self._open = self._open or OpenQuery(connection().cursor(), self._sql, rows.schema)
                return self._open.map(rows)
            except (duckdb.Error, pa.ArrowException, OSError):  # Running it alone names the error.
                self._open = None
                self._trickle.reset()
        return self.run(rows)


def query(sql: str, rows: pa.RecordBatch | pa.Table) -> pa.RecordBatch:
    """Run `sql` with `rows` as the table `input`. Costs a millisecond or two, plus the work."""
    rows = _with_a_column(rows)
    return _prepared(sql, rows.schema).run(rows)


def map_rows(sql: str, rows: pa.RecordBatch) -> pa.RecordBatch:
    """Run a query as `query` does, but far more cheaply for a series of small batches.

    The SQL must compute one row from each row alone, and read no clock. It is also given rows that
    are all NULL, whose results are dropped.
    """
    rows = _with_a_column(rows)
    return _prepared(sql, rows.schema).map(rows)


def type_of(expression: str, schema: pa.Schema) -> DuckDBPyType:
    """The type that `query` would give an expression over such rows. Nothing is computed."""
    rows = _Stream(_with_a_column(schema.empty_table()))
    (computed,) = connection().register("input", rows).sql(f"SELECT {expression} FROM input").types
    return computed


def _prepared(sql: str, schema: pa.Schema) -> Prepared:
    if not hasattr(_per_thread, "prepare"):
        _per_thread.prepare = functools.lru_cache(_PREPARED_PER_THREAD)(Prepared)
    found: Prepared = _per_thread.prepare(sql, schema)
    return found


def _with_a_column(rows: pa.RecordBatch | pa.Table) -> pa.RecordBatch | pa.Table:
    """Add a column to rows that have none, since a table in DuckDB needs one."""
    return rows if rows.num_columns else pa.record_batch([pa.nulls(rows.num_rows)], names=["_"])


def one_batch(table: pa.Table) -> pa.RecordBatch:
    """A table's rows as one batch, even if it has none."""
    batches = table.to_batches()
    if len(batches) == 1:
        return batches[0]
    if batches:
        return pa.concat_batches(batches)
    return pa.record_batch([pa.nulls(0, field.type) for field in table.schema], table.schema)


def quote_name(name: str) -> str:
    """Quote an identifier for SQL."""
    return '"' + name.replace('"', '""') + '"'


def quote_text(text: str) -> str:
    """Quote a string literal for SQL."""
    return "'" + text.replace("'", "''") + "'"


def type_name(arrow_type: pa.DataType) -> str:
    """The SQL name of an Arrow type, such as DECIMAL(10,2)."""
    empty = pa.schema([("value", arrow_type)]).empty_table()
    return str(connection().from_arrow(_Stream(empty)).types[0])


def plain_message(error: duckdb.Error) -> str:
    """DuckDB's reason, without its echo of our generated SQL or advice about its own settings."""
    reason = str(error).split("\n\nLINE ")[0].split(", or SET ")[0]
    return reason.partition(" Error: ")[2].strip() or reason


class LazyTable(ABC):
    """A table for DuckDB to scan, whose batches are made only as a query reads them."""

    _schema: pa.Schema

    @abstractmethod
    def _batches(self) -> Iterator[pa.RecordBatch]: ...

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self._schema, self._batches()).__arrow_c_stream__()


class _Feed(LazyTable):
    """The batches that were added, and rows of NULL whenever DuckDB wants more than those."""

    def __init__(self, schema: pa.Schema) -> None:
        self.row_count = 0
        self._schema = pa.schema([field.with_nullable(True) for field in schema])
        nulls = [pa.nulls(_UNIT_ROWS, field.type) for field in schema]
        self._filler = pa.record_batch(nulls, schema=self._schema)
        self._waiting: deque[pa.RecordBatch] = deque()

    def add(self, rows: pa.RecordBatch) -> None:
        self._waiting.append(pa.RecordBatch.from_arrays(rows.columns, schema=self._schema))
        self.row_count += rows.num_rows

    def _batches(self) -> Iterator[pa.RecordBatch]:
        filler_count = 0
        while self._waiting or filler_count < _MOST_FILLERS:
            if self._waiting:
                filler_count = 0
                yield self._waiting.popleft()
            else:
                filler_count += 1
                self.row_count += _UNIT_ROWS
                yield self._filler
        raise OSError("The query does not give a row for each row.")


class OpenQuery:
    """A DuckDB query that is planned once, and then maps one small batch after another.

    Planning takes ten times as long as a few hundred rows do, and DuckDB plans each execution anew.
    So this query never ends: its input is a stream to which the batches are added. `sql` must give
    one row for each of `input`, in order. An error ends the query.
    """

    def __init__(self, cursor: duckdb.DuckDBPyConnection, sql: str, schema: pa.Schema) -> None:
        self._feed = _Feed(schema)
        cursor.execute("SET SESSION max_streaming_buffer_size = '1B'").fetchall()
        self._results = cursor.register("input", self._feed).sql(sql).to_arrow_reader(_UNIT_ROWS)
        self._row_count = 0

    def map(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Takes at least one row. Results are matched to it by their places in the stream."""
        start = self._feed.row_count
        self._feed.add(rows)
        end, parts = start + rows.num_rows, []
        while self._row_count < end:
            results = self._results.read_next_batch()
            first, self._row_count = self._row_count, self._row_count + results.num_rows
            if self._row_count > start:
                parts.append(results[max(start - first, 0) : end - first])
        # A copy, so that the results keep no rows of NULL in memory.
        return pa.concat_batches(parts)
