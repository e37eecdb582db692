"""What a query can name, and what it knows about time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from sqlglot import exp

from tailrace.compiler.bind.expressions.window_parts import WindowParts
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations import Relation, renamed
from tailrace.compiler.relations.processing_time import is_processing_time
from tailrace.compiler.scalars import Column, Scalar
from tailrace.compiler.syntax.nodes import start_of
from tailrace.compiler.syntax.statement_types import Name
from tailrace.dataflow.kernels.rows import Order
from tailrace.dataflow.times import FOREVER

MemberPath = tuple[Column | None, tuple[str, ...]]
"""A struct column, and the names in lower case that lead to one of its members."""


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
class Clock:
    """Which times the watermark follows, besides the bounds of windows."""

    lags: Mapping[Column, int] = field(default_factory=dict)
    """How far each may be behind the watermark, in rows yet to come."""
    default: Column | None = None
    """The column for a window that names none."""
    any_column: bool = False
    """The input ends, so a window on any other time can close then."""
    is_derived: bool = False
    """The rows are a step's results. A window on any other time is an aggregate like any other."""
    arrival: Column | None = None
    """What PROCTIME() stands for, while the rows come straight from one table."""
    members: Mapping[MemberPath, Column] = field(default_factory=dict)
    """The columns that stand for event times inside structs."""


@dataclass(frozen=True)
class Correlation:
    """A subquery is worked out for each distinct combination of the outer values that it uses."""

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
    clock: Clock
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
        """As `... AS table (columns)` shows it."""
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
        return next((parts for parts in self.windows if value in parts), None)

    def is_processing_time(self, value: Scalar | None) -> bool:
        """Whether it is PROCTIME(), under any name and after any joins."""
        return value is not None and is_processing_time(self.relation, value)

    def lag_of(self, time: Scalar | None) -> int | None:
        """How far a time may be behind the watermark. None if no watermark makes it final."""
        if time is None or self.relation.updating:
            return None
        lag_us = self.clock.lags.get(time.column) if time.column else None
        if parts := self.window_of(time):
            lag_us = parts.lag_of(time)
        return FOREVER if lag_us is None and self.clock.any_column else lag_us

    def after(self, relation: Relation, time: Scalar | None = None, lag_us: int = 0) -> "Scope":
        """The same names, for the results of a step that holds rows back.

        The watermark then follows only the `time` that the step goes by, at this lag.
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
        default = self.clock.default if self.clock.default in relation.columns else None
        members = {p: time for p, time in self.clock.members.items() if time in relation.columns}
        clock = Clock(lags, default, relation.bounded, is_derived=True, members=members)
        return replace(self, relation=relation, clock=clock, window=None, earlier_windows=windows)

    def renamed(self, tag: str, *, may_be_missing: bool = False) -> "Scope":
        """With columns of its own, for one side of a join. An outer join may leave them NULL."""
        relation, copies = renamed(self.relation, tag)
        values = {column: copy.value for column, copy in copies.items()}
        windows = tuple(parts.renamed(copies, may_be_missing) for parts in self.windows)
        structs = {old.struct: new.struct for old, new in zip(self.windows, windows, strict=True)}
        fields = tuple(
            replace(each, value=structs.get(each.value) or each.value.inline(values))
            for each in self.fields
        )
        lags = {copies[time]: lag for time, lag in self.clock.lags.items() if time in copies}
        default = self.clock.default and copies.get(self.clock.default)
        arrival = self.clock.arrival and copies.get(self.clock.arrival)
        members = {
            (copies.get(struct), names): copies[time]
            for (struct, names), time in self.clock.members.items()
            if struct in copies and time in copies
        }
        clock = replace(self.clock, lags=lags, default=default, arrival=arrival, members=members)
        return Scope(relation, fields, clock, earlier_windows=windows)


def clock_among(tables: Sequence[Scope]) -> Clock:
    """The first table's, for an expression that may name the others' columns too."""
    members = {path: time for table in tables for path, time in table.clock.members.items()}
    return replace(tables[0].clock, members=members)


def aliased_as(scope: Scope, node: exp.Expr) -> Scope:
    alias = node.args.get("alias")
    if not alias:
        return scope
    for column in alias.columns:
        if not isinstance(column, exp.Identifier):
            raise SqlError("Only names belong here.", start_of(column), "Use CAST for a type.")
    return scope.aliased(alias.name, [Name(each.name, start_of(each)) for each in alias.columns])
