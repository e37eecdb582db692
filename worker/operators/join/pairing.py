"""What all joins share: testing candidate pairs against the condition, and building output rows."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels.buffers import (
    Bools,
    Int64s,
    as_bools,
    spread_in_parts,
    take_or_slice,
)
from tailrace.dataflow.kernels.rows import Spans
from tailrace.dataflow.text import shorten
from tailrace.protos import plan_pb2 as pb
from tailrace.worker.operators.base import MAX_BATCH_ROWS, Context
from tailrace.worker.operators.scalar.expressions import Expressions
from tailrace.worker.operators.scalar.row_errors import FailedChanges
from tailrace.worker.operators.window.event_time import join_text

Columns = Sequence[pa.Array]
Picks = tuple[tuple[Columns, Int64s], tuple[Columns, Int64s]]

# Wide pairs come fewer at a time, which keeps them in the cache for the next operator.
_PART_BYTES = 8 << 20


class Pairing:
    """Turns candidate pairs into a join's output rows."""

    def __init__(
        self, plan: pb.Join, types: Sequence[Sequence[pa.DataType]], context: Context
    ) -> None:
        """`types` are those of each side's columns."""
        self._plan = plan
        self._types = types
        self._names = [f"c{number}" for number in range(len(plan.reads))]
        self._test = Expressions([f"({plan.condition}) IS TRUE"], self._names)
        self._failed = FailedChanges(self._names, context)
        self._is_failure_final = not any(node.updating for node in context.inputs)
        self._finds_all = context.plan.rejects_failed_rows or not self._is_failure_final

    def can_match(self, columns: Columns, count: int) -> Bools:
        can_match = np.ones(count, np.bool_)
        for key, nulls_match in zip(columns, self._plan.nulls_match, strict=False):
            if key.null_count and not nulls_match:
                can_match &= as_bools(key.is_valid())
        return can_match

    def matches(
        self,
        port: int,
        ours: Columns,
        theirs: Columns,
        candidates: Spans,
        weights: tuple[Int64s, Int64s] | None = None,
    ) -> Iterator[tuple[Int64s, Int64s]]:
        """The numbers of the rows that pair up, in batches. Each of ours has a span of theirs."""
        pair_bytes = sum(each.nbytes / len(each) for each in (*ours, *theirs) if len(each))
        part_size = min(MAX_BATCH_ROWS, 1 + int(_PART_BYTES / (1 + pair_bytes)))
        for own, offsets in spread_in_parts(candidates.sizes(), part_size):
            other = candidates.starts[own] + offsets
            if self._plan.condition:
                read = _gathered(_picks(port, (ours, own), (theirs, other)), self._plan.reads)
                copies = weights[0][own] * weights[1][other] if weights else np.ones_like(own)
                kept = np.flatnonzero(self._condition_holds(Changes(read, copies)))
                own, other = own[kept], other[kept]
            yield own, other

    def paired(
        self, port: int, ours: tuple[Columns, Int64s], theirs: tuple[Columns, Int64s]
    ) -> list[pa.Array]:
        return _gathered(_picks(port, ours, theirs), self._plan.outputs)

    def alone(self, port: int, columns: Columns, count: int) -> list[pa.Array]:
        """The output for rows of one side, with NULL for the other."""
        return [
            columns[each.place]
            if each.port == port
            else pa.nulls(count, self._types[each.port][each.place])
            for each in self._plan.outputs
        ]

    def settle(self) -> None:
        """Reject, or fail on, the pairs whose condition failed and that were not retracted."""
        self._failed.handle_remaining()

    def _condition_holds(self, pairs: Changes) -> Bools:
        """Test pairs, given the columns that the condition reads. One that fails is no match."""
        batch = pa.record_batch([*pairs.columns, pa.nulls(len(pairs))], [*self._names, "_"])
        results, failed = self._test.try_evaluate(batch, finds_all=self._finds_all)
        if not failed:
            return as_bools(results[0])
        title = f"In the join condition {shorten(self._plan.condition)}: "
        self._failed.add(pairs.take(failed.rows), join_text(title, failed.details))
        if self._is_failure_final:
            self.settle()
        is_match = np.zeros(len(pairs), np.bool_)
        if results:
            is_match[np.delete(np.arange(len(pairs)), failed.rows)] = as_bools(results[0])
        return is_match


def spans_by_label(sorted_labels: Int64s, labels: Int64s) -> Spans:
    """Find, for each label, the stretch of `sorted_labels` that has it."""
    counts = np.bincount(sorted_labels, minlength=int(labels.max(initial=0)) + 1)
    ends = np.cumsum(counts)
    return Spans((ends - counts).take(labels), ends.take(labels))


def _picks(port: int, ours: tuple[Columns, Int64s], theirs: tuple[Columns, Int64s]) -> Picks:
    return (theirs, ours) if port else (ours, theirs)


def _gathered(picks: Picks, wanted: Sequence[pb.Join.Column]) -> list[pa.Array]:
    taken = [
        iter(take_or_slice([columns[each.place] for each in wanted if each.port == port], rows))
        for port, (columns, rows) in enumerate(picks)
    ]
    return [next(taken[each.port]) for each in wanted]
