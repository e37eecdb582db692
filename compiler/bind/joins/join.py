"""One join: its condition sorted into keys, bounds on event time, and the rest."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import duckdb
import pyarrow as pa
from sqlglot import exp

from tailrace.compiler import limits, types
from tailrace.compiler.bind.expressions.filters import conjunction
from tailrace.compiler.bind.expressions.names import bound, columns_read, is_volatile, scalar_of
from tailrace.compiler.bind.expressions.scope import Scope, clock_among
from tailrace.compiler.bind.expressions.typing import to_predicate, to_scalar
from tailrace.compiler.bind.joins.time_bounds import TimeBounds, find_time_bounds
from tailrace.compiler.bind.windows.assignment import as_timestamp
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations import Extension
from tailrace.compiler.relations.joins import Interval, Join, JoinKey, Kind
from tailrace.compiler.relations.windows import RejectLate, Windowing
from tailrace.compiler.scalars import Column, Scalar, cast, storable
from tailrace.compiler.syntax.nodes import start_of, without_parentheses

LEFT_ONLY = ("semi", "anti", "mark")
PADS_LEFT, PADS_RIGHT = ("right", "full"), ("left", "full")


def join(
    kind: Kind,
    left: Scope,
    right: Scope,
    conditions: Sequence[exp.Expr],
    same: Mapping[Column, Column] | None = None,
) -> Scope:
    """The sides share no column. `same` maps right columns to left ones that they must not differ
    from, NULL included."""
    conditions = [part for each in conditions for part in _by_window_bounds(each, left, right)]
    bounds = find_time_bounds(conditions, left, right, needs_closing=kind not in ("inner", "semi"))
    if kind == "mark":
        bounds = None
    sides = Extension(left.relation), Extension(right.relation)
    keys = [JoinKey(outer, inner, nulls_match=True) for inner, outer in (same or {}).items()]
    rest = []
    for condition in conditions:
        refuse_volatile(condition)
        if values := equated(condition, left, right):
            ours, theirs = (s.column_for(v, "key") for s, v in zip(sides, values, strict=True))
            keys.append(JoinKey(ours, theirs, isinstance(condition, exp.NullSafeEQ)))
        elif not (bounds and any(condition is implied for implied in bounds.implied)):
            rest.append(condition)

    interval = _interval(bounds, (left, right), sides) if bounds else None
    inputs = tuple(side.relation for side in sides)
    if interval:
        timings = zip(inputs, (interval.left, interval.right), strict=True)
        inputs = tuple(RejectLate((rows,), timing) for rows, timing in timings)
    outputs = (*left.relation.columns, *(() if kind in LEFT_ONLY else right.relation.columns))
    condition_left = to_predicate(conjunction(rest), "ON") if rest else None
    relation = Join(inputs, kind, tuple(dict.fromkeys(keys)), outputs, condition_left, interval)
    check_steps(relation.steps, conditions[0] if conditions else None)
    return _joined_scope(relation, left, right, bounds)


def check_steps(steps: int, written: exp.Expr | None) -> None:
    if steps > limits.QUERY_STEPS:
        raise SqlError(
            f"This query is more than {limits.QUERY_STEPS} steps away from its tables.",
            start_of(written) if written else 0,
            "Use fewer joins and subqueries, or merge some of the views that it is built on.",
        )


def refuse_volatile(condition: exp.Expr) -> None:
    if is_volatile(condition):
        raise SqlError(
            "A join's condition must give the same answer each time.",
            start_of(condition),
            "Compute the volatile value in a subquery, or test it in WHERE.",
        )


def _joined_scope(relation: Join, left: Scope, right: Scope, bounds: TimeBounds | None) -> Scope:
    # A row waits for its partners, so its time falls that much further behind the watermark.
    left = (
        left.after(relation)
        if not bounds or relation.kind in PADS_LEFT
        else (left.after(relation, bounds.left, max(bounds.upper_us, 0)))
    )
    if relation.kind in LEFT_ONLY:
        return left
    right = (
        right.after(relation)
        if not bounds or relation.kind in PADS_RIGHT
        else (right.after(relation, bounds.right, max(-bounds.lower_us, 0)))
    )
    lags = {**left.clock.lags, **right.clock.lags}
    default = next(iter(lags), None) or left.clock.default or right.clock.default
    return replace(
        left,
        fields=left.fields + right.fields,
        clock=replace(clock_among([left, right]), lags=lags, default=default),
        earlier_windows=left.windows + right.windows,
    )


def _interval(bounds: TimeBounds, scopes: Sequence[Scope], sides: Sequence[Extension]) -> Interval:
    left, right = (
        Windowing.instants(side.column_for(as_timestamp(time), "time"), scope.lag_of(time) or 0)
        for time, scope, side in zip((bounds.left, bounds.right), scopes, sides, strict=True)
    )
    return Interval(left, right, bounds.lower_us, bounds.upper_us)


def _by_window_bounds(condition: exp.Expr, left: Scope, right: Scope) -> Iterator[exp.Expr]:
    """`a.window = b.window` says that the starts and the ends are equal."""
    if isinstance(condition, exp.EQ):
        values = [scalar_of(condition.this), scalar_of(condition.expression)]
        ours, theirs = (left.window_of(value) or right.window_of(value) for value in values)
        if ours and theirs and [ours.struct, theirs.struct] == values:
            for one, other in ((ours.end, theirs.end), (ours.start, theirs.start)):
                yield exp.EQ(this=bound(one, condition), expression=bound(other, condition))
            return
    yield condition


def equated(condition: exp.Expr, left: Scope, right: Scope) -> tuple[Scalar, Scalar] | None:
    """A value of each side that the condition says are equal, cast to one type."""
    if not isinstance(condition, exp.EQ | exp.NullSafeEQ):
        return None
    to_predicate(condition, "ON")
    operands = [without_parentheses(each) for each in (condition.this, condition.expression)]
    for one, other in (operands, operands[::-1]):
        if _reads_only(one, left) and _reads_only(other, right):
            ours, theirs = (storable(to_scalar(each, "ON")) for each in (one, other))
            kind = _compared_as(ours.type, theirs.type)
            return None if kind is None else (cast(ours, kind), cast(theirs, kind))
    return None


def _reads_only(operand: exp.Expr, side: Scope) -> bool:
    read = columns_read(operand)
    return bool(read) and read <= set(side.relation.columns)


def _compared_as(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    if pa.string() in (one, other):
        return other if one == pa.string() else one
    try:
        return types.common_type([one, other])
    except (duckdb.Error, types.UnsupportedType):
        return None
