"""Expands macros in the syntax tree, so that later stages see what a user could have written.

    CREATE MACRO net(gross) AS gross / 1.19;
    SELECT net(a + b) * 2                        becomes    SELECT (a + b) / 1.19 * 2

Brackets are added only where they are needed, since they are part of a fingerprint.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from sqlglot import exp

from tailrace.compiler import limits
from tailrace.compiler.errors import SqlError
from tailrace.compiler.syntax.ast import CreateMacro
from tailrace.compiler.syntax.nodes import IS_SYNTAX, SPAN, start_of
from tailrace.dataflow.text import suggest

_NAMED = (exp.PropertyEQ, exp.Kwarg)
_MODIFIERS = (exp.Distinct, exp.Order, exp.IgnoreNulls, exp.RespectNulls)
_SUFFIXES = (exp.Window, exp.Filter, exp.WithinGroup, exp.IgnoreNulls, exp.RespectNulls)
_INDEXABLE = (exp.Column, exp.Anonymous, exp.Paren, exp.Dot, exp.Bracket, exp.Array)
_ATOMS = (
    *(*_INDEXABLE, exp.Literal, exp.Null, exp.Boolean, exp.Cast, exp.Case, exp.Interval),
    *(exp.Struct, exp.Tuple, exp.Subquery, exp.Window, exp.Filter, exp.Lambda, exp.Star),
)
# These set their parts apart with commas, keywords or brackets.
_DELIMITING = (
    *(exp.Select, exp.Alias, exp.Where, exp.Having, exp.Qualify, exp.Join, exp.Group, exp.Ordered),
    *(exp.Anonymous, exp.Cast, exp.Case, exp.If, exp.Paren, exp.Array, exp.Tuple, exp.Lambda),
    *(exp.Window, exp.Unnest, exp.Cube, exp.Rollup, *_MODIFIERS, *_NAMED),
)
_COMPARISON = 3
# From the loosest to the tightest. Any other operator always gets brackets.
_PRECEDENCE: dict[type[exp.Expr], int] = {
    exp.Or: 0,
    exp.And: 1,
    exp.Not: 2,
    **dict.fromkeys((exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE), _COMPARISON),
    **dict.fromkeys((exp.Is, exp.In, exp.Between, exp.Like, exp.ILike), _COMPARISON),
    exp.DPipe: 4,
    exp.Add: 5,
    exp.Sub: 5,
    exp.Mul: 6,
    exp.Div: 6,
    exp.IntDiv: 6,
    exp.Mod: 6,
    exp.Neg: 7,
}


class Macros:
    """The macros that a script has defined so far. Their bodies hold no calls of one another."""

    def __init__(self) -> None:
        self._defined: dict[str, CreateMacro] = {}
        self._terms = 0

    def define(self, macro: CreateMacro) -> None:
        """Check a macro, and make it known to the statements that follow."""
        name = macro.name
        if name.key in self._defined:
            advice = "Rename one of them."
            raise SqlError(f"The macro '{name.text}' is already defined.", name.at, advice)
        body = self._closed(macro.body, macro, [each.name.key for each in macro.parameters])
        parameters = [
            replace(each, default=each.default and self._closed(each.default, macro, []))
            for each in macro.parameters
        ]
        self._defined[name.key] = replace(macro, body=body, parameters=parameters)

    def expanded(self, tree: exp.Expr) -> exp.Expr:
        """Replace each call of a macro, in place, and return the tree's root."""
        calls = _calls(tree) if self._defined else ()
        for call in reversed(list(calls)):  # Arguments come before the call that has them.
            if macro := self._defined.get(call.name.lower()):
                body = self._body_for(call, macro)
                body.meta[SPAN] = call.meta.get(SPAN, (start_of(call), 0))
                tree = _replaced(tree, call, body)
        return tree

    def _closed(self, tree: exp.Expr, macro: CreateMacro, known: list[str]) -> exp.Expr:
        """Expand a body or a default, and check that it means the same wherever it is put."""
        name = macro.name
        if query := tree.find(exp.Query, exp.Values):
            advice = "Put the query in a view, and pass its value as an argument."
            raise SqlError("A subquery in a macro is not supported.", start_of(query), advice)
        # A lambda's parameter must not capture an argument's column of the same name.
        own = set()
        for function in reversed(list(tree.find_all(exp.Lambda, exp.Comprehension))):
            declared, uses = _lambda_names(function)
            for identifier in (*declared, *uses):
                identifier.set("this", f"{name.key}:{identifier.name.lower()}")
                own.add(identifier.name)
        for column in _columns(tree):
            if (first := column.parts[0].name).lower() not in (*known, *own):
                raise SqlError(
                    f"The macro '{name.text}' has no parameter '{first}' to use here.",
                    start_of(column),
                    "Pass each column that it needs as an argument.",
                )
        tree = self.expanded(tree)
        for call in _calls(tree):
            if call.name.lower() == name.key:
                advice = "A macro cannot be recursive, even through another."
                raise SqlError(f"The macro '{name.text}' calls itself.", start_of(call), advice)
        return tree

    def _body_for(self, call: exp.Expr, macro: CreateMacro) -> exp.Expr:
        arguments = _arguments(call, macro)
        body = self._copy(macro.body, call)
        for column in list(_columns(body)):
            first, *members = column.parts
            if (argument := arguments.get(first.name.lower())) is not None:
                body = _replaced(body, column, _with_members(self._copy(argument, call), members))
        return body

    def _copy(self, tree: exp.Expr, call: exp.Expr) -> exp.Expr:
        self._terms += sum(1 for _ in tree.walk())
        if self._terms > limits.MACRO_TERMS:
            raise SqlError(
                f"The script's macros expand to more than {limits.MACRO_TERMS:,} terms.",
                start_of(call),
                "Compute what they repeat in a subquery or a view.",
            )
        return tree.copy()


def _calls(tree: exp.Expr) -> Iterator[exp.Expr]:
    """The calls that are written as `name(...)` in an expression, outermost first."""
    for call in tree.find_all(exp.Anonymous):
        is_method = isinstance(call.parent, exp.Dot) and call.arg_key == "expression"
        if not (is_method or isinstance(call.parent, exp.Table) or IS_SYNTAX in call.meta):
            yield call


def _columns(tree: exp.Expr) -> Iterator[exp.Column]:
    """The names that stand for values, unlike those of arguments and of a struct's members."""
    for column in tree.find_all(exp.Column):
        is_label = isinstance(column.parent, _NAMED) and column.arg_key == "this"
        if not is_label or column.find_ancestor(exp.ToMap):
            yield column


def _lambda_names(function: exp.Expr) -> tuple[list[exp.Expr], list[exp.Expr]]:
    """The identifiers that declare a lambda's parameters, and those that use them."""
    written = function.expressions or [function.expression, function.args.get("position")]
    declared = [name for each in written if each for name in each.find_all(exp.Identifier)]
    names = {each.name.lower() for each in declared}
    bodies = filter(None, [function.this, function.args.get("condition")])
    firsts = (column.parts[0] for body in bodies for column in _columns(body))
    return [*declared], [each for each in firsts if each.name.lower() in names]


def _arguments(call: exp.Expr, macro: CreateMacro) -> Mapping[str, exp.Expr]:
    """The value of each parameter in a call."""
    names, at = [each.name.key for each in macro.parameters], start_of(call)
    title, usage = f"The macro '{macro.name.text}'", f"It is {macro.name.text}({', '.join(names)})."
    has_suffix = isinstance(call.parent, _SUFFIXES) and call.arg_key == "this"
    is_argument = has_suffix and isinstance(call.parent, _MODIFIERS)
    if (has_suffix and not is_argument) or any(isinstance(e, _MODIFIERS) for e in call.expressions):
        advice = "Write that in the macro's body."
        raise SqlError(f"{title} takes no OVER, FILTER, DISTINCT or ORDER BY.", at, advice)
    given: dict[str, exp.Expr] = {}
    has_named = False
    for index, value in enumerate(call.expressions):
        if isinstance(value, _NAMED):
            has_named, name, value = True, value.this.name.lower(), value.expression
            if name not in names:
                advice = suggest(name, names, "parameters")
                raise SqlError(f"{title} has no parameter '{name}'.", at, advice)
            if name in given:
                raise SqlError(f"{title} is given '{name}' twice.", at, usage)
        elif has_named:
            raise SqlError("An argument with no name cannot follow a named one.", at, usage)
        elif index >= len(names):
            raise SqlError(f"{title} is given too many arguments.", at, usage)
        else:
            name = names[index]
        given[name] = value
    for each in macro.parameters:
        if (value := given.get(each.name.key, each.default)) is None:
            raise SqlError(f"{title} needs a value for '{each.name.text}'.", at, usage)
        cast = each.type and exp.Cast(this=value.copy(), to=each.type.copy())
        given[each.name.key] = cast or value
    return given


def _with_members(value: exp.Expr, members: list[exp.Expr]) -> exp.Expr:
    """What `parameter.a.b` becomes."""
    if members and isinstance(value, exp.Column) and len(parts := [*value.parts, *members]) <= 4:
        return exp.Column(
            **dict(zip(("this", "table", "db", "catalog"), parts[::-1], strict=False))
        )
    for member in members:
        holder = value if isinstance(value, _INDEXABLE) else exp.Paren(this=value)
        value = exp.Dot(this=holder, expression=member)
    return value


def _replaced(root: exp.Expr, old: exp.Expr, new: exp.Expr) -> exp.Expr:
    """Put `new` in the place of `old`, in brackets if it needs them, and return the root."""
    if old is root:
        return new
    old.replace(exp.Paren(this=new) if _needs_brackets(new, old) else new)
    return root


def _needs_brackets(node: exp.Expr, place: exp.Expr) -> bool:
    parent, is_left = place.parent, place.arg_key == "this"
    if isinstance(parent, exp.Dot | exp.Bracket) and is_left:
        return not isinstance(node, _INDEXABLE)
    if isinstance(parent, exp.Cast) and SPAN not in place.meta:  # Before `::`, not in CAST(...).
        return not isinstance(node, _ATOMS)
    is_listed = isinstance(parent, exp.In | exp.Bracket) and not is_left
    if is_listed or isinstance(node, _ATOMS) or isinstance(parent, _DELIMITING):
        return False
    inner, outer = (_PRECEDENCE.get(type(each)) for each in (node, parent) if each)
    if inner is None:
        return not isinstance(parent, exp.Connector)
    if outer is None or inner < outer:
        return True
    is_chain = isinstance(parent, exp.Binary) and is_left and outer != _COMPARISON
    return inner == outer and not is_chain
