"""Operators that reduce a stream of changes to its net effect."""

from collections.abc import Iterator

import numpy as np

from tailrace.dataflow import times
from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.hashing import HashRange
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.operators.base import Context, Rows, orders_of
from tailrace.worker.operators.batching import BatchingOperator, Keyed
from tailrace.worker.state.layout import Layout, by_place


class Upsert(BatchingOperator):
    """Stores each key's last row and emits how that changes, like Flink's ChangelogNormalize."""

    def __init__(self, node: Node, context: Context) -> None:
        super().__init__(node, context)
        self._key_count = node.upsert.key_count
        layout = Layout(by_place(context.input_types(), weighted=True), self._key_count)
        self._table = context.store.table(node.state.name, layout)

    def apply(self, port: int, changes: Changes) -> Iterator[Rows]:
        keyed = Keyed(changes, self._key_count)
        _, old = self._table.seek(keyed.keys, keyed.groups.count)
        last = changes.take(keyed.groups.reduce(np.maximum, np.arange(len(changes)), 0))
        new = last.weighing((last.weights > 0).astype(np.int64))
        difference = Changes.together(-Changes.of(old, weighted=True), new).net()
        self._table.add(difference)
        return self.emit(difference)

    def whole_result(self, hashes: HashRange) -> Iterator[Rows]:
        return self.emit(Changes.of(self._table.scan(hashes=hashes), weighted=True))


class RetractionFilter(BatchingOperator):
    """Stores each row that it emits, and drops the retraction of any other."""

    def __init__(self, node: Node, context: Context) -> None:
        super().__init__(node, context)
        schema = by_place(self._schema.types[:-1], weighted=True)
        self._table = context.store.table(
            node.state.name, Layout(schema, len(context.input_types()))
        )

    def apply(self, port: int, changes: Changes) -> Iterator[Rows]:
        changes = changes.net()
        copies = np.zeros(len(changes), np.int64)
        if (changes.weights < 0).any():
            probes, batch = self._table.seek(changes.columns, len(changes))
            copies[probes] = Changes.of(batch, weighted=True).weights
        passed = changes.weighing(np.maximum(changes.weights, -copies))
        self._table.add(passed)
        return self.emit(passed)

    def whole_result(self, hashes: HashRange) -> Iterator[Rows]:
        return self.emit(Changes.of(self._table.scan(hashes=hashes), weighted=True))


class FinalTable(BatchingOperator):
    """Nets a bare SELECT's bounded result in memory, and emits it at the end of input."""

    def __init__(self, node: Node, context: Context) -> None:
        super().__init__(node, context)
        self._orders = orders_of(node.final_table.orders)
        self._parts: list[Changes] = []

    def apply(self, port: int, changes: Changes) -> Iterator[Rows]:
        self._parts.append(changes)
        # Netting whenever the rows have doubled keeps both time and memory linear.
        if self._is_weighted[port] and sum(map(len, self._parts)) >= 2 * len(self._parts[0]):
            self._parts = [Changes.together(*self._parts).without_cancelled()]
        return iter(())

    def on_watermark(self, time_us: int) -> Iterator[Rows]:
        if time_us == times.END and self._parts:
            rows, self._parts = Changes.together(*self._parts), []
            rows = rows.without_cancelled()
            tied, ordered = np.zeros(len(rows), np.int64), rows.columns[: len(self._orders)]
            order, _ = kernels.sort_rows(tied, ordered, self._orders)
            yield from self.emit(rows.take(order))
