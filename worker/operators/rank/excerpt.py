"""The rows of some partitions in order, and where each one's frame starts and ends."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa

from tailrace.dataflow.kernels import buffers
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Bools, Int64s, Numbers, column_of
from tailrace.dataflow.kernels.rows import Spans
from tailrace.protos.plan_pb2 import Over
from tailrace.worker.operators.base import orders_of

NO_BLOCK = -1
_INT64 = np.iinfo(np.int64)


@dataclass(frozen=True)
class Excerpt:
    """Sorted rows of some partitions, in which a block that was not read stands as its last row.

    Such a row is a summary. It counts as all the rows of its block, which lie between the row
    before and itself. A frame that starts or ends at a summary is known only once that is read.
    """

    plan: Over
    partitions: Int64s
    """Ascending."""
    columns: Sequence[pa.Array]
    blocks: Int64s
    """For a summary, its place in `totals`. NO_BLOCK for any other row."""
    totals: Sequence[pa.Array] = ()
    """For each block: its number of rows, the peer groups that start in it, and then its folds."""

    def __len__(self) -> int:
        return len(self.partitions)

    @cached_property
    def is_summary(self) -> Bools:
        return np.not_equal(self.blocks, NO_BLOCK)

    @cached_property
    def summaries(self) -> Int64s:
        return np.flatnonzero(self.is_summary)

    @cached_property
    def starts_partition(self) -> Bools:
        return np.diff(self.partitions, prepend=-1).astype(np.bool_)

    @cached_property
    def whole(self) -> Spans:
        """The span of each row's partition."""
        heads = np.flatnonzero(self.starts_partition)
        sizes = np.diff(heads, append=len(self))
        return Spans(np.repeat(heads, sizes), np.repeat(heads + sizes, sizes))

    @cached_property
    def sizes(self) -> Int64s:
        """How many rows each row stands for."""
        return self._with_totals(np.ones(len(self), np.int64), 0)

    @cached_property
    def new_groups(self) -> Int64s:
        """How many peer groups start among the rows that each row stands for."""
        ordered = self.columns[self.plan.key_count :][: len(self.plan.orders)]
        leads = self.starts_partition | kernels.changes(ordered, len(self))
        return self._with_totals(leads.astype(np.int64), 1)

    def spans(self, frame: Over.Frame) -> Spans:
        """Each row's frame. One that is empty may end before it starts."""
        starts, ends = self.whole.starts, self.whole.ends
        return Spans(
            self._edge(frame.start, "left") if frame.HasField("start") else starts,
            self._edge(frame.end, "right") if frame.HasField("end") else ends,
        )

    def _with_totals(self, counts: Int64s, place: int) -> Int64s:
        if len(self.summaries):
            counts[self.summaries] = buffers.numbers(self.totals[place])[
                self.blocks[self.summaries]
            ]
        return counts

    @cached_property
    def _edges(self) -> dict[tuple[bytes, str], Int64s]:
        return {}

    def _edge(self, edge: Over.Edge, side: Literal["left", "right"]) -> Int64s:
        if (key := (edge.SerializeToString(), side)) not in self._edges:
            places = self._search(edge, side)
            self._edges[key] = np.clip(places, self.whole.starts, self.whole.ends, out=places)
        return self._edges[key]

    def _search(self, edge: Over.Edge, side: Literal["left", "right"]) -> Int64s:
        if edge.unit == Over.Edge.RANGE:
            codes, sought = self._codes(edge)
            return codes.searchsorted(sought, side)
        steps = self.sizes if edge.unit == Over.Edge.ROWS else self.new_groups
        if not len(self.summaries) and (edge.unit == Over.Edge.ROWS or steps.all()):
            return np.arange(len(self)) + (edge.offset + (side == "right"))
        positions = np.cumsum(steps)
        return positions.searchsorted(positions + edge.offset, side)

    def _codes(self, edge: Over.Edge) -> tuple[Int64s, Int64s]:
        """Ascending numbers for the rows, and such a number for the value at each one's edge."""
        column, (order,) = self.columns[self.plan.key_count], orders_of(self.plan.orders)
        sign, valid = -1 if order.descending else 1, buffers.validity(column)
        moved: Numbers
        if pa.types.is_floating(column.type):
            values, kind = buffers.numbers(column), column.type
            with np.errstate(invalid="ignore", over="ignore"):
                moved = values + sign * edge.real_offset
        else:
            values, kind, offset = buffers.wide_integers(column)[0], pa.int64(), sign * edge.offset
            least, most = _INT64.min - min(offset, 0), _INT64.max - max(offset, 0)
            moved = np.clip(values, least, most) + offset
        valid = valid if valid is None else np.tile(valid, 2)
        both = column_of(np.concatenate([values, moved]), kind, valid)
        codes, bound = kernels.value_codes(
            both, _INT64.max // (int(self.partitions[-1]) + 1), order
        )
        shifts = self.partitions * bound
        return codes[: len(self)] + shifts, codes[len(self) :] + shifts


def holds_any(spans: Spans, is_marked: Bools) -> Bools:
    """Whether each span has a marked row."""
    counts = np.append(0, np.cumsum(is_marked))
    found: Bools = counts[spans.ends] > counts[spans.starts]
    return found
