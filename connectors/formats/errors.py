"""Decoded values and their errors.

A decoder does not raise for a bad value. Beside each column it keeps `RowErrors`: a text array with
a reason for each bad row, and NULL for the others. `assemble` then separates the rows.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Chunk, Indices, Problems, Revisions, RowRecords, batch_of
from tailrace.connectors.formats.arrays import Mask, as_mask, concat_text, only, spread
from tailrace.connectors.formats.sampling import INFERRED, has_mark
from tailrace.dataflow.kernels import duck

RowErrors: TypeAlias = "pa.Array | None"
"""None when no row is bad."""


NOT_UTF8 = "not valid UTF-8"
_VALUE_LENGTH_SHOWN = 80


class FormatError(Exception):
    """An error in a whole file or schema, and not in one row. The caller adds the file's name."""


class Column(NamedTuple):
    """The decoded values of one column, and the errors of the rows that could not be decoded."""

    values: pa.Array
    errors: RowErrors = None


@dataclass(frozen=True)
class Changes:
    """What change events say of each row, besides its values."""

    row_records: RowRecords
    weights: pa.Array
    metadata: Mapping[str, pa.Array]
    revisions: Revisions
    in_snapshot: Mask

    def added_to(self, chunk: Chunk) -> Chunk:
        """The chunk of these rows, with their revisions and the records that are in a snapshot."""
        assert chunk.row_records is not None
        in_snapshot = np.zeros(chunk.record_count, np.bool_)
        in_snapshot[chunk.row_records.numbers[self.in_snapshot]] = True
        return replace(chunk, revisions=self.revisions, in_snapshot=in_snapshot)


@dataclass(frozen=True)
class Decoded:
    """What a decoder returns: the good rows, the bad records, and where each came from."""

    batch: pa.RecordBatch
    problems: Problems | None
    records: Indices
    """For each good or bad record, its place in the input. Blank ones are neither.

    A place is repeated where a line or message held several records.
    """
    changes: Changes | None = None
    row_records: RowRecords | None = None
    """Where a record that is no change can hold several rows."""
    texts: "pa.Array | None" = None
    """The text of each of `records`, where that is only a part of its line or message."""

    def records_of_rows(self) -> Indices:
        """For each row of `batch`, the place in the input of the record that gave it."""
        if row_records := self.changes.row_records if self.changes else self.row_records:
            return self.records[row_records.numbers]
        return np.delete(self.records, self.problems.records) if self.problems else self.records


def error_where(bad: Mask, reason: str) -> RowErrors:
    """Errors with this reason in the rows where `bad` is true."""
    return pc.if_else(bad, reason, pa.scalar(None, pa.string())) if bad.any() else None


def first_error(candidates: Iterable[RowErrors]) -> RowErrors:
    """Merge errors of the same rows. Each row keeps the first that it has."""
    found = [errors for errors in candidates if errors is not None]
    return pc.coalesce(*found) if found else None


def problems_of(errors: RowErrors) -> Problems | None:
    """The same errors in the form that a chunk carries: only the bad rows, by number."""
    if errors is None or errors.null_count == len(errors):
        return None
    return Problems(np.flatnonzero(as_mask(errors.is_valid())), errors.drop_null())


def first_problems(candidates: Iterable[Problems | None]) -> Problems | None:
    """Merge the problems found in the same records. Each record keeps the first that it has."""
    if not (found := list(filter(None, candidates))):
        return None
    records, firsts = np.unique(np.concatenate([each.records for each in found]), return_index=True)
    return Problems(records, pa.concat_arrays([each.details for each in found]).take(firsts))


def errors_of_parents(item_errors: RowErrors, parents: Indices, length: int) -> RowErrors:
    """Give each list or record the error of its first bad item."""
    if item_errors is None:
        return None
    items = np.flatnonzero(as_mask(item_errors.is_valid()))
    rows, firsts = np.unique(parents[items], return_index=True)
    return spread(item_errors.take(items[firsts]), rows, length)


def unreadable(
    text: pa.Array, bad: Mask, name: str, target: pa.DataType, advice: RowErrors = None
) -> RowErrors:
    """Errors that name the column, value and type in each bad row."""
    rows = np.flatnonzero(bad)
    if not len(rows):
        return None
    values = text.take(rows)
    shown = pc.utf8_slice_codeunits(values, 0, _VALUE_LENGTH_SHOWN)
    shown = pc.if_else(pc.equal(shown, values), shown, concat_text(shown, "..."))
    ending = "" if advice is None else concat_text("; ", advice.take(rows)).fill_null("")
    start, middle = f'column "{name}": cannot read "', f'" as {type_name(target)}'
    return spread(concat_text(start, shown, middle, ending), rows, len(text))


def assemble(
    columns: Sequence[Column], schema: pa.Schema, record_errors: RowErrors, present: Mask
) -> Decoded:
    """Separate the good rows from the bad, and leave out those that are not `present`."""
    column_errors = map(with_inference_advice, columns, schema)
    errors = first_error([record_errors, *column_errors])
    records = np.flatnonzero(present)
    good, problems = present, None
    if errors is not None and (bad := as_mask(errors.is_valid()) & present).any():
        good = present & ~bad
        problems = Problems(np.flatnonzero(bad[records]), only(errors, bad).drop_null())
    arrays = [column.values for column in columns]
    if not good.all():
        arrays = [values.filter(good) for values in arrays]
    return Decoded(batch_of(arrays, schema, int(np.count_nonzero(good))), problems, records)


def with_inference_advice(column: Column, field: pa.Field) -> RowErrors:
    """The column's errors, which for an inferred column also say to declare it."""
    if column.errors is None or not has_mark(field, INFERRED):
        return column.errors
    advice = " (the type was inferred from a sample; declare the table's columns to choose another)"
    return concat_text(column.errors, advice)


@cache
def type_name(target: pa.DataType) -> str:
    """The SQL name of a type, for messages."""
    return duck.type_name(target)
