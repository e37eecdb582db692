"""Shuffles and stores the rows of an inner join once, if both its sides have the same ones.

    t a JOIN t b ON a.k = b.k

gets one input, with the columns of `a` and of `b`. The sides must have the same filters, keys and
event time.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tailrace.compiler.relations.base import Relation, transform_each
from tailrace.compiler.relations.joins import Interval, Join
from tailrace.compiler.relations.stateless import Project, pass_through, where
from tailrace.compiler.relations.windows import RejectLate
from tailrace.compiler.rules.optimiser.context import is_plain
from tailrace.compiler.scalars import Column, Scalar
from tailrace.compiler.scalars.conditions import is_repeatable


class _Side(NamedTuple):
    """A join's input, as tests and values of the rows before its projections."""

    rows: Relation
    tests: tuple[Scalar, ...]
    values: Mapping[Column, Scalar]


def share_join_sides(sinks: Sequence[Relation]) -> list[Relation]:
    """Give each such join one input. It runs last, since other rules expect two."""
    return transform_each(sinks, Join, _shared)


def _shared(join: Join) -> Relation:
    timing = join.timing
    if join.kind != "inner" or not join.keys or not isinstance(timing, Interval | None):
        return join
    if join.condition and not is_repeatable(join.condition):
        return join
    if timing and not all(isinstance(side, RejectLate) for side in join.inputs):
        return join
    left, right = (_side_of(side.input if timing else side) for side in join.inputs)
    pairs = [(key.left, key.right) for key in join.keys]
    pairs += [(timing.left.time, timing.right.time)] if timing else []
    if left[:2] != right[:2] or any(left.values[a] != right.values[b] for a, b in pairs):
        return join
    if timing and timing.left.lag_us != timing.right.lag_us:
        return join

    holders = {value: column for column, value in left.values.items()}
    mirrors = {column: holders.setdefault(value, column) for column, value in right.values.items()}
    mirrors |= {theirs: ours for ours, theirs in pairs}
    rows = left.rows
    for test in left.tests:
        rows = where(rows, test)
    rows = Project((rows,), {**left.values, **{column: v for v, column in holders.items()}})
    return replace(join, inputs=(join.inputs[0].over(rows) if timing else rows,), mirrors=mirrors)


def _side_of(rows: Relation) -> _Side:
    if is_plain(rows):
        below = _side_of(rows.input)
        if all(map(Project((below.rows,), below.values).can_inline, rows.scalars)):
            test = [rows.predicate.inline(below.values)] if rows.predicate else []
            values = {column: value.inline(below.values) for column, value in rows.outputs.items()}
            return _Side(below.rows, (*below.tests, *test), values)
    return _Side(rows, (), pass_through(rows.columns))
