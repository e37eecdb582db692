"""Every change of a keyed table, made whole, for a temporal join."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels.buffers import Bools, numbers
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.operators.base import Context, Rows
from tailrace.worker.operators.changelog.key_order import KeyHistory
from tailrace.worker.operators.changelog.log_upsert import LogUpsert
from tailrace.worker.operators.changelog.revising import UNKNOWN_ROWS

_LATE = "A temporal join has already been given a later {} from another partition"


class LogHistory(LogUpsert):
    """Passes on each change with the values that it keeps, and a truncate as retractions."""

    _nets = False

    def __init__(self, node: Node, context: Context) -> None:
        super().__init__(node, context)
        self._is_partial, self._time = node.tally.is_partial, node.tally.history_time

    def on_watermark(self, time_us: int) -> Iterator[Rows]:
        """The join must have every version before the watermark that follows it."""
        yield from self.flush(is_consistent=False)
        yield from super().on_watermark(time_us)

    def _every_change(self, batch: KeyHistory, values: list[pa.Array], is_bad: Bools) -> Changes:
        order = batch.order
        if order.ranks is not None:
            keeps = numbers(batch.kept.value_lengths().fill_null(0)) > 0
            keeper = order.last(keeps & ~batch.is_new)[order.keys.labels]
            is_late = batch.is_new & (order.places < np.append(order.places, -1)[keeper])
            late = Changes(values, np.ones(len(is_late), np.int64)).where(is_late)
            self._refuse(late, _LATE.format("change that kept its values"))
        return super()._every_change(batch, values, is_bad)

    def _overtaken(self, changes: Changes) -> None:
        self._refuse(changes.where(changes.weights > 0), _LATE.format("truncate"))

    def _truncate(self, truncate: Changes) -> Iterator[Rows]:
        if self._is_partial:
            self._refuse(truncate, UNKNOWN_ROWS)
        for rows in super()._truncate(truncate):
            times = pa.repeat(truncate.columns[self._time][0], rows.batch.num_rows)
            yield Rows(rows.batch.set_column(self._time, rows.batch.field(self._time), times))
