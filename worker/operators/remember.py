"""Volatile values on an updating edge, where a retraction must equal the row that it retracts."""

from collections.abc import Iterator

from tailrace.dataflow.changelog import Changes
from tailrace.dataflow.schemas import schema_from_bytes
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.operators.base import Context, Operator, Rows, in_batches
from tailrace.worker.operators.batching import BatchingOperator
from tailrace.worker.state.layout import Layout, by_place


class Remember(BatchingOperator):
    def __init__(self, node: Node, context: Context, body: Operator) -> None:
        super().__init__(node, context)
        self._body = body
        self._input_schema = schema_from_bytes(context.inputs[0].schema)
        schema = by_place(self._schema.types[:-1], weighted=True)
        self._table = context.store.table(
            node.state.name, Layout(schema, len(context.input_types()))
        )

    def apply(self, port: int, changes: Changes) -> Iterator[Rows]:
        changes = changes.net()
        probes, batch = self._table.seek(changes.columns, len(changes))
        results = [Changes(batch.columns[:-1], changes.weights[probes])]
        is_new = changes.weights > 0
        is_new[probes] = False
        for rows in in_batches(changes.where(is_new).to_batch(self._input_schema)):
            results += [Changes.of(each.batch, weighted=True) for each in self._body.on_rows(rows)]
        difference = Changes.together(*results)
        self._table.insert(difference.to_batch(self._table.layout.schema))
        return self.emit(difference)
