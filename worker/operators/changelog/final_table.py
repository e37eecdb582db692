"""The result of a bare SELECT over bounded input, once it has stopped changing."""

from collections.abc import Iterator

import numpy as np

from tailrace.dataflow import times
from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels import rows as kernels
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.operators.base import Context, Rows, orders_of
from tailrace.worker.operators.batching import BatchingOperator


class FinalTable(BatchingOperator):
    """Nets its input in memory, and emits what is left at the end of input."""

    def __init__(self, node: Node, context: Context) -> None:
        super().__init__(node, context)
        self._orders = orders_of(node.final_table.orders)
        self._parts: list[Changes] = []

    def apply(self, port: int, changes: Changes) -> Iterator[Rows]:
        self._parts.append(changes)
        # Netting whenever the rows have doubled keeps both time and memory linear.
        if self._is_weighted[port] and sum(map(len, self._parts)) >= 2 * len(self._parts[0]):
            self._parts = [Changes.together(*self._parts).net()]
        return iter(())

    def on_watermark(self, time_us: int) -> Iterator[Rows]:
        if time_us == times.END and self._parts:
            rows, self._parts = Changes.together(*self._parts), []
            rows = rows.net() if self._is_weighted[0] else rows
            tied, ordered = np.zeros(len(rows), np.int64), rows.columns[: len(self._orders)]
            order, _ = kernels.sort_rows(tied, ordered, self._orders, merging=True)
            yield from self.emit(rows.take(order))
