"""The tables that stand for a workflow in its script."""

from collections.abc import Callable, Collection
from dataclasses import replace

from tailrace.compiler.bind.expressions.scope import Scope
from tailrace.compiler.bind.query.queries import QueryBinder
from tailrace.compiler.bind.tables.script_tables import ScriptTable
from tailrace.compiler.bind.tables.sinks import BoundInsert
from tailrace.compiler.bind.workflows.statement import bind_definition, triggering_events
from tailrace.compiler.relations import Relation
from tailrace.compiler.syntax.statement_types import (
    ColumnDefinition,
    CreateWorkflow,
    Name,
)
from tailrace.workflows.definition import CONNECTOR


class WorkflowTables:
    """A sink that starts its instances, and a source of the completed ones, under its name."""

    def __init__(
        self,
        statement: CreateWorkflow,
        read_table: Callable[[Name], Scope],
        queries: QueryBinder,
        implied_table: Callable[..., ScriptTable],
    ) -> None:
        self._name = name = statement.name
        self._implied_table = implied_table
        definition = bind_definition(statement).model_dump_json()
        events = queries.query(triggering_events(statement, read_table(statement.table)))
        self.starting = implied_table(name, connector=CONNECTOR, definition=definition)
        self.starting.inserts.append(BoundInsert(statement.table.at, [], events))
        is_bounded = str(events.relation.bounded)
        self.completed = implied_table(name, connector=CONNECTOR, bounded=is_bounded)
        time = Name("completed_at", name.at)
        self.completed.definition.columns.append(ColumnDefinition(time, metadata=time))

    def sinks_for_unread(self, used: Collection[Relation]) -> list[ScriptTable]:
        """Reading a completed instance is what deletes it, so something must."""
        name = self._name
        if (scope := self.completed.read(name.at)).relation in used:
            return []
        unread = replace(name, text=f"{name.text} (unread)")
        nowhere = self._implied_table(unread, connector="blackhole")
        nowhere.inserts.append(BoundInsert(name.at, [], replace(scope, fields=scope.fields[:1])))
        return [nowhere]
