"""What every kind of join does with the rows that might match."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels import buffers
from tailrace.dataflow.kernels.buffers import Bools, Int64s, take
from tailrace.dataflow.kernels.rows import Spans
from tailrace.protos import plan_pb2 as pb
from tailrace.worker.operators.base import MAX_BATCH_ROWS, Context
from tailrace.worker.operators.join.condition import JoinCondition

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
        self._condition = JoinCondition(plan, context)

    def can_match(self, columns: Columns, count: int) -> Bools:
        can_match = np.ones(count, np.bool_)
        for key, nulls_match in zip(columns, self._plan.nulls_match, strict=False):
            if key.null_count and not nulls_match:
                can_match &= buffers.as_bools(key.is_valid())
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
        for own, offsets in buffers.spread_in_parts(candidates.sizes(), part_size):
            other = candidates.starts[own] + offsets
            if self._plan.condition:
                read = _gathered(_picks(port, (ours, own), (theirs, other)), self._plan.reads)
                copies = weights[0][own] * weights[1][other] if weights else np.ones_like(own)
                kept = np.flatnonzero(self._condition.holds(Changes(read, copies)))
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
        self._condition.settle()


def spans_by_label(sorted_labels: Int64s, labels: Int64s) -> Spans:
    """For each label, the stretch of `sorted_labels` that has it."""
    counts = np.bincount(sorted_labels, minlength=int(labels.max(initial=0)) + 1)
    ends = np.cumsum(counts)
    return Spans((ends - counts)[labels], ends[labels])


def _picks(port: int, ours: tuple[Columns, Int64s], theirs: tuple[Columns, Int64s]) -> Picks:
    return (theirs, ours) if port else (ours, theirs)


def _gathered(picks: Picks, wanted: Sequence[pb.Join.Column]) -> list[pa.Array]:
    return [take(picks[each.port][0][each.place], picks[each.port][1]) for each in wanted]
