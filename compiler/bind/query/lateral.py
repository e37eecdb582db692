"""Tables in FROM that use the columns of those before them: UNNEST and LATERAL."""

from collections.abc import Callable

from sqlglot import exp

from tailrace.compiler.bind.expressions.filters import conjuncts, filtered
from tailrace.compiler.bind.expressions.names import resolve
from tailrace.compiler.bind.expressions.scope import Scope, aliased_as
from tailrace.compiler.bind.expressions.unnest import join_unnest
from tailrace.compiler.bind.joins.from_clause import kind_of
from tailrace.compiler.bind.joins.join import join
from tailrace.compiler.bind.query.subqueries import apart_from
from tailrace.compiler.errors import SqlError
from tailrace.compiler.syntax.nodes import start_of


def is_lateral(table: exp.Expr) -> bool:
    return isinstance(table, exp.Unnest | exp.Lateral)


def join_lateral(left: Scope, written: exp.Expr, bind: Callable[[exp.Expr, Scope], Scope]) -> Scope:
    kind, table = kind_of(written), written.this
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
    right, same = apart_from(left, aliased_as(aliased_as(inner, table.this), table))
    names = Scope(left.relation, left.fields + right.fields, left.clock)
    return join(kind, left, right, [resolve(part, names) for part in on], same)
