"""Shrinks each batch to one row for each pane and key, before the shuffle. It keeps no state."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import as_microseconds, column_of, take
from tailrace.dataflow.plan.schemas import schema_from_bytes
from tailrace.protos import plan_pb2
from tailrace.worker.operators.aggregate.partial_aggregate import accumulate
from tailrace.worker.operators.base import Operator, Rows
from tailrace.worker.operators.window.grid import TIMESTAMP, grid_of


class PaneAggregate(Operator):
    """Aggregates one batch at a time by pane, for a window aggregate to combine."""

    def __init__(self, node: plan_pb2.Node) -> None:
        self._schema = schema_from_bytes(node.schema)
        self._plan = node.pane_aggregate
        self._grid = grid_of(self._plan.window)

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        batch = rows.batch
        times_us = as_microseconds(batch.column(self._plan.time_column))
        if self._grid.has_gaps:
            covered = np.flatnonzero(self._grid.covers(times_us))
            if not len(covered):
                return
            batch, times_us = take(batch, covered), times_us[covered]

        panes = self._grid.pane_of(times_us)
        keys = [batch.column(name) for name in self._plan.keys]
        groups = kernels.group([column_of(panes, pa.int64()), *keys], batch.num_rows)
        members = groups.members()
        columns = [column_of(self._grid.pane_start(panes[members]), TIMESTAMP)]
        columns += [take(key, members) for key in keys]
        columns += accumulate(self._plan.accumulators, batch, groups)
        yield Rows(pa.RecordBatch.from_arrays(columns, schema=self._schema))
