"""DuckDB as a kernel over Arrow batches, set up the same way wherever SQL is bound or run."""

import functools
import threading

import duckdb
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

_SANDBOX = {
    "threads": "1",
    "async_threads": "0",
    "enable_external_access": "false",
    "autoinstall_known_extensions": "false",
    "autoload_known_extensions": "false",
    "python_enable_replacements": "false",
}
_SEMANTICS = """
    SET GLOBAL integer_division = true;
    SET GLOBAL ieee_floating_point_ops = false;
    SET GLOBAL TimeZone = 'UTC';
"""

_PREPARED_PER_THREAD = 256
_per_thread = threading.local()


def connection() -> duckdb.DuckDBPyConnection:
    """This thread's connection. It computes on this thread alone and can reach no file."""
    if not hasattr(_per_thread, "connection"):
        _per_thread.connection = duckdb.connect(config=dict(_SANDBOX)).execute(_SEMANTICS)
    opened: duckdb.DuckDBPyConnection = _per_thread.connection
    return opened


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


def query(sql: str, rows: pa.RecordBatch | pa.Table) -> pa.RecordBatch:
    """Run `sql` with `rows` as the table `input`. Costs about a millisecond, plus the work, and
    half of that when the same SQL and schema come again."""
    if not hasattr(_per_thread, "prepare"):
        _per_thread.prepare = functools.lru_cache(_PREPARED_PER_THREAD)(_prepare)
    rows = _with_a_column(rows)
    stream, relation = _per_thread.prepare(sql, rows.schema)
    stream.rows = rows
    try:
        return one_batch(relation.to_arrow_table())
    finally:
        stream.rows = None


query_often = query


def type_of(expression: str, schema: pa.Schema) -> DuckDBPyType:
    """What `query` would give for it over such rows. Nothing is computed."""
    rows = _Stream(_with_a_column(schema.empty_table()))
    (computed,) = connection().register("input", rows).sql(f"SELECT {expression} FROM input").types
    return computed


def _prepare(sql: str, schema: pa.Schema) -> tuple[_Stream, duckdb.DuckDBPyRelation]:
    stream = _Stream(pa.Table.from_batches([], schema))
    return stream, connection().cursor().register("input", stream).sql(sql)


def _with_a_column(rows: pa.RecordBatch | pa.Table) -> pa.RecordBatch | pa.Table:
    """DuckDB has no table without one."""
    return rows if rows.num_columns else pa.record_batch([pa.nulls(rows.num_rows)], names=["_"])


def one_batch(table: pa.Table) -> pa.RecordBatch:
    batches = table.to_batches()
    if len(batches) == 1:
        return batches[0]
    if batches:
        return pa.concat_batches(batches)
    return pa.record_batch([pa.nulls(0, field.type) for field in table.schema], table.schema)


def quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def type_name(arrow_type: pa.DataType) -> str:
    """The SQL name of an Arrow type, such as DECIMAL(10,2)."""
    empty = pa.schema([("value", arrow_type)]).empty_table()
    return str(connection().from_arrow(_Stream(empty)).types[0])


def plain_message(error: duckdb.Error) -> str:
    """DuckDB's reason, without its echo of our generated SQL or advice about its own settings."""
    reason = str(error).split("\n\nLINE ")[0].split(", or SET ")[0]
    return reason.partition(" Error: ")[2].strip() or reason
