"""Tells the controller when a bare SELECT's LIMIT has all its rows, so that reading can stop."""

from collections.abc import Iterator

from tailrace.dataflow.changes.changelog import Changes
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.operators.base import Context, Operator, Rows


class Limit(Operator):
    """Counts the rows that the ranking before it lets through. Updating ones then stay as they
    are, since any rows will do."""

    def __init__(self, node: Node, context: Context) -> None:
        self._missing = node.limit.count
        self._is_updating = node.updating
        self._report = context.report_limit

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        was_full = self._missing <= 0
        if not (was_full and self._is_updating):
            yield rows
        if not was_full:
            self._missing -= int(Changes.of(rows.batch, weighted=self._is_updating).weights.sum())
            if self._missing <= 0:
                self._report()
