"""Parses a scalar's template, as far as is needed to find its calls of Python functions.

DuckDB never runs such a call. It stays in the template, as `\\0#name#(arguments)`, until a rule
takes it out, so that whatever is built around it can be seen to guard it.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

CALL_MARK = "\0#"

_TOKEN = re.compile(
    r"""\0\#\w+\#\(|\0\w+\0|'[^']*'|"[^"]*"|(?:coalesce|ifnull|if)\(|\w+|::|:=|=>|.""",
    re.IGNORECASE | re.DOTALL,
)
_CLOSERS = (")", "]", "}", "END")


@dataclass
class Group:
    """A part of a template in brackets, or from CASE to END. Some calls' names are in `opener`."""

    opener: str
    items: list["Item"] = field(default_factory=list)
    closer: str = ""
    has_call: bool = False

    @property
    def function(self) -> str | None:
        """The Python function that this calls."""
        return self.opener[2:-2] if self.opener.startswith(CALL_MARK) else None

    def __str__(self) -> str:
        return self.opener + text_of(self.items) + self.closer


Item = str | Group


def call_template(function: str, arguments: Sequence[str]) -> str:
    """The template for a call of a Python function."""
    return f"{CALL_MARK}{function}#({', '.join(arguments)})"


def parse(template: str) -> list[Item]:
    """Split a template into tokens and nested groups."""
    open_groups = [Group("")]
    for token in _TOKEN.findall(template):
        if token[-1] in "([{" or token.upper() == "CASE":
            open_groups.append(Group(token, has_call=token.startswith(CALL_MARK)))
        elif token.upper() in _CLOSERS:
            closed = open_groups.pop()
            closed.closer = token
            open_groups[-1].items.append(closed)
            open_groups[-1].has_call |= closed.has_call
        else:
            open_groups[-1].items.append(token)
    return open_groups[0].items


def text_of(items: Sequence[Item]) -> str:
    """Join parsed items into a template again."""
    return "".join(map(str, items))


def has_call(items: Sequence[Item]) -> bool:
    """Whether any of the items calls a Python function."""
    return any(isinstance(item, Group) and item.has_call for item in items)


def outermost_calls(items: Sequence[Item]) -> Iterator[Group]:
    """Yield the Python calls that are not inside another."""
    for item in items:
        if isinstance(item, Group) and item.has_call:
            yield from [item] if item.function else outermost_calls(item.items)


def split(items: Sequence[Item], *separators: str) -> list[tuple[str, list[Item]]]:
    """Split items at separators. Each part comes with the separator before it."""
    parts: list[tuple[str, list[Item]]] = [("", [])]
    is_in_between = False
    for item in items:
        word = item.upper() if isinstance(item, str) else ""
        if word in separators and not (word == "AND" and is_in_between):
            parts.append((word, []))
        else:
            parts[-1][1].append(item)
        is_in_between = word == "BETWEEN" or (is_in_between and word != "AND")
    return parts
