"""Binds GROUP BY: its keys, grouping sets and window, and the expressions over its groups."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations, islice, product

import pyarrow as pa
from sqlglot import exp

from tailrace.compiler import limits
from tailrace.compiler.bind.aggregates.functions import Aggregates
from tailrace.compiler.bind.expressions.calls import Call
from tailrace.compiler.bind.expressions.functions import GROUPING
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
from tailrace.compiler.bind.expressions.unnest import unnested
from tailrace.compiler.bind.tables.constants import one_row
from tailrace.compiler.bind.windows.sessions import group_by_session
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations.aggregates import Accumulator, GroupAggregate
from tailrace.compiler.relations.base import Relation
from tailrace.compiler.relations.joins import Join, JoinKey
from tailrace.compiler.relations.processing_time import COMPUTED_AT
from tailrace.compiler.relations.stateless import Extension, Project, Union, pass_through, renamed
from tailrace.compiler.relations.windows import RejectLate, WindowAggregate, Windowing
from tailrace.compiler.scalars import NULL, Column, Scalar, cast, combine, digest, types
from tailrace.compiler.syntax.nodes import (
    other_parts,
    rewrite_children,
    start_of,
    without_parentheses,
)
from tailrace.dataflow.times import FOREVER

Keys = list[exp.Expr]
_MOST_BITS = 63


@dataclass(frozen=True)
class SelectItem:
    """One entry of a SELECT list."""

    name: str
    tree: exp.Expr
    """Resolved."""
    at: int


def has_aggregate(resolved: exp.Expr) -> bool:
    """Whether an expression calls an aggregate."""
    return any(map(is_aggregate, resolved.walk()))


def key_sets(
    group: exp.Expr | None, items: Sequence[SelectItem], scope: Scope, aliases: Aliases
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

    sets = _expand_sets(group.expressions, resolved)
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
        has_time = scope.times.default in scope.times.lags
        event_time = scope.times.default if has_time else None
        for parts in scope.windows:
            if parts.windowing.partition is None and parts not in self._windows:
                raise SqlError("This session window is not in GROUP BY.", parts.at, "Add it there.")
        if scope.window and scope.window.lag_us not in (None, FOREVER):
            event_time = event_time or scope.window.windowing.time
        self.aggregates = Aggregates(self._inputs, groups, event_time)

    def over_groups(self, resolved: exp.Expr, aliases: Aliases | None = None) -> exp.Expr:
        """Rewrite an expression over the rows as one over their groups.

        `aliases` stand in for ungrouped columns of the same name, as in HAVING.
        """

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
            return rewrite_children(node, rewrite)

        return without_parentheses(rewrite(resolved.copy()))

    def scope(self) -> Scope:
        """Build the aggregate. Call it once every expression over the groups has been rewritten."""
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
            self.aggregates.count()  # So that there is a row to emit.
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
    """Bind SELECT DISTINCT of these values. Returns its scope, and the values within that."""
    leaves = [Bound(this=value) for value in values]
    keys = [leaf for leaf in leaves if leaf.scalar.reads or leaf.scalar.volatile]
    grouping = Grouping(scope, keys or [exp.true()])
    results = [to_scalar(grouping.over_groups(leaf), "DISTINCT") for leaf in leaves]
    return grouping.scope(), results


def _expand_sets(
    entries: Sequence[exp.Expr], resolve: Callable[[exp.Expr], exp.Expr]
) -> list[Keys]:
    """The sets of keys that a GROUP BY list stands for. A plain list is one set."""

    def keys_of(entry: exp.Expr) -> Keys:
        inner = without_parentheses(entry)
        keys = inner.expressions if isinstance(inner, exp.Tuple) else [inner]
        return [resolve(each) for each in keys]

    def sets_of(entry: exp.Expr) -> list[Keys]:
        if isinstance(entry, exp.GroupingSets):
            return _limited(chain.from_iterable(map(sets_of, entry.expressions)), entry)
        if not isinstance(entry, exp.Rollup | exp.Cube):
            return [keys_of(entry)]
        units = [keys_of(each) for each in entry.expressions]
        sizes = range(len(units) + 1)
        if isinstance(entry, exp.Rollup):
            return _limited((list(chain(*units[:size])) for size in sizes), entry)
        chosen = (each for size in sizes for each in combinations(units, size))
        return _limited((list(chain(*each)) for each in chosen), entry)

    sets: list[Keys] = [[]]
    for entry in entries:
        sets = _limited((ours + theirs for ours, theirs in product(sets, sets_of(entry))), entry)
    return sets


def _limited(sets: Iterable[Keys], written: exp.Expr) -> list[Keys]:
    listed = list(islice(sets, limits.GROUPING_SETS + 1))
    if not 1 <= len(listed) <= limits.GROUPING_SETS:
        raise SqlError(
            f"A GROUP BY takes 1 to {limits.GROUPING_SETS:,} grouping sets.",
            start_of(written),
            "List those that you need in GROUPING SETS.",
        )
    return listed


class GroupingSets:
    """Turns GROUPING SETS, ROLLUP and CUBE into one GROUP BY over a copy of each row per set.

    A copy has NULL for the keys that its set lacks. Unlike a union of aggregates, this keeps a
    window that all the sets share, and the outer values of a subquery.
    """

    def __init__(self, scope: Scope, sets: Sequence[Keys]) -> None:
        self.scope, self.keys, self._sets = scope, sets[0], sets
        self._masked: dict[exp.Expr, Scalar] = {}
        self._is_row: Scalar | None = None
        self._number = Scalar("0", pa.int32())
        if len(sets) > 1:
            self._copy_rows()

    def rewrite(self, resolved: exp.Expr) -> exp.Expr:
        """Rewrite an expression to read the copies, and fill in its calls of GROUPING(...)."""

        def rewritten(node: exp.Expr) -> exp.Expr:
            if masked := self._masked.get(node):
                return bound(masked, node)
            if isinstance(node, exp.Anonymous) and node.name in GROUPING:
                return bound(self._absent_keys(node), node)
            if is_aggregate(node):
                return self._of_rows(node)
            return node if node in self.keys else rewrite_children(node, rewritten)

        return rewritten(resolved.copy())

    def _copy_rows(self) -> None:
        self.keys = [key for key in self.keys if all(key in each for each in self._sets)]
        inputs = Extension(self.scope.relation)
        optional = {
            key: inputs.column_for(to_scalar(key, "GROUP BY"), "key")
            for key in dict.fromkeys(chain(*self._sets))
            if key not in self.keys
        }
        # The order in which the sets are written must not change the name of the state.
        self._sets = sorted(
            self._sets,
            key=lambda each: sorted(optional[k].fingerprint for k in each if k in optional),
        )
        rows = replace(self.scope, relation=self._on_time(inputs.relation))
        rows, self._number = _numbered(rows, len(self._sets))
        if empty_count := sum(not each for each in self._sets):
            rows = self._with_empty_groups(rows, empty_count)
        outputs = Extension(rows.relation)
        for key, column in optional.items():
            having = ", ".join(str(n) for n, each in enumerate(self._sets) if key in each)
            value = column.value
            template = f"CASE WHEN {self._number.template} IN ({having}) THEN {value.template} END"
            masked = combine(template, value.type, self._number, value)
            self._masked[key] = outputs.column_for(masked, column.name).value
        self.keys += [Bound(this=each) for each in (self._number, *self._masked.values())]
        shown = {scalar_of(key): masked for key, masked in self._masked.items()}
        fields = tuple(replace(f, value=shown.get(f.value, f.value)) for f in rows.fields)
        self.scope = replace(rows, relation=outputs.relation, fields=fields)

    def _on_time(self, rows: Relation) -> Relation:
        """Reject late rows before they are copied, so that they count in none of their windows.

        `reject_late_first` would test them before the WHERE, and reject rows that nobody wants.
        """
        parts = self.scope.window
        if not parts or parts.lag_us is None or rows.updating or parts.windowing.window.is_session:
            return rows
        is_shared = parts.is_identified_by([scalar_of(key) for key in self.keys])
        return RejectLate((rows,), parts.windowing) if is_shared else rows

    def _with_empty_groups(self, rows: Scope, count: int) -> Scope:
        """The sets with no keys, which come first, have a group even if there are no rows."""
        start = one_row()
        if rows.correlation:
            start = replace(start, relation=rows.correlation.combinations)
        seeds, number = _numbered(start, count)
        columns = rows.relation.columns
        is_row = Column(digest("is_row", rows.relation.fingerprint), "is_row", pa.bool_())
        real = pass_through(columns) | {is_row: Scalar("TRUE", pa.bool_())}
        blank = {each: cast(NULL, each.type) for each in real} | pass_through(rows.correlated)
        blank[self._number.reads[0]] = number
        self._is_row = is_row.value
        branches = Project((rows.relation,), real), Project((seeds.relation,), blank)
        return replace(rows, relation=Union(branches))

    def _of_rows(self, aggregate: exp.Expr) -> exp.Expr:
        if not self._is_row:
            return aggregate
        call, test = aggregate.copy(), bound(self._is_row, aggregate)
        if not isinstance(call, exp.Filter):
            return exp.Filter(this=call, expression=exp.Where(this=test))
        call.expression.set("this", exp.and_(test, exp.paren(call.expression.this)))
        return call

    def _absent_keys(self, call: exp.Anonymous) -> Scalar:
        """A bit for each argument, which is 1 where the group's set lacks it."""
        if not 1 <= len(call.expressions) <= _MOST_BITS:
            raise SqlError(f"GROUPING takes 1 to {_MOST_BITS} keys.", start_of(call))
        for key in call.expressions:
            if not any(key in each for each in self._sets):
                raise SqlError("GROUPING takes only keys of GROUP BY.", start_of(key))
        bits = ("".join("01"[key not in each] for key in call.expressions) for each in self._sets)
        listed = ", ".join(str(int(each, 2)) for each in bits)
        template = f"CAST([{listed}][{self._number.template} + 1] AS BIGINT)"
        return combine(template, pa.int64(), self._number)


def _numbered(rows: Scope, count: int) -> tuple[Scope, Scalar]:
    numbers = Scalar(f"CAST(range({count}) AS INTEGER[])", types.list_of(pa.int32()))
    copies, (number,), _ = unnested(rows, [numbers])
    return copies, number
