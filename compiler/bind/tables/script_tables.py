"""The tables of a script: those with a connector, those without, and those from the caller."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa
from sqlglot import exp

from tailrace.compiler.bind.expressions.scope import Field, Scope
from tailrace.compiler.bind.tables.options import Side, TableOptions, no_connector
from tailrace.compiler.bind.tables.sinks import (
    BoundInsert,
    match_columns,
    query_schema,
    stored_schema,
    value_for,
)
from tailrace.compiler.bind.tables.sources import bind_source
from tailrace.compiler.bind.tables.unions import bind_union
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations.base import Relation, inputs_first
from tailrace.compiler.relations.stateless import Extension
from tailrace.compiler.scalars import Column
from tailrace.compiler.syntax.ast import (
    CreateTable,
    CreateView,
    CreateWorkflow,
    Insert,
    Name,
    Statement,
)

_DEFINITIONS = (CreateTable, CreateView, CreateWorkflow)


@dataclass
class ScriptTable:
    """A declared table, with its scope once it is read and its INSERTs once it is written."""

    definition: CreateTable
    options: TableOptions
    scope: Scope | None = None
    """Set when it is first read, and shared from then on."""
    inserts: list[BoundInsert] = field(default_factory=list)

    def read(self, at: int) -> Scope:
        """The table's scope as a source."""
        self.options.require("source", at)
        self.options.used_as.add("source")
        self.scope = self.scope or bind_source(self.definition, self.options)
        return self.scope

    def check_unused(self) -> None:
        """Check that an unused table is valid as a source or as a sink. Nothing is inferred."""
        errors = []
        schema = stored_schema(self.definition)
        for side in self.options.sides:
            try:
                if side == "sink":
                    self.options.engine_settings()
                    self.options.sink(schema)
                elif len(schema):
                    self.read(self.definition.name.at)
                else:
                    self.options.engine_settings()
                    self.options.source(schema)
                return
            except SqlError as error:
                if self.definition.watermark or len(schema) < len(self.definition.columns):
                    raise
                errors.append(error)
        if errors:
            raise errors[0]
        other: Side = "sink" if self.options.connector.source else "source"
        self.options.require(other, self.definition.options["type"].name.at)


def read_by(sinks: Sequence[ScriptTable]) -> set[Relation]:
    """Every relation that the INSERTs into these tables read."""
    return set(inputs_first([insert.query.relation for each in sinks for insert in each.inserts]))


class MemoryTable:
    """A table with no connector: the UNION ALL of the INSERTs that fill it."""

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


def with_given_tables(
    statements: Sequence[Statement], given: Mapping[str, Mapping[str, str]]
) -> list[Statement]:
    """Add the tables whose options come from the caller, which a script need not define.

    A CREATE TABLE with no connector adds columns, a watermark or options to such a table.
    """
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
            statement = statement.with_options(given[name])
        completed.append(statement)
    implied = [CreateTable(Name(name, 0)).with_options(given[name]) for name in undefined.values()]
    return [*implied, *completed]
