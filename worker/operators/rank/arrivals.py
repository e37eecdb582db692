"""Numbers rows as they arrive, so that those which tie on a time keep their order."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels.buffers import column_of
from tailrace.dataflow.kernels.rows import Order
from tailrace.dataflow.plan.queries import arrival_place
from tailrace.protos import plan_pb2 as pb
from tailrace.worker.operators.base import orders_of
from tailrace.worker.state.table import StateTable


def full_order(plan: pb.TopN | pb.Over) -> tuple[Order, ...]:
    """The sort order of a ranking's rows: that of ORDER BY, then the arrival if there is one."""
    return orders_of([*plan.orders, *[plan.arrival] * plan.HasField("arrival")])


class Arrivals:
    """Fills a ranking's arrival column with consecutive numbers.

    A channel keeps a split's rows in order, so the numbers follow that order. After a restore they
    go on from the highest in the state, and so need no clock.
    """

    def __init__(self, plan: pb.TopN | pb.Over, table: StateTable) -> None:
        self._place = place = arrival_place(plan)
        buckets = table.freeze().buckets.values() if place is not None else ()
        highest = (pc.max(run.rows.column(place)).as_py() or 0 for runs in buckets for run in runs)
        self._next = max(highest, default=0) + 1

    def numbered(self, changes: Changes) -> Changes:
        if self._place is None:
            return changes
        first, self._next = self._next, self._next + len(changes)
        return self._with(changes, column_of(np.arange(first, self._next), pa.int64()))

    def unnumbered(self, changes: Changes) -> Changes:
        if self._place is None:
            return changes
        return self._with(changes, pa.nulls(len(changes), pa.int64()))

    def _with(self, changes: Changes, numbers: pa.Array) -> Changes:
        columns = [numbers if n == self._place else c for n, c in enumerate(changes.columns)]
        return Changes(columns, changes.weights)
