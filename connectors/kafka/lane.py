"""One partition's records that have been fetched but not yet read."""

from collections import deque
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.connectors import Indices

_CHUNK_BYTES = 32 << 20


class Piece(NamedTuple):
    offsets: Indices
    columns: dict[str, pa.Array]
    size: int
    """The bytes that it keeps in memory. A part of it keeps them all."""

    def part(self, rows: slice, size: int) -> "Piece":
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Piece(self.offsets[rows], columns, size)


class Lane:
    def __init__(self, partition: int, offset: int, end: int | None, is_unread: bool) -> None:
        self.partition = partition
        self.end = end
        self.fetched = offset
        """Every record before this offset has been read, or is held here."""
        self.row_count = self.byte_count = 0
        self.is_assigned = False
        self.has_all_readable = False
        """Whether the last fetch got to the partition's end, or to an open transaction."""
        self.gap: int | None = None
        """The first offset that held no record, since this was last cleared."""
        self._is_unread = is_unread
        self._pieces: deque[Piece] = deque()

    @property
    def offset(self) -> int:
        """The next to read. It passes over compacted gaps and transaction markers."""
        return int(self._pieces[0].offsets[0]) if self._pieces else self.fetched

    @property
    def is_complete(self) -> bool:
        return self.end is not None and self.fetched >= self.end

    def add(self, piece: Piece) -> None:
        if self._is_unread:
            self.skip_to(int(piece.offsets[0]))
        self._is_unread = False
        if piece.offsets[-1] - self.fetched >= len(piece.offsets):
            expected = np.arange(self.fetched, self.fetched + len(piece.offsets))
            self._note_gap(int(expected[np.argmax(piece.offsets != expected)]))
        self.skip_to(int(piece.offsets[-1]) + 1)
        self.has_all_readable = False
        if self.is_complete:
            piece = piece.part(slice(np.searchsorted(piece.offsets, self.fetched)), piece.size)
        if len(piece.offsets):
            self._pieces.append(piece)
            self.row_count += len(piece.offsets)
            self.byte_count += piece.size

    def pass_to(self, offset: int) -> None:
        """Hear that the offsets before this one hold no more records."""
        if offset > self.fetched and not self._is_unread:
            self._note_gap(self.fetched)
        self.skip_to(offset)

    def _note_gap(self, offset: int) -> None:
        if self.gap is None and (self.end is None or offset < self.end):
            self.gap = offset

    def skip_to(self, offset: int) -> None:
        self.fetched = max(self.fetched, offset if self.end is None else min(offset, self.end))

    def take(self, limit: int) -> pa.RecordBatch:
        """The first records: their `partition` and `offset`, and the pieces' columns."""
        taken, bytes_before = [], self.byte_count
        while self._pieces and limit and bytes_before - self.byte_count < _CHUNK_BYTES:
            piece = self._pieces.popleft()
            if len(piece.offsets) > limit:
                self._pieces.appendleft(piece.part(slice(limit, None), piece.size))
                piece = piece.part(slice(limit), 0)
            taken.append(piece)
            limit -= len(piece.offsets)
            self.row_count -= len(piece.offsets)
            self.byte_count -= piece.size
        columns = {n: pa.concat_arrays([p.columns[n] for p in taken]) for n in taken[0].columns}
        offsets = np.concatenate([piece.offsets for piece in taken])
        partitions = np.full(len(offsets), self.partition, np.int32)
        return pa.record_batch({"partition": partitions, "offset": offsets, **columns})
