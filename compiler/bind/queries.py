"""Queries: WITH, FROM and UNION ALL. Any clause that is not listed as handled is refused."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from sqlglot import exp

from tailrace.compiler import limits
from tailrace.compiler.bind.scope import Scope
from tailrace.compiler.bind.select import bind_select
from tailrace.compiler.bind.unions import bind_union
from tailrace.compiler.bind.windows import bind_window_table
from tailrace.compiler.errors import Mistake
from tailrace.compiler.syntax.nodes import FileTable, WindowTable, other_parts, start_of
from tailrace.compiler.syntax.statements import Name

_UNORDERED = "A stream has no last row to wait for. Sort or cut the output where it is read."
_REFUSED_CLAUSES = {
    "joins": ("JOIN", "A query reads one table, or several with UNION ALL."),
    "laterals": ("LATERAL", "A query reads one table, or several with UNION ALL."),
    "distinct": ("SELECT DISTINCT", "GROUP BY the columns and a window instead."),
    "order": ("ORDER BY", _UNORDERED),
    "limit": ("LIMIT", _UNORDERED),
    "offset": ("OFFSET", _UNORDERED),
    "qualify": ("QUALIFY", "Filter with WHERE or HAVING."),
    "windows": ("The WINDOW clause", "Aggregate with GROUP BY and a TUMBLE or HOP window."),
    "sample": ("Sampling", "Write WHERE random() < 0.1 for a tenth of the rows."),
    "pivots": ("PIVOT or UNPIVOT", "Use aggregates with FILTER, or UNION ALL."),
    "into": ("SELECT INTO", "Write INSERT INTO name SELECT ..."),
    "recursive": ("WITH RECURSIVE", "Write out each level, and join them with UNION ALL."),
    "version": ("FOR SYSTEM_TIME AS OF", "Leave it out."),
    "when": ("Time travel", "Leave it out."),
    "locks": ("FOR UPDATE", "Leave it out."),
    "db": ("A schema before a table's name", "Write the name alone, or a file as 'name.csv'."),
}


@dataclass(frozen=True)
class QueryBinder:
    script: str
    read_table: Callable[[Name, Collection[str]], Scope]
    """Takes a table's or view's name, and the CTEs to suggest if there is none."""
    read_file: Callable[[Name], Scope]
    ctes: Mapping[str, Scope] = field(default_factory=dict)

    def query(self, node: exp.Expr) -> Scope:
        scope = self._with_ctes(node)._body(node)
        if scope.relation.steps > limits.QUERY_STEPS:
            raise Mistake(
                f"This query is more than {limits.QUERY_STEPS} steps away from its tables.",
                start_of(node),
                "Merge some of the views or CTEs that it is built on.",
            )
        if scope.relation.routes > limits.ROUTES:
            raise Mistake(
                f"This query reads its tables more than {limits.ROUTES:,} times over.",
                start_of(node),
                "Use fewer UNION ALL branches; one path with a glob reads many files.",
            )
        return scope

    def printed(self, node: exp.Expr) -> Scope:
        """A script's bare SELECT."""
        return self.query(node)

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
                raise Mistake(
                    f"This WITH defines '{cte.alias}' twice.", start_of(cte), "Rename one of them."
                )
            defined.add(cte.alias.lower())
            ctes[cte.alias.lower()] = _aliased(binder.query(cte.this), cte)
        return binder

    def _body(self, node: exp.Expr) -> Scope:
        if isinstance(node, exp.SetOperation):
            return bind_union([self.query(branch) for branch in _union_branches(node)])
        if not isinstance(node, exp.Select):
            return self._table(node)
        _allow(node, "with_", "expressions", "from_", "where", "group", "having")
        if not node.args.get("from_"):
            raise Mistake(
                "A SELECT without FROM is not supported.",
                start_of(node),
                "Read a table, or a file as in FROM 'trips.csv'.",
            )
        return bind_select(node, self._table(node.args["from_"].this), self.script)

    def _table(self, node: exp.Expr) -> Scope:
        if isinstance(node, exp.Subquery):
            _allow(node, "with_", "this", "alias")
            scope = self.query(node.this)
            return _aliased(scope if isinstance(node.this, exp.Table) else scope.aliased(""), node)
        if isinstance(node, WindowTable):
            return _aliased(bind_window_table(node, self._table(node.this)), node)
        if isinstance(node, FileTable):
            return _aliased(self.read_file(Name(node.this, start_of(node))), node)
        if isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier):
            _allow(node, "this", "alias")
            name = Name(node.name, start_of(node.this))
            scope = self.ctes.get(name.key) or self.read_table(name, self.ctes)
            return _aliased(scope.aliased(name.text), node)
        is_call = isinstance(node.this, exp.Anonymous)
        what = f"The table function {node.this.name}" if is_call else f"{node.key.upper()} in FROM"
        raise Mistake(
            f"{what} is not supported.",
            start_of(node),
            "Read a table from CREATE TABLE, or a file as in FROM 'trips.csv'.",
        )


def _allow(node: exp.Expr, *handled: str) -> None:
    for name, at in other_parts(node, handled):
        what, advice = _REFUSED_CLAUSES.get(name, (name.strip("_").upper(), "Leave it out."))
        raise Mistake(f"{what} is not supported.", at, advice)


def _aliased(scope: Scope, node: exp.Expr) -> Scope:
    alias = node.args.get("alias")
    if not alias:
        return scope
    for column in alias.columns:
        if not isinstance(column, exp.Identifier):
            raise Mistake("Only names belong here.", start_of(column), "Use CAST for a type.")
    return scope.aliased(alias.name, [Name(each.name, start_of(each)) for each in alias.columns])


def _union_branches(top: exp.SetOperation) -> list[exp.Expr]:
    branches = []
    node: exp.Expr = top
    while isinstance(node, exp.SetOperation) and (node is top or not node.args.get("with_")):
        at = node.meta["keyword_at"]
        if not isinstance(node, exp.Union):
            raise Mistake(f"{node.key.upper()} is not supported.", at, "Filter with WHERE.")
        if node.args.get("distinct"):
            raise Mistake("UNION without ALL is not supported.", at, "Write UNION ALL.")
        if node.args.get("by_name"):
            raise Mistake("UNION ALL BY NAME is not supported.", at, "Match columns by position.")
        _allow(node, "with_", "this", "expression")
        branches.append(node.expression)
        node = node.this
    return [node, *reversed(branches)]
