"""Converts the rows that a driver returns to the declared types."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Chunk, Indices, batch_of
from tailrace.connectors.formats.arrays import as_mask, printable, utf8_or_null
from tailrace.connectors.formats.errors import (
    Column,
    assemble,
    error_where,
    first_error,
    unreadable,
)
from tailrace.connectors.formats.values import (
    ParseOptions,
    exceeds_inferred_scale,
    read_values,
    rows_as_text,
)
from tailrace.connectors.sql.database import Row

_PAGE_BYTES = 8 << 20
_FIRST_PAGE_ROWS, _MOST_PAGE_ROWS = 64, 32_768
_ARROW_TYPES = {int: pa.int64(), float: pa.float64(), bytes: pa.binary(), str: pa.string()}


class PageSize:
    """How many rows to ask for next, going by the size of the last."""

    def __init__(self) -> None:
        self.rows = _FIRST_PAGE_ROWS

    def note(self, page: pa.RecordBatch) -> None:
        fitting = _PAGE_BYTES * len(page) // max(page.nbytes, 1)
        self.rows = max(min(fitting, 4 * self.rows, _MOST_PAGE_ROWS), 1)


def as_stored(rows: Sequence[Row], names: Sequence[str]) -> pa.RecordBatch:
    """Turn one or more of a driver's rows into a batch of numbers, text and bytes."""
    return pa.record_batch(list(map(_array_of, zip(*rows, strict=True))), names=list(names))


def _array_of(values: Sequence[Any]) -> pa.Array:
    kinds = set(map(type, values)) - {type(None)} or {bytes}
    if len(kinds) == 1:
        return pa.array(values, _ARROW_TYPES[kinds.pop()])
    # One column of SQLite's can hold every kind.
    spelt = [repr(each) if isinstance(each, int | float) else each for each in values]
    return pa.array(spelt, pa.binary())


def chunk_of(
    stored: pa.RecordBatch,
    schema: pa.Schema,
    parsing: ParseOptions,
    positions: Callable[[Indices], pa.Array],
) -> Chunk:
    """Decode a page as the declared types. `stored` has each column of `schema`, and maybe more."""
    columns = [decode(stored[field.name], field, parsing) for field in schema]
    decoded = assemble(columns, schema, None, np.ones(len(stored), np.bool_))

    def describe(records: Indices) -> tuple[pa.Array, pa.Array]:
        return positions(records), rows_as_text(stored.take(records))

    return Chunk(decoded.batch, describe, decoded.problems)


def empty_chunk(schema: pa.Schema) -> Chunk:
    """An empty chunk, for a poll that has done some work and has no rows yet."""
    nothing, columns = pa.array([], pa.string()), [pa.nulls(0, each.type) for each in schema]
    return Chunk(batch_of(columns, schema, 0), lambda _: (nothing, nothing))


def key_texts(table: str, keys: pa.RecordBatch) -> pa.Array:
    """Name each row by its table and key, for rejects and errors."""
    parts: list[Any] = [f"table {table}"]
    for name, values in zip(keys.schema.names, keys.columns, strict=True):
        parts += [f", {name} = ", _as_text(values).fill_null("NULL")]
    return pc.binary_join_element_wise(*parts, "")


def _as_text(stored: pa.Array) -> pa.Array:
    return printable(stored) if stored.type == pa.binary() else stored.cast(pa.string())


def decode(stored: pa.Array, field: pa.Field, parsing: ParseOptions) -> Column:
    """Decode one column of a page as its declared type."""
    kind = field.type
    if stored.type == kind:
        return Column(stored)
    if kind == pa.binary():
        return Column(stored.cast(pa.string()).cast(kind))
    if stored.type == pa.float64() and kind == pa.string():  # Arrow would write 1.0 as 1.
        stored = pc.replace_substring_regex(stored.cast(kind), r"^(-?\d+)$", r"\1.0")
    text = utf8_or_null(stored) if stored.type == pa.binary() else stored.cast(pa.string())
    values, errors = read_values(text, kind, field.name, parsing)
    if text.null_count > stored.null_count:
        is_garbled = as_mask(text.is_null()) & as_mask(stored.is_valid())
        garbled = error_where(is_garbled, f'column "{field.name}": not valid UTF-8')
        errors = first_error([garbled, errors])
    rounded = unreadable(text, exceeds_inferred_scale(text, field), field.name, kind)
    return Column(values, first_error([errors, rounded]))
