"""One partition's records that have been fetched but not yet read."""

from collections import deque

import numpy as np
import pyarrow as pa

_CHUNK_BYTES = 32 << 20


class Lane:
    def __init__(self, partition: int, offset: int, end: int | None) -> None:
        self.partition = partition
        self.end = end
        self.fetched = offset
        """Every record before this offset has been read, or is held here."""
        self.row_count = self.byte_count = 0
        self.is_assigned = False
        self.has_all_readable = False
        """Whether the last fetch got to the partition's end, or to an open transaction."""
        self._pieces: deque[tuple[pa.RecordBatch, int]] = deque()

    @property
    def offset(self) -> int:
        """The next to read. It passes over compacted gaps and transaction markers."""
        return int(self._pieces[0][0]["offset"][0].as_py()) if self._pieces else self.fetched

    @property
    def is_complete(self) -> bool:
        return self.end is not None and self.fetched >= self.end

    def add(self, records: pa.RecordBatch) -> None:
        offsets = np.asarray(records["offset"])
        count = len(offsets) if self.end is None else int(np.searchsorted(offsets, self.end))
        if count:
            size = records.get_total_buffer_size()
            self._pieces.append((records[:count], size))
            self.row_count += count
            self.byte_count += size
        self.pass_to(int(offsets[-1]) + 1)
        self.has_all_readable = False

    def pass_to(self, offset: int) -> None:
        self.fetched = max(self.fetched, offset if self.end is None else min(offset, self.end))

    def take(self, limit: int) -> pa.RecordBatch:
        taken, bytes_before = [], self.byte_count
        while self._pieces and limit and bytes_before - self.byte_count < _CHUNK_BYTES:
            piece, size = self._pieces.popleft()
            taken.append(piece[:limit])
            if len(piece) > limit:
                self._pieces.appendleft((piece[limit:], size))
            else:
                self.byte_count -= size
            limit -= len(taken[-1])
            self.row_count -= len(taken[-1])
        return pa.concat_batches(taken)
