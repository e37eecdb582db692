"""Errors on rows that are about to be retracted.

Between barriers, an updating edge can carry rows that no batch answer has: one count of a ratio
may have arrived, and the other not yet. A row fails the pipeline only if it is there at a barrier.
"""

from collections.abc import Iterator

import pyarrow as pa

from tailrace.dataflow.changelog import Changes
from tailrace.dataflow.errors import RowError
from tailrace.worker.operators.base import Operator, Rows, in_batches


class SecondChance(Operator):
    """Around an operator that keeps no state, and emits nothing for a batch that it fails on."""

    def __init__(self, inner: Operator, schema: pa.Schema) -> None:
        self._inner = inner
        self._schema = schema
        self._held: list[Changes] = []

    @property
    def holds_rows(self) -> bool:
        return bool(self._held)

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        if not self._held:
            try:
                return iter(list(self._inner.on_rows(rows)))
            except RowError:
                if rows.origin:  # Straight from a table of changes, so it is in some answer.
                    raise
        # Later rows wait too, so that no retraction overtakes its row.
        self._held.append(Changes.of(rows.batch, weighted=True))
        if sum(map(len, self._held)) >= 4 * len(self._held[0]):
            self._held = [Changes.together(*self._held).net()]
        return iter(())

    def flush(self, *, is_consistent: bool) -> Iterator[Rows]:
        if not self._held:
            return
        netted, self._held = Changes.together(*self._held).net(), []
        for rows in in_batches(netted.to_batch(self._schema)):
            yield from self._inner.on_rows(rows) if is_consistent else self.on_rows(rows)
