"""GROUP BY: its keys, its window, and the expressions that are computed from its results."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from tailrace.compiler.bind.aggregates import Aggregates
from tailrace.compiler.bind.expressions import is_aggregate, to_scalar
from tailrace.compiler.bind.names import Aliases, Bound, bound, resolve, scalar_of
from tailrace.compiler.bind.scope import Clock, Scope
from tailrace.compiler.errors import Mistake
from tailrace.compiler.relations import Extension, WindowAggregate
from tailrace.compiler.scalars import Column, digest
from tailrace.compiler.syntax.nodes import other_parts, start_of, without_parentheses


@dataclass(frozen=True)
class Item:
    """One entry of a SELECT list."""

    name: str
    tree: exp.Expr
    """Resolved."""
    at: int


def has_aggregate(resolved: exp.Expr) -> bool:
    return any(map(is_aggregate, resolved.walk()))


def group_keys(
    group: exp.Expr | None, items: Sequence[Item], scope: Scope, aliases: Aliases
) -> list[exp.Expr]:
    """The resolved expressions that a GROUP BY clause stands for."""
    if group is None:
        return []
    extras = [at for _, at in other_parts(group, ("expressions", "all"))]
    extras += map(start_of, group.find_all(exp.Rollup, exp.Cube, exp.GroupingSets))
    if extras:
        raise Mistake(
            "GROUPING SETS, ROLLUP and CUBE are not supported.",
            extras[0],
            "Write a query for each grouping, and join them with UNION ALL.",
        )
    if group.args.get("all"):
        if group.expressions:
            raise Mistake("GROUP BY ALL takes no other keys.", start_of(group.expressions[0]))
        plain = [item.tree for item in items if not has_aggregate(item.tree)]
        return [tree for tree in plain if tree.find(Bound)]

    keys = []
    for entry in group.expressions:
        for key in entry.expressions if isinstance(entry, exp.Tuple) else [entry]:
            if isinstance(key, exp.Literal) and key.is_int:
                if not 1 <= int(key.name) <= len(items):
                    raise Mistake(
                        f"There is no column {key.name} to group by.",
                        start_of(key),
                        f"The columns of this SELECT are numbered 1 to {len(items)}.",
                    )
                keys.append(items[int(key.name) - 1].tree)
            else:
                key.meta["groups"] = True
                keys.append(resolve(key, scope, aliases))
    return keys


class Grouping:
    """Rewrites expressions over a query's rows as expressions over its groups."""

    def __init__(self, scope: Scope, keys: Sequence[exp.Expr], at: int) -> None:
        window = scope.window
        if scope.clock.closed:
            raise Mistake(
                "Aggregating the results of a window aggregate is not supported.",
                at,
                "Aggregate the table itself, or write the first result to a table "
                "that another pipeline reads.",
            )
        if not window or not any(scalar_of(key) in window for key in keys):
            raise Mistake(
                "An aggregate or GROUP BY without a window is not supported.",
                at,
                "Add the window to GROUP BY, as in GROUP BY window_start, window_end."
                if window
                else "Add a window, as in SELECT tumble(INTERVAL '1' MINUTE) AS window, ... "
                "GROUP BY window. A window goes after any UNION ALL.",
            )
        self._scope = scope
        self._windowing = window.windowing
        self._inputs = Extension(scope.relation)
        self._keys: dict[exp.Expr, Column] = {}
        for key in keys:
            if scalar_of(key) not in window and key not in self._keys:
                self._keys[key] = self._inputs.column_for(to_scalar(key, "GROUP BY"), "key")
        self._bounds = {self._windowing.start, self._windowing.end}
        self._grouped = {*self._bounds, *self._keys.values()}
        groups = digest(scope.relation.rows, sorted(column.meaning for column in self._grouped))
        self._aggregates = Aggregates(self._inputs, groups)

    def over_groups(self, resolved: exp.Expr, aliases: Aliases | None = None) -> exp.Expr:
        """`aliases` stand in for columns of the same name that are not grouped, as in HAVING."""

        def rewrite(node: exp.Expr) -> exp.Expr:
            if key := self._keys.get(node):
                return bound(key.value, node)
            if is_aggregate(node):
                return bound(self._aggregates.result(node), node)
            if isinstance(node, Bound) and not self._grouped.issuperset(node.scalar.reads):
                name = node.meta.get("written") or node.scalar.reads[0].name
                if aliases and name.lower() in aliases:
                    return exp.Paren(this=self.over_groups(aliases[name.lower()]))
                raise Mistake(
                    f"The column '{name}' is neither grouped nor aggregated.",
                    start_of(node),
                    f"Add it to GROUP BY, or use an aggregate such as max({name}).",
                )
            for child in list(node.iter_expressions()):
                if (changed := rewrite(child)) is not child:
                    child.replace(changed)
            return node

        return without_parentheses(rewrite(resolved.copy()))

    def scope(self) -> Scope:
        """The groups, once every expression over them has been rewritten."""
        aggregate = WindowAggregate(
            (self._inputs.relation,),
            self._windowing,
            tuple(dict.fromkeys(key for key in self._keys.values() if key not in self._bounds)),
            tuple(self._aggregates.accumulators.values()),
        )
        return replace(self._scope, relation=aggregate, fields=(), clock=Clock(closed=True))
