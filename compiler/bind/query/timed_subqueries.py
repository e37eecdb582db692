"""EXISTS and IN whose WHERE ties the times of both queries, as an interval or window join."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from sqlglot import exp

from tailrace.compiler.bind.expressions.filters import conjunction, conjuncts
from tailrace.compiler.bind.expressions.names import resolve
from tailrace.compiler.bind.expressions.scope import Scope
from tailrace.compiler.bind.expressions.typing import to_scalar
from tailrace.compiler.bind.joins.from_clause import join_step
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations.joins import Interval, Join, Kind
from tailrace.compiler.scalars import digest
from tailrace.compiler.syntax.nodes import other_parts
from tailrace.compiler.templates import CALL_MARK


def timed_join(
    kind: Kind,
    outer: Scope,
    query: exp.Expr,
    operands: Sequence[exp.Expr],
    bind_table: Callable[[exp.Expr], Scope],
) -> Scope | None:
    """None unless the subquery only filters one table, and a watermark can close the join.

    `operands` are those of IN, and EXISTS has none.
    """
    while isinstance(query, exp.Subquery) and not other_parts(query, ("this",)):
        query = query.this
    clauses = {name for name, _ in other_parts(query, ("distinct",))}
    if outer.relation.updating or clauses != {"expressions", "from_", "where"}:
        return None
    if any(isinstance(each, exp.Alias) for each in query.expressions) or (
        (unique := query.args.get("distinct")) and unique.args.get("on")
    ):
        return None
    table = query.args["from_"].this
    if any(_tests_a_subquery(node) for node in table.walk()):
        return None  # Binding it twice at each level of nesting would take exponential time.
    # Whatever is wrong or unusual here, the general way accepts it or says why not.
    with suppress(SqlError):
        joined = _joined(kind, outer, bind_table(table), query, operands)
        if joined and isinstance(join := joined.relation, Join):
            calls_python = join.condition and CALL_MARK in join.condition.template
            return joined if isinstance(join.timing, Interval) and not calls_python else None
    return None


def _tests_a_subquery(node: exp.Expr) -> bool:
    return isinstance(node, exp.Exists) or (isinstance(node, exp.In) and "query" in node.args)


def _joined(
    kind: Kind, outer: Scope, table: Scope, select: exp.Expr, operands: Sequence[exp.Expr]
) -> Scope | None:
    inner = table.renamed(digest("inner", outer.relation.fingerprint, table.relation.fingerprint))
    fields = (*inner.fields, *(replace(each, is_outer=True) for each in outer.fields))
    names = replace(inner, fields=fields, earlier_windows=(*inner.windows, *outer.windows))
    is_star = not operands and select.expressions == [exp.Star()]
    values = [] if is_star else [resolve(each, names) for each in select.expressions]
    for value in values:
        to_scalar(value, "SELECT")  # An aggregate would make a row out of none.
    conditions = [resolve(part, names) for part in conjuncts(select.args["where"].this)]
    if operands:
        if len(values) != len(operands):
            return None
        equalities: list[exp.Expr] = [
            exp.EQ(this=exp.paren(ours), expression=exp.paren(theirs))
            for ours, theirs in zip(operands, values, strict=True)
        ]
        # NOT IN also drops a row that might be equal, for all that NULL says.
        maybe = exp.Anonymous(this="coalesce", expressions=[conjunction(equalities), exp.true()])
        conditions += [maybe] if kind == "anti" else equalities
    return join_step(kind, outer, inner, conditions)
