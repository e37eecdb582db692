"""Keeps one row for each primary key of a sink, like Flink's SinkUpsertMaterializer."""

import math
import time
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tailrace.dataflow import times
from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.errors import RowError
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Int64s
from tailrace.dataflow.plan.queries import sources_behind
from tailrace.protos import plan_pb2 as pb
from tailrace.worker.operators.base import MAX_BATCH_ROWS, Context, Rows
from tailrace.worker.operators.batching import Keyed
from tailrace.worker.operators.rank.top_n import TopN
from tailrace.worker.rejects.policy import show_row

# A checkpoint can fall inside a transaction that moves a key from one row to another.
PATIENCE_SECONDS = 30.0


class SinkKey(TopN):
    """Nets a sink's changes by its key, which the compiler could not prove to be the query's.

    Which of several rows came last would depend on timing, so a key that keeps several is an error.
    While a source has a backlog, the rows that resolve it may still be unread.
    """

    def __init__(self, node: pb.Node, context: Context) -> None:
        super().__init__(node, context)
        self._depth = 2
        self._is_restored = True
        behind = sources_behind(context.plan, node)
        self._runs_end = context.is_scheduled or all(
            each.source.bounded for each in context.plan.nodes if each.source.state_name in behind
        )
        # Rows of the keys that have had several: since the time `_watched_at`, and of the others.
        self._watched: list[Changes] = []
        self._noted: list[Changes] = []
        self._watched_at = -math.inf

    def flush(self, *, is_consistent: bool) -> Iterator[Rows]:
        if self._is_restored:
            self._watch_restored()
        yield from super().flush(is_consistent=is_consistent)

    def settle(self) -> None:
        self._watched, self._noted = map(self._still_several, (self._watched, self._noted))
        if not self._watched:
            self._watched, self._noted, self._watched_at = self._noted, [], time.monotonic()

    def on_caught_up(self) -> None:
        if self._watched and time.monotonic() - self._watched_at > PATIENCE_SECONDS:
            raise self._error()

    def on_watermark(self, time_us: int) -> Iterator[Rows]:
        if time_us == times.END and self._watched:
            raise self._error()
        return super().on_watermark(time_us)

    def _watch_restored(self) -> None:
        """A run that ends may be too short to wait, so there the wait began in the run before."""
        self._is_restored = False
        for batch in self._table.in_parts(MAX_BATCH_ROWS):
            rows = Changes.of(batch, weighted=True)
            keys = rows.columns[: self._plan.key_count]
            self._watched += _several(np.cumsum(kernels.changes(keys, len(rows))), rows)
        self._watched_at = -math.inf if self._runs_end else time.monotonic()

    def _read(self, keys: Sequence[pa.Array], count: int) -> tuple[Int64s, Changes]:
        owners, rows = super()._read(keys, count)
        self._noted += _several(owners, rows)
        return owners, rows

    def _still_several(self, parts: list[Changes]) -> list[Changes]:
        if not parts:
            return []
        keyed = Keyed(Changes.together(*parts), self._plan.key_count)
        return _several(*super()._read(keyed.keys, keyed.groups.count))

    def _error(self) -> RowError:
        rows = self._watched[0].to_batch(self._schema).select(self._schema.names[:-1])
        key = ", ".join(self._schema.names[: self._plan.key_count])
        return RowError(
            f"The table {self._plan.sink} has the PRIMARY KEY ({key}), but its query gives several "
            f"rows for one key:\n  {show_row(rows, 0)}\n  {show_row(rows, 1)}\n"
            "  Say which row to keep, as with QUALIFY row_number() OVER (PARTITION BY "
            f"{key} ORDER BY a_time DESC) = 1. Or aggregate them, or add to the key what tells "
            "them apart."
        )


def _several(owners: Int64s, rows: Changes) -> list[Changes]:
    """The rows of the keys that have more than one, if there are any."""
    is_there = rows.weights > 0
    counts = np.bincount(owners, is_there)
    found = rows.where(is_there & (counts[owners] > 1))
    return [found] if len(found) else []
