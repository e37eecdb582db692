"""Shuffles a window's DISTINCT aggregates by value, so that a hot key does not load one task.

    count(DISTINCT a), count(DISTINCT b), sum(c) GROUP BY k

becomes a union of three aggregates, `GROUP BY k, a`, `GROUP BY k, b` and `sum(c) GROUP BY k`,
under one more that computes `count(a), count(b), max(sum) GROUP BY k`.
"""

from collections.abc import Sequence
from dataclasses import replace

from tailrace.compiler.relations.aggregates import Accumulator
from tailrace.compiler.relations.base import Relation, transform_each
from tailrace.compiler.relations.stateless import Project, Union, pass_through
from tailrace.compiler.relations.windows import WindowAggregate, group_by_window_end
from tailrace.compiler.scalars import NULL, Column, cast, digest


def split_distinct(sinks: Sequence[Relation]) -> list[Relation]:
    """Split each WindowAggregate that has DISTINCT accumulators into two levels."""
    return transform_each(sinks, WindowAggregate, _split)


def _split(aggregate: WindowAggregate) -> Relation:
    accumulators = sorted(aggregate.accumulators, key=lambda each: each.fingerprint)
    plain = tuple(each for each in accumulators if not each.distinct)
    arguments = [each.argument for each in accumulators if each.distinct and each.argument]
    values = {c: Column(digest("distinct", c.fingerprint), c.name, c.type) for c in arguments}
    if not values:
        return aggregate

    results = [each.output for each in plain]
    windowing = aggregate.windowing
    bounds = [windowing.end] if windowing.window.is_even else [windowing.end, windowing.start]
    blank = pass_through([*bounds, *aggregate.keys]) | {
        column: cast(NULL, column.type) for column in [*values.values(), *results]
    }
    groups = {aggregate.windowing.start, aggregate.windowing.end, *aggregate.keys}
    group_by = digest(
        aggregate.fingerprint, [(each.fingerprint, each.distinct) for each in accumulators]
    )
    branches = []
    for argument, value in values.items():
        keys = aggregate.keys if argument in groups else (*aggregate.keys, argument)
        by_value = replace(aggregate, keys=keys, accumulators=(), group_by=group_by)
        branches.append(Project((by_value,), blank | {value: argument.value}))
    if plain:
        by_key = replace(aggregate, accumulators=plain, group_by=group_by)
        branches.append(Project((by_key,), blank | pass_through(results)))

    combined = tuple(
        Accumulator(each.function, values[each.argument], each.output)
        if each.distinct and each.argument
        # Only one of a group's rows has this result.
        else Accumulator("max", each.output, each.output)
        for each in accumulators
    )
    union = Union(tuple(branches)) if len(branches) > 1 else branches[0]
    return group_by_window_end(replace(aggregate, inputs=(union,), accumulators=combined))
