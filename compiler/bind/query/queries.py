"""Binds a query: its WITH, its set operations and the tables of its FROM clause.

Any clause that is not listed as handled is refused.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from tailrace.compiler import limits
from tailrace.compiler.bind.aggregates.over import inline_named_windows
from tailrace.compiler.bind.expressions.filters import conjuncts, filtered
from tailrace.compiler.bind.expressions.names import resolve
from tailrace.compiler.bind.expressions.scope import Scope, aliased_as
from tailrace.compiler.bind.expressions.unnest import join_unnest
from tailrace.compiler.bind.joins.from_clause import FromTable, join_all, join_kind
from tailrace.compiler.bind.joins.join import PADS_LEFT, check_depth, join
from tailrace.compiler.bind.joins.temporal import LookupAbility, is_temporal, join_temporal
from tailrace.compiler.bind.query.ordering import (
    ORDER_CLAUSES,
    as_printed,
    ending_at_limit,
    order_output,
)
from tailrace.compiler.bind.query.select import bind_select
from tailrace.compiler.bind.query.set_operations import distinct_rows, intersect_or_except
from tailrace.compiler.bind.query.subqueries import (
    names_outer,
    out_of_reach,
    outer_values,
    with_own_columns,
)
from tailrace.compiler.bind.tables.constants import bind_values, one_row
from tailrace.compiler.bind.tables.settings import with_ttl_hint
from tailrace.compiler.bind.tables.unions import bind_union
from tailrace.compiler.bind.windows.assignment import bind_window_table
from tailrace.compiler.errors import SqlError
from tailrace.compiler.syntax.ast import Name
from tailrace.compiler.syntax.nodes import FileTable, WindowTable, other_parts, start_of

_SELECT_CLAUSES = ("distinct", "where", "group", "having", "windows", "qualify")
_REFUSED_CLAUSES = {
    "laterals": ("LATERAL VIEW", "Write CROSS JOIN UNNEST(array) AS t (item)."),
    "sample": ("Sampling", "Write WHERE random() < 0.1 for a tenth of the rows."),
    "pivots": ("PIVOT or UNPIVOT", "Use aggregates with FILTER, or UNION ALL."),
    "into": ("SELECT INTO", "Write INSERT INTO name SELECT ..."),
    "recursive": ("WITH RECURSIVE", "Write out each level, and join them with UNION ALL."),
    "version": ("FOR SYSTEM_TIME AS OF here", "It follows a table's name on the right of a JOIN."),
    "when": ("Time travel", "Leave it out."),
    "locks": ("FOR UPDATE", "Leave it out."),
    "db": ("A schema before a table's name", "Write the name alone, or a file as 'name.csv'."),
}
_OUTER_COLUMN = (
    "is a column of the outer query, which a subquery cannot use inside its own FROM subquery, "
    "WITH, VALUES or set operation",
    "Select the inner columns there, and use it around that: "
    "SELECT ... FROM (...) AS s WHERE s.key = outer.key.",
)
_EARLIER_COLUMN = (
    "belongs to an earlier table of this FROM clause",
    "Write LATERAL before the subquery, or test it in ON.",
)


@dataclass(frozen=True)
class QueryBinder:
    """Binds a query to a scope, given the tables and CTEs that it may read."""

    script: str
    read_table: Callable[[Name, Collection[str]], Scope]
    """Takes a table's or view's name, and the CTEs to suggest if there is none."""
    read_file: Callable[[Name], Scope]
    lookup_ability: Callable[[Name], LookupAbility]
    is_bare_select: bool = False
    ctes: Mapping[str, Scope] = field(default_factory=dict)

    def query(self, node: exp.Expr, outer: Scope | None = None, is_printed: bool = False) -> Scope:
        """Bind a query. `outer` is the scope around it, if it is a subquery."""
        with out_of_reach([outer] if outer else [], *_OUTER_COLUMN):
            scope = self._with_ctes(node)._body(node, outer)
        if self.is_bare_select:
            scope = ending_at_limit(node, scope, is_printed=is_printed)
        check_depth(scope.relation.depth, node)
        if scope.relation.routes > limits.ROUTES:
            raise SqlError(
                f"This query reads its tables more than {limits.ROUTES:,} times over.",
                start_of(node),
                "Use fewer UNION ALL branches; one path with a glob reads many files.",
            )
        return scope

    def printed(self, node: exp.Expr) -> Scope:
        """Bind a script's bare SELECT."""
        return as_printed(self.query(node, is_printed=True))

    def _with_ctes(self, node: exp.Expr) -> "QueryBinder":
        clause = node.args.get("with_")
        if not clause:
            return self
        _allow(clause, "expressions")
        ctes = dict(self.ctes)
        binder = replace(self, ctes=ctes)
        defined = set()
        for cte in clause.expressions:
            _allow(cte, "this", "alias", "materialized")
            if cte.alias.lower() in defined:
                raise SqlError(
                    f"This WITH defines '{cte.alias}' twice.", start_of(cte), "Rename one of them."
                )
            defined.add(cte.alias.lower())
            ctes[cte.alias.lower()] = aliased_as(binder.query(cte.this), cte)
        return binder

    def _body(self, node: exp.Expr, outer: Scope | None) -> Scope:
        if isinstance(node, exp.SetOperation):
            return order_output(node, self._set_operation(node))
        if isinstance(node, exp.Subquery) and not node.args.get("alias"):
            _allow(node, "with_", "this", "joins", *ORDER_CLAUSES)
            if not node.args.get("joins"):
                return order_output(node, self.query(node.this, outer))
        if not isinstance(node, exp.Select):
            return self.table(node)
        _allow(node, "with_", "expressions", "from_", "joins", *_SELECT_CLAUSES, *ORDER_CLAUSES)
        node = inline_named_windows(node)
        table, where = (node.args.get(name) and node.args[name].this for name in ("from_", "where"))
        around = (node, outer) if outer else None
        # In a query that starts with FROM, the parser attaches the joins to the first table.
        joins = [join for each in (table, node) if each for join in each.args.get("joins") or []]
        scope, untested = self._from(table, joins, conjuncts(where), around)
        return bind_select(node, scope, untested, self.script, self)

    def _set_operation(self, top: exp.SetOperation) -> Scope:
        if top.args.get("by_name"):
            at = top.meta["keyword_at"]
            raise SqlError(
                f"{top.key.upper()} BY NAME is not supported.", at, "Match columns by position."
            )
        _allow(top, "with_", "this", "expression", "distinct", *ORDER_CLAUSES)
        if not isinstance(top, exp.Union):
            return intersect_or_except(top, self.query(top.this), self.query(top.expression))
        branches, node = [top.expression], top.this
        while isinstance(node, exp.Union) and not other_parts(node, ("this", "expression")):
            branches, node = [node.expression, *branches], node.this
        union = bind_union([self.query(branch) for branch in [node, *branches]])
        return distinct_rows(union) if top.args.get("distinct") else union

    def _from(
        self,
        first: exp.Expr | None,
        joins: Sequence[exp.Expr],
        where: Sequence[exp.Expr],
        around: tuple[exp.Expr, Scope] | None,
    ) -> tuple[Scope, list[exp.Expr]]:
        """Bind a FROM clause. `around` is the subquery that it is in, with the scope outside."""
        if first is None or _is_lateral(first):
            steps = [FromTable(one_row())]
            joins = [exp.Join(this=first.copy()), *joins] if first else joins
        else:
            steps = [FromTable(self._bare_table(first))]
        for number, written in enumerate(joins):
            check_depth(number, written)
            lateral = _is_lateral(written.this)
            if not lateral and is_temporal(written, ability := self._lookup_ability(written.this)):
                table = written.this.copy()
                table.set("version", None)
                left = join_all(steps, [])[0]
                steps = [FromTable(join_temporal(left, self.table(table), written, ability))]
                continue
            with out_of_reach([step.table for step in steps], *_EARLIER_COLUMN):
                joined = [] if lateral else [self.table(written.this)]
            # The outer values come last, unless a join needs them.
            if around and not any(map(_disturbs_outer_values, joins[number:])):
                tables = [*(step.table for step in steps), *joined]
                user = written.args.get("on") if joined else written.this
                if user and names_outer(user, tables, around[1]):
                    values, around = outer_values(around[0], tables, around[1]), None
                    steps += [FromTable(values)] if values else []
            if joined:
                steps.append(FromTable(joined[0], written))
            else:
                steps = [FromTable(_join_lateral(join_all(steps, [])[0], written, self.query))]
        tables = [step.table for step in steps]
        if around and (values := outer_values(around[0], tables, around[1])):
            steps.append(FromTable(values))
        return join_all(steps, where)

    def _lookup_ability(self, node: exp.Expr) -> LookupAbility:
        is_named = isinstance(node, exp.Table) and node.name.lower() not in self.ctes
        return self.lookup_ability(Name(node.name, start_of(node))) if is_named else LookupAbility()

    def table(self, node: exp.Expr) -> Scope:
        """Bind a table of a FROM clause, with the joins that the parser has attached to it."""
        return self._from(node, node.args.get("joins") or [], [], None)[0]

    def _bare_table(self, node: exp.Expr) -> Scope:
        """Bind a table of a FROM clause, without any joins attached to it."""
        return with_ttl_hint(self._unhinted_table(node), node)

    def _unhinted_table(self, node: exp.Expr) -> Scope:
        if isinstance(node, exp.Subquery):
            _allow(node, "with_", "this", "alias", "joins", *ORDER_CLAUSES)
            scope = replace(order_output(node, self.query(node.this)), ordering=None)
            is_query = isinstance(node.this, exp.Select | exp.SetOperation)
            return aliased_as(scope.aliased("") if is_query else scope, node)
        if isinstance(node, exp.Values):
            return aliased_as(bind_values(node), node)
        if isinstance(node, WindowTable):
            return aliased_as(bind_window_table(node, self._bare_table(node.this)), node)
        if isinstance(node, FileTable):
            return aliased_as(self.read_file(Name(node.this, start_of(node))), node)
        if isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier):
            _allow(node, "this", "alias", "joins")
            name = Name(node.name, start_of(node.this))
            scope = self.ctes.get(name.key) or self.read_table(name, self.ctes)
            return aliased_as(scope.aliased(name.text), node)
        is_call = isinstance(node.this, exp.Anonymous)
        what = f"The table function {node.this.name}" if is_call else f"{node.key.upper()} in FROM"
        raise SqlError(
            f"{what} is not supported.",
            start_of(node),
            "Read a table from CREATE TABLE, or a file as in FROM 'trips.csv'.",
        )


def _disturbs_outer_values(join: exp.Expr) -> bool:
    """Whether a join would pad the outer query's values, or match them as common columns."""
    return join_kind(join) in PADS_LEFT or bool(join.args.get("method"))


def _allow(node: exp.Expr, *handled: str) -> None:
    for name, at in other_parts(node, handled):
        what, advice = _REFUSED_CLAUSES.get(name, (name.strip("_").upper(), "Leave it out."))
        raise SqlError(f"{what} is not supported.", at, advice)


def _is_lateral(table: exp.Expr) -> bool:
    return isinstance(table, exp.Unnest | exp.Lateral)


def _join_lateral(
    left: Scope, written: exp.Expr, bind: Callable[[exp.Expr, Scope], Scope]
) -> Scope:
    kind, table = join_kind(written), written.this
    on = [part for part in conjuncts(written.args.get("on")) if part != exp.true()]
    if kind not in ("inner", "left") or written.args.get("using") or written.args.get("method"):
        raise SqlError(
            "UNNEST and LATERAL take a CROSS, INNER or LEFT JOIN, with no USING.", start_of(written)
        )
    if isinstance(table, exp.Lateral) and isinstance(table.this, exp.Unnest):
        alias, table = table.args.get("alias"), table.this.copy()
        table.set("alias", table.args.get("alias") or (alias and alias.copy()))
    if isinstance(table, exp.Unnest):
        if kind == "left" and on:
            raise SqlError(
                "LEFT JOIN UNNEST takes only ON TRUE.",
                start_of(on[0]),
                "Use list_filter on the array.",
            )
        scope = join_unnest(left, table, keeps_empty=kind == "left")
        return filtered(scope, [resolve(part, scope) for part in on], "ON")
    if not isinstance(table.this, exp.Subquery):
        raise SqlError(
            "LATERAL takes a subquery or UNNEST.",
            start_of(table),
            "Have the function return an array, and write CROSS JOIN UNNEST(f(x)) AS t (item).",
        )
    inner = bind(table.this.this, left).aliased("")
    right, same = with_own_columns(left, aliased_as(aliased_as(inner, table.this), table))
    names = Scope(left.relation, left.fields + right.fields, left.times)
    return join(kind, left, right, [resolve(part, names) for part in on], same)
