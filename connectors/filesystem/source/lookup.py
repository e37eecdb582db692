"""A table of files held in memory for a lookup join, and read again when they change."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.connectors import (
    WEIGHT,
    Chunk,
    IndexedRows,
    Lookup,
    RetryableError,
    Revisions,
    Source,
    Table,
    TailraceError,
)
from tailrace.connectors.filesystem.files import FileSet
from tailrace.connectors.filesystem.listing import UNSETTLED, Status
from tailrace.connectors.formats.errors import FormatError
from tailrace.connectors.formats.replay import replay

_POLL_RECORDS = 65_536


class FileLookup(Lookup):
    """Answers a lookup join from all the table's rows, which it reloads when the files change."""

    def __init__(
        self,
        new_source: Callable[[], Source[Any]],
        files: FileSet,
        refresh_interval: timedelta,
        key_columns: Sequence[str],
        columns: Sequence[str],
    ) -> None:
        self._new_source = new_source
        self._files = files
        self._refresh_seconds = refresh_interval.total_seconds()
        self._key_columns, self._columns = key_columns, columns
        self._rows: IndexedRows | None = None
        self._listing: Mapping[str, Status] = {}
        self._next_check = 0.0

    def fetch(self, keys: pa.RecordBatch) -> pa.RecordBatch:
        if self._rows is None or time.monotonic() >= self._next_check:
            listing = self._files.list()
            is_settled = all(status.stamp != UNSETTLED for status in listing.values())
            if self._rows is None or listing != self._listing or not is_settled:
                self._rows, self._listing = self._load(listing), listing
            self._next_check = time.monotonic() + self._refresh_seconds
        return self._rows.fetch(keys)

    def close(self) -> None:
        self._rows = None

    def _load(self, listing: Mapping[str, Status]) -> IndexedRows:
        try:
            rows = _read_rows(self._new_source(), [*self._key_columns, *self._columns])
        except TailraceError as error:
            if self._files.list() != listing:  # It may have been caught half written.
                raise RetryableError(str(error)) from error
            raise
        return IndexedRows(rows, self._key_columns, self._columns)


def _read_rows(source: Source[Any], wanted: Sequence[str]) -> pa.RecordBatch:
    table = source.table
    names = list(dict.fromkeys([*wanted, *table.primary_key]))
    fields = [table.schema.field(name) for name in names] + [WEIGHT] * source.emits_changes
    batches = [pa.RecordBatch.from_pylist([], pa.schema(fields))]
    revisions = [Revisions.plain(0).array]
    for chunk in _chunks(source, names):
        _refuse_bad_rows(chunk, table, names)
        batches.append(chunk.batch)
        revisions += [chunk.revisions.array] if chunk.revisions else []
    rows = pa.concat_batches(batches)
    if not source.emits_changes:
        return rows
    try:
        return replay(rows, table.primary_key, Revisions(pa.concat_arrays(revisions)))
    except FormatError as error:
        raise TailraceError(f"Bad data in the lookup table {table.name}: {error}.") from None


def _chunks(source: Source[Any], names: Sequence[str]) -> Iterator[Chunk]:
    for split in source.splits(None):
        with contextlib.closing(source.open(split, names, ())) as reader:
            while isinstance(chunk := reader.poll(_POLL_RECORDS), Chunk):
                yield chunk


def _refuse_bad_rows(chunk: Chunk, table: Table, names: Sequence[str]) -> None:
    """Raise for a bad row, whatever `bad_data` says: a skipped one would look like no match."""
    if chunk.problems:
        raise _bad_row(chunk, table, chunk.problems.records[0], str(chunk.problems.details[0]))
    for name in names:
        is_key = name in table.primary_key
        if is_key or not table.schema.field(name).nullable:
            is_bad = np.asarray(chunk.batch[name].is_null())
            if chunk.row_records and not is_key:
                is_bad = is_bad & (np.asarray(chunk.batch[WEIGHT.name]) > 0)
            if chunk.revisions:
                is_bad = is_bad & ~chunk.revisions.leave_out(name)
            if is_bad.any():
                row = int(is_bad.argmax())
                record = chunk.row_records.numbers[row] if chunk.row_records else row
                rule = "is in the PRIMARY KEY" if is_key else "is declared NOT NULL"
                raise _bad_row(
                    chunk, table, record, f'column "{name}" {rule}, but is missing or NULL'
                )


def _bad_row(chunk: Chunk, table: Table, record: int, detail: str) -> TailraceError:
    positions, _ = chunk.describe(np.array([record]))
    return TailraceError(
        f"Bad data in the lookup table {table.name}, at {positions[0]}: {detail}\n"
        "  Fix the row and run again. bad_data does not apply to a lookup table."
    )
