"""Binds one regular or interval join, sorting its condition into keys, time bounds and the rest."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import duckdb
import pyarrow as pa
from sqlglot import exp

from tailrace.compiler import limits
from tailrace.compiler.bind.expressions.filters import conjunction
from tailrace.compiler.bind.expressions.names import bound, columns_read, is_volatile, scalar_of
from tailrace.compiler.bind.expressions.scope import Scope, times_among
from tailrace.compiler.bind.expressions.typing import to_predicate, to_scalar
from tailrace.compiler.bind.windows.assignment import as_timestamp
from tailrace.compiler.bind.windows.shapes import interval_us
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations.joins import Interval, Join, JoinKey, JoinKind
from tailrace.compiler.relations.stateless import Extension
from tailrace.compiler.relations.windows import RejectLate, Windowing
from tailrace.compiler.scalars import Column, Scalar, cast, storable, types
from tailrace.compiler.syntax.nodes import start_of, without_parentheses
from tailrace.dataflow.times import FOREVER

LEFT_ONLY = ("semi", "anti", "mark")
PADS_LEFT, PADS_RIGHT = ("right", "full"), ("left", "full")
# What each comparison says of its left operand less its right, in microseconds.
_RANGES: dict[type[exp.Expr], tuple[float, float]] = {
    exp.EQ: (0, 0),
    exp.GTE: (0, math.inf),
    exp.GT: (1, math.inf),
    exp.LTE: (-math.inf, 0),
    exp.LT: (-math.inf, -1),
}


@dataclass(frozen=True)
class _TimeBounds:
    """The closed range that the right side's time minus the left side's is in."""

    left: Scalar
    right: Scalar
    lower_us: int
    upper_us: int
    implied: Sequence[exp.Expr]
    """The conditions that say nothing else."""


@dataclass
class _Range:
    lower: float = -math.inf
    upper: float = math.inf
    implied: list[exp.Expr] = field(default_factory=list)


def join(
    kind: JoinKind,
    left: Scope,
    right: Scope,
    conditions: Sequence[exp.Expr],
    same: Mapping[Column, Column] | None = None,
) -> Scope:
    """Join two scopes that share no column.

    `same` maps right columns to the left ones that they must equal, with NULL equal to NULL.
    """
    conditions = [part for each in conditions for part in _by_window_bounds(each, left, right)]
    bounds = _find_time_bounds(conditions, left, right, needs_closing=kind not in ("inner", "semi"))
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
    relation = Join(inputs, kind, tuple(dict.fromkeys(keys)), outputs, all_of(rest), interval)
    check_depth(relation.depth, conditions[0] if conditions else None)
    return _joined_scope(relation, left, right, bounds)


def check_depth(depth: int, written: exp.Expr | None) -> None:
    """Refuse a query that stacks too many operators on its tables."""
    if depth > limits.QUERY_STEPS:
        raise SqlError(
            f"This query stacks more than {limits.QUERY_STEPS} operators on its tables.",
            start_of(written) if written else 0,
            "Use fewer joins and subqueries, or merge some of the views that it is built on.",
        )


def refuse_volatile(condition: exp.Expr) -> None:
    """Refuse a join condition that is non-deterministic."""
    if is_volatile(condition):
        raise SqlError(
            "A join's condition must be deterministic.",
            start_of(condition),
            "Compute random(), now() or the like in a subquery, or test it in WHERE.",
        )


def _joined_scope(relation: Join, left: Scope, right: Scope, bounds: _TimeBounds | None) -> Scope:
    # A row waits for its partners, so its time falls that much further behind the watermark.
    if bounds and relation.kind not in PADS_LEFT:
        left = left.after(relation, bounds.left, max(bounds.upper_us, 0))
    else:
        left = left.after(relation)
    if relation.kind in LEFT_ONLY:
        return left
    if bounds and relation.kind not in PADS_RIGHT:
        right = right.after(relation, bounds.right, max(-bounds.lower_us, 0))
    else:
        right = right.after(relation)
    lags = {**left.times.lags, **right.times.lags}
    default = next(iter(lags), None) or left.times.default or right.times.default
    return replace(
        left,
        fields=left.fields + right.fields,
        times=replace(times_among([left, right]), lags=lags, default=default),
        earlier_windows=left.windows + right.windows,
    )


def _interval(bounds: _TimeBounds, scopes: Sequence[Scope], sides: Sequence[Extension]) -> Interval:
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
            kind = compared_as(ours.type, theirs.type)
            return None if kind is None else (cast(ours, kind), cast(theirs, kind))
    return None


def _reads_only(operand: exp.Expr, side: Scope) -> bool:
    read = columns_read(operand)
    return bool(read) and read <= set(side.relation.columns)


def compared_as(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    """The type in which DuckDB compares two others, or None if they have none."""
    if pa.string() in (one, other):
        return other if one == pa.string() else one
    try:
        return types.common_type([one, other])
    except (duckdb.Error, types.UnsupportedType):
        return None


def _find_time_bounds(
    conditions: Sequence[exp.Expr], left: Scope, right: Scope, *, needs_closing: bool
) -> _TimeBounds | None:
    """Find how far apart the event times of the two sides can be, if the conditions say.

    A time that only the end of input makes final counts if it is of a window that needs closing.
    """

    def is_usable(time: Scalar, side: Scope) -> bool:
        if not (types.is_time(time.type) and set(time.reads) <= set(side.relation.columns)):
            return False
        lag_us = side.lag_of(time)
        return lag_us is not None and (
            lag_us != FOREVER or (needs_closing and bool(side.window_of(time)))
        )

    ranges: dict[tuple[Scalar, Scalar], _Range] = {}
    for condition in conditions:
        comparisons, pairs = list(_comparisons(condition)), []
        for one, other, lower, upper in comparisons:
            (first, first_us), (second, second_us) = _shifted(one), _shifted(other)
            lower, upper = lower - first_us + second_us, upper - first_us + second_us
            for ours, theirs, low, high in (
                (second, first, lower, upper),
                (first, second, -upper, -lower),
            ):
                if ours and theirs and is_usable(ours, left) and is_usable(theirs, right):
                    known = ranges.setdefault((ours, theirs), _Range())
                    known.lower, known.upper = max(known.lower, low), min(known.upper, high)
                    pairs.append((ours, theirs))
        if len(pairs) == len(comparisons) and len(set(pairs)) == 1:
            ranges[pairs[0]].implied.append(condition)
    closed = [
        _TimeBounds(*pair, int(known.lower), int(known.upper), known.implied)
        for pair, known in ranges.items()
        if math.isfinite(known.lower) and math.isfinite(known.upper)
    ]
    return min(closed, key=lambda each: (left.lag_of(each.left), each.left.template), default=None)


def _comparisons(condition: exp.Expr) -> Iterator[tuple[exp.Expr, exp.Expr, float, float]]:
    if isinstance(condition, exp.Between) and not condition.args.get("symmetric"):
        yield condition.this, condition.args["low"], *_RANGES[exp.GTE]
        yield condition.this, condition.args["high"], *_RANGES[exp.LTE]
    elif type(condition) in _RANGES:
        yield condition.this, condition.expression, *_RANGES[type(condition)]


def _shifted(operand: exp.Expr) -> tuple[Scalar | None, int]:
    """A value, and the constant time that is added to it."""
    operand = without_parentheses(operand)
    if not isinstance(operand, exp.Add | exp.Sub):
        return scalar_of(operand), 0
    base, shift = operand.this, operand.expression
    if isinstance(operand, exp.Add) and not columns_read(base):
        base, shift = shift, base
    if columns_read(shift):
        return None, 0
    try:
        shift_us = interval_us(shift, "a bound")
    except SqlError:  # Such as a month. The join then keeps every row, and is still right.
        return None, 0
    value, base_us = _shifted(base)
    return value, base_us + (shift_us if isinstance(operand, exp.Add) else -shift_us)


def all_of(conditions: Sequence[exp.Expr]) -> Scalar | None:
    """The predicate that all the conditions of an ON hold, or None if there are none."""
    return to_predicate(conjunction(conditions), "ON") if conditions else None
