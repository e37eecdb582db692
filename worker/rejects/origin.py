"""Where rows came from, so that a reject or an error can name them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tailrace.connectors import Chunk
from tailrace.dataflow.kernels.buffers import Int64s
from tailrace.dataflow.text import shorten
from tailrace.dataflow.times import BEGINNING
from tailrace.worker.rejects.policy import Rejects


@dataclass(frozen=True)
class Origin:
    """The records of one chunk that are behind the rows of a batch."""

    chunk: Chunk
    rejects: Rejects
    records: Int64s
    """For each row, its record's number in the chunk."""
    watermarks_before: Int64s
    """For each record of the chunk, its split's watermark as of the record before it."""
    is_rejected: npt.NDArray[np.bool_]
    """For each record of the chunk. Shared, so a record that two queries refuse counts once."""

    @classmethod
    def of_all_records(cls, chunk: Chunk, rejects: Rejects) -> "Origin":
        count = chunk.record_count
        records = np.arange(count, dtype=np.int64)
        return cls(chunk, rejects, records, np.full(count, BEGINNING), np.zeros(count, np.bool_))

    def take(self, rows: Int64s) -> "Origin":
        return replace(self, records=self.records[rows])

    def watermarks(self) -> Int64s:
        return self.watermarks_before[self.records]

    def reject_late(self, rows: Int64s, details: pa.Array) -> None:
        self._reject(self.rejects.late, rows, details)

    def reject_bad(self, rows: Int64s, details: pa.Array) -> None:
        self._reject(self.rejects.bad, rows, details)

    def reject_failed(self, rows: Int64s, details: pa.Array) -> None:
        self._reject(self.rejects.failed, rows, details)

    def name_row(self, row: int) -> str:
        positions, texts = self.chunk.describe(self.records[row : row + 1])
        return f"table {self.rejects.table}, at {positions[0]}: {shorten(str(texts[0]))}"

    def _reject(
        self, report: Callable[[Chunk, Int64s, pa.Array], None], rows: Int64s, details: pa.Array
    ) -> None:
        records, first = np.unique(self.records[rows], return_index=True)
        is_new = ~self.is_rejected[records]
        self.is_rejected[records] = True
        if is_new.any():
            report(self.chunk, records[is_new], details.take(first[is_new]))
