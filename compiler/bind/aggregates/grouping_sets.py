"""GROUPING SETS, ROLLUP and CUBE, as one GROUP BY over a copy of each row for each set.

A copy has NULL for the keys that its set lacks. Unlike a union of aggregates, this keeps a window
that all the sets share, and the outer values of a subquery.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain, combinations, islice, product

import pyarrow as pa
from sqlglot import exp

from tailrace.compiler import limits
from tailrace.compiler.bind.expressions.functions import GROUPING
from tailrace.compiler.bind.expressions.names import Bound, bound, scalar_of
from tailrace.compiler.bind.expressions.scope import Scope
from tailrace.compiler.bind.expressions.typing import is_aggregate, to_scalar
from tailrace.compiler.bind.expressions.unnest import unnested
from tailrace.compiler.bind.tables.constants import one_row
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations import Extension, Project, Relation, Union, pass_through
from tailrace.compiler.relations.windows import RejectLate
from tailrace.compiler.scalars import NULL, Column, Scalar, cast, combine, digest, types
from tailrace.compiler.syntax.nodes import start_of, without_parentheses

Keys = list[exp.Expr]
_MOST_BITS = 63


def written_out(entries: Sequence[exp.Expr], resolve: Callable[[exp.Expr], exp.Expr]) -> list[Keys]:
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
    """Gives the rows to group and their keys, and rewrites expressions to suit."""

    def __init__(self, scope: Scope, sets: Sequence[Keys]) -> None:
        self.scope, self.keys, self._sets = scope, sets[0], sets
        self._masked: dict[exp.Expr, Scalar] = {}
        self._is_row: Scalar | None = None
        self._number = Scalar("0", pa.int32())
        if len(sets) > 1:
            self._copy_rows()

    def rewrite(self, resolved: exp.Expr) -> exp.Expr:
        def rewritten(node: exp.Expr) -> exp.Expr:
            if masked := self._masked.get(node):
                return bound(masked, node)
            if isinstance(node, exp.Anonymous) and node.name in GROUPING:
                return bound(self._absent_keys(node), node)
            if is_aggregate(node):
                return self._of_rows(node)
            for child in [] if node in self.keys else list(node.iter_expressions()):
                if (changed := rewritten(child)) is not child:
                    child.replace(changed)
            return node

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
        """Later steps know only a copy's window, but a late row must count in none of its own.

        `reject_whole_rows` would judge it before the WHERE, and reject rows that nobody wants.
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
