"""Calls a Python function, on just the rows that need its result."""

import numpy as np
import pyarrow as pa

from tailrace.dataflow.kernels.buffers import Int64s, as_bools
from tailrace.dataflow.plan.schemas import batch_of, schema_from_bytes
from tailrace.protos.plan_pb2 import Node, Plan
from tailrace.worker.operators.base import Rows
from tailrace.worker.operators.scalar.row_errors import ScalarOperator
from tailrace.worker.rejects.failed_rows import NONE_FAILED, Failed
from tailrace.worker.udfs.function import load_function


class PythonCall(ScalarOperator):
    """Appends the result of a Python function to each row."""

    def __init__(self, node: Node, plan: Plan) -> None:
        self._spec = spec = node.python_call
        self._schema = schema_from_bytes(node.schema)
        self._kind = self._schema.types[len(spec.passed)]
        self._is_updating = node.updating
        self._function = load_function(plan.udf_files, spec.function)

    def try_rows(self, rows: Rows, *, finds_all: bool) -> tuple[Rows, Failed]:
        arguments, count = [rows.batch.column(n) for n in self._spec.arguments], rows.batch.num_rows
        called = self._rows_to_call(rows.batch, arguments)
        if called is None:
            results, failed = self._function.apply(
                arguments, count, self._kind, finds_all=finds_all
            )
        else:
            results, failed = self._apply_to_some(arguments, count, called, finds_all)
        if failed and not finds_all:
            return rows, failed
        kept = rows.without(failed.rows) if failed else rows
        columns = [*map(kept.batch.column, self._spec.passed), results]
        columns += kept.batch.columns[-1:] if self._is_updating else []
        return Rows(batch_of(columns, self._schema, len(results)), kept.origin), failed

    def _rows_to_call(self, batch: pa.RecordBatch, arguments: list[pa.Array]) -> Int64s | None:
        """The numbers of the rows that need a call, or None if all do."""
        tests = [batch.column(self._spec.guard)] if self._spec.guard else []
        tests += [
            column.is_valid()
            for place, column in enumerate(arguments)
            if column.null_count and self._function.needs_value(place)
        ]
        if not tests:
            return None
        is_called = np.logical_and.reduce([as_bools(test) for test in tests])
        return None if is_called.all() else np.flatnonzero(is_called)

    def _apply_to_some(
        self, arguments: list[pa.Array], row_count: int, called: Int64s, finds_all: bool
    ) -> tuple[pa.Array, Failed]:
        if not len(called):
            return pa.nulls(row_count, self._kind), NONE_FAILED
        taken = [column.take(called) for column in arguments]
        results, failed = self._function.apply(taken, len(called), self._kind, finds_all=finds_all)
        if failed and not finds_all:
            return results, failed.among(called)
        places = np.full(row_count, -1)
        places[np.delete(called, failed.rows)] = np.arange(len(results))
        places = np.delete(places, called[failed.rows])
        return results.take(pa.array(places, mask=places < 0)), failed.among(called)
