"""A table with no connector: the UNION ALL of the INSERTs that fill it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import pyarrow as pa
from sqlglot import exp

from tailrace.compiler.bind.expressions.scope import Field, Scope
from tailrace.compiler.bind.tables.sinks import (
    BoundInsert,
    match_columns,
    query_schema,
    stored_schema,
    value_for,
)
from tailrace.compiler.bind.unions import bind_union
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations import Extension
from tailrace.compiler.scalars import Column
from tailrace.compiler.syntax.statement_types import CreateTable, Insert, Name


def no_connector(table: Name, reason: str = "") -> SqlError:
    return SqlError(
        f"The table '{table.text}' has no connector{reason}.",
        table.at,
        "Add WITH (connector = 'filesystem', path = '...'), or write CREATE VIEW.",
    )


class MemoryTable:
    """A table with no connector, and the INSERTs that have filled it so far."""

    def __init__(
        self, table: CreateTable, inserts: Sequence[Insert], bind: Callable[[exp.Expr], Scope]
    ) -> None:
        """`inserts` are all of the script's into it, so that a reader sees later ones too."""
        if not inserts:
            raise no_connector(table.name, ", and no INSERT fills it")
        unusable = [each.name for each in table.columns if each.computed or each.metadata]
        unusable += [*table.primary_key, *([table.watermark.column] if table.watermark else [])]
        if unusable:
            raise SqlError(
                f"'{table.name.text}' has no connector, so it can have only plain columns.",
                unusable[0].at,
                "Leave this out. The table keeps the event time of the query that fills it.",
            )
        self.name = table.name
        self._declared = stored_schema(table)
        self._inserts = inserts
        self._bind = bind
        self._scope: Scope | None = None
        self._is_binding = False

    def read(self, at: int) -> Scope:
        if self._is_binding:
            raise SqlError(
                f"The table '{self.name.text}' is filled from itself.",
                at,
                "INSERT these rows INTO another table.",
            )
        if not self._scope:
            self._is_binding = True
            inserts = [
                BoundInsert(each.table.at, each.columns, self._bind(each.query))
                for each in self._inserts
            ]
            self._is_binding = False
            schema = self._declared if len(self._declared) else query_schema(self.name, inserts)
            branches = [self._as_columns(schema, insert) for insert in inserts]
            self._scope = bind_union(branches) if branches[1:] else branches[0]
        return self._scope

    def _as_columns(self, schema: pa.Schema, insert: BoundInsert) -> Scope:
        """A value that needs no cast stays the same column, so event time and windows carry on."""
        given = match_columns(self.name, schema.names, insert)
        computed = Extension(insert.query.relation)
        fields = []
        for declared in schema:
            field = given.get(declared.name)
            column = Column("", declared.name, declared.type, declared.nullable)
            value = value_for(column, field, insert.at)
            if not field or value != field.value:
                value = computed.column_for(value, declared.name).value
            fields.append(Field(declared.name, value, field.at if field else insert.at))
        return replace(insert.query, relation=computed.relation, fields=tuple(fields))
