"""Binds the rows that a script itself spells out: VALUES, and a SELECT with no FROM."""

from dataclasses import replace
from functools import cache

from sqlglot import exp

from tailrace.compiler.bind.expressions.names import resolve
from tailrace.compiler.bind.expressions.scope import Field, Scope, TimeAttributes
from tailrace.compiler.bind.expressions.typing import to_scalar
from tailrace.compiler.bind.expressions.unnest import unnested
from tailrace.compiler.bind.tables.inference import Inferences
from tailrace.compiler.bind.tables.options import TableOptions
from tailrace.compiler.bind.tables.sources import bind_source
from tailrace.compiler.errors import SqlError
from tailrace.compiler.syntax.ast import CreateTable, Name
from tailrace.compiler.syntax.nodes import start_of
from tailrace.dataflow.plan.queries import CONSTANTS


@cache
def one_row() -> Scope:
    """A table of one row and no columns. It is cached, so that a plan has only one such source."""
    options = {"connector": "impulse", "message_count": "1"}
    table = CreateTable(Name(CONSTANTS, 0)).with_options(options)
    source = bind_source(table, TableOptions(table, "/", Inferences(dict)))
    return Scope(source.relation, (), TimeAttributes(any_column=True))


def bind_values(values: exp.Expr) -> Scope:
    """Bind a VALUES list."""
    rows = [row.expressions if isinstance(row, exp.Tuple) else [row] for row in values.expressions]
    for row, written in zip(rows, values.expressions, strict=True):
        if len(row) != len(rows[0]):
            raise SqlError(
                f"This row has {len(row)} values, but the first has {len(rows[0])}.",
                start_of(written),
            )
    lists = [
        to_scalar(exp.Array(expressions=[resolve(value, one_row()) for value in column]), "VALUES")
        for column in zip(*rows, strict=True)
    ]
    scope, items, _ = unnested(one_row(), lists)
    fields = (Field(f"col{place}", item, start_of(values)) for place, item in enumerate(items))
    return replace(scope, fields=tuple(fields))
