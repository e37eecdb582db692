"""Joins a correlated subquery's own table with the outer query's rows, and nothing between.

The binder computes any subquery for each combination of the outer values, which stores its whole
table in a join with those. The usual forms need less:

    (SELECT avg(v) FROM t WHERE t.k = o.k)      LEFT JOIN (SELECT k, avg(v) FROM t GROUP BY k)
    EXISTS (FROM t WHERE t.k = o.k)             SEMI JOIN (SELECT DISTINCT k FROM t)
    EXISTS (FROM t WHERE t.k = o.k AND t.v > o.v)    SEMI JOIN t ON t.k = o.k AND t.v > o.v
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeGuard

import pyarrow as pa

from tailrace.compiler.relations.aggregates import GroupAggregate
from tailrace.compiler.relations.base import Relation, only
from tailrace.compiler.relations.joins import Join, JoinKey
from tailrace.compiler.relations.stateless import Extension, Project, pass_through, renamed, varying
from tailrace.compiler.rules.optimiser.context import (
    Context,
    is_plain,
    is_regular,
    projections,
    values_after,
)
from tailrace.compiler.scalars import Column, Scalar, digest
from tailrace.compiler.scalars.conditions import can_fail, has_one_form, value_can_fail

_ONE = Scalar("CAST(1 AS BIGINT)", pa.int64())


def unnest_subqueries(sinks: Sequence[Relation], context: Context) -> list[Relation]:
    """Rewrite each join with a subquery that has one of these forms."""
    sinks = context.transform_each(sinks, GroupAggregate, lambda each, _: _of_single_rows(each))
    return context.transform_each(sinks, Join, lambda join, _: _unnested(join))


def _of_single_rows(check: GroupAggregate) -> Relation:
    """A scalar subquery's rows are counted, but an aggregate with no GROUP BY has just one."""
    steps, base = projections(check.input)
    if _is_for_each_outer_value(base):
        values = values_after(steps, base)
        keys = {values[key].column for key in check.keys if key in values}
        is_single = keys == set(base.inputs[0].columns) and len(keys) == len(check.keys)
    else:
        is_single = isinstance(base, GroupAggregate) and not (base.keys or check.keys)
    if not (is_single and base.updating and check.accumulators):
        return check
    outputs = pass_through(check.keys)
    for each in check.accumulators:
        if (each.function, bool(each.argument)) not in (("count", False), ("min", True)):
            return check
        outputs[each.output] = each.argument.value if each.argument else _ONE
    return Project(check.inputs, outputs)


def _unnested(join: Join) -> Relation:
    if not (is_regular(join) and any(key.nulls_match for key in join.keys)):
        return join
    flat = _with_all_values(join) or _flat_value(join) or _flat_test(join)
    return flat if flat and flat.updating == join.updating else join


def _outer_values(rows: Relation) -> Mapping[Column, Scalar] | None:
    """If these are the combinations of the outer values: each column, in the outer query's."""
    steps, base = projections(rows)
    is_marked = isinstance(base, GroupAggregate) and base.of_outer_values
    values = values_after(steps, base) if is_marked else {}
    return values if is_marked and len(values) == len(rows.columns) else None


def _is_for_each_outer_value(rows: Relation) -> TypeGuard[Join]:
    """Whether it gives each combination its group, or NULLs if it has none."""
    if not (is_regular(rows, "left") and _outer_values(rows.inputs[0])) or rows.condition:
        return False
    return rows.inputs[1].is_unique({key.right for key in rows.keys})


def _with_all_values(join: Join) -> Join | None:
    """The join with its subquery's rows for any outer values, and not only for those there are."""
    if not (found := _for_all_values(join.inputs[1])):
        return None
    rows, strict = found
    if not strict <= {key.right for key in join.keys if key.nulls_match}:
        return None
    keys = (replace(key, nulls_match=False) if key.right in strict else key for key in join.keys)
    return replace(join, inputs=(join.inputs[0], rows), keys=tuple(keys))


def _for_all_values(rows: Relation) -> tuple[Relation, set[Column]] | None:
    """Those rows, if nothing can fail on them, and the outer values that match no NULL."""
    if is_regular(rows, "inner"):
        return _without_combinations(rows)
    if is_plain(rows):
        is_safe = not (rows.predicate and can_fail(rows.predicate))
        is_safe &= not any(map(value_can_fail, rows.outputs.values()))
        if not (is_safe and (found := _for_all_values(rows.input))):
            return None
        below, strict = found
        return rows.over(below), {c for c, value in rows.outputs.items() if value.column in strict}
    if not isinstance(rows, GroupAggregate) or rows.of_outer_values:
        return None
    if not (found := _for_all_values(rows.input)):
        return None
    below, strict = found
    return _without_constant_keys(rows.over(below)), strict


def _without_combinations(join: Join) -> tuple[Relation, set[Column]] | None:
    """The table's own keys stand in for the outer values that they must equal."""
    table, combinations = join.inputs
    copies = {key.right: key.left.value for key in join.keys if has_one_form(key.left.type)}
    if join.condition or not (_outer_values(combinations) and len(copies) == len(join.keys)):
        return None
    if copies.keys() != set(combinations.columns):
        return None
    strict = {key.right for key in join.keys if not key.nulls_match}
    return Project((table,), pass_through(table.columns) | copies), strict


def _without_constant_keys(groups: GroupAggregate) -> Relation:
    """EXISTS groups by TRUE as well. The outer values remain, so there is still a key."""
    keys = only(groups.keys, varying(groups.keys, groups.input))
    if keys == groups.keys or not isinstance(groups.input, Project):
        return groups
    constants = {key: groups.input.outputs[key] for key in groups.keys if key not in keys}
    return Project((replace(groups, keys=keys),), pass_through(groups.columns) | constants)


def _flat_value(join: Join) -> Relation | None:
    """Join the groups with the outer rows themselves, and compute the subquery's value after."""
    outer, inner = join.inputs
    steps, each_value = projections(inner)
    if join.kind not in ("left", "inner") or join.condition:
        return None
    if not _is_for_each_outer_value(each_value):
        return None
    combinations, groups = each_value.inputs
    meant, values = _outer_values(combinations) or {}, values_after(steps, each_value)
    found = {values.get(key.right): key.left.value for key in join.keys if key.nulls_match}
    if len(found) < len(join.keys) or found != {c.value: own for c, own in meant.items()}:
        return None
    kept = pass_through(outer.columns)
    if any(kept.keys() & set(each.columns) for each in (each_value, *steps)):
        return None
    keys = tuple(replace(key, left=meant[key.left].reads[0]) for key in each_value.keys)
    direct = Join((outer, groups), "left", keys, (*outer.columns, *groups.columns))
    rows = Project((direct,), {**kept, **meant, **pass_through(groups.columns)})
    for step in steps:
        rows = Project((rows,), {**kept, **step.outputs})
    return rows


def _flat_test(join: Join) -> Relation | None:
    """Test the subquery's condition on pairs of an outer row and one of its table's."""
    outer, inner = join.inputs
    last_steps, distinct = projections(inner)
    if join.kind not in ("semi", "anti", "mark") or join.condition:
        return None
    if not isinstance(distinct, GroupAggregate) or distinct.accumulators:
        return None
    steps, pairs = projections(distinct.input)
    if not (is_regular(pairs, "inner") and (meant := _outer_values(pairs.inputs[1]))):
        return None
    if not all(set(value.reads) <= set(outer.columns) for value in meant.values()):
        return None
    table, copies = renamed(pairs.inputs[0], digest("tested", join.fingerprint))
    values = {**meant, **{column: copy.value for column, copy in copies.items()}}
    shown, ours = values_after([*steps, *last_steps], pairs), Extension(outer)
    keys = [
        JoinKey(ours.column_for(meant[key.right], "key"), copies[key.left], key.nulls_match)
        for key in pairs.keys
    ]
    for key in join.keys:
        origin = shown[key.right].column if key.right in shown else None
        if origin in copies:
            keys.append(replace(key, right=copies[origin]))
        elif not (origin and key.nulls_match and meant[origin] == key.left.value):
            return None
    condition = pairs.condition and pairs.condition.inline(values)
    return replace(join, inputs=(ours.relation, table), keys=tuple(keys), condition=condition)
