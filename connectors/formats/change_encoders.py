"""Encoders for changelogs, whose batches end in a weight. A weight of n is written as n lines."""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Indices, Table
from tailrace.connectors.formats import value_text
from tailrace.connectors.formats.arrays import concat_text, spread
from tailrace.connectors.formats.encoders import Encoder, Piece, joined_bytes, rows_per_slice
from tailrace.dataflow.kernels import rows as kernels

_SIGN = pa.field("op", pa.string())
_NO_ROW = -1
_MAX_SLICE_LINES = 65_536


class _Events(NamedTuple):
    """For each event, the numbers of its old and new rows, and how often it happens."""

    before: Indices
    after: Indices
    counts: Indices


class DebeziumEncoder(Encoder):
    """Writes a Debezium event on each line. Every row of an append-only table is a create."""

    def __init__(self, table: Table, columns: Collection[str] | None = None) -> None:
        super().__init__(table.schema)
        self._table = table
        members = value_text.column_references(table.schema)
        self._object_sql = value_text.json_object_sql(
            each for each in members if columns is None or each[1].name in columns
        )

    def encode(self, batch: pa.RecordBatch) -> Iterator[Piece]:
        return (joined_bytes(lines) for lines, _ in self.events(batch, ending="\n"))

    def events(self, batch: pa.RecordBatch, ending: str = "") -> Iterator[tuple[pa.Array, Indices]]:
        """Slices of events, with the number of each one's new row, or else of its old one."""
        rows, weights = _rows_and_weights(batch, self._table)
        events = _events(rows, weights, self._table)
        for chosen in _repeated(events.counts, rows):
            before, after = events.before[chosen], events.after[chosen]
            both = np.append(before, after)
            present = np.flatnonzero(both != _NO_ROW)
            [objects] = value_text.select([self._object_sql], rows.take(both[present]))
            texts = spread(objects, present, len(both)).fill_null("null")
            old, new = texts[: len(chosen)], texts[len(chosen) :]
            op = pc.if_else(before == _NO_ROW, "c", pc.if_else(after == _NO_ROW, "d", "u"))
            parts = ('{"before":', old, ',"after":', new, ',"op":"', op, '"}' + ending)
            yield concat_text(*parts), np.where(after == _NO_ROW, before, after)


class SignedEncoder(Encoder):
    """Writes rows in another format, each led by + if it is inserted and - if it is retracted."""

    def __init__(self, table: Table, make_encoder: Callable[[pa.Schema], Encoder]) -> None:
        super().__init__(table.schema)
        self._table = table
        self._encoder = make_encoder(table.schema.insert(0, _SIGN))

    def begin(self) -> bytes:
        return self._encoder.begin()

    def encode(self, batch: pa.RecordBatch) -> Iterator[Piece]:
        rows, weights = _rows_and_weights(batch, self._table)
        signed = rows.add_column(0, _SIGN, pc.if_else(weights > 0, "+", "-"))
        order = np.arange(len(weights))
        if self._table.primary_key:  # A key's old row goes before its new one comes.
            order = np.argsort(weights > 0, kind="stable")
        for chosen in _repeated(np.abs(weights[order]), rows):
            yield from self._encoder.encode(signed.take(order[chosen]))

    def end(self) -> bytes:
        return self._encoder.end()


def _rows_and_weights(batch: pa.RecordBatch, table: Table) -> tuple[pa.RecordBatch, Indices]:
    if not table.changes:
        return batch, np.ones(batch.num_rows, np.int64)
    last = batch.num_columns - 1
    return batch.remove_column(last), np.asarray(batch.column(last))


def _events(rows: pa.RecordBatch, weights: Indices, table: Table) -> _Events:
    numbers, inserts, counts = np.arange(len(weights)), weights > 0, np.abs(weights)
    before, after = np.where(inserts, _NO_ROW, numbers), np.where(inserts, numbers, _NO_ROW)
    if not table.primary_key or inserts.all():
        return _Events(before, after, counts)
    key = [rows.column(table.schema.get_field_index(name)) for name in table.primary_key]
    keys = kernels.group(key, len(weights))
    old = keys.reduce(np.maximum, before, _NO_ROW)
    new = keys.reduce(np.maximum, after, _NO_ROW)
    is_update = (old != _NO_ROW) & (new != _NO_ROW)
    old, new = old[is_update], new[is_update]
    counts[old] -= 1
    counts[new] -= 1
    # Deletes, updates, then creates: a key's old row goes before its new one comes.
    return _Events(
        np.concatenate([before[~inserts], old, before[inserts]]),
        np.concatenate([after[~inserts], new, after[inserts]]),
        np.concatenate([counts[~inserts], np.ones_like(old), counts[inserts]]),
    )


def _repeated(counts: Indices, rows: pa.RecordBatch) -> Iterator[Indices]:
    """Each index as often as its count, in slices that stay small however large a count is."""
    ends, total = np.cumsum(counts), int(counts.sum())
    step = min(rows_per_slice(rows), _MAX_SLICE_LINES)
    for start in range(0, total, step):
        yield np.searchsorted(ends, np.arange(start, min(start + step, total)), side="right")
