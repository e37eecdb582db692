"""A table with a connector, and what a script has done with it so far."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tailrace.compiler.bind.expressions.scope import Scope
from tailrace.compiler.bind.tables.options import Side, TableOptions
from tailrace.compiler.bind.tables.sinks import BoundInsert, stored_schema
from tailrace.compiler.bind.tables.sources import bind_source
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations import Relation, inputs_first
from tailrace.compiler.syntax.statement_types import (
    CreateTable,
)


@dataclass
class ScriptTable:
    """A declared table, with its scope once it is read and its INSERTs once it is written."""

    definition: CreateTable
    options: TableOptions
    scope: Scope | None = None
    """Set when it is first read, and shared from then on."""
    inserts: list[BoundInsert] = field(default_factory=list)

    def read(self, at: int) -> Scope:
        self.options.require("source", at)
        self.options.used_as.add("source")
        self.scope = self.scope or bind_source(self.definition, self.options)
        return self.scope

    def check_unused(self) -> None:
        """It must make sense as a source or as a sink. Nothing is inferred for it."""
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
    return set(inputs_first([insert.query.relation for each in sinks for insert in each.inserts]))
