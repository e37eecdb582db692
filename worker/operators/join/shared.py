"""Inner joins of some rows with themselves, which store those rows once for both sides."""

from collections.abc import Iterable, Iterator

import numpy as np

from tailrace.dataflow import times
from tailrace.dataflow.changes.changelog import Changes
from tailrace.protos import plan_pb2 as pb
from tailrace.worker.operators.base import Context, Rows
from tailrace.worker.operators.join.interval import IntervalJoin
from tailrace.worker.operators.join.regular import Join, JoinSide


class SharedJoin(Join):
    """A join with one input and one table. Each change is of both its sides."""

    def _open_sides(self, node: pb.Node, context: Context) -> list[JoinSide]:
        return [JoinSide(node, context, 0)] * 2

    def _ports_in_turn(self, row_counts: list[int]) -> Iterable[int]:
        return (0,)

    def apply(self, port: int, changes: Changes) -> Iterator[Rows]:
        if self._is_weighted[port]:
            changes = changes.without_cancelled()
        changes = changes.where(self._pairing.can_match(changes.columns, len(changes)))
        if len(changes):
            # As left rows they meet the earlier ones. As right rows they also meet each other.
            yield from self._emit_pairs(0, changes)
            self._sides[0].add(changes, np.zeros_like(changes.weights))
            yield from self._emit_pairs(1, changes)

    def _emit_pairs(self, port: int, changes: Changes) -> Iterator[Rows]:
        if not self._sides[0].table.is_empty:
            stored, candidates = self._candidates(port, changes)
            yield from self._pair(port, changes, stored.rows, candidates)


class SharedIntervalJoin(IntervalJoin, SharedJoin):
    """An interval join with one table, which keeps a row while either side may need it."""

    def on_watermark(self, time_us: int) -> Iterator[Rows]:
        yield from self.flush(is_consistent=False)
        if time_us != times.END:  # A later run may bring more matches.
            table, wait_us = self._sides[0].table, max(upper_us for _, upper_us in self._reaches)
            table.expire_before(times.held_back(time_us, max(wait_us, 0)))
            table.closed_until_us = max(table.closed_until_us, time_us)
