"""Spreads a table's reading over time, to keep to its `rate_limit`."""

from tailrace.worker.operators.base import MAX_BATCH_ROWS

_ROUND_SECONDS = 0.05


class RateLimit:
    """One subtask's share of a table's `rate_limit`."""

    def __init__(self, rows_per_second: float) -> None:
        self._rate = rows_per_second
        self.sharers = 1
        self.ready_at = 0.0

    def allowance(self) -> int:
        if not self._rate:
            return MAX_BATCH_ROWS
        return max(1, int(min(self._rate / self.sharers * _ROUND_SECONDS, MAX_BATCH_ROWS)))

    def spend(self, row_count: int, now: float) -> None:
        if self._rate:
            # Time not used is kept for one round only, so a pause is not followed by a burst.
            start = max(self.ready_at, now - _ROUND_SECONDS)
            self.ready_at = start + row_count * self.sharers / self._rate
