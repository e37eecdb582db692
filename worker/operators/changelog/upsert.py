"""The last row of each key of a changelog table, which makes repeated changes harmless."""

from collections.abc import Iterator

import numpy as np

from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels.hashing import HashRange
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.operators.base import Context, Rows
from tailrace.worker.operators.batching import BatchingOperator, Keyed
from tailrace.worker.state.layout import Layout, by_place


class Upsert(BatchingOperator):
    """Stores each key's last row, and emits how that changes."""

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
        self._table.insert(difference.to_batch(self._table.layout.schema))
        return self.emit(difference)

    def whole_result(self, hashes: HashRange) -> Iterator[Rows]:
        return self.emit(Changes.of(self._table.scan(hashes=hashes), weighted=True))
