"""A DuckDB query that is planned once, and then maps one small batch after another.

Planning takes ten times as long as a few hundred rows do, and DuckDB plans each execution anew. So
this query never ends: its input is a stream to which the batches are added.
"""

from collections import deque
from collections.abc import Iterator

import duckdb
import pyarrow as pa

# DuckDB hands results over in whole units, and reads a unit or two ahead.
_UNIT_ROWS, _MOST_FILLERS = 256, 64


class _Feed:
    """The batches that were added, and rows of NULL whenever DuckDB wants more than those."""

    def __init__(self, schema: pa.Schema) -> None:
        self.row_count = 0
        self._schema = pa.schema([field.with_nullable(True) for field in schema])
        nulls = [pa.nulls(_UNIT_ROWS, field.type) for field in schema]
        self._filler = pa.record_batch(nulls, schema=self._schema)
        self._waiting: deque[pa.RecordBatch] = deque()

    def add(self, rows: pa.RecordBatch) -> None:
        self._waiting.append(pa.RecordBatch.from_arrays(rows.columns, schema=self._schema))
        self.row_count += rows.num_rows

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self._schema, self._batches()).__arrow_c_stream__()

    def _batches(self) -> Iterator[pa.RecordBatch]:
        filler_count = 0
        while self._waiting or filler_count < _MOST_FILLERS:
            if self._waiting:
                filler_count = 0
                yield self._waiting.popleft()
            else:
                filler_count += 1
                self.row_count += _UNIT_ROWS
                yield self._filler
        raise OSError("The query does not give a row for each row.")


class OpenQuery:
    """`sql` must give one row for each of `input`, in order. An error ends the query."""

    def __init__(self, cursor: duckdb.DuckDBPyConnection, sql: str, schema: pa.Schema) -> None:
        self._feed = _Feed(schema)
        cursor.execute("SET SESSION max_streaming_buffer_size = '1B'").fetchall()
        self._results = cursor.register("input", self._feed).sql(sql).to_arrow_reader(_UNIT_ROWS)
        self._row_count = 0

    def map(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Takes at least one row. Results are matched to it by their places in the stream."""
        start = self._feed.row_count
        self._feed.add(rows)
        end, parts = start + rows.num_rows, []
        while self._row_count < end:
            results = self._results.read_next_batch()
            first, self._row_count = self._row_count, self._row_count + results.num_rows
            if self._row_count > start:
                parts.append(results[max(start - first, 0) : end - first])
        # A copy, so that the results keep no rows of NULL in memory.
        return pa.concat_batches(parts)
