"""Tests IN and EXISTS before an inner join, unless that join takes out rows by itself.

(a JOIN b) WHERE a.k IN (...)    becomes    (a WHERE k IN (...)) JOIN b
"""

from collections.abc import Sequence
from dataclasses import replace

from tailrace.compiler.relations.base import Relation
from tailrace.compiler.relations.joins import Join
from tailrace.compiler.relations.stateless import Project
from tailrace.compiler.rules.optimiser.context import Context, is_plain, is_regular, opened
from tailrace.compiler.scalars import Column
from tailrace.compiler.scalars.conditions import can_fail

# Estimates of the same count differ by rounding.
_SLACK = 1.01


def push_semi_joins(sinks: Sequence[Relation], context: Context) -> list[Relation]:
    """Move each semi join to the earliest side of an inner join that has its columns."""
    return context.transform_each(sinks, Join, lambda join, _: _pushed(join, context) or join)


def _pushed(semi: Join, context: Context) -> Relation | None:
    if not is_regular(semi, "semi") or (semi.condition and can_fail(semi.condition)):
        return None
    rows, tested = semi.inputs
    if not context.is_open(rows):
        return None
    reads = [*(key.left for key in semi.keys), *(semi.condition.reads if semi.condition else ())]
    reads = [column for column in reads if column not in tested.columns]
    if is_plain(rows):
        earlier = _before(semi, rows, reads)
        below = earlier and _pushed(earlier, context)
        return below and rows.over(below)
    if not is_regular(rows, "inner"):
        return None
    for port, side in enumerate(rows.inputs):
        if reads and set(reads) <= set(side.columns) and _is_no_larger(side, rows, context):
            moved = replace(opened(semi, side, tested), outputs=side.columns)
            sides = list(rows.inputs)
            sides[port] = _pushed(moved, context) or moved
            return opened(rows, *sides)
    return None


def _is_no_larger(side: Relation, join: Relation, context: Context) -> bool:
    return context.estimates.rows(side) <= context.estimates.rows(join) * _SLACK


def _before(semi: Join, step: Project, reads: Sequence[Column]) -> Join | None:
    """The semi join over a Project's input, if that has the columns that it reads."""
    values = {column: step.outputs[column] for column in reads}
    origins = {column: value.column for column, value in values.items() if value.column}
    if len(origins) < len(values):
        return None
    return replace(
        opened(semi, step.input, semi.inputs[1]),
        keys=tuple(replace(key, left=origins[key.left]) for key in semi.keys),
        condition=semi.condition and semi.condition.inline(values),
        outputs=step.input.columns,
    )
