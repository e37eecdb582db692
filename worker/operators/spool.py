"""The operator that stores a sink's history during a backfill."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import column_of
from tailrace.dataflow.kernels.hashing import HashRange
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.operators.base import Context, Rows
from tailrace.worker.operators.batching import BatchingOperator
from tailrace.worker.state.layout import Layout, by_place


class Spool(BatchingOperator):
    """Stores its input and emits nothing. At the switch, a `Correction` reads it for the sink.

    With a key, each row is stored after its key and a number that keeps a key's rows in order.
    """

    def __init__(self, node: Node, context: Context) -> None:
        super().__init__(node, context)
        kinds, self._key = context.input_types(), list(node.spool.key)
        if self._key:
            schema = by_place([*(kinds[place] for place in self._key), pa.int64(), *kinds])
            layout = Layout(schema, len(self._key), (kernels.ASCENDING,))
        else:
            layout = Layout(by_place(kinds, weighted=True), len(kinds))
        self._table = context.store.table(node.state.name, layout)

    def apply(self, port: int, changes: Changes) -> Iterator[Rows]:
        if self._key:
            # A restore gives every subtask the highest value of any, so numbers only grow.
            first = max(self._table.closed_until_us, 0)
            self._table.closed_until_us = first + len(changes)
            numbers = column_of(np.arange(first, first + len(changes)), pa.int64())
            keys = [changes.columns[place] for place in self._key]
            changes = Changes([*keys, numbers, *changes.columns], changes.weights)
        self._table.add(changes)
        return iter(())

    def whole_result(self, hashes: HashRange) -> Iterator[Rows]:
        stored = Changes.of(self._table.scan(hashes=hashes), weighted=not self._key)
        skipped = len(self._key) + bool(self._key)
        return self.emit(Changes(stored.columns[skipped:], stored.weights))
