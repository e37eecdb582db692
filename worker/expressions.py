"""Scalar SQL over a batch, in one DuckDB call."""

from collections.abc import Sequence

import duckdb
import pyarrow as pa

from tailrace.dataflow import duck


class Expressions:
    def __init__(self, sqls: Sequence[str], reads: Sequence[str], predicate: str = "") -> None:
        self._reads = list(reads)
        columns = ", ".join(f"{sql} AS _{index}" for index, sql in enumerate(sqls))
        self._query = f"SELECT {columns} FROM input" + (f" WHERE {predicate}" if predicate else "")

    def evaluate(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """One column for each expression. Raises duckdb.Error if any row fails."""
        return duck.query(self._query, batch.select(self._reads))

    def first_failure(self, batch: pa.RecordBatch, error: duckdb.Error) -> tuple[int | None, str]:
        """Bisect a batch that raised `error` for its first failing row, and give the reason.

        There is no row if the failure does not repeat, as can happen with random().
        """
        start, end = 0, batch.num_rows
        while end - start > 1:
            middle = (start + end) // 2
            if self._failure(batch.slice(start, middle - start)):
                end = middle
            else:
                start = middle
        own_error = self._failure(batch.slice(start, 1))
        return (start if own_error else None), duck.plain_message(own_error or error)

    def _failure(self, batch: pa.RecordBatch) -> duckdb.Error | None:
        try:
            self.evaluate(batch)
        except duckdb.Error as error:
            return error
        return None
