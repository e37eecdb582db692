"""Reasons for a source to wait although it has rows to read."""

import heapq

from tailrace.worker.operators.base import MAX_BATCH_ROWS

_STEP_SECONDS = 0.05
MAX_ROWS_AHEAD = 2_000_000


class RateLimit:
    """One subtask's share of a table's `rate_limit`."""

    def __init__(self, rows_per_second: float) -> None:
        self._rate = rows_per_second
        self.sharers = 1
        self.ready_at = 0.0

    def allowance(self) -> int:
        if not self._rate:
            return MAX_BATCH_ROWS
        return max(1, int(min(self._rate / self.sharers * _STEP_SECONDS, MAX_BATCH_ROWS)))

    def spend(self, row_count: int, now: float) -> None:
        if self._rate:
            # Time not used is kept for one step only, so a pause is not followed by a burst.
            start = max(self.ready_at, now - _STEP_SECONDS)
            self.ready_at = start + row_count * self.sharers / self._rate


class Lead:
    """Counts the rows read beyond the table's slowest split, which wait in state downstream.

    Rows measure the lead because no span of event time suits every table.
    """

    def __init__(self) -> None:
        self._chunks: list[tuple[int, int]] = []  # A heap of watermarks, with row counts.
        self._row_count = 0

    def record(self, watermark_us: int, row_count: int) -> None:
        heapq.heappush(self._chunks, (watermark_us, row_count))
        self._row_count += row_count

    def is_too_far(self, watermark_us: int, slowest_us: int) -> bool:
        while self._chunks and self._chunks[0][0] <= slowest_us:
            self._row_count -= heapq.heappop(self._chunks)[1]
        return watermark_us > slowest_us and self._row_count > MAX_ROWS_AHEAD
