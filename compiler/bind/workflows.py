"""Binds CREATE WORKFLOW to a sink that starts instances and a source of the completed ones."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from datetime import timedelta
from graphlib import CycleError, TopologicalSorter

import pyarrow as pa
from pydantic import Field
from sqlglot import exp

from tailrace.compiler.bind.expressions.scope import Scope
from tailrace.compiler.bind.query.queries import QueryBinder
from tailrace.compiler.bind.tables.script_tables import ScriptTable
from tailrace.compiler.bind.tables.sinks import BoundInsert
from tailrace.compiler.errors import SqlError, unknown_name
from tailrace.compiler.relations.base import Relation
from tailrace.compiler.scalars import types
from tailrace.compiler.syntax.ast import ColumnDefinition, CreateWorkflow, Name, StageDefinition
from tailrace.compiler.syntax.nodes import SPAN
from tailrace.connectors import Duration, Options
from tailrace.connectors.api.registry import parse_options
from tailrace.dataflow.errors import OptionError
from tailrace.dataflow.text import shorten
from tailrace.workflows.definition import CONNECTOR, Definition, Stage

_MOST_STAGES, _MOST_TRIGGERS, _TRIGGER_CHARACTERS = 100, 200, 200
_NAME = re.compile(r"\w[\w-]{0,59}")
_SEGMENT = "[^.]+"
_TRIGGER_ADVICE = "Join segments with dots. '*' stands for one, and a last '>' for one or more."


class WorkflowTables:
    """The tables under a workflow's name: a sink that starts instances, and a source of results."""

    def __init__(
        self,
        statement: CreateWorkflow,
        read_table: Callable[[Name], Scope],
        queries: QueryBinder,
        implied_table: Callable[..., ScriptTable],
    ) -> None:
        self._name = name = statement.name
        self._implied_table = implied_table
        definition = _bind_definition(statement).model_dump_json()
        events = queries.query(_triggering_events(statement, read_table(statement.table)))
        self.starting = implied_table(name, connector=CONNECTOR, definition=definition)
        self.starting.inserts.append(BoundInsert(statement.table.at, [], events))
        is_bounded = str(events.relation.bounded)
        self.completed = implied_table(name, connector=CONNECTOR, bounded=is_bounded)
        time = Name("completed_at", name.at)
        self.completed.definition.columns.append(ColumnDefinition(time, metadata=time))

    def sinks_for_unread(self, used: Collection[Relation]) -> list[ScriptTable]:
        """A blackhole sink if nothing reads the completed instances: only a read deletes them."""
        name = self._name
        if (scope := self.completed.read(name.at)).relation in used:
            return []
        unread = replace(name, text=f"{name.text} (unread)")
        nowhere = self._implied_table(unread, connector="blackhole")
        nowhere.inserts.append(BoundInsert(name.at, [], replace(scope, fields=scope.fields[:1])))
        return [nowhere]


class WorkflowOptions(Options):
    """The WITH clause of CREATE WORKFLOW."""

    max_parallel: int = Field(100, ge=1, le=10_000)
    max_backlog: int = Field(10_000, ge=1, le=10_000_000)
    max_attempts: int = Field(5, ge=1, le=1_000_000)
    retry_backoff: Duration = Field(timedelta(seconds=1), le=timedelta(days=1))
    lease_timeout: Duration = Field(
        timedelta(seconds=10), ge=timedelta(milliseconds=500), le=timedelta(days=1)
    )


def _bind_definition(statement: CreateWorkflow) -> Definition:
    _check_name(statement.name, "workflow")
    try:
        options = parse_options(WorkflowOptions, {k: v.value for k, v in statement.options.items()})
    except OptionError as error:
        raise SqlError(str(error), statement.options[error.option].name.at) from None
    assert isinstance(options, WorkflowOptions)
    return Definition(
        name=statement.name.text,
        triggers=tuple(trigger.text for trigger in statement.triggers),
        stages=_stages(statement.stages),
        max_parallel=options.max_parallel,
        max_backlog=options.max_backlog,
        max_attempts=options.max_attempts,
        backoff_seconds=options.retry_backoff.total_seconds(),
        lease_seconds=options.lease_timeout.total_seconds(),
    )


def _triggering_events(statement: CreateWorkflow, events: Scope) -> exp.Select:
    """The query that picks the events which start the workflow."""
    table = statement.table
    if cause := events.relation.retractions:
        raise SqlError(
            f"A workflow needs append-only events, but '{table.text}' is updating, because of "
            f"{cause}.",
            table.at,
            "Make its rows final with a window or event-time bounds.",
        )
    if (field := events.find("type", table.at)) is None:
        raise SqlError(
            f"'{table.text}' has no column 'type', which says what kind of event a row is.",
            table.at,
            "Add it, or put the workflow ON a view that has `... AS type`.",
        )
    if field.value.type != pa.string():
        raise SqlError(
            f"The column 'type' of '{table.text}' is {types.sql_name(field.value.type)}, not TEXT.",
            table.at,
            "Put the workflow ON a view that casts it.",
        )
    if len(statement.triggers) > _MOST_TRIGGERS:
        at = statement.triggers[_MOST_TRIGGERS].at
        raise SqlError(f"A workflow has up to {_MOST_TRIGGERS} triggers.", at, "Use wildcards.")
    patterns = [_pattern(trigger) for trigger in statement.triggers if trigger.text]
    query = exp.select(exp.Star()).from_(exp.Table(this=exp.to_identifier(table.text, True)))
    if patterns and len(patterns) == len(statement.triggers):
        pattern = exp.Literal.string("|".join(patterns))
        query = query.where(exp.RegexpFullMatch(this=exp.column("type"), expression=pattern))
    for node in query.walk():
        node.meta[SPAN] = (table.at, table.at + len(table.text))
    return query


def _pattern(trigger: Name) -> str:
    segments = trigger.text.split(".")
    problem = None
    if len(trigger.text) > _TRIGGER_CHARACTERS:
        problem = f"is longer than {_TRIGGER_CHARACTERS} characters"
    elif not all(segments):
        problem = "has an empty segment"
    elif " " in trigger.text or not trigger.text.isprintable():
        problem = "has white space in it"
    elif any(len(segment) > 1 and {"*", ">"} & set(segment) for segment in segments):
        problem = "has a wildcard that is not a whole segment"
    elif ">" in segments[:-1]:
        problem = "has '>' before its last segment"
    if problem:
        message = f"The trigger '{shorten(trigger.text)}' {problem}."
        raise SqlError(message, trigger.at, _TRIGGER_ADVICE)
    wildcards = {"*": _SEGMENT, ">": rf"{_SEGMENT}(\.{_SEGMENT})*"}
    return r"\.".join(wildcards.get(segment) or re.escape(segment) for segment in segments)


def _stages(written: Sequence[StageDefinition]) -> dict[str, Stage]:
    if len(written) > _MOST_STAGES:
        raise SqlError(
            f"A workflow has up to {_MOST_STAGES} stages.", written[_MOST_STAGES].name.at
        )
    by_key: dict[str, StageDefinition] = {}
    for stage in written:
        _check_name(stage.name, "stage")
        if by_key.setdefault(stage.name.key, stage) is not stage:
            raise SqlError(
                f"The stage '{stage.name.text}' appears twice.", stage.name.at, "Remove one."
            )
    for name in (name for stage in written for name in stage.after if name.key not in by_key):
        raise unknown_name("stage", name.text, name.at, [stage.name.text for stage in written])
    graph = {key: sorted({name.key for name in stage.after}) for key, stage in by_key.items()}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        closing = next(name for name in by_key[cycle[0]].after if name.key == cycle[1])
        path = " AFTER ".join(by_key[key].name.text for key in cycle)
        raise SqlError(
            f"The stages form a cycle: {path}.", closing.at, "Remove one of these AFTERs."
        ) from None
    return {key: Stage(name=by_key[key].name.text, after=tuple(graph[key])) for key in graph}


def _check_name(name: Name, kind: str) -> None:
    if not _NAME.fullmatch(name.text):
        raise SqlError(
            f"'{shorten(name.text)}' cannot name a {kind}.",
            name.at,
            "Use up to 60 letters, digits, '_' and '-'.",
        )
