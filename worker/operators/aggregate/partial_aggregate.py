"""Shrinks each batch to one row for each key, before the shuffle. It keeps no state."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import take
from tailrace.dataflow.plan.schemas import batch_of, schema_from_bytes
from tailrace.protos.plan_pb2 import Accumulator, Node
from tailrace.worker.kernels import aggregates
from tailrace.worker.operators.base import Operator, Rows


class PartialAggregate(Operator):
    """Aggregates one batch at a time, for a GroupAggregate to combine."""

    def __init__(self, node: Node) -> None:
        self._schema = schema_from_bytes(node.schema)
        self._plan = node.partial_aggregate

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        keys = [rows.batch.column(name) for name in self._plan.keys]
        groups = kernels.group(keys, rows.batch.num_rows)
        members = groups.members()
        columns = [take(key, members) for key in keys]
        columns += accumulate(self._plan.accumulators, rows.batch, groups)
        yield Rows(batch_of(columns, self._schema, groups.count))


def accumulate(
    accumulators: Sequence[Accumulator], batch: pa.RecordBatch, groups: kernels.Groups
) -> list[pa.Array]:
    return [
        aggregates.aggregate(
            each.function, batch.column(each.column) if each.column else None, groups
        )
        for each in accumulators
    ]
