"""Keeps what it has passed on, so that no other row is retracted."""

from collections.abc import Iterator

import numpy as np

from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels.hashing import HashRange
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.operators.base import Context, Rows
from tailrace.worker.operators.batching import BatchingOperator
from tailrace.worker.state.layout import Layout, by_place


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
        self._table.insert(passed.to_batch(self._table.layout.schema))
        return self.emit(passed)

    def whole_result(self, hashes: HashRange) -> Iterator[Rows]:
        return self.emit(Changes.of(self._table.scan(hashes=hashes), weighted=True))
