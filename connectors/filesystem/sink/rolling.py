"""When a file that may span checkpoints ends."""

import math
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import pyarrow as pa

from tailrace.connectors.filesystem.sink.options import FileSinkOptions

# Flink's. They bound how long rows stay unseen, and how much one commit copies.
_DEFAULT_FILE_SIZE = 128 << 20
_DEFAULT_INTERVAL = timedelta(minutes=30)

# Aim a little past the size, or a file would end in ever smaller row groups.
_AIM = 1.03
# Bytes of file for each byte of Arrow data: a first guess, and the least that is believed.
_FIRST_EXPANSION, _LEAST_EXPANSION = 16.0, 1 / 32


@dataclass(frozen=True)
class RollingPolicy:
    file_size: int
    interval: timedelta
    inactivity_interval: timedelta

    @classmethod
    def of(cls, options: FileSinkOptions) -> Self | None:
        """None if files end at every checkpoint."""
        size, interval, silence = options.file_size, options.interval, options.inactivity_interval
        if not (size or interval or silence):
            return None
        return cls(
            size or _DEFAULT_FILE_SIZE, interval or _DEFAULT_INTERVAL, silence or timedelta.max
        )

    def is_due(self, size: int, age_seconds: float, silent_seconds: float) -> bool:
        return (
            size >= self.file_size
            or age_seconds >= self.interval.total_seconds()
            or silent_seconds >= self.inactivity_interval.total_seconds()
        )


class Gauge:
    """Guesses how many rows fill a file. An encoder must be flushed to tell what they came to."""

    def __init__(self) -> None:
        self._expansion = _FIRST_EXPANSION
        self._unmeasured_bytes = 0.0
        self._piece_size = 0

    def restart(self) -> None:
        """For another piece."""
        self._piece_size = 0

    def take(self, rows: pa.RecordBatch, measured_size: int, limit: int) -> int:
        """How many rows like these to write before measuring, which may be more than there are."""
        room = (limit * _AIM - measured_size) / self._expansion - self._unmeasured_bytes
        row_bytes = max(rows.nbytes, 1) / rows.num_rows
        count = min(max(math.ceil(room / row_bytes), 1), rows.num_rows + 1)
        self._unmeasured_bytes += rows[:count].nbytes
        return int(count)

    def measure(self, piece_size: int) -> int:
        """Learn from the size of the flushed piece, and return what it has grown by."""
        growth, self._piece_size = piece_size - self._piece_size, piece_size
        if self._unmeasured_bytes:
            self._expansion = max(growth / self._unmeasured_bytes, _LEAST_EXPANSION)
            self._unmeasured_bytes = 0
        return growth
