"""Binds ORDER BY, LIMIT and OFFSET."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
from sqlglot import exp

from tailrace.compiler.bind.aggregates.frames import Frame
from tailrace.compiler.bind.aggregates.functions import order_of
from tailrace.compiler.bind.aggregates.grouping import SelectItem
from tailrace.compiler.bind.aggregates.over import OverSpec, compute_over
from tailrace.compiler.bind.expressions.calls import Call
from tailrace.compiler.bind.expressions.filters import filtered
from tailrace.compiler.bind.expressions.names import Aliases, Bound, bound, resolve
from tailrace.compiler.bind.expressions.scope import Ordering, Scope
from tailrace.compiler.bind.expressions.typing import constant, to_scalar
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations.aggregates import GroupAggregate
from tailrace.compiler.relations.base import Relation, inputs_first
from tailrace.compiler.relations.joins import Join, Lookup
from tailrace.compiler.relations.ranking import FinalTable, Limit, Over, TopN
from tailrace.compiler.relations.stateless import Extension
from tailrace.compiler.scalars import Scalar, storable
from tailrace.compiler.syntax.nodes import other_parts, start_of
from tailrace.dataflow.kernels.rows import Order

ORDER_CLAUSES = ("order", "limit", "offset")


def sort_keys(
    query: exp.Expr, items: Sequence[SelectItem], scope: Scope, aliases: Aliases
) -> list[tuple[exp.Expr | int, Order]]:
    """The keys of ORDER BY. Each is a resolved expression, or an index into the SELECT list."""
    clause = query.args.get("order")
    keys: list[tuple[exp.Expr | int, Order]] = []
    for ordered in clause.expressions if clause else []:
        key = ordered.this
        if isinstance(key, exp.Var) and key.name.upper() == "ALL":
            keys += [(place, order_of(ordered)) for place in range(len(items))]
        else:
            keys.append((item_or_value(key, items, scope, aliases), order_of(ordered)))
    return keys


def item_or_value(
    key: exp.Expr, items: Sequence[SelectItem], scope: Scope, aliases: Aliases
) -> exp.Expr | int:
    """The index in the SELECT list that a key names or numbers, or else the resolved key."""
    names = [item.name.lower() for item in items]
    if isinstance(key, exp.Literal) and key.is_int:
        if not 1 <= int(key.name) <= len(items):
            advice = f"The columns of this query are numbered 1 to {len(items)}."
            raise SqlError(f"There is no column {key.name}.", start_of(key), advice)
        return int(key.name) - 1
    if isinstance(key, exp.Column) and not key.table and key.name.lower() in names:
        return names.index(key.name.lower())
    return resolve(key, scope, aliases, in_select=True)


def order_output(query: exp.Expr, scope: Scope) -> Scope:
    """Apply ORDER BY and LIMIT to a query, such as a UNION, that can name only its own columns."""
    if not any(map(query.args.get, ORDER_CLAUSES)):
        return scope
    items = [SelectItem(each.name, Bound(this=each.value), each.at) for each in scope.fields]
    keys = [
        (to_scalar(items[key].tree if isinstance(key, int) else key, "ORDER BY"), order)
        for key, order in sort_keys(query, items, scope, Aliases())
    ]
    return ordered(query, scope, keys)


def ordered(query: exp.Expr, scope: Scope, keys: Sequence[tuple[Scalar, Order]]) -> Scope:
    """Apply LIMIT and OFFSET, and note the order in case the rows are printed."""
    for sample in filter(None, (value.sample for value, _ in keys)):
        sample.refuse_order(start_of(query.args["order"]))
    columns = Extension(scope.relation)
    sort = tuple((columns.column_for(storable(value), "order"), order) for value, order in keys)
    scope = replace(scope, relation=columns.relation)
    limit, offset = (_count(query.args.get(name), name.upper()) for name in ("limit", "offset"))
    if limit is not None or offset:
        fetch = query.args.get("limit")
        options = fetch and fetch.args.get("limit_options")
        ranking = "rank" if options and options.args.get("with_ties") else "row_number"
        spec = OverSpec((), tuple((column.value, order) for column, order in sort))
        last = None if limit is None else limit + (offset or 0)
        scope = numbered_between(scope, spec, ranking, (offset or 0) + 1, last, query)
    clause = query.args.get("order")
    return replace(scope, ordering=clause and Ordering(sort, start_of(clause), limit is not None))


def numbered_between(
    scope: Scope, spec: OverSpec, ranking: str, first: int, last: int | None, written: exp.Expr
) -> Scope:
    """Keep the rows whose rank is from `first` to `last`."""
    scope, (place,) = compute_over(scope, spec, [(Call(ranking, [], start_of(written)), Frame())])
    limits = [(exp.LTE, last), (exp.GTE, first if first > 1 else None)]
    tests = [
        kind(this=bound(place, written), expression=exp.Literal.number(number))
        for kind, number in limits
        if number is not None
    ]
    return filtered(scope, tests, "LIMIT")


def ending_at_limit(query: exp.Expr, scope: Scope, *, is_printed: bool = False) -> Scope:
    """Make a bare SELECT stop reading unbounded input once its LIMIT has enough final rows.

    Those are append-only rows, or, if they are printed, any rows that a changelog table has had.
    """
    rows, count = scope.relation, _count(query.args.get("limit"), "LIMIT")
    if count is None or rows.bounded or scope.correlation:
        return scope
    if count and rows.updating and not (is_printed and all(map(_is_exact, inputs_first([rows])))):
        return scope
    return replace(scope, relation=Limit((rows,), count))


def _is_exact(step: Relation) -> bool:
    """Whether a relation's rows are right when emitted, however much input is still to come."""
    match step:
        case TopN(partitioning=partitioning, ranking=ranking):
            return not step.updating or (ranking == "row_number" and not partitioning.columns)
        case Join(kind=kind, timing=timing):
            is_certain = isinstance(timing, Lookup) or (kind in ("inner", "semi") and not timing)
            return not step.updating or is_certain
    return not (step.updating and isinstance(step, GroupAggregate | Over))


def as_printed(scope: Scope) -> Scope:
    """Prepare a bare SELECT for printing. Over bounded input it gives its final rows, in order."""
    relation, ordering = scope.relation, scope.ordering
    if isinstance(relation, Limit):
        return scope
    if ordering and not (relation.bounded or ordering.is_limited):
        raise SqlError(
            "ORDER BY needs the last row before it can print the first, and this input never ends.",
            ordering.at,
            "Add a LIMIT, or leave it out.",
        )
    if not (relation.bounded and (ordering or relation.updating)):
        return scope
    table = FinalTable((relation,), relation.columns, ordering.keys if ordering else ())
    return replace(scope, relation=table)


def _count(clause: exp.Expr | None, name: str) -> int | None:
    if clause is None:
        return None
    options = clause.args.get("limit_options")
    if options and options.args.get("percent"):
        raise SqlError(
            f"{name} in percent is not supported.", start_of(clause), "Use percent_rank()."
        )
    for _, at in other_parts(clause, ("expression", "count", "direction", "limit_options")):
        raise SqlError(f"{name} takes one number.", at, "Write LIMIT count OFFSET skipped.")
    written = clause.args.get("expression") or clause.args.get("count") or exp.Literal.number(1)
    if isinstance(written, exp.Var) and written.name.upper() == "ALL":
        return None
    value = constant(written, name)
    if not value.is_valid:
        return None
    if not pa.types.is_integer(value.type) or value.as_py() < 0:
        raise SqlError(f"{name} needs a whole number that is not negative.", start_of(written))
    return int(value.as_py())
