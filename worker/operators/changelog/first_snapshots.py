"""Tells the rows of a table's first snapshot from those of a later one."""

import numpy as np
import pyarrow as pa

from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.changes.revisions import Flag, Revisions
from tailrace.dataflow.kernels.buffers import Bools, numbers
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.operators.base import Context
from tailrace.worker.state.layout import Layout, by_place

_ENDED = -1


class FirstSnapshots:
    """The part `snapshots`: for each partition, the position of a first snapshot that goes on.

    That snapshot ends with its last row, or before anything that cannot belong to it.
    """

    def __init__(self, node: Node, context: Context) -> None:
        layout = Layout(by_place([pa.int64()] * 2, weighted=True), key_count=0)
        self._table = context.store.table(node.state.name, layout, "snapshots")
        partitions, positions, _ = (numbers(each).tolist() for each in self._table.scan().columns)
        self._positions: dict[int, int] = dict(zip(partitions, positions, strict=True))

    def later_rows(self, revisions: Revisions) -> Bools:
        """Which of these changes, the next in their partitions, are rows of a later snapshot."""
        is_later, partitions = revisions.has(Flag.SNAPSHOT), revisions["partition"]
        after = dict(self._positions)
        for partition in np.unique(partitions).tolist():
            if (known := self._positions.get(partition)) != _ENDED:
                rows = partitions == partition
                own = Revisions(revisions.array.filter(rows))
                is_past = np.logical_or.accumulate(own.snapshot_breaks(known))
                is_later[rows] &= is_past
                has_ended = is_past[-1] or own.has(Flag.SNAPSHOT_END)[-1]
                after[partition] = _ENDED if has_ended else int(own["position"][0])
        self._save(after)
        return is_later

    def clear(self) -> None:
        """The table is empty again."""
        self._save({})

    def _save(self, positions: dict[int, int]) -> None:
        if positions != self._positions:
            for each, weight in ((self._positions, -1), (positions, 1)):
                columns = [pa.array(part, pa.int64()) for part in (each, each.values())]
                rows = Changes(columns, np.full(len(each), weight))
                self._table.insert(rows.to_batch(self._table.layout.schema))
            self._positions = positions
