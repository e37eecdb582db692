"""Filters rows and computes columns."""

from collections.abc import Iterator

import duckdb
import numpy as np
import pyarrow as pa

from tailrace.dataflow import duck
from tailrace.dataflow.errors import RowError
from tailrace.dataflow.schemas import batch_of, schema_from_bytes
from tailrace.dataflow.text import shorten
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.expressions import Expressions
from tailrace.worker.operators.base import Operator, Rows
from tailrace.worker.rejects import as_json


class Project(Operator):
    """Columns that are only passed on never enter DuckDB: it says which rows to take of them."""

    def __init__(self, node: Node) -> None:
        spec = node.project
        self._schema = schema_from_bytes(node.schema)
        self._columns = spec.columns
        self._passed = list(dict.fromkeys(c.input for c in spec.columns if not c.sql))
        self._reads = list(spec.reads)
        sqls = [column.sql for column in spec.columns if column.sql]
        self._row_number: str | None = None
        if spec.predicate:
            self._row_number = "_" * (1 + max(map(len, self._reads), default=0))  # No column's name
            sqls.append(duck.quote_name(self._row_number))
        reads = [*self._reads, *([self._row_number] if self._row_number else [])]
        self._expressions = Expressions(sqls, reads, spec.predicate) if sqls else None

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        computed = self._compute(rows)
        passed = Rows(rows.batch.select(self._passed), rows.origin)
        if self._row_number and len(computed[-1]) < rows.batch.num_rows:
            passed = passed.take(np.asarray(computed[-1]))
        results = iter(computed)
        columns = [
            next(results) if column.sql else passed.batch.column(column.input)
            for column in self._columns
        ]
        yield Rows(batch_of(columns, self._schema, passed.batch.num_rows), passed.origin)

    def _compute(self, rows: Rows) -> list[pa.Array]:
        if self._expressions is None:
            return []
        batch = rows.batch.select(self._reads)
        if self._row_number:
            batch = batch.append_column(self._row_number, pa.arange(0, rows.batch.num_rows))
        try:
            columns: list[pa.Array] = self._expressions.evaluate(batch).columns
        except duckdb.Error as error:
            row, reason = self._expressions.first_failure(batch, error)
            culprit = "" if row is None else f"\n  The row: {_name_row(rows, row)}"
            raise RowError(f"An expression failed: {shorten(reason)}{culprit}") from None
        return columns


def _name_row(rows: Rows, row: int) -> str:
    if rows.origin:
        return rows.origin.name_row(row)
    return shorten(as_json(rows.batch.slice(row, 1))[0].as_py())
