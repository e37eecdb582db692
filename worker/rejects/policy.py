"""Where rows came from, and what becomes of late and bad ones: an error, a reject or a drop."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Chunk, Writer
from tailrace.connectors.formats.value_text import reject_json
from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.kernels.buffers import Int64s
from tailrace.dataflow.secrets import references
from tailrace.dataflow.text import shorten
from tailrace.dataflow.times import BEGINNING
from tailrace.protos.checkpoint_pb2 import TableCounts
from tailrace.protos.plan_pb2 import Source

REJECTS_SCHEMA = pa.schema(
    (name, pa.string()) for name in ("reason", "table", "position", "row", "detail")
)


class Rejects:
    """Applies a source table's `bad_data` policy. Late rows are always kept as rejects."""

    def __init__(self, source: Source, writer: Callable[[], Writer], counts: TableCounts) -> None:
        """`writer` gives the writer of rejects, which most runs never open."""
        self.table = source.table.name
        self._policy = source.bad_data
        self._writer = writer
        self._counts = counts

    def late(self, chunk: Chunk, records: Int64s, details: pa.Array) -> None:
        self._keep("late", chunk, records, details)
        self._counts.late += len(records)

    def failed(self, chunk: Chunk, records: Int64s, details: pa.Array) -> None:
        """Keep records as bad data, whatever the policy."""
        self._keep("bad_data", chunk, records, details)
        self._counts.bad_rejected += len(records)

    def bad(self, chunk: Chunk, records: Int64s, details: pa.Array) -> None:
        if self._policy == Source.DROP:
            self._counts.bad_dropped += len(records)
        elif self._policy == Source.REJECT:
            self.failed(chunk, records, details)
        else:
            positions, rows = chunk.describe(records[:1])
            raise TailraceError(
                f"Bad data in table {self.table}, at {positions[0]}: {shorten(str(details[0]))}\n"
                f"  The row: {shorten(str(rows[0]))}\n"
                "  Fix it and run again, or give the table bad_data = 'reject' to set such "
                "rows aside."
            )

    def _keep(self, reason: str, chunk: Chunk, records: Int64s, details: pa.Array) -> None:
        positions, rows = chunk.describe(records)
        positions, details = _redacted(positions), _redacted(details)
        labels = [pa.repeat(label, len(records)) for label in (reason, self.table)]
        self._writer().write(pa.record_batch([*labels, positions, rows, details], REJECTS_SCHEMA))


def derived_rejects(
    table: str, reason: str, rows: pa.RecordBatch, details: pa.Array
) -> pa.RecordBatch:
    """Format as rejects the rows that an operator or a sink refused. They have no position."""
    labels = [pa.repeat(label, rows.num_rows) for label in (reason, table, "")]
    return pa.record_batch([*labels, reject_json(rows), _redacted(details)], REJECTS_SCHEMA)


def _redacted(texts: pa.Array) -> pa.Array:
    for value, reference in references.substitutions():
        texts = pc.replace_substring(texts, value, reference)
    return texts


def fail_for(table: str, rows: pa.RecordBatch, details: pa.Array) -> NoReturn:
    """Fail the pipeline over the first of some rows that a sink refused."""
    raise TailraceError(
        f"Table {table} cannot take a row: {shorten(str(details[0]))}\n"
        f"  The row: {show_row(rows)}\n"
        "  Fix the cause and run again, or give the table bad_data = 'reject' to set such "
        "rows aside."
    )


def show_row(rows: pa.RecordBatch, row: int = 0) -> str:
    """One row as shortened JSON, for an error message."""
    return shorten(reject_json(rows.slice(row, 1))[0].as_py())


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
