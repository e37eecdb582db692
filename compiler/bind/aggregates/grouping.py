"""GROUP BY: its keys, its window, and the expressions that are computed from its results."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
from sqlglot import exp

from tailrace.compiler.bind.aggregates.functions import Aggregates
from tailrace.compiler.bind.aggregates.grouping_sets import Keys, written_out
from tailrace.compiler.bind.expressions.calls import Call
from tailrace.compiler.bind.expressions.names import (
    Aliases,
    Bound,
    bound,
    refuse_inside,
    resolve,
    scalar_of,
)
from tailrace.compiler.bind.expressions.sampled_uses import with_sample
from tailrace.compiler.bind.expressions.scope import Correlation, Scope, WindowParts
from tailrace.compiler.bind.expressions.typing import is_aggregate, to_scalar
from tailrace.compiler.bind.windows.sessions import group_by_session
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations import Extension, Project, Relation, pass_through, renamed
from tailrace.compiler.relations.aggregates import Accumulator, GroupAggregate
from tailrace.compiler.relations.joins import Join, JoinKey
from tailrace.compiler.relations.processing_time import COMPUTED_AT
from tailrace.compiler.relations.windows import WindowAggregate, Windowing
from tailrace.compiler.scalars import Column, Scalar, combine, digest
from tailrace.compiler.syntax.nodes import other_parts, start_of, without_parentheses
from tailrace.dataflow.times import FOREVER


@dataclass(frozen=True)
class Item:
    """One entry of a SELECT list."""

    name: str
    tree: exp.Expr
    """Resolved."""
    at: int


def has_aggregate(resolved: exp.Expr) -> bool:
    return any(map(is_aggregate, resolved.walk()))


def key_sets(
    group: exp.Expr | None, items: Sequence[Item], scope: Scope, aliases: Aliases
) -> list[Keys]:
    """The resolved expressions of each set of keys that a GROUP BY clause stands for."""
    if group is None:
        return [[]]
    for _, at in other_parts(group, ("expressions", "all")):
        raise SqlError(
            "This form of GROUP BY is not supported.",
            at,
            "Write GROUP BY ROLLUP (a, b), CUBE (a, b) or GROUPING SETS ((a), (b)).",
        )
    if group.args.get("all"):
        if group.expressions:
            raise SqlError("GROUP BY ALL takes no other keys.", start_of(group.expressions[0]))
        plain = [item.tree for item in items if not has_aggregate(item.tree)]
        return [[tree for tree in plain if tree.find(Bound)]]

    def resolved(key: exp.Expr) -> exp.Expr:
        if isinstance(key, exp.Literal) and key.is_int:
            if not 1 <= int(key.name) <= len(items):
                raise SqlError(
                    f"There is no column {key.name} to group by.",
                    start_of(key),
                    f"The columns of this SELECT are numbered 1 to {len(items)}.",
                )
            return items[int(key.name) - 1].tree
        key.meta["groups"] = True
        return _window_called(key, scope, aliases) or resolve(key, scope, aliases, in_select=True)

    sets = written_out(group.expressions, resolved)
    if group.args.get("all") is False:  # GROUP BY DISTINCT
        return list({frozenset(each): each for each in sets}.values())
    return sets


def _window_called(key: exp.Expr, scope: Scope, aliases: Aliases) -> exp.Expr | None:
    """The alias of this query's window comes before an earlier window of the same name."""
    meant = aliases.get(key.name.lower()) if isinstance(key, exp.Column) and not key.table else None
    if meant and scope.window and scalar_of(meant) == scope.window.struct:
        column = scope.find(key.name, start_of(key))
        if column and scope.window_of(column.value):
            return meant
    return None


class Grouping:
    """Rewrites expressions over a query's rows as expressions over its groups."""

    def __init__(self, scope: Scope, keys: Sequence[exp.Expr]) -> None:
        self._scope = scope
        self._inputs = Extension(scope.relation)
        self._is_global = not keys
        values = [scalar_of(key) for key in keys]
        self._windows = [parts for parts in scope.windows if parts.is_identified_by(values)]
        self._keys: dict[exp.Expr, Column] = {}
        for key, value in zip(keys, values, strict=True):
            if key not in self._keys and not any(value in parts for parts in self._windows):
                self._keys[key] = self._inputs.column_for(to_scalar(key, "GROUP BY"), "key")
        bounds = [column for parts in self._windows for column in parts.bounds]
        self._grouped = dict.fromkeys([*bounds, *self._keys.values(), *scope.correlated])
        groups = digest(
            scope.relation.fingerprint, sorted(column.fingerprint for column in self._grouped)
        )
        has_time = scope.clock.default in scope.clock.lags
        event_time = scope.clock.default if has_time else None
        for parts in scope.windows:
            if parts.windowing.partition is None and parts not in self._windows:
                raise SqlError("This session is not in GROUP BY.", parts.at, "Add it there.")
        if scope.window and scope.window.lag_us not in (None, FOREVER):
            event_time = event_time or scope.window.windowing.time
        self.aggregates = Aggregates(self._inputs, groups, event_time)

    def over_groups(self, resolved: exp.Expr, aliases: Aliases | None = None) -> exp.Expr:
        """`aliases` stand in for columns of the same name that are not grouped, as in HAVING."""

        def rewrite(node: exp.Expr) -> exp.Expr:
            if key := self._keys.get(node):
                return bound(key.value, node)
            if is_aggregate(node):
                refuse_inside(node, "an aggregate")
                return bound(with_sample(self.aggregates.result(Call.of(node)), node), node)
            if isinstance(node, Bound) and not self._is_grouped(node.scalar):
                if node.meta.get("is_called"):  # PROCTIME() of a group is when it is emitted.
                    return bound(COMPUTED_AT, node)
                name = node.meta.get("written") or node.scalar.reads[0].name
                if aliases and name.lower() in aliases:
                    return exp.Paren(this=self.over_groups(aliases[name.lower()]))
                raise SqlError(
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
        fields = tuple(each for each in self._scope.fields if self._is_grouped(each.value))
        window = self._scope.window if self._scope.window in self._windows else None
        earlier = tuple(parts for parts in self._windows if parts is not window)
        before = replace(self._scope, fields=fields, window=window, earlier_windows=earlier)
        for parts in self._windows:
            if parts.windowing.partition is None:
                keys = [*dict.fromkeys([*self._keys.values(), *self._scope.correlated])]
                keys += [c for each in self._windows if each is not parts for c in each.bounds]
                rows = replace(before, relation=self._inputs.relation)
                return group_by_session(rows, parts, keys, self._accumulators())
        for parts in self._windows:
            if (lag_us := before.lag_of(parts.end)) is not None:
                return self._closed_by(parts, lag_us, before)
        if self._is_global and not self.aggregates.accumulators:
            self.aggregates.add("count", None, pa.int64())  # So that there is a row to emit.
        relation: Relation = GroupAggregate(
            (self._inputs.relation,), tuple(self._grouped), self._accumulators()
        )
        if self._is_global and self._scope.correlation:
            relation = self._with_empty_groups(relation, self._scope.correlation)
        return before.after(relation)

    def _closed_by(self, parts: WindowParts, lag_us: int, before: Scope) -> Scope:
        rows, accumulators = (self._inputs.relation,), self._accumulators()
        if parts is before.window and parts.lag_us is not None:
            keys = tuple(column for column in self._grouped if column not in parts.bounds)
            aggregate = WindowAggregate(rows, parts.windowing, keys, accumulators)
            return before.after(aggregate, parts.end, lag_us=-1)
        # The rows already carry their window, and it closes when the watermark passes its end.
        instants = Windowing.instants(parts.windowing.end, lag_us)
        aggregate = WindowAggregate(rows, instants, tuple(self._grouped), accumulators)
        return before.after(aggregate, parts.end)

    def _with_empty_groups(self, groups: Relation, correlation: Correlation) -> Relation:
        """An aggregate with no GROUP BY has a row even for outer values that match nothing."""
        right, copies = renamed(groups, digest("groups", groups.fingerprint))
        keys = tuple(JoinKey(key, copies[key], nulls_match=True) for key in self._grouped)
        sides = (correlation.combinations, right)
        joined = Join(sides, "left", keys, (*self._grouped, *copies.values()))
        outputs = pass_through(self._grouped)
        for each in self._accumulators():
            value = copies[each.output].value
            zeroed = combine(f"coalesce({value.template}, 0)", value.type, value)
            outputs[each.output] = zeroed if each.function == "count" else value
        return Project((joined,), outputs)

    def _accumulators(self) -> tuple[Accumulator, ...]:
        return tuple(self.aggregates.accumulators.values())

    def _is_grouped(self, value: Scalar) -> bool:
        return all(column in self._grouped for column in value.reads)


def distinct(scope: Scope, values: Sequence[Scalar]) -> tuple[Scope, list[Scalar]]:
    """A row for each combination of the values, and what they are called in it."""
    leaves = [Bound(this=value) for value in values]
    keys = [leaf for leaf in leaves if leaf.scalar.reads or leaf.scalar.volatile]
    grouping = Grouping(scope, keys or [exp.true()])
    results = [to_scalar(grouping.over_groups(leaf), "DISTINCT") for leaf in leaves]
    return grouping.scope(), results
