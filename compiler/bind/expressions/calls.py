"""Reads a call of an aggregate or window function, however it is written."""

from dataclasses import dataclass, field
from typing import ClassVar

from sqlglot import exp

from tailrace.compiler.errors import SqlError
from tailrace.compiler.scalars import udfs
from tailrace.compiler.syntax.nodes import SPAN, start_of

# Other engines' names for DuckDB's aggregates, and DuckDB's own second names.
_SYNONYMS = {
    **dict.fromkeys(("approx_distinct", "approx_count_distinct"), "approx_count_distinct"),
    **dict.fromkeys(("approx_percentile", "approx_percentile_cont"), "approx_quantile"),
    **dict.fromkeys(("argmin", "min_by"), "arg_min"),
    **dict.fromkeys(("argmax", "max_by"), "arg_max"),
    **dict.fromkeys(("group_concat", "listagg"), "string_agg"),
    **dict.fromkeys(("variance", "var", "var_sample"), "var_samp"),
    **dict.fromkeys(("fsum", "kahan_sum", "sumkahan"), "sum"),
    **dict.fromkeys(("mean", "favg"), "avg"),
    **dict.fromkeys(("percentile_cont", "percentile"), "quantile_cont"),
    **dict.fromkeys(("percentile_disc", "quantile", "reservoir_quantile"), "quantile_disc"),
    "approx_median": "median",
    "arbitrary": "first",
    "array_agg": "list",
    "count_star": "count",
    "countif": "count_if",
    "covar": "covar_samp",
    "every": "bool_and",
    "rank_dense": "dense_rank",
    "stddev": "stddev_samp",
    "var_population": "var_pop",
}
_VALUE_FUNCTIONS = {"first_value": "first", "last_value": "last"}
_NULL_RULES = (exp.IgnoreNulls, exp.RespectNulls)


class WindowCall(exp.Expression):
    """The call before an OVER. Its own class keeps it from being taken for a GROUP BY aggregate."""

    arg_types: ClassVar = {"this": True, "expressions": False}


@dataclass
class Call:
    """A call of an aggregate or window function, however it was written."""

    name: str
    arguments: list[exp.Expr]
    at: int
    distinct: bool = False
    ignores_nulls: bool = False
    order: list[exp.Expr] = field(default_factory=list)
    condition: exp.Expr | None = None

    @classmethod
    def of(cls, node: exp.Expr) -> "Call":
        """Read a resolved call, with any FILTER around it."""
        inner = node.this if isinstance(node, exp.Filter) else node
        call = cls(inner.name, [], start_of(inner))
        call.condition = node.expression.this if isinstance(node, exp.Filter) else None
        for argument in inner.expressions:
            call._add(argument)
        return call

    def _add(self, argument: exp.Expr | None) -> None:
        if isinstance(argument, exp.Order):
            self.order = argument.expressions
            self._add(argument.this)
        elif isinstance(argument, _NULL_RULES):
            self.ignores_nulls = isinstance(argument, exp.IgnoreNulls)
            self._add(argument.this)
        elif isinstance(argument, exp.Distinct):
            self.distinct = True
            for each in argument.expressions:
                self._add(each)
        elif argument is not None and not isinstance(argument, exp.Star):
            self.arguments.append(argument)


def normalize_call(node: exp.Expr) -> exp.Expr:
    """Give a call DuckDB's name, and move a trailing IGNORE NULLS or WITHIN GROUP into it."""
    is_windowed = _is_before_over(node)
    if isinstance(node, _NULL_RULES) and isinstance(call := node.this, exp.Anonymous):
        if not _is_argument(node) and call.expressions:
            call.expressions[-1].replace(type(node)(this=call.expressions[-1].copy()))
            node = call
    elif isinstance(node, exp.WithinGroup):
        node = _with_order_inside(node)
    if not isinstance(node, exp.Anonymous):
        return node
    name = _own_name(node)
    if is_windowed:
        windowed = WindowCall(this=name, expressions=node.expressions)
        windowed.meta[SPAN] = (start_of(node), 0)
        return windowed
    if name in _VALUE_FUNCTIONS and len(node.expressions) == 1:
        # As an aggregate it is Flink's, which skips NULL, or with ORDER BY DataFusion's.
        if not node.find(exp.Order, *_NULL_RULES):
            node.set("expressions", [exp.IgnoreNulls(this=node.expressions[0])])
        name = _VALUE_FUNCTIONS[name]
    if name != node.name.lower():
        node.set("this", name)
    return node


def _own_name(call: exp.Expr) -> str:
    """A Python function hides any other of its name."""
    name = call.name.lower()
    return udfs.PREFIX + name if name in udfs.by_name() else _SYNONYMS.get(name, name)


def is_part_of_call(node: exp.Expr) -> bool:
    """Whether a node is an ORDER BY, IGNORE NULLS or frame inside a call or an OVER."""
    if isinstance(node, exp.Ordered | exp.WindowSpec):
        return True
    return isinstance(node, (exp.Order, *_NULL_RULES)) and (
        isinstance(node.parent, exp.Window) or _is_argument(node)
    )


def _is_argument(node: exp.Expr) -> bool:
    while isinstance(node.parent, (exp.Order, exp.Distinct, *_NULL_RULES)):
        node = node.parent
    return isinstance(node.parent, exp.Anonymous | WindowCall)


def _is_before_over(node: exp.Expr) -> bool:
    if isinstance(node.parent, exp.Filter) and node.arg_key == "this":
        node = node.parent
    return isinstance(node.parent, exp.Window) and node.arg_key == "this"


def _with_order_inside(within: exp.WithinGroup) -> exp.Expr:
    call, order = within.this, within.expression
    name = _own_name(call)
    if name in ("quantile_cont", "quantile_disc", "approx_quantile", "mode"):
        if len(order.expressions) != 1:
            raise SqlError(f"{call.name} is ordered by one value.", start_of(order))
        (ordered,) = order.expressions
        # DuckDB counts a negative fraction from the top.
        signed = [exp.Neg(this=exp.paren(each)) for each in call.expressions]
        fractions = signed if ordered.args.get("desc") else call.expressions
        call.set("expressions", [ordered.this, *fractions])
    elif call.expressions:
        order.set("this", call.expressions[-1].copy())
        call.expressions[-1].replace(order)
    else:
        raise SqlError(f"{call.name} does not take WITHIN GROUP.", start_of(call), "Use OVER.")
    written: exp.Expr = call
    return written
