"""Applies a filter on one side's join key to the other side too.

l JOIN r ON l.k = r.k WHERE l.k < 10    also gets    WHERE r.k < 10
"""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from tailrace.compiler.relations.aggregates import GroupAggregate
from tailrace.compiler.relations.base import Relation
from tailrace.compiler.relations.joins import Join
from tailrace.compiler.relations.stateless import Project
from tailrace.compiler.rules.optimiser.context import Context, is_regular
from tailrace.compiler.rules.optimiser.join_conditions import filterable_ports
from tailrace.compiler.rules.optimiser.push_filters import across, narrowed
from tailrace.compiler.scalars import Column, Scalar, uncast
from tailrace.compiler.scalars.conditions import can_fail, comparison_in, conjuncts, value_can_fail

_WHOLE_PORTS = {"inner": (0, 1), "right": (1,), "full": ()}

_Known = dict[tuple[Relation, Column], list[Scalar]]


def infer_filters(sinks: Sequence[Relation], context: Context) -> list[Relation]:
    """Filter each side of each join by what is known of the other side's keys."""
    return context.transform_each(sinks, Join, partial(_inferred, known={}))


def _inferred(join: Join, context: Context, known: _Known) -> Relation:
    if not is_regular(join):
        return join
    sides = list(join.inputs)
    for port in filterable_ports(join):
        for key in join.keys:
            ours, theirs = (key.left, key.right)[:: -1 if port else 1]
            for test in _tests_met(join.inputs[1 - port], theirs, known):
                same = across(join, 1 - port, test)
                if same and same not in _tests_met(sides[port], ours, known):
                    sides[port] = narrowed(sides[port], same, context)
    return join.over(*sides)


def _tests_met(rows: Relation, column: Column, known: _Known) -> list[Scalar]:
    """Tests of one column that every row meets, and that cannot fail."""
    if (rows, column) not in known:
        known[rows, column] = _find_tests(rows, column, known)
    return known[rows, column]


def _find_tests(rows: Relation, column: Column, known: _Known) -> list[Scalar]:
    if isinstance(rows, Project):
        value = rows.outputs[column]
        origin = uncast(value)
        if not origin or not (value.column or _widens_integer(value)):
            return []
        own = [test for test in conjuncts(rows.predicate) if test.reads == (origin,)]
        tests = [*filter(_is_worth_copying, own), *_tests_met(rows.input, origin, known)]
        return [test.inline({origin: column.value}) for test in tests]
    if isinstance(rows, GroupAggregate) and column in rows.keys:
        return _tests_met(rows.input, column, known)
    if is_regular(rows):
        for port in _WHOLE_PORTS.get(rows.kind, (0,)):
            if column in rows.inputs[port].columns:
                return _tests_met(rows.inputs[port], column, known)
    return []


def _widens_integer(cast: Scalar) -> bool:
    """A test's constants may not fit a narrower type."""
    kinds = (cast.type, cast.reads[0].type)
    return all(map(pa.types.is_integer, kinds)) and not value_can_fail(cast)


def _is_worth_copying(test: Scalar) -> bool:
    """A join drops NULL keys by itself."""
    comparison = comparison_in(test)
    return not can_fail(test) and not (comparison and comparison.operator in ("IS", "IS NOT"))
