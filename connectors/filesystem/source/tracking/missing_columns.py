"""Checks the columns that a file lacks, and those that it has beyond an inferred table's."""

import contextlib
import difflib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TypeVar

import pyarrow as pa

from tailrace.connectors import TailraceError
from tailrace.connectors.filesystem.files import FileSet
from tailrace.connectors.filesystem.listing import Status
from tailrace.connectors.formats.errors import FormatError
from tailrace.connectors.formats.sampling import (
    UNSEEN_ADVICE,
    USED_WHOLE,
    has_mark,
    is_settled,
    wants_every_column,
)
from tailrace.connectors.formats.values import fold, locate, warn_once

ItemT = TypeVar("ItemT")
ReadNames = Callable[[str, Status], Sequence[str]]
"""From a file's name and status to the names of its columns."""

_HEADERS_READ = {True: 1000, False: 50}
"""By whether the files are local."""
_LIKENESS = 0.8


class MissingColumns:
    """Decides whether a file may lack a column. It may if another file of the table has it."""

    def __init__(self, files: FileSet, declared: Iterable[str], *, allows_any: bool) -> None:
        self._files = files
        self._declared = set(map(fold, declared))
        self._allows_any = allows_any
        self._headers: dict[str, frozenset[str]] = {}
        """For each column, the names in a file that has it."""

    def check(self, missing: Collection[str], available: Sequence[str], read: ReadNames) -> None:
        """Raise unless a file with the `available` columns may lack the `missing` ones."""
        if self._allows_any or not missing:
            return
        names = frozenset(map(fold, available))
        others = self._other_headers(read)
        for column in missing:
            while fold(column) not in self._headers and (header := next(others, None)) is not None:
                self._headers = dict.fromkeys(header & self._declared, header) | self._headers
            header = self._headers.get(fold(column))
            strangers = names - self._declared - (header or names)
            is_renamed = difflib.get_close_matches(fold(column), strangers, 1, _LIKENESS)
            if header is None or is_renamed or names.isdisjoint(self._declared):
                try:
                    locate(column, available)
                except FormatError as error:
                    advice = "To read it as NULL, set allow_missing_columns = 'true'"
                    raise FormatError(f"{error} {advice}") from None

    def _other_headers(self, read: ReadNames) -> Iterator[frozenset[str]]:
        for name, status in reversed(spread_over(list(self._files.list().items()), self._files)):
            with contextlib.suppress(TailraceError, FormatError):  # Its own reader reports it.
                yield frozenset(map(fold, read(name, status)))


def refuse_unseen(stored: pa.Schema, table: pa.Schema, columns: Sequence[str]) -> None:
    """Raise if a file has more than an inferred table, and reading these would show it."""
    wanted = {fold(name) for name in columns if has_mark(table.field(name), USED_WHOLE)}
    shown = [each for each in stored if fold(each.name) in wanted] if wanted else []
    if wants_every_column(table, columns):
        if not is_settled(table):
            shown = list(stored)
        elif new := next(_unseen_members(pa.struct(stored), pa.struct(table)), None):
            warn_once(f'Left out: the column "{new}" {UNSEEN_ADVICE}.')
    if unseen := next(_unseen_members(pa.struct(shown), pa.struct(table)), None):
        raise FormatError(f'its column "{unseen}" {UNSEEN_ADVICE}')


def _unseen_members(stored: pa.DataType, known: pa.DataType) -> Iterator[str]:
    if pa.types.is_struct(stored) and pa.types.is_struct(known):
        types = {fold(field.name): field.type for field in known}
        for field in stored:
            if fold(field.name) in types:
                inner = _unseen_members(field.type, types[fold(field.name)])
                yield from (f"{field.name}.{name}" for name in inner)
            elif not pa.types.is_null(field.type):
                yield field.name
    elif stored.num_fields == known.num_fields == 1:  # Lists or maps.
        yield from _unseen_members(stored.field(0).type, known.field(0).type)


def column_paths(fields: Iterable[pa.Field], prefix: str = "") -> dict[str, str]:
    """The dotted name of each column and struct member, with that of what holds it."""
    paths = {}
    for field in fields:
        paths[name := prefix + field.name] = prefix[:-1]
        kind = field.type
        while not pa.types.is_struct(kind) and kind.num_fields == 1:
            kind = kind.item_type if pa.types.is_map(kind) else kind.value_type
        if pa.types.is_struct(kind):
            paths |= column_paths(kind, f"{name}.")
    return paths


def spread_over(items: Sequence[ItemT], files: FileSet) -> Sequence[ItemT]:
    """An evenly spaced sample of the items, the last included, whose headers are worth reading."""
    step = len(items) // _HEADERS_READ[files.is_local] + 1
    return items[::-step][::-1]
