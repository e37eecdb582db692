"""RANK and DENSE_RANK for keys whose winners are many, because they tie."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Int64s, column_of, take
from tailrace.protos import plan_pb2 as pb
from tailrace.worker.operators.batching import Keyed
from tailrace.worker.operators.rank.ranker import Ranker
from tailrace.worker.state.seek import Bound
from tailrace.worker.state.table import StateTable

# A key has large ties if this many more rows win than the limit.
LARGE_TIE_ROWS = 256
_LOSES = 0


class LargeTies:
    """Ranks a key's ties, not its rows. It reads a whole tie only if that tie's rank changes."""

    def __init__(
        self, plan: pb.TopN, table: StateTable, ranker: Ranker, *, keeps_losers: bool
    ) -> None:
        self._plan, self._table, self._ranker = plan, table, ranker
        self._keeps_losers = keeps_losers
        self._ordered = slice(plan.key_count, plan.key_count + len(plan.orders))

    @property
    def depth(self) -> int:
        """How many of a key's rows to read at a time."""
        return self._plan.limit + LARGE_TIE_ROWS

    def apply(self, changes: Changes) -> Changes:
        """Update the table, and return the changes to the result."""
        keyed = Keyed(changes, self._plan.key_count)
        before, ranks_before = self._winners(keyed.keys, keyed.groups.count)
        self._table.add(changes)
        after, ranks_after = self._winners(keyed.keys, keyed.groups.count)

        parts = before, after, changes
        named = Changes.together(
            *(Changes(p.columns[: self._ordered.stop], p.weights) for p in parts)
        )
        ties = kernels.group(named.columns, len(named))
        of_before, of_after, of_changes = np.split(
            ties.labels, np.cumsum([len(before), len(after)])
        )
        old, new = np.full((2, ties.count), _LOSES)
        old[of_before], new[of_after] = ranks_before, ranks_after

        moved = np.flatnonzero(old != new)
        values = named.take(ties.members()[moved]).columns
        tie = Bound(values[self._ordered])
        keys = values[: self._plan.key_count]
        probes, batch = self._table.seek(keys, len(moved), lower=tie, upper=tie)
        rows, of_rows = Changes.of(batch, weighted=True), moved[probes]
        if not self._keeps_losers:
            self._table.add(-rows.where(new[of_rows] == _LOSES))
            self._table.add(-changes.where(np.maximum(old, new)[of_changes] == _LOSES))
        # A tie that has moved had the rows that it has now, less the changes.
        return Changes.together(
            self._ranked(changes, old[of_changes]),
            self._ranked(-rows, old[of_rows]),
            self._ranked(rows, new[of_rows]),
        ).net()

    def _ranked(self, rows: Changes, ranks: Int64s) -> Changes:
        shown = [column_of(ranks, pa.int64())] * self._plan.shows_rank
        return Changes([*rows.columns, *shown], rows.weights).where(ranks != _LOSES)

    def _winners(self, keys: Sequence[pa.Array], count: int) -> tuple[Changes, Int64s]:
        """Some rows of each winning tie, and their ranks. Those are all 1 if they are not shown."""
        limit, unsure, lower = self._plan.limit, np.arange(count), None
        passed, parts, all_ranks = np.zeros(count, np.int64), [], []
        while len(unsure):
            sought = [take(key, unsure) for key in keys]
            probes, batch = self._table.seek(sought, len(unsure), lower=lower, limit=self.depth)
            rows = Changes.of(batch, weighted=True)
            ranks, _ = self._ranker.rank(probes, rows.columns, np.arange(len(rows)), rows.weights)
            ranks += passed[probes]
            parts.append(rows.where(ranks <= limit))
            all_ranks.append(ranks[ranks <= limit])
            # Under RANK, no tie after so many rows can win. Under DENSE_RANK, skip to the next.
            sizes = np.bincount(probes, minlength=len(unsure))
            lasts = (np.cumsum(sizes) - 1)[sizes == self.depth]
            lasts = lasts[(ranks[lasts] < limit) & (self._plan.ranking == pb.TopN.DENSE_RANK)]
            lower = Bound(rows.take(lasts).columns[self._ordered], inclusive=False)
            unsure, passed = unsure[probes[lasts]], ranks[lasts]
        ranks = np.concatenate(all_ranks)
        return Changes.together(*parts), ranks if self._plan.shows_rank else np.ones_like(ranks)
