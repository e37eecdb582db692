"""Changes that failed and must not be computed again, kept until a barrier shows which remain."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tailrace.dataflow.changes.changelog import WEIGHT, Changes
from tailrace.dataflow.kernels import rows
from tailrace.dataflow.kernels.buffers import as_bools
from tailrace.worker.operators.base import Context, Rows
from tailrace.worker.operators.fallible import refuse_changes
from tailrace.worker.rejects.failed_rows import Failed


class FailedChanges:
    """Holds changes that failed until a barrier, in case they are retracted first."""

    def __init__(self, names: Sequence[str], context: Context) -> None:
        """`names` are those of the rows' columns, for rejects and errors."""
        self._names = [*names, WEIGHT.name]
        self._context = context
        self._held: list[Changes] = []
        """Each row ends in what went wrong."""

    def add(self, changes: Changes, details: pa.Array | None = None) -> None:
        """The retractions of rows that were refused earlier need no details."""
        if len(changes):
            details = pa.nulls(len(changes), pa.string()) if details is None else details
            self._held.append(Changes([*changes.columns, details], changes.weights))

    def net_with(self, changes: Changes) -> Changes:
        """Net changes with each other and with those held. Rows known to fail stay held."""
        if not self._held:
            return changes.net()
        self.add(changes)
        netted = self._take_netted()
        is_failing = as_bools(netted.columns[-1].is_valid()) & (netted.weights > 0)
        self._held = [netted.where(is_failing)] if is_failing.any() else []
        return Changes(netted.columns[:-1], netted.weights).where(~is_failing)

    def refuse_remaining(self) -> None:
        if self._held:
            netted = self._take_netted()
            batch = pa.record_batch([*netted.columns[:-1], netted.weights], self._names)
            failed = Failed(np.arange(len(netted)), netted.columns[-1])
            refuse_changes(Rows(batch), failed, self._context)

    def _take_netted(self) -> Changes:
        """Retractions come first, and equal rows have the details of the first."""
        held, self._held = Changes.together(*self._held), []
        groups = rows.group_wide(held.columns[:-1], len(held))
        firsts = groups.reduce(np.minimum, np.arange(len(held)), len(held))
        totals = groups.reduce(np.add, held.weights, 0)
        kept = np.concatenate([np.flatnonzero(totals < 0), np.flatnonzero(totals > 0)])
        return Changes(held.take(firsts[kept]).columns, totals[kept])
