"""Tables whose WITH clause comes from the caller, and which a script need not define."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tailrace.compiler.errors import SqlError
from tailrace.compiler.syntax.statement_types import (
    CreateTable,
    CreateView,
    CreateWorkflow,
    Name,
    Option,
    Statement,
)

_DEFINITIONS = (CreateTable, CreateView, CreateWorkflow)


def with_given_tables(
    statements: Sequence[Statement], given: Mapping[str, Mapping[str, str]]
) -> list[Statement]:
    """A CREATE TABLE with no connector adds columns, a watermark or options to a given table."""
    undefined = {name.lower(): name for name in given}
    completed: list[Statement] = []
    for statement in statements:
        if isinstance(statement, _DEFINITIONS) and statement.name.key in undefined:
            name = undefined.pop(statement.name.key)
            if not isinstance(statement, CreateTable) or "connector" in statement.options:
                raise SqlError(
                    f"'{statement.name.text}' is already among the tables that were given.",
                    statement.name.at,
                    "Rename one of them.",
                )
            statement = _completed(statement, given[name])
        completed.append(statement)
    implied = [_completed(CreateTable(Name(name, 0)), given[name]) for name in undefined.values()]
    return [*implied, *completed]


def _completed(table: CreateTable, values: Mapping[str, str]) -> CreateTable:
    at = table.name.at
    options = {key: Option(Name(key, at), value, at) for key, value in values.items()}
    return replace(table, options=table.options | options)
