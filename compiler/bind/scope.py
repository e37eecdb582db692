"""What a query can name, and what it knows about time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from tailrace.compiler.errors import Mistake
from tailrace.compiler.relations import Relation, Windowing
from tailrace.compiler.scalars import Column, Scalar, cast, combine
from tailrace.compiler.syntax.statements import Name
from tailrace.compiler.types import TIMESTAMP


@dataclass(frozen=True)
class Field:
    name: str
    value: Scalar
    """A column. Only a bare NULL and the parts of a window are left to compute when used."""
    at: int = 0
    table: str = ""


@dataclass(frozen=True)
class Clock:
    """Which columns a window may be on."""

    event_times: frozenset[Column] = frozenset()
    """The watermark follows these."""
    default: Column | None = None
    """The column for a window that names none."""
    any_column: bool = False
    """Windows close only at the end of input, so any time will do."""
    closed: bool = False
    """The rows come out of a window aggregate."""

    def allows(self, column: Column | None) -> bool:
        return self.any_column or column in self.event_times


@dataclass(frozen=True)
class WindowParts:
    """The window that rows have been put in, as the values that a query can ask for."""

    windowing: Windowing

    def _shown(self, bound: Scalar) -> Scalar:
        return cast(bound, self.windowing.time.type)

    @cached_property
    def start(self) -> Scalar:
        return self._shown(self.windowing.start.value)

    @cached_property
    def end(self) -> Scalar:
        return self._shown(self.windowing.end.value)

    @cached_property
    def time(self) -> Scalar:
        end = self.windowing.end.value
        return self._shown(combine(f"{end.template} - to_milliseconds(1)", TIMESTAMP, end))

    @cached_property
    def struct(self) -> Scalar:
        template = f"{{'start': {self.start.template}, 'end': {self.end.template}}}"
        kind = pa.struct([("start", self.start.type), ("end", self.end.type)])
        return combine(template, kind, self.start, self.end)

    def __contains__(self, value: object) -> bool:
        return value in (self.start, self.end, self.time, self.struct)


@dataclass(frozen=True)
class Scope:
    relation: Relation
    """It may have more columns than `fields` shows."""
    fields: tuple[Field, ...]
    clock: Clock
    window: WindowParts | None = None

    @cached_property
    def _by_name(self) -> dict[str, list[Field]]:
        by_name: dict[str, list[Field]] = {}
        for field in self.fields:
            by_name.setdefault(field.name.lower(), []).append(field)
        return by_name

    @cached_property
    def tables(self) -> set[str]:
        return {field.table.lower() for field in self.fields if field.table}

    def find(self, name: str, at: int, table: str = "") -> Field | None:
        found = [
            field
            for field in self._by_name.get(name.lower(), [])
            if table.lower() in ("", field.table.lower())
        ]
        if len({field.value for field in found}) > 1:
            raise Mistake(
                f"More than one column is called '{name}'.",
                at,
                "Give them different names with AS.",
            )
        return found[0] if found else None

    def aliased(self, table: str, columns: Sequence[Name] = ()) -> "Scope":
        """As `... AS table (columns)` shows it."""
        if len(columns) > len(self.fields):
            raise Mistake(
                f"'{table}' names {len(columns)} columns, but has only {len(self.fields)}.",
                columns[len(self.fields)].at,
                "Remove the extra names.",
            )
        names = [name.text for name in columns] + [
            each.name for each in self.fields[len(columns) :]
        ]
        renamed = zip(self.fields, names, strict=True)
        return replace(self, fields=tuple(replace(f, name=n, table=table) for f, n in renamed))

    def name_of(self, column: Column) -> str:
        return next((each.name for each in self.fields if each.value.column == column), column.name)
