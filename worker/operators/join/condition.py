"""The part of a join's condition that is not keys. A pair on which it fails is no match."""

import numpy as np
import pyarrow as pa

from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels.buffers import Bools, as_bools
from tailrace.dataflow.text import shorten
from tailrace.protos.plan_pb2 import Join
from tailrace.worker.operators.base import Context
from tailrace.worker.operators.event_times import join_text
from tailrace.worker.operators.expressions import Expressions
from tailrace.worker.operators.failed_changes import FailedChanges


class JoinCondition:
    """Tests candidate pairs of rows against a join's condition."""

    def __init__(self, join: Join, context: Context) -> None:
        self._names = [f"c{number}" for number in range(len(join.reads))]
        self._test = Expressions([f"({join.condition}) IS TRUE"], self._names)
        self._title = f"In the join condition {shorten(join.condition)}: "
        self._failed = FailedChanges(self._names, context)
        self._is_failure_final = not any(node.updating for node in context.inputs)
        self._finds_all = context.plan.rejects_failed_rows or not self._is_failure_final

    def holds(self, pairs: Changes) -> Bools:
        """`pairs` has the columns that the condition reads."""
        batch = pa.record_batch([*pairs.columns, pa.nulls(len(pairs))], [*self._names, "_"])
        results, failed = self._test.attempt(batch, finds_all=self._finds_all)
        if not failed:
            return as_bools(results[0])
        self._failed.add(pairs.take(failed.rows), join_text(self._title, failed.details))
        if self._is_failure_final:
            self.settle()
        is_match = np.zeros(len(pairs), np.bool_)
        if results:
            is_match[np.delete(np.arange(len(pairs)), failed.rows)] = as_bools(results[0])
        return is_match

    def settle(self) -> None:
        """At a barrier, refuse the failed pairs that have not been retracted."""
        self._failed.refuse_remaining()
