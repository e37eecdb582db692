"""A call to one of a dialect's functions, and the DuckDB template that stands for it.

In a template `{0}` is the first argument, `{all}` is all of them, and `{x}` and `{i}` are names
for a lambda's parameters.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import pyarrow as pa
from sqlglot import exp

from tailrace.compiler.errors import SqlError
from tailrace.compiler.scalars import LAMBDA_PREFIX
from tailrace.compiler.syntax.nodes import start_of
from tailrace.dataflow.kernels.duck import quote_text

_Meaning = TypeVar("_Meaning")
_LONGEST_REPEATED = 300


@dataclass(frozen=True)
class DialectCall:
    """A call of a dialect's function, with the types of its arguments."""

    node: exp.Expr
    types: Sequence[pa.DataType | None]
    """None where a type depends on a lambda's parameter."""

    def error(self, message: str, advice: str = "", argument: int | None = None) -> SqlError:
        blamed = self.node if argument is None else self.node.expressions[argument]
        return SqlError(message, start_of(blamed), advice)

    def literal(self, argument: int, what: str) -> str:
        written = self.node.expressions[argument]
        if not isinstance(written, exp.Literal):
            raise self.error(
                f"The {what} of {self.node.name} must be a literal.",
                "To choose among several, put a call in each branch of a CASE.",
                argument,
            )
        return written.name

    def choice(self, argument: int, what: str, choices: Mapping[str, _Meaning]) -> _Meaning:
        written = self.literal(argument, what)
        if written.lower() not in choices:
            raise self.error(
                f"The {what} '{written}' is not supported in {self.node.name}.",
                f"Use one of: {', '.join(choices)}.",
                argument,
            )
        return choices[written.lower()]


Forms = Mapping[str, str | Callable[[DialectCall], str]]
"""Templates by signature, as in 'nvl|ifnull(any, any)'. The first that fits a call is used."""


def text(value: str) -> str:
    """A string literal to put in a template."""
    return quote_text(value).replace("{", "{{").replace("}", "}}")


def fill(template: str, arguments: Sequence[str], volatile: Sequence[bool]) -> str:
    """Put arguments into a template. One that is volatile or long is computed once, in a lambda."""
    holder = f"{LAMBDA_PREFIX}once"
    once = {
        number: sql
        for number, sql in enumerate(arguments)
        if template.count(f"{{{number}}}") > 1
        and (volatile[number] or len(sql) > _LONGEST_REPEATED or holder in sql)
    }
    places = [f"{holder}.a{n}" if n in once else f"({sql})" for n, sql in enumerate(arguments)]
    body = template.format(
        *places, all=", ".join(places), x=f"{LAMBDA_PREFIX}x", i=f"{LAMBDA_PREFIX}i"
    )
    if not once:
        return f"({body})"
    members = ", ".join(f"a{number} := ({sql})" for number, sql in once.items())
    return f"(list_transform([struct_pack({members})], lambda {holder}: {body})[1])"
