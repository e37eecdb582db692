"""Binds UNION, INTERSECT and EXCEPT in terms of UNION ALL, DISTINCT and joins."""

from dataclasses import replace

import pyarrow as pa
from sqlglot import exp

from tailrace.compiler.bind.aggregates.grouping import Grouping, distinct
from tailrace.compiler.bind.expressions.names import Bound
from tailrace.compiler.bind.expressions.scope import Field, Scope
from tailrace.compiler.bind.expressions.typing import checked_cast
from tailrace.compiler.bind.joins.join import join
from tailrace.compiler.bind.query.subqueries import with_own_columns
from tailrace.compiler.bind.tables.unions import bind_union, check_width, common_type
from tailrace.compiler.relations.base import by_fingerprint
from tailrace.compiler.relations.ranking import Partitioning, TopN
from tailrace.compiler.relations.stateless import Extension, Repeat
from tailrace.compiler.scalars import Scalar, combine, storable


def distinct_rows(scope: Scope) -> Scope:
    """Remove a scope's duplicate rows."""
    rows, values = distinct(scope, [each.value for each in scope.fields])
    pairs = zip(scope.fields, values, strict=True)
    return replace(rows, fields=tuple(replace(each, value=value) for each, value in pairs))


def intersect_or_except(operation: exp.SetOperation, left: Scope, right: Scope) -> Scope:
    """Bind INTERSECT or EXCEPT, with or without ALL."""
    check_width(right, len(left.fields), "the first query has")
    is_intersection = isinstance(operation, exp.Intersect)
    if not operation.args.get("distinct"):
        return _by_counts(left, right, is_intersection)
    kinds = [common_type(pair) for pair in zip(left.fields, right.fields, strict=True)]
    left, right = (distinct_rows(_as_columns(side, kinds)) for side in (left, right))
    right, _ = with_own_columns(left, right)
    pairs = zip(left.fields, right.fields, strict=True)
    same = [
        exp.NullSafeEQ(this=Bound(this=a.value), expression=Bound(this=b.value)) for a, b in pairs
    ]
    return join("semi" if is_intersection else "anti", left, right, same)


def _as_columns(scope: Scope, kinds: list[pa.DataType]) -> Scope:
    computed, fields = Extension(scope.relation), []
    for each, kind in zip(scope.fields, kinds, strict=True):
        value = storable(checked_cast(each.value, kind, each.at, f"The column '{each.name}'"))
        fields.append(replace(each, value=computed.column_for(value, each.name).value))
    return replace(scope, relation=computed.relation, fields=tuple(fields))


def _by_counts(left: Scope, right: Scope, is_intersection: bool) -> Scope:
    """Bind INTERSECT ALL or EXCEPT ALL by counting each row on each side."""
    sides = [
        replace(side, fields=(*side.fields, Field("is_left", Scalar(flag, pa.bool_()))))
        for side, flag in ((left, "true"), (right, "CAST(NULL AS BOOLEAN)"))
    ]
    both = bind_union(sides)
    *fields, is_left = both.fields
    grouping = Grouping(both, [Bound(this=each.value) for each in fields])
    ours = grouping.aggregates.count(is_left.value)
    total = grouping.aggregates.count()
    theirs = f"({total.template} - {ours.template})"
    count = (
        f"least({ours.template}, {theirs})" if is_intersection else f"{ours.template} - {theirs}"
    )
    groups = grouping.scope()
    counted = Extension(groups.relation)
    copies = counted.column_for(combine(count, pa.int64(), ours, total), "copies")
    keys = tuple(by_fingerprint(column for each in fields for column in each.value.reads))
    repeated = Repeat((counted.relation,), keys, copies)
    # Equal rows all rank first. This turns "n fewer, n + 1 more" into "1 more".
    netted = TopN((repeated,), keys, Partitioning(keys), "rank", 1)
    return replace(groups, relation=netted, fields=tuple(fields))
