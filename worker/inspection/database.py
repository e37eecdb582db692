"""A locked-down DuckDB database over a checkpoint's state, and the checks on a user's query."""

import contextlib
import json
import re
import threading
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import duckdb
import pyarrow as pa

from tailrace.dataflow.errors import TailraceError, UsageError
from tailrace.dataflow.kernels import duck
from tailrace.dataflow.kernels.duck import quote_name
from tailrace.dataflow.text import shorten, suggest
from tailrace.worker.inspection.tables import (
    Stored,
    Table,
    distinct_names,
    shown_columns,
    tables_of,
)
from tailrace.worker.operators.scalar.expressions import FAILING_MACRO
from tailrace.worker.state.layout import by_place

PROCESS_BYTES = 2 << 30
QUERY_BYTES = 512 << 20
MAX_RESULT_BYTES = 64 << 20
MAX_RESULT_ROWS = 1_000_000

_SPILL_BYTES, _SPILL_PER_STATE_BYTE = 1 << 30, 4
_FETCHED_ROWS = 2048
# In Arrow these lose their meaning, or cannot be printed.
_SHOWN_AS_TEXT = re.compile(r"\b(BIT|TIME WITH TIME ZONE|UHUGEINT|UNION|VARIANT)\b")
_LOCKED_DOWN = f"""
    SET enable_external_access = false;
    {duck.SEMANTICS}
    SET enable_progress_bar = false;
    SET lock_configuration = true;
"""

_ONLY_SELECT = "A query of state must be one SELECT, which changes nothing."
_READING_NODES = ("SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE")
_TABLE_FUNCTIONS = ("generate_series", "json_each", "json_tree", "range", "unnest")
# They read settings or the catalog, or bind SQL that they are given as text.
_PRYING = re.compile(r"current_setting|get_block_size|write_log|json_serialize_plan|pg_get_\w+")


class _Scan(duck.LazyTable):
    """A table's batches, read anew for each use that a query makes of it."""

    def __init__(self, table: Table, failures: list[Exception]) -> None:
        self._table, self._failures = table, failures
        self._schema = by_place(table.types)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        try:
            for columns in self._table.scan():
                yield pa.record_batch(list(columns), schema=self._schema)
        except Exception as error:  # DuckDB passes on only its text.
            self._failures.append(error)
            raise


class Database:
    """Runs a user's queries over a checkpoint's state, within limits of time and memory."""

    def __init__(self, stored: Stored, spill_folder: str) -> None:
        self.tables = {table.name: table for table in tables_of(stored)}
        state_bytes = sum(table.size_bytes for table in self.tables.values())
        self._duck = duckdb.connect(
            config={
                **duck.SETTINGS,
                "memory_limit": f"{QUERY_BYTES}B",
                "temp_directory": spill_folder,
                "max_temp_directory_size": f"{_SPILL_BYTES + _SPILL_PER_STATE_BYTE * state_bytes}B",
            }
        )
        self._duck.execute(_LOCKED_DOWN).execute(FAILING_MACRO)
        self._failures: list[Exception] = []
        for name, table in self.tables.items():
            self._duck.register(scan := f"__{name}", _Scan(table, self._failures))
            own = ", ".join(map(quote_name, table.columns))
            rows = f"({table.sql.format(scan=scan)}) AS state({own})"
            shown = shown_columns(stored.plan, table, partial(self._binds, rows))
            columns = ", ".join(f"{sql} AS {quote_name(column)}" for column, sql in shown)
            self._duck.execute(f"CREATE TEMP VIEW {name} AS SELECT {columns} FROM {rows}")

    def columns(self, table: str) -> list[tuple[str, str]]:
        """The names and SQL types of a table's columns."""
        return [row[:2] for row in self._duck.execute(f"DESCRIBE {table}").fetchall()]

    def count(self, table: str, seconds: float) -> int | None:
        """Count a table's rows, or return None if that takes longer than `seconds`."""
        if seconds <= 0:
            return None
        timer = threading.Timer(seconds, self._duck.interrupt)
        timer.start()
        try:
            with self._plain_errors(), contextlib.suppress(duckdb.InterruptException):
                return int(self._duck.execute(f"SELECT count(*) FROM {table}").fetchall()[0][0])
        finally:
            timer.cancel()
        return None

    def query(self, sql: str) -> pa.Table:
        with self._plain_errors():
            check_query(self._duck, sql, self.tables)
            relation = self._duck.sql(sql)
            names = distinct_names(relation.columns)
            is_odd = [bool(_SHOWN_AS_TEXT.search(str(kind))) for kind in relation.types]
            if any(is_odd):
                casts = (f"#{n}{'::VARCHAR' * odd}" for n, odd in enumerate(is_odd, start=1))
                relation = relation.project(", ".join(casts))
            reader = relation.to_arrow_reader(_FETCHED_ROWS)
            batches, row_count, size = [], 0, 0
            for batch in reader:
                batches.append(batch)
                row_count, size = row_count + batch.num_rows, size + batch.nbytes
                if row_count > MAX_RESULT_ROWS or size > MAX_RESULT_BYTES:
                    raise too_large()
        return pa.Table.from_batches(batches, reader.schema).rename_columns(names)

    def _binds(self, rows: str, sql: str) -> bool:
        try:
            self._duck.execute(f"DESCRIBE SELECT {sql} FROM {rows}").fetchall()
        except duckdb.BinderException:  # It is volatile, or needs a column that is not kept.
            return False
        return True

    @contextlib.contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, OSError, pa.ArrowException) as error:  # Arrow's once rows flow.
            if self._failures:
                raise self._failures[0] from None
            if isinstance(error, MemoryError) or str(error).startswith("Out of Memory Error"):
                raise out_of_memory() from None
            raise UsageError(f"The query failed: {_reason(error)}") from None


def too_large() -> TailraceError:
    """The error for a result that is over the limits."""
    return UsageError(
        f"The result has more than {MAX_RESULT_ROWS:,} rows or {MAX_RESULT_BYTES >> 20} MiB. "
        "Filter it, aggregate it or add a LIMIT."
    )


def out_of_memory() -> TailraceError:
    """The error for a query that runs out of memory or disk space."""
    return TailraceError(
        "The query needs more memory or temporary disk space than a query of state may use. "
        "Have it sort, group or collect fewer rows."
    )


def _reason(error: Exception) -> str:
    lines = duck.plain_message(duckdb.Error(str(error))).splitlines()
    return "\n".join(map(shorten, lines[:5]))


def check_query(database: duckdb.DuckDBPyConnection, sql: str, tables: Collection[str]) -> None:
    """Refuse SQL unless it is one SELECT over the state, judged by DuckDB's own parse of it.

    Raises duckdb.Error for bad syntax.
    """
    database.extract_statements(sql)
    ((serialized,),) = database.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()
    try:
        parsed = json.loads(serialized)
    except RecursionError:
        raise UsageError("The query is nested too deeply.") from None
    if parsed["error"] or len(parsed["statements"]) != 1:
        raise UsageError(_ONLY_SELECT)
    nodes = list(_objects(parsed))
    defined = {e["key"].lower() for node in nodes for e in node.get("cte_map", {}).get("map", ())}
    # Outside the scope of its WITH, such a name would be DuckDB's own view again.
    own_views = database.execute("SELECT view_name FROM duckdb_views() WHERE internal").fetchall()
    defined -= {name for (name,) in own_views}
    for node in nodes:
        kind = node.get("type")
        if isinstance(kind, str) and kind.endswith("_NODE") and kind not in _READING_NODES:
            raise UsageError(_ONLY_SELECT)
        if kind == "SHOW_REF" and not node["query"]:
            raise UsageError(f"{_ONLY_SELECT} Without a query, the tables are listed.")
        if kind == "BASE_TABLE":
            name = ".".join(node["qualified_name"]["path"]).lower()
            if name not in tables and (name not in defined or name != node["table_name"].lower()):
                advice = suggest(name[:100], tables, "tables") if tables else "It has none."
                raise UsageError(f"The state has no table '{shorten(name)}'. {advice}")
        if kind == "TABLE_FUNCTION":
            name = node["function"].get("function_name", "").lower()
            if name not in _TABLE_FUNCTIONS:
                raise _refused(name)
        if kind == "FUNCTION" and _PRYING.fullmatch(name := node["function_name"].lower()):
            raise _refused(name)


def _refused(function: str) -> UsageError:
    return UsageError(
        f"A query of state cannot call {shorten(function)}: it has no access to files, the "
        "network, extensions or settings."
    )


def _objects(tree: object) -> Iterator[dict[str, Any]]:
    pending = [tree]
    while pending:
        each = pending.pop()
        if isinstance(each, dict):
            yield each
            pending += each.values()
        elif isinstance(each, list):
            pending += each
