"""Binds the conditions of WHERE, HAVING, QUALIFY and ON as filters.

A condition such as `place <= 3` also turns a ranking into a top-N, which need not keep every row.
"""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from tailrace.compiler.bind.expressions.names import columns_read, refuse_inside, scalar_of
from tailrace.compiler.bind.expressions.scope import Scope
from tailrace.compiler.bind.expressions.typing import to_predicate
from tailrace.compiler.relations.base import Relation
from tailrace.compiler.relations.ranking import Over, TopN
from tailrace.compiler.relations.stateless import Project, where
from tailrace.compiler.scalars import Column
from tailrace.compiler.syntax.nodes import without_parentheses

_MIRRORED = {exp.GT: exp.LT, exp.GTE: exp.LTE, exp.EQ: exp.EQ}
_LARGEST = 2**40


def conjuncts(condition: exp.Expr | None) -> list[exp.Expr]:
    """Split a condition into the parts that AND joins."""
    found, unread = [], [condition] if condition else []
    while unread:
        part = without_parentheses(unread.pop())
        if isinstance(part, exp.And):
            unread += [part.expression, part.this]
        else:
            found.append(part)
    return found


def conjunction(parts: Sequence[exp.Expr]) -> exp.Expr:
    """Join conditions with AND."""
    return parts[0] if len(parts) == 1 else exp.and_(*parts)


def filtered(scope: Scope, parts: Sequence[exp.Expr], place: str) -> Scope:
    """Filter a scope by resolved conditions that have no subquery. `place` names their clause."""
    relation, left = scope.relation, []
    for part in parts:
        refuse_inside(part, place)
        to_predicate(part, place)
        relation, is_enforced = _limit_rank(relation, part)
        if not is_enforced:
            left.append(part)
    for together in _window_conditions_last(left, scope):
        predicate = to_predicate(conjunction(together), place)
        relation = where(relation, predicate, is_of_results=place in ("HAVING", "QUALIFY"))
    return replace(scope, relation=relation)


def _window_conditions_last(parts: list[exp.Expr], scope: Scope) -> list[list[exp.Expr]]:
    """Split off what depends on a hopping window, so that the rest is tested once for a row."""
    if not scope.window or scope.window.windowing.window.tumbles:
        return [parts] if parts else []
    bounds = set(scope.window.bounds)
    plain = [part for part in parts if not columns_read(part) & bounds]
    windowed = [part for part in parts if columns_read(part) & bounds]
    return [each for each in (plain, windowed) if each]


def _limit_rank(relation: Relation, condition: exp.Expr) -> tuple[Relation, bool]:
    """Turn a ranking that the condition limits into a top-N, and say if that enforces it all."""
    rank, limit, is_all_it_says = _upper_bound(condition)
    if rank is None or not 1 <= limit <= _LARGEST:
        return relation, False
    is_bare = not any(isinstance(each, exp.Paren) for each in condition.iter_expressions())
    limited, is_exact = _limited(relation, rank, limit, is_bare)
    return limited, is_exact and is_all_it_says


def _limited(relation: Relation, rank: Column, limit: int, is_bare: bool) -> tuple[Relation, bool]:
    if isinstance(relation, Project) and (below := relation.outputs[rank].column):
        limited, is_exact = _limited(relation.input, below, limit, is_bare)
        return relation.over(limited), is_exact
    if not (isinstance(relation, Over) and relation.ranking and rank in relation.results):
        return relation, False
    if not is_bare:  # A rank named by an alias stays an OVER and a filter, as in stored state.
        return replace(relation, limit=min(limit, relation.limit or limit)), False
    partitioning, rows = relation.partitioning, relation.input
    if relation.mode == "updating":
        return TopN((rows,), relation.passed, partitioning, relation.ranking, limit, rank), True
    local = TopN((rows,), rows.columns, partitioning, relation.ranking, limit, is_local=True)
    return relation.over(local), False


def _upper_bound(condition: exp.Expr) -> tuple[Column | None, int, bool]:
    """A column, the most that it can be, and whether every rank up to that is allowed."""
    kind, value, bounds = type(condition), condition.this, [condition.args.get("expression")]
    if kind in _MIRRORED and isinstance(value, exp.Literal):
        kind, value, bounds = _MIRRORED[kind], condition.expression, [value]
    elif kind is exp.Between:
        bounds = [condition.args["low"], condition.args["high"]]
    elif kind is exp.In:
        bounds = condition.expressions
    if kind not in (exp.LT, exp.LTE, exp.EQ, exp.Between, exp.In):
        return None, 0, False
    rank = scalar_of(without_parentheses(value))
    numbers = [int(b.name) for b in bounds if isinstance(b, exp.Literal) and b.is_int]
    if not (rank and numbers) or len(numbers) < len(bounds):
        return None, 0, False
    is_all_it_says = kind in (exp.LT, exp.LTE) or (kind is exp.EQ and numbers == [1])
    return rank.column, max(numbers) - (kind is exp.LT), is_all_it_says
