"""Repeats each row for every window that holds it."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tailrace.dataflow.kernels import buffers
from tailrace.dataflow.kernels.buffers import as_microseconds
from tailrace.dataflow.plan.schemas import schema_from_bytes
from tailrace.protos import plan_pb2
from tailrace.worker.operators.base import MAX_BATCH_ROWS, Operator, Rows
from tailrace.worker.operators.window.grid import grid_of


class AssignWindows(Operator):
    """Appends the bounds of each window that holds a row to a copy of that row."""

    def __init__(self, node: plan_pb2.Node) -> None:
        self._schema = schema_from_bytes(node.schema)
        self._time_column = node.assign_windows.time_column
        self._grid = grid_of(node.assign_windows.window)
        self._updating = node.updating

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        column = rows.batch.column(self._time_column)
        times_us, has_time = as_microseconds(column), buffers.validity(column)
        firsts = self._grid.first_ending_after(times_us)
        if self._grid.tumbles:
            yield self._with_bounds(rows, self._grid.bounds(firsts, has_time))
            return

        counts = self._grid.last_started_by(times_us) - firsts + 1
        if has_time is not None:
            counts[~has_time] = 1
        for sources, steps in buffers.spread_in_parts(counts, MAX_BATCH_ROWS):
            windows = firsts[sources] + steps
            if (is_repeat := self._grid.repeats(windows)) is not None:
                kept = np.flatnonzero(~is_repeat)
                sources, windows = sources[kept], windows[kept]
            bounds = self._grid.bounds(windows, None if has_time is None else has_time[sources])
            yield self._with_bounds(rows.take(sources), bounds)

    def _with_bounds(self, rows: Rows, bounds: list[pa.Array]) -> Rows:
        columns = rows.batch.columns
        place = len(columns) - self._updating  # A weight stays last.
        columns[place:place] = bounds
        return Rows(pa.RecordBatch.from_arrays(columns, schema=self._schema), rows.origin)
