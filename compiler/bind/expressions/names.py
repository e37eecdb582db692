"""Resolves the names in an expression, and refuses what an expression may not hold."""

from collections.abc import Mapping
from typing import ClassVar

from sqlglot import exp

from tailrace.compiler import limits
from tailrace.compiler.bind.expressions import functions
from tailrace.compiler.bind.expressions.calls import WindowCall, is_part_of_call, normalize_call
from tailrace.compiler.bind.expressions.functions import Kind
from tailrace.compiler.bind.expressions.sampled_uses import check_sampled_uses
from tailrace.compiler.bind.expressions.scope import MemberPath, Scope
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations.processing_time import COMPUTED_AT
from tailrace.compiler.scalars import LAMBDA_PREFIX, Column, Scalar
from tailrace.compiler.syntax.nodes import SPAN, WINDOW_LENGTHS, start_of, without_parentheses
from tailrace.dataflow.text import suggest

WINDOW_CALLS = tuple(
    f"{kind}{part}"
    for kind in WINDOW_LENGTHS
    for part in ("", "_start", "_end", "_rowtime", "_proctime")
)
# In the metadata of such a call: which of the scope's windows it stands for.
WINDOW_PLACE = "window_place"

_OPERATORS = (
    *(exp.Add, exp.Sub, exp.Mul, exp.Div, exp.IntDiv, exp.Mod, exp.Pow, exp.Neg, exp.Abs),
    *(exp.BitwiseAnd, exp.BitwiseOr, exp.BitwiseNot, exp.BitwiseLeftShift, exp.BitwiseRightShift),
    *(exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.NullSafeEQ, exp.NullSafeNEQ),
    *(exp.And, exp.Or, exp.Not, exp.Is, exp.In, exp.Between, exp.Any, exp.All, exp.DPipe),
    *(exp.Like, exp.ILike, exp.SimilarTo, exp.Glob, exp.Escape, exp.RegexpLike, exp.StartsWith),
    *(exp.RegexpFullMatch, exp.JSONExtract, exp.JSONExtractScalar, exp.AtTimeZone),
    *(exp.ArrayContainsAll, exp.ArrayContainedBy, exp.ArrayOverlaps),
)
CLOCKS = (exp.CurrentDate, exp.CurrentTime, exp.CurrentTimestamp, exp.Localtime, exp.Localtimestamp)
_ATOMS = (exp.Literal, exp.Null, exp.Boolean, exp.Anonymous, exp.Cast, exp.Paren, *CLOCKS)
_CONSTRUCTS = (
    *(exp.Case, exp.If, exp.Interval, exp.Var, exp.Identifier, exp.Dot, exp.Bracket, exp.Slice),
    *(exp.Array, exp.Struct, exp.Tuple, exp.Map, exp.ToMap, exp.PropertyEQ, exp.Kwarg),
    *(exp.Filter, exp.Where, exp.Distinct),
)
_SUBQUERY = ("A subquery here", "Move it to the query's WHERE clause or SELECT list.")
_REFUSED: dict[type[exp.Expr], tuple[str, str]] = {
    **dict.fromkeys((exp.Subquery, exp.Select, exp.Union, exp.Values, exp.Exists), _SUBQUERY),
    exp.Window: ("OVER here", "Compute it in the SELECT list of a subquery."),
    exp.Collate: ("COLLATE", "Compare lower(...) of both sides instead."),
    exp.Order: ("ORDER BY in this call", "Only an aggregate takes one."),
    exp.Star: ("* in an expression", "Name the columns."),
    exp.Placeholder: ("A parameter", "Write ${name} and pass --set name=VALUE."),
    exp.Parameter: ("A parameter", "Write ${name} and pass --set name=VALUE."),
    exp.Alias: ("AS in a call", "Name an argument with name := value."),
}
_REFUSED_FUNCTIONS = {
    Kind.RANKING: "It needs OVER (PARTITION BY ... ORDER BY ...).",
    Kind.SET_RETURNING: "It returns rows. Use UNNEST, in FROM or in the SELECT list.",
    Kind.INTERNAL: "It concerns DuckDB's own session, which a pipeline does not have.",
}


class Bound(exp.Expression):
    """A leaf that stands for a Scalar."""

    arg_types: ClassVar = {"this": True}

    @property
    def scalar(self) -> Scalar:
        value: Scalar = self.this
        return value


class Nested(exp.Expression):
    """A leaf that stands for a subquery, whose names are resolved when it is joined."""

    arg_types: ClassVar = {"this": True}

    @property
    def query(self) -> exp.Expr:
        query: exp.Expr = self.this()  # A function, so that walking this tree does not enter it.
        return query


def is_unnest(node: exp.Expr) -> bool:
    """Whether a node is a call of UNNEST."""
    return isinstance(node, exp.Anonymous) and node.name.lower() == "unnest"


def refuse_inside(resolved: exp.Expr, place: str) -> None:
    """Refuse OVER and UNNEST in `place`, a clause that is evaluated before them."""
    for node in resolved.walk():
        if isinstance(node, exp.Window) or is_unnest(node):
            what = "OVER" if isinstance(node, exp.Window) else "UNNEST"
            also = ", or filter with QUALIFY" if what == "OVER" and place == "WHERE" else ""
            raise SqlError(
                f"{what} is not allowed in {place}.",
                start_of(node),
                f"Compute it in a subquery{also}.",
            )


def bound(value: Scalar, written: exp.Expr) -> Bound:
    """A leaf to put in the place of `written`."""
    leaf = Bound(this=value)
    leaf.meta[SPAN] = (start_of(written), 0)
    return leaf


def scalar_of(node: exp.Expr) -> Scalar | None:
    """The scalar that a `Bound` leaf stands for. None for any other node."""
    return node.scalar if isinstance(node, Bound) else None


def is_window_call(node: exp.Expr) -> bool:
    """Whether a node is a call such as TUMBLE(...) or HOP_START(...)."""
    return isinstance(node, exp.Anonymous) and node.name.lower() in WINDOW_CALLS


def is_processing_time_call(node: exp.Expr) -> bool:
    """Whether a node is PROCTIME()."""
    is_bare_call = isinstance(node, exp.Anonymous) and not node.expressions
    return is_bare_call and node.name.lower() == "proctime"


class UnknownName(SqlError):
    """The error for an unknown column. An enclosing query may catch it to say why it is hidden."""

    def __init__(self, message: str, at: int, advice: str, column: exp.Column) -> None:
        super().__init__(message, at, advice)
        self.column = column


class Aliases(dict[str, exp.Expr]):
    """What each alias of a SELECT list stands for, by its name in lower case."""

    terms_written_out = 0


def resolve(
    written: exp.Expr,
    scope: Scope | None,
    aliases: Aliases | None = None,
    *,
    in_select: bool = False,
) -> exp.Expr:
    """Copy an expression, with `Bound` leaves for its columns and its aliases expanded.

    Two expressions that differ only in spelling come out equal. `in_select` allows subqueries, OVER
    and UNNEST, which the caller must then take out.
    """
    resolver = _Resolver(scope, aliases or Aliases(), start_of(written), in_select)
    resolved = without_parentheses(resolver.visit(written.copy(), {}, depth=0))
    check_sampled_uses(resolved)
    return resolved


class _Resolver:
    def __init__(self, scope: Scope | None, aliases: Aliases, at: int, in_select: bool) -> None:
        self._in_select = in_select
        self._scope = scope
        self._aliases = aliases
        self._at = at

    def _check_depth(self, depth: int) -> None:
        if depth > limits.EXPRESSION_DEPTH:
            raise SqlError(
                f"This expression is more than {limits.EXPRESSION_DEPTH} operators deep.",
                self._at,
                "Compute parts of it in a subquery, or use IN (...) for a long chain of ORs.",
            )

    def visit(self, node: exp.Expr, parameters: Mapping[str, str], depth: int) -> exp.Expr:
        """`parameters` gives the new names of the lambda parameters in reach."""
        self._check_depth(depth)
        if isinstance(node, exp.Column):
            return self._column(node, parameters, depth)
        if isinstance(node, exp.DataType | Bound) or _is_count_star(node):
            return node
        if is_window_call(node):
            return self._window(node)
        if is_processing_time_call(node):
            arrival = self._scope and self._scope.times.arrival
            leaf = bound(arrival.value if arrival else COMPUTED_AT, node)
            leaf.meta["is_called"] = True
            return leaf
        if isinstance(node, exp.Lambda | exp.Comprehension):
            return self._lambda(node, parameters, depth)
        may_lift = self._in_select and not parameters
        if may_lift and isinstance(node, exp.Query | exp.Values):
            nested = Nested(this=lambda query=node: query)
            nested.meta[SPAN] = (start_of(node), 0)
            return nested
        if (changed := normalize_call(node)) is not node:
            node = node.replace(changed)
        if not (may_lift and (isinstance(node, exp.Window | exp.Exists) or is_unnest(node))):
            _check(node)
        for child in list(node.iter_expressions()):
            if not _is_label(child):
                self._visit_in_place(child, parameters, depth)
        return self._tidy(node)

    def _visit_in_place(self, node: exp.Expr, parameters: Mapping[str, str], depth: int) -> None:
        if (resolved := self.visit(node, parameters, depth + 1)) is not node:
            node.replace(resolved)

    def _tidy(self, node: exp.Expr) -> exp.Expr:
        if isinstance(node, exp.Anonymous | WindowCall):
            node.set("this", node.name.lower())
            node.set("expressions", [without_parentheses(each) for each in node.expressions])
        elif isinstance(node, exp.Paren) and isinstance(node.this, (Bound, *_ATOMS)):
            return node.this if not isinstance(node.parent, exp.Dot | exp.Bracket) else node
        elif isinstance(node, exp.Dot):
            return self._member(node.this, node.expression)
        return node

    def _member(self, holder: exp.Expr, member: exp.Expr) -> exp.Expr:
        value = scalar_of(without_parentheses(holder))
        window = self._scope and self._scope.window_of(value)
        if window and value == window.struct:
            bounds = {"start": window.start, "end": window.end}
            if member.name.lower() not in bounds:
                raise SqlError(
                    f"A window has no '{member.name}'.", start_of(member), "It has start and end."
                )
            return bound(bounds[member.name.lower()], holder)
        dot = exp.Dot(this=holder, expression=exp.to_identifier(member.name, quoted=True))
        time = self._scope and self._scope.times.members.get(member_path(dot))
        return bound(time.value, holder) if time else dot

    def _window(self, call: exp.Expr) -> exp.Expr:
        if not self._scope or WINDOW_PLACE not in call.meta:
            raise SqlError(
                f"{call.name.lower()}(...) belongs in SELECT or GROUP BY.",
                start_of(call),
                f"Write SELECT {call.name.lower()}(...) AS window, and use window.start here.",
            )
        window = self._scope.windows[call.meta[WINDOW_PLACE]]
        parts = {"": window.struct, "start": window.start, "end": window.end}
        parts["rowtime"] = window.time
        # Windows on this must go on closing by the same clock, if that is what closed the first.
        by_clock = self._scope.is_processing_time(window.windowing.time.value)
        parts["proctime"] = window.time if by_clock else COMPUTED_AT
        return bound(parts[call.name.lower().partition("_")[2]], call)

    def _lambda(self, node: exp.Expr, parameters: Mapping[str, str], depth: int) -> exp.Expr:
        """Parameters are renamed, so that none can hide a column that is later written out."""
        if isinstance(node, exp.Lambda):
            declared = node.expressions
        else:
            declared = [*filter(None, [node.expression, node.args.get("position")])]
            self._visit_in_place(node.args["iterator"], parameters, depth)
        inner = dict(parameters)
        for number, parameter in enumerate(declared):
            renamed = inner[parameter.name.lower()] = f"{LAMBDA_PREFIX}{depth}_{number}"
            parameter.replace(exp.to_identifier(renamed))
        for body in filter(None, [node.this, node.args.get("condition")]):
            self._visit_in_place(body, inner, depth)
        return node

    def _column(self, node: exp.Column, parameters: Mapping[str, str], depth: int) -> exp.Expr:
        if isinstance(node.this, exp.Star):
            _check(node.this)
        first, *members = node.parts
        name, at = first.name, start_of(node)
        scope = self._scope
        value: exp.Expr
        if name.lower() in parameters:
            value = exp.column(parameters[name.lower()])
            value.meta[SPAN] = (at, at)
        elif scope and members and (field := scope.find(members[0].name, at, table=name)):
            value, members = bound(field.value, node), members[1:]
            value.meta["written"] = f"{name}.{field.name}"
        elif scope and (field := scope.find(name, at)):
            value = bound(field.value, node)
            value.meta["written"] = name
        elif name.lower() in self._aliases:
            value = self._alias(node, name, depth)
        else:
            raise self._unknown(node)
        for member in members:
            value = self._member(value, member)
        return value

    def _alias(self, node: exp.Column, name: str, depth: int) -> exp.Expr:
        meant = self._aliases[name.lower()]
        level = [meant]
        while level:
            self._check_depth(depth)
            self._aliases.terms_written_out += len(level)
            level, depth = [child for each in level for child in each.iter_expressions()], depth + 1
        if self._aliases.terms_written_out > limits.ALIAS_TERMS:
            raise SqlError(
                f"The aliases of this SELECT expand to more than {limits.ALIAS_TERMS:,} terms.",
                start_of(node),
                "Compute some of them in a subquery.",
            )
        if is_volatile(meant) and not node.meta.get("groups"):
            raise SqlError(
                f"The alias '{name}' is non-deterministic, and would be computed again here.",
                start_of(node),
                "Compute it in a subquery, and use it outside.",
            )
        copy = meant.copy()
        if isinstance(copy, (Bound, *_ATOMS)):
            copy.meta[SPAN] = (start_of(node), 0)
            return copy
        return exp.Paren(this=copy)

    def _unknown(self, node: exp.Column) -> SqlError:
        first, *members = node.parts
        if not self._scope:
            return SqlError(
                f"A constant is needed here, not '{first.name}'.",
                start_of(first),
                "Write an interval such as INTERVAL '1' MINUTE.",
            )
        columns = [field.name for field in self._scope.fields]
        if members and first.name.lower() in self._scope.tables:
            first = members[0]
        elif members:
            advice = suggest(first.name, [*self._scope.tables, *columns], "tables and columns")
            message = f"There is no table or column '{first.name}'."
            return UnknownName(message, start_of(first), advice, node)
        advice = suggest(first.name, [*self._aliases, *columns], "columns")
        if isinstance(node.parent, exp.JSONExtract) and isinstance(
            node.parent.parent, exp.Anonymous
        ):
            advice += f" For a function of {first.name}, write lambda {first.name}: ..."
        elif first.name.lower() in ("window_start", "window_end", "window_time"):
            advice = "It comes from FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), size)) or HOP."
        elif first.args.get("quoted"):
            advice += " Text goes in single quotes."
        return UnknownName(f"There is no column '{first.name}'.", start_of(first), advice, node)


def member_path(resolved: exp.Expr) -> MemberPath:
    """The column that `a.b.c` starts from, if it does, and the names that follow it."""
    names: tuple[str, ...] = ()
    while isinstance(resolved := without_parentheses(resolved), exp.Dot):
        resolved, names = resolved.this, (resolved.name.lower(), *names)
    value = scalar_of(resolved)
    return value.column if value else None, names


def columns_read(resolved: exp.Expr) -> set[Column]:
    """The columns that a resolved expression reads."""
    return {column for leaf in resolved.find_all(Bound) for column in leaf.scalar.reads}


def reads_clock(node: exp.Expr) -> bool:
    """Whether this node is now(), or another call whose value moves with the clock."""
    if not isinstance(node, exp.Anonymous):
        return isinstance(node, CLOCKS)
    name = node.name.lower()
    return name in functions.CLOCKS or (name == "age" and len(node.expressions) == 1)


def is_volatile(resolved: exp.Expr) -> bool:
    """Whether an expression is non-deterministic, as one that calls random() or now() is."""
    return any(
        reads_clock(node)
        or (isinstance(node, Bound) and node.scalar.volatile)
        or (isinstance(node, exp.Anonymous) and functions.kind_of(node.name) == Kind.VOLATILE)
        for node in resolved.walk()
    )


def _is_count_star(node: exp.Expr) -> bool:
    return (
        isinstance(node, exp.Star)
        and not any(node.args.values())
        and isinstance(node.parent, exp.Anonymous | WindowCall)
        and node.parent.name.lower() == "count"
    )


def _is_label(node: exp.Expr) -> bool:
    """Whether it is the name of an argument or of a struct's member."""
    labels = isinstance(node.parent, exp.PropertyEQ | exp.Kwarg) and node.arg_key == "this"
    return labels and not node.find_ancestor(exp.ToMap)


def _check(node: exp.Expr) -> None:
    if isinstance(node, exp.Anonymous):
        _check_function(node)
    elif isinstance(node, exp.Dot) and isinstance(node.expression, exp.Anonymous):
        name = node.expression.name
        raise SqlError(
            f"A call after a dot, .{name}(...), is not supported.",
            start_of(node.expression),
            f"Write {name}(value, ...).",
        )
    elif isinstance(node, WindowCall):
        if functions.kind_of(node.name) not in (Kind.AGGREGATE, Kind.RANKING):
            raise SqlError(
                f"There is no aggregate or window function '{node.name}'.", start_of(node)
            )
    elif is_part_of_call(node):
        call = node.find_ancestor(exp.Anonymous, WindowCall, exp.Window)
        if isinstance(call, exp.Anonymous) and functions.kind_of(call.name) != Kind.AGGREGATE:
            raise SqlError("Only an aggregate takes ORDER BY or IGNORE NULLS.", start_of(node))
    elif not isinstance(node, (*_OPERATORS, *_ATOMS, *_CONSTRUCTS)):
        what, advice = _REFUSED.get(
            type(node), ("This kind of expression", "Use one of DuckDB's functions instead.")
        )
        raise SqlError(f"{what} is not supported.", start_of(node), advice)


def _check_function(call: exp.Anonymous) -> None:
    name = call.name.lower()
    kind = functions.kind_of(name)
    if kind in (Kind.SCALAR, Kind.VOLATILE, Kind.AGGREGATE):
        return
    if name == "columns":
        raise SqlError("COLUMNS(...) is not supported.", start_of(call), "Name the columns.")
    if kind:
        advice = _REFUSED_FUNCTIONS[kind]
        raise SqlError(f"The function {name} is not supported.", start_of(call), advice)
    nearest = suggest(name, [*functions.callable_names(), *WINDOW_CALLS, "proctime"], "functions")
    raise SqlError(
        f"There is no function '{call.name}'.",
        start_of(call),
        nearest if nearest.startswith("Did") else "The functions are DuckDB's.",
    )
