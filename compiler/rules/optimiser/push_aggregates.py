"""Aggregates a join's large side first, so that the join stores a row for each key.

    sum(f.v) FROM f JOIN d ON f.k = d.k GROUP BY d.name

becomes `sum(f.total)` over the join of `d` with `sum(v) AS total FROM f GROUP BY k`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from tailrace.compiler.relations.aggregates import Accumulator, GroupAggregate
from tailrace.compiler.relations.base import Relation, only
from tailrace.compiler.relations.joins import Join
from tailrace.compiler.relations.stateless import Extension, Project, pass_through
from tailrace.compiler.rules.optimiser.context import (
    Context,
    is_regular,
    opened,
    projections,
    values_after,
)
from tailrace.compiler.rules.optimiser.join_conditions import reads_only
from tailrace.compiler.scalars import Column, Scalar, combine, digest
from tailrace.compiler.scalars.conditions import has_one_form, value_can_fail

# A group's row is retracted whenever it changes, so it must stand for this many to be worth it.
_FEWEST_ROWS_PER_GROUP = 8
_WHOLE_NUMBER = pa.decimal128(38, 0)


def push_aggregates(sinks: Sequence[Relation], context: Context) -> list[Relation]:
    """Split each aggregate of a join whose arguments come from a side with few keys."""
    return context.transform_each(sinks, GroupAggregate, _split)


def _split(aggregate: GroupAggregate, context: Context) -> Relation:
    steps, join = projections(aggregate.input, context.is_open)
    if not (is_regular(join, "inner", "left") and join.keys and context.is_open(join)):
        return aggregate
    if not (aggregate.accumulators and all(map(_can_combine, aggregate.accumulators))):
        return aggregate
    values = values_after(steps, join)
    if not values.keys() >= aggregate.reads(set()):
        return aggregate
    arguments = [values[each.argument] for each in aggregate.accumulators if each.argument]
    for port, side in enumerate(join.inputs):
        # An argument is now computed for rows that have no match, too.
        if side.updating or any(value_can_fail(a) or not reads_only(a, side) for a in arguments):
            continue
        later = {column for key in aggregate.keys for column in values[key].reads}
        keys = only(side.columns, join.reads(later))
        if all(has_one_form(key.type) for key in keys) and _shrinks(join, port, keys, context):
            return _in_two_steps(aggregate, join, port, keys, values)
    return aggregate


def _can_combine(accumulator: Accumulator) -> bool:
    """A sum of doubles would be rounded twice."""
    is_exact_sum = accumulator.function == "sum" and pa.types.is_decimal(accumulator.output.type)
    is_combinable = is_exact_sum or accumulator.function in ("count", "min", "max")
    return is_combinable and not accumulator.distinct


def _shrinks(join: Join, port: int, keys: Sequence[Column], context: Context) -> bool:
    estimates, side, other = context.estimates, join.inputs[port], join.inputs[1 - port]
    counts = {key: estimates.values(side, key) for key in keys}
    for key in join.keys:
        ours, theirs = (key.left, key.right)[:: -1 if port else 1]
        counts[ours] = min(counts[ours], estimates.values(other, theirs))
    return math.prod(counts.values()) * _FEWEST_ROWS_PER_GROUP <= estimates.rows(side)


def _in_two_steps(
    aggregate: GroupAggregate,
    join: Join,
    port: int,
    keys: tuple[Column, ...],
    values: Mapping[Column, Scalar],
) -> Relation:
    rows, partials = Extension(join.inputs[port]), []
    for each in aggregate.accumulators:
        argument = each.argument and rows.column_for(values[each.argument], each.argument.name)
        partials.append(Accumulator(each.function, argument, _derived("partial", each.output)))
    sides = list(join.inputs)
    sides[port] = GroupAggregate((rows.relation,), keys, tuple(partials))
    joined = replace(opened(join, *sides), outputs=(*sides[0].columns, *sides[1].columns))

    inputs = {key: values[key] for key in aggregate.keys}
    totals, results = [], pass_through(aggregate.keys)
    for whole, part in zip(aggregate.accumulators, (p.output for p in partials), strict=True):
        inputs[part], total = part.value, _derived("total", whole.output)
        if whole.function == "count":
            if not whole.argument:  # A row that a LEFT JOIN has padded counts once.
                inputs[part] = _sql("coalesce({}, 1)", part.type, part)
            total = replace(total, type=_WHOLE_NUMBER)
            results[whole.output] = _sql("CAST(coalesce({}, 0) AS BIGINT)", part.type, total)
        elif whole.function == "sum":  # Of updating rows, a sum of no values is 0.
            count = replace(_derived("count", whole.output), name="count", type=pa.int64())
            totals.append(Accumulator("count", part, count))
            results[whole.output] = _sql("CASE WHEN {} > 0 THEN {} END", total.type, count, total)
        else:
            results[whole.output] = total.value
        totals.append(
            Accumulator("sum" if whole.function == "count" else whole.function, part, total)
        )
    final = replace(aggregate, inputs=(Project((joined,), inputs),), accumulators=tuple(totals))
    return Project((final,), results)


def _derived(role: str, column: Column) -> Column:
    return Column(digest(role, column.fingerprint), column.name, column.type)


def _sql(template: str, kind: pa.DataType, *columns: Column) -> Scalar:
    values = [column.value for column in columns]
    return combine(template.format(*(value.template for value in values)), kind, *values)
