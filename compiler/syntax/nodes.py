"""Syntax that sqlglot has no node for, and where in the script a node was written."""

from collections.abc import Callable, Collection
from typing import ClassVar

from sqlglot import exp

SPAN = "span"
# Marks a call that the parser made from keywords, as date_part from EXTRACT. No macro replaces it.
IS_SYNTAX = "is_syntax"
# The intervals that each kind of window needs, in order.
WINDOW_LENGTHS = {
    "tumble": ("size",),
    "hop": ("slide", "size"),
    "cumulate": ("step", "size"),
    "session": ("gap",),
}


class WindowTable(exp.Expression):
    """`TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), ...))`. `expressions` are the other arguments."""

    arg_types: ClassVar = {
        "this": True,
        "kind": True,
        "time": True,
        "partition": False,
        "expressions": False,
        "alias": False,
    }


class FileTable(exp.Expression):
    """`FROM 'trips.csv'`."""

    arg_types: ClassVar = {"this": True, "alias": False}


def syntax_call(name: str, *arguments: exp.Expr) -> exp.Expr:
    """The call that an expression written with keywords stands for."""
    call = exp.Anonymous(this=name, expressions=list(arguments))
    call.meta[IS_SYNTAX] = True
    return call


def window_parameters(kind: str) -> str:
    """The parameters of a kind of window, as an error message lists them."""
    optional = "" if kind == "session" else " [, offset] [, time_zone]"
    return ", ".join(WINDOW_LENGTHS[kind]) + optional


def start_of(node: exp.Expr) -> int:
    """The offset of a node's first character, or else of the nearest node that has one."""
    holder: exp.Expr | None = node
    while holder:
        if SPAN in holder.meta:
            return int(holder.meta[SPAN][0])
        starts = [
            part.meta[SPAN][0] if SPAN in part.meta else part.meta.get("start")
            for part in holder.walk()
        ]
        if known := [start for start in starts if start is not None]:
            return int(min(known))
        holder = holder.parent
    return 0


def other_parts(node: exp.Expr, handled: Collection[str]) -> list[tuple[str, int]]:
    """The name and offset of each part of a node that is not `handled`, in written order."""
    found = []
    for name, value in node.args.items():
        if value and name not in handled:
            first = value[0] if isinstance(value, list) else value
            found.append((name, start_of(first if isinstance(first, exp.Expr) else node)))
    return sorted(found, key=lambda part: part[1])


def without_parentheses(node: exp.Expr) -> exp.Expr:
    """The expression inside any parentheses."""
    while isinstance(node, exp.Paren):
        node = node.this
    return node


def rewrite_children(node: exp.Expr, rewrite: Callable[[exp.Expr], exp.Expr]) -> exp.Expr:
    """Replace each child of a node, in place, with what `rewrite` returns for it."""
    for child in list(node.iter_expressions()):
        if (changed := rewrite(child)) is not child:
            child.replace(changed)
    return node
