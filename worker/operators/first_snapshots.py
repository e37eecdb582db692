"""Tells the rows of a table's first snapshot from those of a later one."""

import numpy as np
import pyarrow as pa

from tailrace.dataflow.buffers import Bools, numbers
from tailrace.dataflow.changelog import Changes
from tailrace.dataflow.revisions import Flag, Revisions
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
        is_copy, partitions = revisions.has(Flag.SNAPSHOT), revisions["partition"]
        starts, ends = revisions.has(Flag.SNAPSHOT_START), revisions.has(Flag.SNAPSHOT_END)
        is_later, after = is_copy.copy(), dict(self._positions)
        for partition in np.unique(partitions).tolist():
            if (known := self._positions.get(partition)) == _ENDED:
                continue
            rows = np.flatnonzero(partitions == partition)
            positions = revisions["position"][rows]
            first = int(positions[0]) if known is None else known
            is_past = ~is_copy[rows] | (positions != first)
            is_past[known is None :] |= starts[rows][known is None :]
            is_past[1:] |= ends[rows][:-1]
            is_later[rows] &= np.logical_or.accumulate(is_past)
            after[partition] = _ENDED if is_past.any() or ends[rows[-1]] else first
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
