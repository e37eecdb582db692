"""Feeds an aggregate without a window each distinct value once.

    count(DISTINCT a), sum(c) GROUP BY k

becomes `count(a), sum(c) GROUP BY k` over a union of `SELECT DISTINCT k, a` and the rows
themselves. The DISTINCT is spread by value, so one hot key does not keep one subtask busy.
"""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from tailrace.compiler.relations.aggregates import GroupAggregate
from tailrace.compiler.relations.base import Relation, transform_each
from tailrace.compiler.relations.stateless import Project, Union, pass_through
from tailrace.compiler.scalars import NULL, Column, Scalar, cast, digest

_ANY_ROW = Scalar("TRUE", pa.bool_())


def split_updating_distinct(sinks: Sequence[Relation]) -> list[Relation]:
    """Put a DISTINCT before each GroupAggregate that has DISTINCT accumulators."""
    return transform_each(sinks, GroupAggregate, _split)


def _split(aggregate: GroupAggregate) -> Relation:
    if not any(each.distinct for each in aggregate.accumulators):
        return aggregate
    fed: dict[Column | None, dict[Column, Scalar]] = {}
    """By the column whose distinct values a branch has; None for the rows themselves."""
    accumulators = []
    for each in sorted(aggregate.accumulators, key=lambda each: (each.fingerprint, each.distinct)):
        value = each.argument.value if each.argument else _ANY_ROW
        name = each.argument.name if each.argument else "row"
        column = Column(digest("fed", value.template, each.distinct), name, value.type)
        fed.setdefault(each.argument if each.distinct else None, {})[column] = value
        accumulators.append(replace(each, argument=column, distinct=False))

    group_by = digest(aggregate.fingerprint, [each.fingerprint for each in accumulators])
    blank = pass_through(aggregate.keys)
    blank |= {column: cast(NULL, column.type) for values in fed.values() for column in values}
    branches = []
    for argument, values in fed.items():
        rows = aggregate.input
        if argument:
            keys = tuple(dict.fromkeys([*aggregate.keys, argument]))
            rows = GroupAggregate((rows,), keys, group_by=group_by)
        branches.append(Project((rows,), blank | values))
    union = Union(tuple(branches)) if len(branches) > 1 else branches[0]
    return replace(aggregate, inputs=(union,), accumulators=tuple(accumulators), group_by=group_by)
