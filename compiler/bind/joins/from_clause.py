"""Joins the tables of a FROM clause in order, and applies each part of WHERE as early as it can."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from tailrace.compiler.bind.expressions.filters import conjuncts, filtered
from tailrace.compiler.bind.expressions.names import bound, columns_read, is_volatile, resolve
from tailrace.compiler.bind.expressions.scope import Field, Scope, WindowParts, times_among
from tailrace.compiler.bind.expressions.typing import to_scalar
from tailrace.compiler.bind.joins.join import LEFT_ONLY, PADS_LEFT, PADS_RIGHT, join
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations.joins import JoinKind
from tailrace.compiler.scalars import digest
from tailrace.compiler.syntax.nodes import other_parts, start_of

_KINDS: dict[str, JoinKind] = {"LEFT": "left", "RIGHT": "right", "FULL": "full"}
_KINDS |= {"SEMI": "semi", "ANTI": "anti"}


@dataclass(frozen=True)
class FromTable:
    """A table of a FROM clause, and how it is joined to those before it."""

    table: Scope
    written: exp.Expr | None = None
    """The JOIN. None for the first table, and for a cross join that the script does not spell."""

    @property
    def kind(self) -> JoinKind:
        return join_kind(self.written) if self.written else "inner"


def join_kind(written: exp.Expr) -> JoinKind:
    """The kind of a written JOIN. Refuses the forms that are not supported."""
    for name, at in other_parts(written, ("this", "side", "kind", "on", "using", "method")):
        raise SqlError(f"{name.upper()} is not supported in a join.", at, "Leave it out.")
    method, side, kind = (written.text(name).upper() for name in ("method", "side", "kind"))
    if method not in ("", "NATURAL", "ASOF") or (side == "RIGHT" and kind in ("SEMI", "ANTI")):
        raise SqlError(
            f"{method or f'{side} {kind}'} JOIN is not supported.",
            start_of(written),
            "Write a join with ON, and pick among its rows with ROW_NUMBER.",
        )
    return _KINDS.get(kind) or _KINDS.get(side, "inner")


def join_all(steps: Sequence[FromTable], where: Sequence[exp.Expr]) -> tuple[Scope, list[exp.Expr]]:
    """Join the tables. Returns their rows, and the parts of WHERE that are still to be tested."""
    if len(steps) == 1:
        return steps[0].table, list(where)
    tables = _apart(steps)
    first = replace(tables[0], times=times_among(tables), window=None)
    fields, conditions = tables[0].fields, [list[exp.Expr]()]
    for step, table in zip(steps[1:], tables[1:], strict=True):
        left = replace(first, fields=fields, earlier_windows=_windows(tables))
        fields, on = resolve_join(step.written, left, table)
        conditions.append(on)

    names = replace(first, fields=fields, earlier_windows=_windows(tables))
    # No test may come before a join that pads the rows that it would take out.
    last_padding = max((n for n, step in enumerate(steps) if step.kind in PADS_LEFT), default=0)
    pending, later = [], []
    for written in where:
        resolved = None
        with contextlib.suppress(SqlError):  # It may use an alias or a subquery.
            resolved = resolve(written, names)
        if resolved is None or is_volatile(resolved):
            later.append(written)
        else:
            pending.append(resolved)

    scope = tables[0]
    for number, (step, table, on) in enumerate(zip(steps, tables, conditions, strict=True)):
        known = {*scope.relation.columns, *table.relation.columns}
        due = [p for p in pending if number >= last_padding and columns_read(p) <= known]
        pending = [part for part in pending if not any(part is each for each in due)]
        if number and step.kind == "inner":
            scope, due = join_filtered("inner", scope, table, [*on, *due]), []
        elif number:
            scope = join_filtered(step.kind, scope, table, on)
        scope = filtered(scope, due, "WHERE")
    correlation = next(filter(None, (table.correlation for table in tables)), None)
    return replace(scope, fields=fields, correlation=correlation, ordering=None), later


def _apart(steps: Sequence[FromTable]) -> list[Scope]:
    """The tables with no column in common, even if one is named twice."""
    tag = digest([step.table.relation.fingerprint for step in steps])
    tables = []
    for number, step in enumerate(steps):
        is_padded = step.kind in PADS_RIGHT or any(s.kind in PADS_LEFT for s in steps[number + 1 :])
        is_own = (number == 0 and not is_padded) or step.table.correlation
        table, own_tag = step.table, digest(tag, number)
        tables.append(table if is_own else table.renamed(own_tag, may_be_missing=is_padded))
    return tables


def _windows(tables: Sequence[Scope]) -> tuple[WindowParts, ...]:
    return tuple(parts for table in tables for parts in table.windows)


def resolve_join(
    written: exp.Expr | None, left: Scope, right: Scope
) -> tuple[tuple[Field, ...], list[exp.Expr]]:
    """The fields after a join, and the parts of its condition."""
    fields = left.fields + right.fields
    if written is None:
        return fields, []
    for name in left.tables & right.tables:
        raise SqlError(
            f"Two tables here are called '{name}'.", start_of(written), "Give one an alias."
        )
    on = written.args.get("on")
    shared = [(each.name, start_of(each)) for each in written.args.get("using") or []]
    if written.text("method").upper() == "NATURAL":
        shown = [each.name for each in left.fields if not each.needs_table]
        shared = [
            (name, start_of(written)) for name in shown if right.find(name, start_of(written))
        ]
        if not shared:
            raise SqlError("These tables have no column in common.", start_of(written), "Use ON.")
    names = replace(left, fields=fields, window=None, earlier_windows=_windows([left, right]))
    names = replace(names, times=times_among([left, right]))
    conditions = [resolve(part, names) for part in conjuncts(on)]
    for name, at in shared:
        ours, theirs = left.find(name, at), right.find(name, at)
        if not (ours and theirs):
            raise SqlError(f"Both sides of this join need a column '{name}'.", at, "Or use ON.")
        one, other = bound(ours.value, written), bound(theirs.value, written)
        conditions.append(exp.EQ(this=one, expression=other))
        fields = _merged(fields, ours, theirs, join_kind(written), written)
    return left.fields if join_kind(written) in LEFT_ONLY else fields, conditions


def _merged(
    fields: Sequence[Field], ours: Field, theirs: Field, kind: JoinKind, written: exp.Expr
) -> tuple[Field, ...]:
    """USING shows two columns as one, in the place of the left one."""
    value = theirs.value if kind == "right" else ours.value
    if kind == "full":
        both = [bound(each.value, written) for each in (ours, theirs)]
        value = to_scalar(exp.Anonymous(this="coalesce", expressions=both), "USING")
    merged = []
    for each in fields:
        if each is ours:
            merged.append(Field(ours.name, value, ours.at))
        if each is not ours and each is not theirs:
            merged.append(each)
        elif each.table:
            merged.append(replace(each, needs_table=True))
    return tuple(merged)


def join_filtered(
    kind: JoinKind, left: Scope, right: Scope, conditions: Sequence[exp.Expr]
) -> Scope:
    """Join two scopes, first filtering each by the conditions that can be pushed down to it."""
    ours, theirs, across = [], [], []
    for part in conditions:
        read = columns_read(part)
        if read <= set(right.relation.columns) and kind not in PADS_LEFT and not is_volatile(part):
            theirs.append(part)
        elif read <= set(left.relation.columns) and kind in ("inner", "right", "semi"):
            ours.append(part)
        else:
            across.append(part)
    return join(kind, filtered(left, ours, "ON"), filtered(right, theirs, "ON"), across)
