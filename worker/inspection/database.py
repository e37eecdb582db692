"""A DuckDB database whose only tables are views of a checkpoint's state."""

import contextlib
import re
import threading
from collections.abc import Iterator
from functools import partial

import duckdb
import pyarrow as pa

from tailrace.dataflow.errors import TailraceError, UsageError
from tailrace.dataflow.kernels import duck
from tailrace.dataflow.kernels.duck import quote_name
from tailrace.dataflow.text import shorten
from tailrace.worker.inspection.guard import check_query
from tailrace.worker.inspection.naming import shown_columns
from tailrace.worker.inspection.stored import Stored
from tailrace.worker.inspection.tables import Table, distinct_names, tables_of
from tailrace.worker.operators.expressions import FAILING_MACRO
from tailrace.worker.state.layout import by_place

PROCESS_BYTES = 2 << 30
QUERY_BYTES = 512 << 20
MAX_RESULT_BYTES = 64 << 20
MAX_RESULT_ROWS = 1_000_000

_SPILL_BYTES, _SPILL_PER_STATE_BYTE = 1 << 30, 4
_FETCHED_ROWS = 2048
# In Arrow these lose their meaning, or cannot be printed.
_SHOWN_AS_TEXT = re.compile(r"\b(BIT|TIME WITH TIME ZONE|UHUGEINT|UNION|VARIANT)\b")
_LOCKED_DOWN = """
    SET enable_external_access = false;
    SET GLOBAL integer_division = true;
    SET GLOBAL ieee_floating_point_ops = false;
    SET GLOBAL TimeZone = 'UTC';
    SET enable_progress_bar = false;
    SET lock_configuration = true;
"""


class _Scan:
    """A table's batches, read anew for each use that a query makes of it."""

    def __init__(self, table: Table, failures: list[Exception]) -> None:
        self._table, self._failures = table, failures
        self._schema = by_place(table.types)

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self._schema, self._batches()).__arrow_c_stream__()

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
                "threads": "1",
                "memory_limit": f"{QUERY_BYTES}B",
                "temp_directory": spill_folder,
                "max_temp_directory_size": f"{_SPILL_BYTES + _SPILL_PER_STATE_BYTE * state_bytes}B",
                "autoinstall_known_extensions": "false",
                "autoload_known_extensions": "false",
                "python_enable_replacements": "false",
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
        """Their names and SQL types."""
        return [row[:2] for row in self._duck.execute(f"DESCRIBE {table}").fetchall()]

    def count(self, table: str, seconds: float) -> int | None:
        """None if it takes longer."""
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
    return UsageError(
        f"The result has more than {MAX_RESULT_ROWS:,} rows or {MAX_RESULT_BYTES >> 20} MiB. "
        "Filter it, aggregate it or add a LIMIT."
    )


def out_of_memory() -> TailraceError:
    return TailraceError(
        "The query needs more memory or temporary disk space than a query of state may use. "
        "Have it sort, group or collect fewer rows."
    )


def _reason(error: Exception) -> str:
    lines = duck.plain_message(duckdb.Error(str(error))).splitlines()
    return "\n".join(map(shorten, lines[:5]))
