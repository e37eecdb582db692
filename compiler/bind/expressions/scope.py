"""Defines `Scope`: the rows of a query so far, with their names, windows and time attributes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import pyarrow as pa
from sqlglot import exp

from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations.base import Relation
from tailrace.compiler.relations.processing_time import is_processing_time
from tailrace.compiler.relations.stateless import renamed
from tailrace.compiler.relations.windows import Windowing
from tailrace.compiler.scalars import Column, Scalar, cast, combine
from tailrace.compiler.scalars.types import TIMESTAMP
from tailrace.compiler.syntax.ast import Name
from tailrace.compiler.syntax.nodes import start_of
from tailrace.dataflow.kernels.rows import Order
from tailrace.dataflow.times import DAY_US, FOREVER

MemberPath = tuple[Column | None, tuple[str, ...]]
"""A struct column, and the names in lower case that lead to one of its members."""


@dataclass(frozen=True)
class WindowParts:
    """The start, end and time of the window that a query's rows are in."""

    TIME_BEFORE_END_US: ClassVar = 1000

    windowing: Windowing
    lag_us: int | None
    """How far the end may be behind the watermark. None if the watermark says nothing of it."""
    may_be_missing: bool = False
    at: int = field(default=0, compare=False)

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
        if self.may_be_missing:
            template = f"CASE WHEN {self.end.operand} IS NOT NULL THEN {template} END"
        kind = pa.struct([("start", self.start.type), ("end", self.end.type)])
        return combine(template, kind, self.start, self.end)

    @property
    def bounds(self) -> tuple[Column, Column]:
        return self.windowing.end, self.windowing.start

    def __contains__(self, value: object) -> bool:
        return value in (self.start, self.end, self.time, self.struct)

    def is_identified_by(self, values: Collection[Scalar | None]) -> bool:
        """Whether rows that agree in these values are in the same window."""
        window, partition = self.windowing.window, self.windowing.partition
        has_start, has_end = self.start in values, self.end in values or self.time in values
        if self.struct in values or (has_start and has_end):
            return True
        if window.cumulates:
            return has_end
        if window.zone and not window.tumbles and 0 < window.slide_us < DAY_US:
            return False  # Bounds that the clocks skip fall on one instant.
        return (has_start or has_end) and all(key.value in values for key in partition or ())

    def lag_of(self, part: Scalar) -> int | None:
        """How far the window's start, end or time may be behind the watermark."""
        if self.lag_us is None or self.lag_us == FOREVER:
            return self.lag_us
        if part != self.start:
            return self.lag_us + self._least_before_end_us(part)
        longest_us = self.windowing.window.longest_us
        return None if longest_us is None else self.lag_us + longest_us

    def lagging(self, part: Scalar, lag_us: int) -> "WindowParts":
        """The same window, given how far one of its parts may be behind the watermark."""
        return replace(self, lag_us=lag_us - self._least_before_end_us(part))

    def renamed(self, copies: Mapping[Column, Column], may_be_missing: bool) -> "WindowParts":
        start, end = (copies.get(each, each) for each in (self.windowing.start, self.windowing.end))
        partition = tuple(copies.get(key, key) for key in self.windowing.partition or ())
        windowing = replace(self.windowing, start=start, end=end, partition=partition)
        return WindowParts(windowing, self.lag_us, self.may_be_missing or may_be_missing)

    def _least_before_end_us(self, part: Scalar) -> int:
        window = self.windowing.window
        shortest_us = window.size_us if window.is_even else 1
        return {self.start: shortest_us, self.time: self.TIME_BEFORE_END_US}.get(part, 0)


@dataclass(frozen=True)
class Field:
    """A name that a query can use, and the value that it stands for."""

    name: str
    value: Scalar
    """Mostly a column. A bare NULL and the parts of a window are left to compute when used."""
    at: int = 0
    table: str = ""
    needs_table: bool = False
    """Only `table.name` finds it, as for the second copy of a column in USING."""
    is_outer: bool = False
    """It belongs to the query around this one, whose names come second."""


@dataclass(frozen=True)
class TimeAttributes:
    """The time columns that the watermark follows, besides the bounds of windows."""

    lags: Mapping[Column, int] = field(default_factory=dict)
    """How far each may be behind the watermark, in rows yet to come."""
    default: Column | None = None
    """The column for a window that names none."""
    any_column: bool = False
    """The input ends, so a window on any other time can close then."""
    is_derived: bool = False
    """The rows come from a stateful operator. A window on any other time is then updating."""
    arrival: Column | None = None
    """What PROCTIME() stands for, while the rows come straight from one table."""
    members: Mapping[MemberPath, Column] = field(default_factory=dict)
    """The columns that stand for event times inside structs."""


@dataclass(frozen=True)
class Correlation:
    """The outer values that a correlated subquery uses. It is computed for each combination."""

    combinations: Relation
    outer_columns: Mapping[Column, Column]
    """For each column of the combinations, the outer query's."""


@dataclass(frozen=True)
class Ordering:
    """The ORDER BY of a query."""

    keys: tuple[tuple[Column, Order], ...]
    at: int
    is_limited: bool


@dataclass(frozen=True)
class Scope:
    """A relation, with the names and times that the next clause can use."""

    relation: Relation
    """It may have more columns than `fields` shows."""
    fields: tuple[Field, ...]
    times: TimeAttributes
    window: WindowParts | None = None
    """The window that the rows were put in, if only filters and projections have followed."""
    earlier_windows: tuple[WindowParts, ...] = ()
    correlation: Correlation | None = None
    ordering: Ordering | None = None

    @cached_property
    def _by_name(self) -> dict[str, list[Field]]:
        by_name: dict[str, list[Field]] = {}
        for each in self.fields:
            by_name.setdefault(each.name.lower(), []).append(each)
        return by_name

    @cached_property
    def tables(self) -> set[str]:
        return {each.table.lower() for each in self.fields if each.table}

    @property
    def windows(self) -> tuple[WindowParts, ...]:
        return (self.window, *self.earlier_windows) if self.window else self.earlier_windows

    @property
    def correlated(self) -> tuple[Column, ...]:
        """The columns that every group, partition and DISTINCT must also be divided by."""
        return tuple(self.correlation.outer_columns) if self.correlation else ()

    def find(self, name: str, at: int, table: str = "") -> Field | None:
        """The field that a name refers to, or None. Refuses an ambiguous name."""
        found = [
            each
            for each in self._by_name.get(name.lower(), [])
            if (each.table.lower() == table.lower() if table else not each.needs_table)
        ]
        found = [each for each in found if not each.is_outer] or found
        if len({each.value for each in found}) > 1:
            tables = list(dict.fromkeys(each.table for each in found))
            raise SqlError(
                f"More than one column is called '{name}'.",
                at,
                f"Write {' or '.join(f'{each}.{name}' for each in tables)}."
                if len(tables) > 1 and all(tables)
                else "Give them different names with AS.",
            )
        return found[0] if found else None

    def aliased(self, table: str, columns: Sequence[Name] = ()) -> "Scope":
        """The scope under the names of `... AS table (columns)`."""
        shown = [each for each in self.fields if not each.needs_table]
        if len(columns) > len(shown):
            raise SqlError(
                f"'{table}' names {len(columns)} columns, but has only {len(shown)}.",
                columns[len(shown)].at,
                "Remove the extra names.",
            )
        names = [name.text for name in columns] + [each.name for each in shown[len(columns) :]]
        pairs = zip(shown, names, strict=True)
        return replace(self, fields=tuple(replace(f, name=n, table=table) for f, n in pairs))

    def window_of(self, value: Scalar | None) -> WindowParts | None:
        """The window whose start, end, time or struct this value is."""
        return next((parts for parts in self.windows if value in parts), None)

    def is_processing_time(self, value: Scalar | None) -> bool:
        """Whether a value is PROCTIME(), under any name and after any joins."""
        return value is not None and is_processing_time(self.relation, value)

    def lag_of(self, time: Scalar | None) -> int | None:
        """How far a time may be behind the watermark. None if no watermark makes it final."""
        if time is None or self.relation.updating:
            return None
        lag_us = self.times.lags.get(time.column) if time.column else None
        if parts := self.window_of(time):
            lag_us = parts.lag_of(time)
        return FOREVER if lag_us is None and self.times.any_column else lag_us

    def after(self, relation: Relation, time: Scalar | None = None, lag_us: int = 0) -> "Scope":
        """The same names over the result of a stateful operator.

        The watermark then follows only the `time` that the operator waits for, at this lag.
        """
        followed = self.window_of(time)
        is_followed = time is not None and self.lag_of(time) not in (None, FOREVER)
        windows = tuple(
            parts.lagging(time, lag_us)
            if time and is_followed and parts is followed
            else replace(parts, lag_us=None)
            for parts in self.windows
        )
        lags = (
            {time.column: lag_us} if time and time.column and is_followed and not followed else {}
        )
        default = self.times.default if self.times.default in relation.columns else None
        members = {p: time for p, time in self.times.members.items() if time in relation.columns}
        times = TimeAttributes(lags, default, relation.bounded, is_derived=True, members=members)
        return replace(self, relation=relation, times=times, window=None, earlier_windows=windows)

    def renamed(self, tag: str, *, may_be_missing: bool = False) -> "Scope":
        """The scope with columns of its own, as one side of a join. An outer join may pad them."""
        relation, copies = renamed(self.relation, tag)
        values = {column: copy.value for column, copy in copies.items()}
        windows = tuple(parts.renamed(copies, may_be_missing) for parts in self.windows)
        structs = {old.struct: new.struct for old, new in zip(self.windows, windows, strict=True)}
        fields = tuple(
            replace(each, value=structs.get(each.value) or each.value.inline(values))
            for each in self.fields
        )
        lags = {copies[time]: lag for time, lag in self.times.lags.items() if time in copies}
        default = self.times.default and copies.get(self.times.default)
        arrival = self.times.arrival and copies.get(self.times.arrival)
        members = {
            (copies.get(struct), names): copies[time]
            for (struct, names), time in self.times.members.items()
            if struct in copies and time in copies
        }
        times = replace(self.times, lags=lags, default=default, arrival=arrival, members=members)
        return Scope(relation, fields, times, earlier_windows=windows)


def times_among(tables: Sequence[Scope]) -> TimeAttributes:
    """The first table's time attributes, with the event times inside the others' structs."""
    members = {path: time for table in tables for path, time in table.times.members.items()}
    return replace(tables[0].times, members=members)


def aliased_as(scope: Scope, node: exp.Expr) -> Scope:
    """Apply the alias of a table or subquery, if it has one."""
    alias = node.args.get("alias")
    if not alias:
        return scope
    for column in alias.columns:
        if not isinstance(column, exp.Identifier):
            raise SqlError("An alias lists only names.", start_of(column), "Use CAST for a type.")
    return scope.aliased(alias.name, [Name(each.name, start_of(each)) for each in alias.columns])
