"""From a reader's chunk to the rows of a source node."""

import time

import duckdb
import numpy as np
import pyarrow as pa

from tailrace.connectors import Chunk
from tailrace.dataflow import duck
from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.schemas import batch_of, schema_from_bytes
from tailrace.dataflow.times import as_microseconds
from tailrace.protos.checkpoint_pb2 import TableCounts
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.event_times import (
    join_text,
    times_as_text,
    without_bad_rows,
    without_unusable_times,
)
from tailrace.worker.expressions import Expressions
from tailrace.worker.operators.base import Rows
from tailrace.worker.origin import Origin
from tailrace.worker.rejects import Rejects


class Admission:
    """Takes out bad data, adds computed columns, and works out each row's watermark."""

    def __init__(self, node: Node, rejects: Rejects, counts: TableCounts) -> None:
        self._spec = node.source
        self._schema = schema_from_bytes(node.schema)
        self._rejects = rejects
        self._counts = counts
        stored = schema_from_bytes(self._spec.table.schema)
        self._required = [name for name in self._spec.columns if not stored.field(name).nullable]
        self._read_names = self._schema.names[: len(self._schema) - len(self._spec.computed)]
        self._computed = Expressions(self._spec.computed, self._read_names)

    def admit(self, chunk: Chunk, watermark_us: int) -> tuple[Rows, int]:
        """The chunk's usable rows, and their split's watermark after them."""
        rows = self._decoded(chunk)
        for name in self._required:
            rows = self._without_nulls(rows, name)
        computed: list[pa.Array] = []
        if self._spec.computed:
            rows, computed = self._compute(rows)
        columns = [*rows.batch.columns, *computed]
        rows = Rows(batch_of(columns, self._schema, rows.batch.num_rows), rows.origin)
        if not self._spec.HasField("event_time"):
            return rows, watermark_us
        return self._with_watermarks(self._without_bad_times(rows), watermark_us)

    def _decoded(self, chunk: Chunk) -> Rows:
        origin = Origin.of_all_records(chunk, self._rejects)
        self._counts.read += len(origin.records)
        if chunk.problems:
            origin.reject_bad(chunk.problems.records, chunk.problems.details)
            origin = origin.take(np.flatnonzero(~origin.is_rejected))
        batch = chunk.batch.rename_columns(self._read_names) if self._read_names else chunk.batch
        return Rows(batch, origin)

    def _without_nulls(self, rows: Rows, name: str) -> Rows:
        column = rows.batch.column(name)
        if not column.null_count:
            return rows
        bad = np.flatnonzero(column.is_null())
        detail = f'column "{name}" is declared NOT NULL, but is missing or NULL'
        return without_bad_rows(rows, bad, pa.repeat(detail, len(bad)))

    def _compute(self, rows: Rows) -> tuple[Rows, list[pa.Array]]:
        try:
            return rows, self._computed.evaluate(rows.batch).columns
        except duckdb.Error as error:
            failure = error
        names = self._schema.names[len(self._read_names) :]
        try:
            for name, sql in zip(names, self._spec.computed, strict=True):
                rows = self._without_failures(rows, name, sql)
            return rows, self._computed.evaluate(rows.batch).columns
        except duckdb.Error:  # TRY catches neither every error nor any in a volatile expression.
            row, reason = self._computed.first_failure(rows.batch, failure)
            assert rows.origin is not None
            culprit = "" if row is None else f"\n  The row: {rows.origin.name_row(row)}"
            raise TailraceError(f"A computed column failed: {reason}{culprit}") from None

    def _without_failures(self, rows: Rows, name: str, sql: str) -> Rows:
        fails = Expressions([f"TRY(({sql}) IS NULL) IS NULL"], self._read_names)
        bad = np.flatnonzero(fails.evaluate(rows.batch).column(0))
        if not len(bad):
            return rows
        detail = f"column {duck.quote_name(name)} cannot be computed as {sql}"
        return without_bad_rows(rows, bad, pa.repeat(detail, len(bad)))

    def _without_bad_times(self, rows: Rows) -> Rows:
        column = self._spec.event_time.column
        rows = without_unusable_times(rows, column, f'column "{column}", the event time,')
        times_us = as_microseconds(rows.batch.column(column))
        now_us = time.time_ns() // 1000
        bad = np.flatnonzero(times_us - now_us > self._spec.event_time.max_future_us)
        if not len(bad):
            return rows
        details = join_text(
            f'column "{column}": the event time ',
            times_as_text(times_us[bad]),
            " is further ahead of the clock than the option max_future allows",
        )
        return without_bad_rows(rows, bad, details)

    def _with_watermarks(self, rows: Rows, watermark_us: int) -> tuple[Rows, int]:
        event_time = self._spec.event_time
        times_us = as_microseconds(rows.batch.column(event_time.column))
        steps = np.maximum.accumulate(np.append(watermark_us, times_us - event_time.delay_us))
        assert rows.origin is not None
        rows.origin.watermarks_before[rows.origin.records] = steps[:-1]
        return rows, int(steps[-1])
