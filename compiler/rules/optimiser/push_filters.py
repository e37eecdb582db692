"""Tests a condition before the operators that would store rows which do not meet it.

    aggregate by k -> WHERE k = 1    becomes    WHERE k = 1 -> aggregate by k

A condition passes projections, unions, joins, and the keys of aggregates and rankings. It stops at
whatever goes by time, since that decides which rows are late. One that can fail stays where it is,
and a copy that cannot goes ahead of it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tailrace.compiler.relations.aggregates import GroupAggregate
from tailrace.compiler.relations.base import Relation, inputs_first
from tailrace.compiler.relations.joins import Join
from tailrace.compiler.relations.ranking import Over, TopN
from tailrace.compiler.relations.stateless import Project, Scan, Union, where
from tailrace.compiler.rules.optimiser.context import Context, is_plain, is_regular, opened
from tailrace.compiler.rules.optimiser.factor_or import implied_for
from tailrace.compiler.rules.optimiser.join_conditions import (
    equated,
    filterable_ports,
    reads_only,
    with_conditions,
)
from tailrace.compiler.scalars import Column, Scalar
from tailrace.compiler.scalars.conditions import (
    all_of,
    can_fail,
    comparison_in,
    conjuncts,
    disjuncts,
    has_one_form,
    without_errors,
)

_PADDED_PORTS = {"left": (1,), "right": (0,), "full": (0, 1)}


class Filtered(NamedTuple):
    """A relation without some of the rows that do not meet a test."""

    rows: Relation
    is_exact: bool
    """Whether it lacks all of them."""


def push_filters(sinks: Sequence[Relation], context: Context) -> list[Relation]:
    """Move each part of each filter to before the earliest state that it can shrink."""
    return context.transform_each(sinks, Project, _of_filter)


def narrowed(rows: Relation, test: Scalar, context: Context) -> Relation:
    """The rows without as many of those that fail a test as can safely be taken out."""
    found = _filtered(rows, test, context)
    return found.rows if found else rows


def _filtered(rows: Relation, test: Scalar, context: Context) -> Filtered | None:
    """Apply a test as early as can be, to rows that may include some that it must not fail on."""
    deeper = _pushed(rows, test, context)
    if deeper and (deeper.is_exact or can_fail(test)):
        return deeper
    if not (safe := without_errors(test)):
        return None
    return Filtered(where(deeper.rows if deeper else rows, safe), safe == test)


def _of_filter(project: Project, context: Context) -> Relation:
    if type(project) is not Project or not project.predicate or project.predicate.volatile:
        return project
    rows, kept, may_move = project.input, [], _may_move(project, context)
    for test in conjuncts(project.predicate):
        rows, is_exact = (may_move and _pushed(rows, test, context)) or (rows, False)
        kept += [] if is_exact else [test]
    if is_regular(rows, "inner") and context.is_open(rows) and not (rows.keys or rows.condition):
        # Each row is in some pair, so a key fails on no row that the filter would have been spared.
        keys = [test for test in kept if equated(test, rows.inputs)]
        rows = with_conditions(opened(rows, *rows.inputs), keys) if keys else rows
        kept = [test for test in kept if test not in keys]
    if rows is project.input:
        return project
    return replace(project, inputs=(rows,), predicate=all_of(kept))


def _may_move(project: Project, context: Context) -> bool:
    """Once a filter has moved, an edit to it needs a backfill. So that must be possible."""
    if not context.keeps_state:
        return True
    scans = (each for each in inputs_first([project]) if isinstance(each, Scan))
    return not project.is_of_results and all(scan.source.has_history for scan in scans)


def _pushed(rows: Relation, test: Scalar, context: Context) -> Filtered | None:
    """The rows with a test before some of their state. None if it would pass no state."""
    if not (test.reads and context.is_open(rows)):
        return None
    if is_plain(rows):
        below = rows.can_inline(test) and _pushed(rows.input, test.inline(rows.outputs), context)
        return Filtered(rows.over(below.rows), below.is_exact) if below else None
    if isinstance(rows, Union):
        return _into_branches(rows, test, context)
    if is_regular(rows):
        return _into_join(rows, test, context)
    keys = _partition_of(rows)
    if not all(column in keys and has_one_form(column.type) for column in test.reads):
        return None
    earlier = _filtered(rows.input, test, context)
    return earlier and Filtered(opened(rows, earlier.rows), earlier.is_exact)


def _partition_of(rows: Relation) -> Sequence[Column]:
    """The columns whose rows for one value have no bearing on the result for another."""
    match rows:
        case GroupAggregate(keys=keys):
            return keys
        case TopN(partitioning=by, is_local=False) | Over(partitioning=by, mode="updating"):
            return by.keys
    return ()


def _into_branches(union: Union, test: Scalar, context: Context) -> Filtered | None:
    found = [_pushed(branch, test, context) for branch in union.inputs]
    if not any(found):
        return None
    branches = [each or Filtered(old, False) for each, old in zip(found, union.inputs, strict=True)]
    return Filtered(union.over(*(b.rows for b in branches)), all(b.is_exact for b in branches))


def _into_join(join: Join, test: Scalar, context: Context) -> Filtered | None:
    sides, is_exact = list(join.inputs), False
    padded = _PADDED_PORTS.get(join.kind, ())
    for port in padded:
        if reads_only(test, sides[port]) and _rejects_nulls(test) and not can_fail(test):
            # The partners of the rows that it takes out come padded, so it tests those as well.
            sides[port] = narrowed(sides[port], test, context)
            return Filtered(where(opened(join, *sides), test), True)
    for port, side in enumerate(join.inputs):
        is_own = reads_only(test, side)
        own = test if is_own else len(disjuncts(test)) > 1 and implied_for(test, side)
        if not own or port in padded:
            continue
        if earlier := _filtered(side, own, context):
            sides[port], is_exact = earlier.rows, earlier.is_exact and is_own
        if 1 - port in filterable_ports(join) and (same := across(join, port, own)):
            sides[1 - port] = narrowed(sides[1 - port], same, context)
    is_of_pairs = not any(reads_only(test, side) for side in join.inputs)
    if is_of_pairs and join.kind == "inner" and not can_fail(test):
        return Filtered(with_conditions(opened(join, *sides), [test]), True)
    return None if tuple(sides) == join.inputs else Filtered(opened(join, *sides), is_exact)


def across(join: Join, port: int, test: Scalar) -> Scalar | None:
    """A test of one side's keys, as the same test of the other side's."""
    pairs = [(key.left, key.right)[:: -1 if port else 1] for key in join.keys]
    others = {ours: theirs.value for ours, theirs in pairs if has_one_form(ours.type)}
    return test.inline(others) if others.keys() >= set(test.reads) else None


def _rejects_nulls(test: Scalar) -> bool:
    """Whether it is never true of a row that is NULL in every column."""
    comparison = comparison_in(test)
    return bool(comparison and "IS" not in comparison.operator and comparison.operands[0].column)
