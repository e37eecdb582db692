"""Stores volatile results for updating rows, so that a retraction equals the row it retracts."""

from collections.abc import Iterator

import numpy as np

from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels.buffers import Bools
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.operators.base import Context, Rows, in_batches
from tailrace.worker.operators.changelog.normalize import RetractionFilter
from tailrace.worker.operators.scalar.row_errors import FailedChanges, ScalarOperator
from tailrace.worker.state.expiry import KeyTimes


class Memoize(RetractionFilter):
    """Computes a result once for each distinct row, and stores it for that row's retraction.

    A row that fails is not stored, so its retraction finds nothing to retract.

    The TTL of release 0.1.0 may have removed a result that later operators still hold. A Python
    function is then called again for the retraction. That would be of no use for now() or random().
    """

    def __init__(self, node: Node, context: Context, body: ScalarOperator) -> None:
        super().__init__(node, context)
        self._body = body
        self._calls_again = node.remember.body.HasField("python_call")
        self._rejects_rows = context.plan.rejects_failed_rows
        self._input_schema = context.input_schema()
        self._failed = FailedChanges(self._input_schema.names[:-1], context)

    def apply(self, port: int, changes: Changes) -> Iterator[Rows]:
        changes = self._failed.net_with(changes)
        if not len(changes):
            return iter(())
        probes, batch = self._table.seek(changes.columns, len(changes))
        stored = Changes.of(batch, weighted=True)
        # Other copies of a stored row may have been rejected.
        results = [stored.weighing(np.maximum(changes.weights[probes], -stored.weights))]
        is_unknown = np.ones(len(changes), np.bool_)
        is_unknown[probes] = False
        is_expired = self._may_have_expired(changes)
        self._failed.add(changes.where(is_unknown & ~is_expired & (changes.weights < 0)))
        new = changes.where(is_unknown & (changes.weights > 0))
        for rows in in_batches(new.to_batch(self._input_schema)):
            computed, failed = self._body.try_rows(rows, finds_all=True)
            results.append(Changes.of(computed.batch, weighted=True))
            if failed:
                failures = Changes.of(rows.batch, weighted=True).take(failed.rows)
                self._failed.add(failures, failed.details)
        difference = Changes.together(*results)
        self._table.add(difference)

        unmatched = changes.weights.copy()
        unmatched[probes] += stored.weights
        expired = changes.weighing(unmatched).where(is_expired & (unmatched < 0))
        return self.emit(Changes.together(*self._computed_again(expired), difference))

    def close(self) -> None:
        self._body.close()

    def settle(self) -> None:
        self._failed.handle_remaining()

    def _without_lost(self, held: KeyTimes, port: int, changes: Changes) -> Changes:
        known = super()._without_lost(held, port, changes)
        return changes if self._calls_again else known

    def _may_have_expired(self, changes: Changes) -> Bools:
        if self._held_keys and self._calls_again and self._rejects_rows:
            # A row that came lately and has no result was rejected, though it might pass now.
            return ~self._held_keys.knows(changes.columns)
        return np.full(len(changes), self._lacks_rows and self._calls_again)

    def _computed_again(self, retractions: Changes) -> Iterator[Changes]:
        """Compute the results of retractions. One that fails is taken to have been rejected."""
        if len(retractions):
            for rows in in_batches(retractions.to_batch(self._input_schema)):
                computed, _ = self._body.try_rows(rows, finds_all=True)
                yield Changes.of(computed.batch, weighted=True)
