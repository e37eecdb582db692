"""Finds declared columns among the names that the data gives, and warns of those it lacks.

A column that records lack reads as NULL, which can hide a misspelt name.
"""

import logging
from collections.abc import Iterator, Sequence
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats.arrays import evaluate
from tailrace.connectors.formats.errors import FormatError
from tailrace.connectors.formats.values.nested import pointer_to
from tailrace.dataflow.kernels.duck import quote_text
from tailrace.dataflow.text import suggest


@lru_cache(4096)
def fold(name: str) -> str:
    """A name as it is compared with others: in lower case, and with single spaces."""
    return " ".join(name.split()).casefold()


def locate(name: str, available: Sequence[str]) -> int:
    """The place of the column so spelt, or else of the one that differs only in case or spaces."""
    places = [place for place, other in enumerate(available) if other == name] or [
        place for place, other in enumerate(available) if fold(other) == fold(name)
    ]
    if not places:
        raise FormatError(f'it has no column "{name}". {suggest(name, available, "columns")}')
    if len(places) > 1:
        raise FormatError(f'it has {len(places)} columns that could be "{name}"')
    return places[0]


logger = logging.getLogger(__name__)

_KEYS_OFFERED = 50


def note_missing(name: str, available: Sequence[str], declared: Sequence[str]) -> None:
    """Warn that records lack a column, if they have an unclaimed key that it may stand for."""
    claimed = set(map(fold, declared))
    if others := [key[:80] for key in available if fold(key) not in claimed][:_KEYS_OFFERED]:
        advice = suggest(name.rpartition(".")[2], others, "keys without a column")
        warn_once(f'Records have no "{name}", so that column is NULL for them. {advice}')


@lru_cache(1024)
def warn_once(message: str) -> None:
    """Log a warning, unless this process has lately logged the same one."""
    logger.warning("%s", message)


class KeyWatch:
    """Looks for each column's key in the first batch of JSON objects that could hold it."""

    def __init__(self, schema: pa.Schema) -> None:
        self._declared = schema.names
        self._judged: set[str] = set()

    def look(self, objects: pa.Array, rows: pa.RecordBatch) -> None:
        if rows.num_rows:
            columns = dict(zip(rows.schema.names, rows.columns, strict=True))
            for path, siblings in self._empty(columns, (), self._declared):
                keys = _keys_at(objects, pointer_to(*path[:-1]))
                if fold(path[-1]) not in map(fold, keys):
                    note_missing(".".join(path), keys, siblings)

    def _empty(
        self, columns: dict[str, pa.Array], above: tuple[str, ...], declared: Sequence[str]
    ) -> Iterator[tuple[tuple[str, ...], Sequence[str]]]:
        for name, values in columns.items():
            path, is_empty = (*above, name), values.null_count == len(values)
            if (key := ".".join(path)) not in self._judged:
                self._judged.add(key)
                if is_empty:
                    yield path, declared
            if pa.types.is_struct(values.type) and not is_empty:
                members = dict(zip(values.type.names, values.flatten(), strict=True))
                yield from self._empty(members, path, values.type.names)


def _keys_at(objects: pa.Array, pointer: str) -> list[str]:
    sql = f"json_keys(try_cast(value AS JSON), {quote_text(pointer or '$')})"
    keys: list[str] = pc.unique(evaluate(sql, objects).flatten())[:10_000].to_pylist()
    return keys
