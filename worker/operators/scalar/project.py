"""Filters rows and computes columns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.dataflow.kernels import duck
from tailrace.dataflow.plan.schemas import batch_of, schema_from_bytes
from tailrace.protos.plan_pb2 import Node
from tailrace.protos.plan_pb2 import Project as Spec
from tailrace.worker.operators.base import Rows
from tailrace.worker.operators.scalar.expressions import Expressions
from tailrace.worker.operators.scalar.row_errors import ScalarOperator
from tailrace.worker.rejects.failed_rows import NONE_FAILED, Failed


class Project(ScalarOperator):
    """Filters rows and computes columns. Columns that are only passed on never enter DuckDB."""

    def __init__(self, node: Node) -> None:
        spec = node.project
        self._schema = schema_from_bytes(node.schema)
        self._columns = spec.columns
        self._passed = list(dict.fromkeys(c.input for c in spec.columns if c.HasField("input")))
        self._reads = list(spec.reads)
        sqls = [column.sql for column in spec.columns if column.sql]
        self._row_number: str | None = None
        if spec.predicate:
            self._row_number = "_" * (1 + max(map(len, self._reads), default=0))  # No column's name
            sqls.append(duck.quote_name(self._row_number))
        reads = [*self._reads, *([self._row_number] if self._row_number else [])]
        self._expressions = Expressions(sqls, reads, spec.predicate) if sqls else None

    def try_rows(self, rows: Rows, *, finds_all: bool) -> tuple[Rows, Failed]:
        computed, failed = self._compute(rows, finds_all)
        if failed and not finds_all:
            return rows, failed
        if len(failed) == rows.batch.num_rows:
            return Rows(pa.RecordBatch.from_pylist([], self._schema)), failed
        passed = Rows(rows.batch.select(self._passed), rows.origin)
        if self._row_number and len(computed[-1]) < rows.batch.num_rows:
            passed = passed.take(np.asarray(computed[-1]))
        elif failed:
            passed = passed.without(failed.rows)
        results = iter(computed)
        columns = [
            next(results) if column.sql else _uncomputed(column, passed.batch, field.type)
            for column, field in zip(self._columns, self._schema, strict=True)
        ]
        return Rows(batch_of(columns, self._schema, passed.batch.num_rows), passed.origin), failed

    def _compute(self, rows: Rows, finds_all: bool) -> tuple[list[pa.Array], Failed]:
        if self._expressions is None:
            return [], NONE_FAILED
        batch = rows.batch.select(self._reads)
        if self._row_number:
            batch = batch.append_column(self._row_number, pa.arange(0, rows.batch.num_rows))
        return self._expressions.try_evaluate(batch, finds_all=finds_all)


def _uncomputed(column: Spec.Column, batch: pa.RecordBatch, kind: pa.DataType) -> pa.Array:
    if column.is_null:
        return pa.nulls(batch.num_rows, kind)
    values = batch.column(column.input)
    return pc.struct_field(values, list(column.members)) if column.members else values
