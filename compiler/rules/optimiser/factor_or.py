"""Finds a join's keys, and filters for its sides, inside the branches of an OR.

    ON (l.k = r.k AND l.a = 1 AND r.b = 2) OR (l.k = r.k AND l.a = 3 AND r.b = 4)

gets the key `l.k = r.k`, and the filters `l.a = 1 OR l.a = 3` and `r.b = 2 OR r.b = 4`.
"""

from collections.abc import Sequence
from dataclasses import replace

from tailrace.compiler.relations.base import Relation
from tailrace.compiler.relations.joins import Interval, Join
from tailrace.compiler.relations.stateless import Project, where
from tailrace.compiler.rules.optimiser.context import Context, is_plain, is_regular, projections
from tailrace.compiler.rules.optimiser.join_conditions import (
    EQUALITIES,
    filterable_ports,
    reads_only,
    with_conditions,
)
from tailrace.compiler.scalars import Scalar
from tailrace.compiler.scalars.conditions import (
    all_of,
    any_of,
    can_fail,
    comparison_in,
    conjuncts,
    disjuncts,
    is_repeatable,
    without_errors,
)


def factor_or(sinks: Sequence[Relation], context: Context) -> list[Relation]:
    """Factor the condition of each join, and each filter on a join's result."""
    sinks = context.transform_each(sinks, Project, _of_filter)
    return context.transform_each(sinks, Join, _of_join)


def implied_for(test: Scalar, side: Relation) -> Scalar | None:
    """What an OR across a join says of one side by itself, in a form that never fails."""
    branches = []
    for branch in disjuncts(test):
        own = (without_errors(part) for part in conjuncts(branch) if reads_only(part, side))
        if not (needed := all_of(filter(None, own))):
            return None
        branches.append(needed)
    return any_of(branches)


def _of_filter(project: Project, context: Context) -> Relation:
    """`push_filters` then takes the common parts into the join."""
    if context.has_ttl or not (is_plain(project) and is_regular(projections(project.input)[1])):
        return project
    tests = conjuncts(project.predicate)
    factored = [part for test in tests for part in _factored(test)]
    return project if factored == tests else replace(project, predicate=all_of(factored))


def _of_join(join: Join, context: Context) -> Relation:
    if not isinstance(join.timing, Interval | None):
        return join
    written = conjuncts(join.condition)
    tests = [part for test in written for part in _factored(test)]
    sides = list(join.inputs)
    for port in filterable_ports(join):
        side = sides[port]
        moved = [test for test in tests if reads_only(test, side) and not can_fail(test)]
        tests = [test for test in tests if test not in moved]
        implied = (implied_for(test, side) for test in tests if len(disjuncts(test)) > 1)
        if predicate := all_of([*moved, *filter(None, implied)]):
            sides[port] = where(side, predicate)
    if tests == written:
        return join.over(*sides)
    return with_conditions(replace(join, inputs=tuple(sides), condition=None), tests)


def _factored(test: Scalar) -> list[Scalar]:
    """The parts that all the branches of an OR have, and then the OR of what is left of them."""
    branches = [{_meaning(part): part for part in conjuncts(each)} for each in disjuncts(test)]
    common = {
        meaning: part
        for meaning, part in branches[0].items()
        if is_repeatable(part) and all(meaning in branch for branch in branches)
    }
    if len(branches) == 1 or not common:
        return [test]
    rests = [all_of(part for key, part in each.items() if key not in common) for each in branches]
    rest = None if None in rests else any_of(filter(None, rests))
    return [*common.values(), *filter(None, [rest])]


def _meaning(part: Scalar) -> object:
    """A value that is the same for `a = b` and `b = a`."""
    comparison = comparison_in(part)
    if comparison and comparison.operator in EQUALITIES:
        return comparison.operator, comparison.is_negated, frozenset(comparison.operands)
    return part
