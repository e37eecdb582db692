"""Applies a table's `bad_data` policy, and writes late and bad rows to the rejects."""

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Chunk, Writer
from tailrace.connectors.formats.value_text import reject_json
from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.kernels.buffers import Int64s
from tailrace.dataflow.secrets import references
from tailrace.dataflow.text import shorten
from tailrace.protos.checkpoint_pb2 import TableCounts
from tailrace.protos.plan_pb2 import Source

REJECTS_SCHEMA = pa.schema(
    (name, pa.string()) for name in ("reason", "table", "position", "row", "detail")
)


class Rejects:
    """Applies a table's `bad_data` policy. Late rows are always kept."""

    def __init__(self, source: Source, writer: Writer, counts: TableCounts) -> None:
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
                "  Mend it and run again, or give the table bad_data = 'reject' to set such "
                "rows aside."
            )

    def _keep(self, reason: str, chunk: Chunk, records: Int64s, details: pa.Array) -> None:
        positions, rows = chunk.describe(records)
        positions, details = _redacted(positions), _redacted(details)
        labels = [pa.repeat(label, len(records)) for label in (reason, self.table)]
        self._writer.write(pa.record_batch([*labels, positions, rows, details], REJECTS_SCHEMA))


def keep_derived(
    writer: Writer, counts: TableCounts, reason: str, rows: pa.RecordBatch, details: pa.Array
) -> None:
    """Keep rows that an operator computed or a sink refused, under its name."""
    writer.write(derived_rejects(counts.table, reason, rows, details))
    if reason == "late":
        counts.late += rows.num_rows
    else:
        counts.bad_rejected += rows.num_rows


def derived_rejects(
    table: str, reason: str, rows: pa.RecordBatch, details: pa.Array
) -> pa.RecordBatch:
    labels = [pa.repeat(label, rows.num_rows) for label in (reason, table, "")]
    return pa.record_batch([*labels, reject_json(rows), _redacted(details)], REJECTS_SCHEMA)


def _redacted(texts: pa.Array) -> pa.Array:
    for value, reference in references.substitutions():
        texts = pc.replace_substring(texts, value, reference)
    return texts
