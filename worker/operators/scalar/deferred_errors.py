"""Errors on rows that are about to be retracted.

Between barriers, an updating edge can carry rows that no batch answer has: one count of a ratio
may have arrived, and the other not yet. A row's failure counts only if it is there at a barrier.
"""

from collections.abc import Iterator

from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.plan.schemas import schema_from_bytes
from tailrace.worker.operators.base import Context, Operator, Rows, in_batches
from tailrace.worker.operators.fallible import Fallible, refuse_changes


class DeferredErrors(Operator):
    """A retraction fails just if its row does, so it waits too and cannot overtake it."""

    def __init__(self, inner: Fallible, context: Context) -> None:
        self._inner = inner
        self._context = context
        self._schema = schema_from_bytes(context.inputs[0].schema)
        self._held: list[Changes] = []
        self._held_rows = 0

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        results, failed = self._inner.attempt(rows, finds_all=True)
        if failed and rows.origin:  # Straight from a changelog table, so it is in some answer.
            refuse_changes(rows, failed, self._context)
        elif failed:
            self._held.append(Changes.of(rows.batch, weighted=True).take(failed.rows))
            self._held_rows += len(failed)
            if self._held_rows >= 4 * len(self._held[0]):
                self._held = [Changes.together(*self._held).net()]
                self._held_rows = len(self._held[0])
        yield results

    def flush(self, *, is_consistent: bool) -> Iterator[Rows]:
        if not (is_consistent and self._held):
            return
        netted, self._held, self._held_rows = Changes.together(*self._held).net(), [], 0
        # Rows before retractions, as it is the first failures of a batch that get a full reason.
        for part in (netted.where(netted.weights > 0), netted.where(netted.weights < 0)):
            for rows in in_batches(part.to_batch(self._schema)):
                results, failed = self._inner.attempt(rows, finds_all=True)
                refuse_changes(rows, failed, self._context)
                yield results
