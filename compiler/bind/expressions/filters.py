"""Conditions on rows, as lists of the parts that AND joins."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from tailrace.compiler.bind.expressions.names import columns_read, refuse_inside
from tailrace.compiler.bind.expressions.rank_limits import limit_rank
from tailrace.compiler.bind.expressions.scope import Scope
from tailrace.compiler.bind.expressions.typing import to_predicate
from tailrace.compiler.relations import where
from tailrace.compiler.syntax.nodes import without_parentheses


def conjuncts(condition: exp.Expr | None) -> list[exp.Expr]:
    found, unread = [], [condition] if condition else []
    while unread:
        part = without_parentheses(unread.pop())
        if isinstance(part, exp.And):
            unread += [part.expression, part.this]
        else:
            found.append(part)
    return found


def conjunction(parts: Sequence[exp.Expr]) -> exp.Expr:
    return parts[0] if len(parts) == 1 else exp.and_(*parts)


def filtered(scope: Scope, parts: Sequence[exp.Expr], place: str) -> Scope:
    """The parts are resolved, and hold no subquery."""
    relation, left = scope.relation, []
    for part in parts:
        refuse_inside(part, place)
        to_predicate(part, place)
        relation, is_enforced = limit_rank(relation, part)
        if not is_enforced:
            left.append(part)
    for together in _window_conditions_last(left, scope):
        relation = where(relation, to_predicate(conjunction(together), place))
    return replace(scope, relation=relation)


def _window_conditions_last(parts: list[exp.Expr], scope: Scope) -> list[list[exp.Expr]]:
    """Split off what depends on a hopping window, so that the rest is tested once for a row."""
    if not scope.window or scope.window.windowing.window.tumbles:
        return [parts] if parts else []
    bounds = set(scope.window.bounds)
    plain = [part for part in parts if not columns_read(part) & bounds]
    windowed = [part for part in parts if columns_read(part) & bounds]
    return [each for each in (plain, windowed) if each]
