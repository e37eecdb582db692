"""When merging large layers is worth the copying.

A merge makes seeks cheaper, and frees the rows that add up. A table that gains neither, such as
the busy side of a join, lets more layers gather.
"""

from collections.abc import Sequence

from tailrace.worker.state.limits import Limits
from tailrace.worker.state.run import Run

# Looking for one key in one layer takes about as long as merging this much.
_BYTES_PER_PROBE = 32
_WORTHWHILE_SHRINKAGE = 0.75


class MergePolicy:
    """Shared by the buckets of a table."""

    def __init__(self, limits: Limits, *, adds_up: bool) -> None:
        self._limits = limits
        self._last_merge_shrank = adds_up
        self.probe_count = 0

    @property
    def pace(self) -> float:
        """Bytes to merge for each one added. Above 1, a merge ends before its tier fills again."""
        return 2.0 if self._last_merge_shrank else 1.25

    def is_due(self, tier: Sequence[Sequence[Run]], probes_since_merge: int) -> bool:
        """For some layers of a similar size."""
        fanout = self._limits.fanout
        if len(tier) < fanout:
            return False
        runs = [run for layer in tier for run in layer]
        return (
            len(tier) >= fanout**2
            or self._last_merge_shrank
            or sum(map(len, runs)) < len(tier) * self._limits.buffer_rows
            or sum(run.size_bytes for run in runs)
            < probes_since_merge * len(tier) * _BYTES_PER_PROBE
        )

    def note_merge(self, rows_before: int, rows_after: int) -> None:
        if rows_before >= self._limits.fanout * self._limits.buffer_rows:
            self._last_merge_shrank = rows_after < _WORTHWHILE_SHRINKAGE * rows_before
