"""Gives a join more conditions, as keys where they can be."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tailrace.compiler.bind.expressions.typing import typed_template
from tailrace.compiler.bind.joins.join import compared_as
from tailrace.compiler.relations.base import Relation
from tailrace.compiler.relations.joins import Join, JoinKey
from tailrace.compiler.relations.stateless import Extension
from tailrace.compiler.scalars import Scalar, cast, storable
from tailrace.compiler.scalars.conditions import all_of, comparison_in, conjuncts, is_repeatable

EQUALITIES = ("=", "IS NOT DISTINCT FROM")


def reads_only(value: Scalar, rows: Relation) -> bool:
    """Whether a value reads some columns, and all of them from this relation."""
    return bool(value.reads) and set(value.reads) <= set(rows.columns)


def filterable_ports(join: Join) -> tuple[int, ...]:
    """The sides whose rows add nothing to the result unless they have a match."""
    return {"inner": (0, 1), "semi": (0, 1), "right": (0,), "full": ()}.get(join.kind, (1,))


def with_conditions(join: Join, tests: Iterable[Scalar]) -> Join:
    """The join of only those pairs that also meet these tests."""
    sides = [Extension(side) for side in join.inputs]
    keys, rest = list(join.keys), conjuncts(join.condition)
    for test in tests:
        if found := equated(test, join.inputs):
            *values, nulls_match = found
            left, right = (s.column_for(v, "key") for s, v in zip(sides, values, strict=True))
            keys.append(JoinKey(left, right, nulls_match))
        else:
            rest.append(test)
    inputs = tuple(side.relation for side in sides)
    return replace(join, inputs=inputs, keys=tuple(dict.fromkeys(keys)), condition=all_of(rest))


def equated(test: Scalar, sides: Sequence[Relation]) -> tuple[Scalar, Scalar, bool] | None:
    """A value of each side that a test says are equal, and whether NULL equals NULL."""
    comparison = comparison_in(test) if is_repeatable(test) else None
    if not comparison or comparison.is_negated or comparison.operator not in EQUALITIES:
        return None
    for operands in (comparison.operands, comparison.operands[::-1]):
        if all(map(reads_only, operands, sides)):
            left, right = (storable(v if v.column else typed_template(v)) for v in operands)
            if kind := compared_as(left.type, right.type):
                return cast(left, kind), cast(right, kind), comparison.operator != "="
    return None
