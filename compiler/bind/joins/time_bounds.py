"""Finding, in a join's condition, how far apart the event times of its two sides can be."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from sqlglot import exp

from tailrace.compiler import types
from tailrace.compiler.bind.expressions.names import columns_read, scalar_of
from tailrace.compiler.bind.expressions.scope import Scope
from tailrace.compiler.bind.windows.assignment import interval_us
from tailrace.compiler.errors import SqlError
from tailrace.compiler.scalars import Scalar
from tailrace.compiler.syntax.nodes import without_parentheses
from tailrace.dataflow.times import FOREVER

# What each comparison says of its left operand less its right, in microseconds.
_RANGES: dict[type[exp.Expr], tuple[float, float]] = {
    exp.EQ: (0, 0),
    exp.GTE: (0, math.inf),
    exp.GT: (1, math.inf),
    exp.LTE: (-math.inf, 0),
    exp.LT: (-math.inf, -1),
}


@dataclass(frozen=True)
class TimeBounds:
    """The right time less the left is in this closed range."""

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


def find_time_bounds(
    conditions: Sequence[exp.Expr], left: Scope, right: Scope, *, needs_closing: bool
) -> TimeBounds | None:
    """Times that only the end of input makes final count if they are windows that need closing."""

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
        TimeBounds(*pair, int(known.lower), int(known.upper), known.implied)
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
