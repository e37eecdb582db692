"""Binds a whole script: its tables and views, and the sinks that its queries fill."""

import operator
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import PurePosixPath

from tailrace.compiler.bind.expressions.scope import Scope
from tailrace.compiler.bind.joins.temporal import LookupAbility
from tailrace.compiler.bind.query.queries import QueryBinder
from tailrace.compiler.bind.tables.inference import Inferences
from tailrace.compiler.bind.tables.options import BuildConnector, TableOptions, no_connector
from tailrace.compiler.bind.tables.reconciling import check_reconciled_alone
from tailrace.compiler.bind.tables.script_tables import MemoryTable, ScriptTable, read_by
from tailrace.compiler.bind.tables.settings import Settings, bind_settings
from tailrace.compiler.bind.tables.sinks import BoundInsert, bind_sink, stored_schema
from tailrace.compiler.bind.tables.unused import unused_names
from tailrace.compiler.bind.workflows import WorkflowTables
from tailrace.compiler.dialects.tables import in_our_spelling
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations.stateless import Write
from tailrace.compiler.scalars import unique_names
from tailrace.compiler.syntax import ast
from tailrace.compiler.syntax.ast import Name
from tailrace.compiler.syntax.nodes import start_of
from tailrace.compiler.syntax.sources import FILE_BREAK
from tailrace.dataflow.secrets.references import ENV_REFERENCE
from tailrace.dataflow.text import suggest
from tailrace.workflows.definition import CONNECTOR


def bind_script(
    statements: Sequence[ast.Statement],
    text: str,
    base_folder: str,
    output: str,
    inferences: Inferences,
    build_connector: BuildConnector = operator.call,
) -> tuple[list[Write], Settings]:
    """Bind the statements, and return a `Write` for each sink with the script's settings."""
    settings = bind_settings(each for each in statements if isinstance(each, ast.Setting))
    options_of = partial(
        TableOptions,
        base_folder=base_folder,
        inferences=inferences,
        build_connector=build_connector,
    )
    script = _Script(text, statements, options_of)
    for statement in statements:
        match statement:
            case ast.CreateTable() | ast.CreateView():
                script.create(statement)
            case ast.CreateWorkflow():
                script.create_workflow(statement)
            case ast.Insert():
                script.insert(statement)
            case ast.Select():
                script.print(statement, output, is_last=statement is statements[-1])
    if writes := script.writes():
        return writes, settings
    raise SqlError(
        "The script has nothing to run.",
        len(text.partition(FILE_BREAK)[0].rstrip()),
        "Add INSERT INTO a_table SELECT ..., or end it with a SELECT.",
    )


class _Script:
    def __init__(
        self,
        text: str,
        statements: Sequence[ast.Statement],
        options_of: Callable[[ast.CreateTable], TableOptions],
    ) -> None:
        self._options_of = options_of
        self._inserts = inserts = [each for each in statements if isinstance(each, ast.Insert)]
        self._filled = {insert.table.key for insert in inserts}
        is_bare_select = any(isinstance(each, ast.Select) for each in statements)
        self._queries = QueryBinder(
            text, self._read_table, self._read_file, self._lookup_ability, is_bare_select
        )
        self._unused = unused_names(statements)
        self._skipped: dict[str, str] = {}
        self._views: dict[str, Scope] = {}
        self._in_memory: dict[str, MemoryTable] = {}
        self._named: dict[str, ScriptTable] = {}
        self._files: dict[str, ScriptTable] = {}
        self._written: list[ScriptTable] = []
        self._workflows: dict[str, WorkflowTables] = {}

    def create(self, statement: ast.CreateTable | ast.CreateView) -> None:
        self._check_free(name := statement.name)
        if name.key in self._unused:
            self._skipped[name.key] = name.text
        elif isinstance(statement, ast.CreateView):
            query = self._queries.query(statement.query)
            self._views[name.key] = query.aliased(name.text, statement.columns)
        elif statement.options:
            table = in_our_spelling(statement)
            if (connector := table.options.get("connector")) and connector.value == CONNECTOR:
                raise SqlError(
                    "A table cannot be a workflow.", connector.value_at, "Use CREATE WORKFLOW."
                )
            options = self._options_of(table)
            self._named[name.key] = ScriptTable(table, options)
            if name.key in self._filled:
                options.used_as.add("sink")
        else:
            inserts = [each for each in self._inserts if each.table.key == name.key]
            self._in_memory[name.key] = MemoryTable(statement, inserts, self._queries.query)

    def create_workflow(self, statement: ast.CreateWorkflow) -> None:
        self._check_free(name := statement.name)
        tables = WorkflowTables(statement, self._read_table, self._queries, self._implied_table)
        self._workflows[name.key], self._named[name.key] = tables, tables.completed

    def insert(self, statement: ast.Insert) -> None:
        name = statement.table
        if name.key in self._workflows:
            advice = "Its events come from the table or view that it is ON."
            raise SqlError(f"'{name.text}' is a workflow.", name.at, advice)
        if name.key in self._views:
            raise SqlError(f"'{name.text}' is a view.", name.at, "INSERT INTO a table instead.")
        if name.key in self._in_memory:
            return
        table = self._table(name, self._in_memory)
        table.options.require("sink", name.at)
        if not table.inserts:
            self._written.append(table)
        query = self._queries.query(statement.query)
        table.inserts.append(BoundInsert(name.at, statement.columns, query))

    def print(self, statement: ast.Select, output: str, *, is_last: bool) -> None:
        at = start_of(statement.query)
        if self._written or not is_last:
            raise SqlError(
                "A bare SELECT must be the script's last statement and its only query.",
                at,
                "INSERT its rows INTO a table WITH (connector = 'stdout') instead.",
            )
        query = self._queries.printed(statement.query)
        names = unique_names(each.name for each in query.fields)
        table = self._implied_table(Name("result", at), connector="stdout", format=output)
        table.inserts.append(BoundInsert(at, [Name(name, at) for name in names], query))
        self._written.append(table)

    def writes(self) -> list[Write]:
        self._written += [workflow.starting for workflow in self._workflows.values()]
        used = read_by(self._written)
        for workflow in self._workflows.values():
            self._written += workflow.sinks_for_unread(used)
        for filled in reversed(self._in_memory.values()):
            filled.read(filled.name.at)
            if not self._written:
                raise no_connector(filled.name, ", so the script writes nothing")
        for table in self._named.values():
            if not table.scope and not table.inserts:
                table.check_unused()
        self._check_scans()
        writes = [bind_sink(each.definition, each.options, each.inserts) for each in self._written]
        check_reconciled_alone(writes)
        return writes

    def _check_free(self, name: Name) -> None:
        kinds = (self._named, self._views, self._in_memory, self._skipped)
        if any(name.key in defined for defined in kinds):
            raise SqlError(f"'{name.text}' is already defined.", name.at, "Rename one of them.")

    def _check_scans(self) -> None:
        used = read_by(self._written)
        tables = [*self._named.values(), *self._files.values()]
        sources = [table for table in tables if table.scope and table.scope.relation in used]
        for source in sources:
            if (kind := source.options.connector.source) and kind.lookup_only:
                raise SqlError(
                    f"The table '{source.definition.name.text}' can only be looked up by key.",
                    source.definition.name.at,
                    "Use it on the right of a JOIN, with its key in ON.",
                )
        for sink in self._written:
            written = sink.definition.name.text
            # What a workflow makes of events may join them: its triggers say what starts it again.
            read = read_by([sink]) if self._workflows else set()
            inputs = [each for each in sources if each.scope and each.scope.relation in read]
            follows_workflow = any(each.definition.name.key in self._workflows for each in inputs)
            for source in inputs if follows_workflow else sources:
                if source is sink or source.options.is_same_data(sink.options):
                    alias = "" if source is sink else f", as '{source.definition.name.text}'"
                    raise SqlError(
                        f"The script writes '{written}' and also reads it{alias}.",
                        sink.inserts[0].at,
                        "Put the rows that both need in a view, or write somewhere else.",
                    )

    def _table(self, name: Name, others: Collection[str]) -> ScriptTable:
        if name.key not in self._named:
            known = [*(table.definition.name.text for table in self._named.values()), *others]
            known += self._skipped.values()
            raise SqlError(
                f"There is no table '{name.text}'.",
                name.at,
                suggest(name.text, known, "tables")
                if known and "." not in name.text
                else "Define it first with CREATE TABLE, or read a file as in FROM 'trips.csv'.",
            )
        return self._named[name.key]

    def _read_table(self, name: Name, ctes: Collection[str] = ()) -> Scope:
        if name.key in self._in_memory:
            return self._in_memory[name.key].read(name.at)
        others = [*self._views, *self._in_memory, *ctes]
        return self._views.get(name.key) or self._table(name, others).read(name.at)

    def _lookup_ability(self, name: Name) -> LookupAbility:
        table = self._named.get(name.key)
        if table is None or "source" not in table.options.sides:
            return LookupAbility()
        source = table.options.source(stored_schema(table.definition))
        if source.lookup_only:
            return LookupAbility(True, True, source.table.primary_key)
        return LookupAbility(source.supports_lookup, table.options.is_lookup)

    def _read_file(self, path: Name) -> Scope:
        if ENV_REFERENCE.search(path.text):
            raise SqlError("A path in FROM cannot hold ${env:...}.", path.at, "Use CREATE TABLE.")
        if path.text not in self._files:
            self._files[path.text] = self._implied_table(
                path, connector="filesystem", path=path.text
            )
        stem = PurePosixPath(path.text).name.partition(".")[0]
        return self._files[path.text].read(path.at).aliased(stem)

    def _implied_table(self, name: Name, /, **values: str) -> ScriptTable:
        definition = ast.CreateTable(name).with_options(values)
        return ScriptTable(definition, self._options_of(definition))
