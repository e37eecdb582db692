"""Binds a table that is read: its stored, metadata and computed columns, and its watermark."""

import contextlib
from dataclasses import replace
from functools import cache, partial
from typing import Any

import pyarrow as pa
from sqlglot import exp

from tailrace.compiler import limits
from tailrace.compiler.bind.expressions.names import member_path, resolve
from tailrace.compiler.bind.expressions.scope import Field, Scope, TimeAttributes
from tailrace.compiler.bind.expressions.typing import checked_cast, declared_type, to_scalar
from tailrace.compiler.bind.tables.options import TableOptions
from tailrace.compiler.bind.tables.sinks import never_null, stored_schema
from tailrace.compiler.bind.windows.assignment import as_timestamp, sole_time
from tailrace.compiler.bind.windows.shapes import interval_us
from tailrace.compiler.errors import SqlError, unknown_name
from tailrace.compiler.relations.base import Relation
from tailrace.compiler.relations.changes import CdcMaterializer, KeylessMaterializer, Upsert
from tailrace.compiler.relations.processing_time import READ_AT
from tailrace.compiler.relations.stateless import Project, Scan, define, pass_through
from tailrace.compiler.scalars import Column, Scalar, cast, combine, digest, storable, types
from tailrace.compiler.scalars.samples import Sample
from tailrace.compiler.syntax.ast import ColumnDefinition, CreateTable, Name, Watermark
from tailrace.compiler.syntax.nodes import start_of, without_parentheses
from tailrace.connectors import Source, Statistics, TailraceError
from tailrace.dataflow.changes.revisions import (
    EDIT_SQL,
    EDIT_TYPE,
    KEYED_REVISION_TYPE,
    REVISION_SQL,
    REVISION_TYPE,
)
from tailrace.dataflow.text import suggest
from tailrace.protos import plan_pb2 as pb

# Every result of a temporal join to a quiet table is this late, so it is shorter than idle_timeout.
_QUIET_AFTER_US = 10_000_000


def bind_source(table: CreateTable, options: TableOptions) -> Scope:
    """Bind a table as a source. A changelog table also gets an operator to apply its changes."""
    settings = options.engine_settings()
    schema = stored_schema(table)
    if not len(schema):
        schema = options.inferred_once(lambda: _infer_schema(table.name, options))
    source = options.source(schema)
    settings.table.CopyFrom(options.stored("source", schema))
    settings.state_name = digest(table.name.key, options.identity)
    settings.bounded, settings.runs_python = source.bounded, source.runs_python
    settings.can_replay, settings.preview_harm = source.can_replay, source.preview_harm or ""
    settings.has_history = source.has_history
    settings.table.changes = source.emits_changes or source.emits_edits

    columns = _SourceColumns(source, Scan((), settings, (), {}, {}, None, False), schema)
    scope = columns.declare(table.columns)
    arrival = columns.arrival
    declared_arrival = arrival if any(f.value.column == arrival for f in scope.fields) else None
    written = table.watermark and _watermark_column(table.watermark, scope, columns)
    if table.watermark and written and written != arrival:
        event_time = columns.compute(as_timestamp(written.value), written.name)
        settings.event_time.delay_us = _delay_us(table.watermark, scope)
        member = table.watermark.member
        members = {member_path(resolve(member, scope)): written} if member else {}
        times = TimeAttributes({written: 0, event_time: 0}, event_time, members=members)
    elif source.event_time_metadata:
        event_time = columns.metadata(source.event_time_metadata, source.event_time_metadata)
        times = TimeAttributes({event_time: 0}, declared_arrival or event_time)
    else:
        event_time = None
        default = declared_arrival or (sole_time(scope.fields) if source.bounded else None)
        times = TimeAttributes(default=default, any_column=source.bounded)
    declares_watermark = bool(table.watermark and event_time)
    settings.event_time.is_unordered = source.bounded and (
        source.is_snapshot or settings.table.changes
    )
    scan = replace(
        columns.scan(),
        event_time=event_time,
        declares_watermark=declares_watermark,
        quiet_after_us=_quiet_after_us(table, source, settings.event_time),
        statistics=cache(partial(_statistics_of, source)),
        can_skip=source.can_skip,
    )
    of_changes = TimeAttributes(default=times.default, is_derived=True)
    if source.emits_edits:
        return Scope(_materialized(scan), scope.fields, of_changes)
    if arrival:
        # Which of the two times the watermark follows is settled once all their uses are known.
        lags = {**times.lags, arrival: 0}
        return Scope(scan, scope.fields, replace(times, lags=lags, arrival=arrival))
    keys = tuple(column for column in scan.stored if column.name in settings.table.primary_key)
    for each in table.columns:
        if each.metadata and not keys:
            raise SqlError(
                "A changelog table with a METADATA column needs a PRIMARY KEY.",
                each.name.at,
                "Declare one. Without it, a retraction would differ from the row that it retracts.",
            )
        field = scope.find(each.name.text, each.name.at)
        computed = field and field.value.column and scan.computed.get(field.value.column)
        if computed and computed.volatile and not keys:
            raise SqlError(
                "A changelog table with a non-deterministic column needs a PRIMARY KEY.",
                each.name.at,
                "Declare one, or compute the column in a view.",
            )
    return Scope(_changed_rows(scan, keys, source), scope.fields, of_changes)


def _statistics_of(source: Source[Any]) -> Statistics:
    """A table that cannot be reached yet is no fault of the script."""
    with contextlib.suppress(TailraceError, OSError), contextlib.closing(source):
        return source.statistics()
    return Statistics()


def _quiet_after_us(
    table: CreateTable, source: Source[Any], time: pb.Source.EventTime
) -> int | None:
    if source.bounded or source.gives_watermarks or not time.HasField("idle_timeout_us"):
        return None
    return time.idle_timeout_us if "idle_timeout" in table.options else _QUIET_AFTER_US


def _changed_rows(scan: Scan, keys: tuple[Column, ...], source: Source[Any]) -> Relation:
    if not source.emits_revisions:
        return Upsert((scan,), scan.columns, keys) if keys else scan
    kind = KEYED_REVISION_TYPE if keys else REVISION_TYPE
    revision = Column(digest("revision", scan.fingerprint), "__revision", kind)
    revised = replace(scan, computed={**scan.computed, revision: Scalar(REVISION_SQL, kind)})
    if keys:
        abilities = source.can_truncate, source.moves_values
        return Upsert((revised,), scan.columns, keys, revision, *abilities)
    return KeylessMaterializer((revised,), scan.columns, revision)


def _materialized(scan: Scan) -> Project:
    """Apply row edits before computing columns, since an edit may lack some of a row's values."""
    time = None
    if scan.event_time:
        value = scan.computed.get(scan.event_time, scan.event_time.value)
        time = next((each for each in scan.metadata if cast(each.value, value.type) == value), None)
    edit = Column(digest("edit", scan.fingerprint), "edit", EDIT_TYPE)
    edits = replace(scan, computed={edit: Scalar(EDIT_SQL, EDIT_TYPE)}, event_time=time)
    rows = CdcMaterializer((edits,), (*scan.stored, *scan.metadata), edit)
    return Project((rows,), pass_through(rows.columns) | dict(scan.computed))


def _infer_schema(table: Name, options: TableOptions) -> pa.Schema:
    source = options.source(pa.schema([]))
    with options.blaming_options(), contextlib.closing(source):
        found = source.infer_schema()
    advice = "List the table's columns in CREATE TABLE."
    names = [name.lower() for name in found.names]
    if not names or not all(names) or len(set(names)) < len(names) or "\0" in "".join(names):
        raise SqlError(
            f"The columns found for '{table.text}' do not each have a name of their own: "
            f"{found.names}.",
            table.at,
            advice,
        )
    fields = []
    for field in found:
        try:
            fields.append(field.with_type(types.inferred_type(field.type)).with_nullable(True))
        except types.UnsupportedType as unsupported:
            raise SqlError(
                f"The column '{field.name}' of '{table.text}' has the type {unsupported}, "
                "which is not supported.",
                table.at,
                advice,
            ) from None
    return pa.schema(fields)


class _SourceColumns:
    def __init__(self, source: Source[Any], empty: Scan, schema: pa.Schema) -> None:
        self._source = source
        self._empty = empty
        self._stored = {
            field.name: Column(
                digest("stored", empty.fingerprint, field.name, types.sql_name(field.type)),
                field.name,
                field.type,
                field.nullable,
                Sample.of(field, empty.source.table),
            )
            for field in schema
        }
        self._metadata: dict[Column, str] = {}
        self._computed: dict[Column, Scalar] = {}
        self.arrival: Column | None = None
        if not empty.updating:  # Every table has it, and pruning drops it if it is unused.
            self.arrival = Column(digest("arrival", empty.fingerprint), "proctime", READ_AT.type)
            self._computed[self.arrival] = READ_AT

    def scan(self) -> Scan:
        stored = tuple(self._stored.values())
        return replace(self._empty, stored=stored, metadata=self._metadata, computed=self._computed)

    def metadata(self, key: str, name: str) -> Column:
        fingerprint = digest("metadata", self._empty.fingerprint, key)
        column = Column(fingerprint, name, self._source.metadata_types[key])
        self._metadata.setdefault(column, key)
        return column

    def compute(self, value: Scalar, name: str) -> Column:
        if value.column:
            return value.column
        used = {
            each: _pinned(self._computed[each]) for each in value.reads if each in self._computed
        }
        return define(
            self._computed, _pinned(value.inline(used)) if used else storable(value), name
        )

    def declare(self, definitions: list[ColumnDefinition]) -> Scope:
        """A computed column may use any stored or metadata column, and computed ones before it."""
        columns = dict(self._stored)
        derived = [each for each in definitions if each.metadata or each.computed]
        for definition in sorted(derived, key=lambda each: each.computed is not None):
            if any(name.lower() == definition.name.key for name in columns):
                raise SqlError(
                    f"The table already has a column '{definition.name.text}'.",
                    definition.name.at,
                    "Give this one another name.",
                )
            value = self._derive(definition, self._scope(columns))
            columns[definition.name.text] = self.compute(value, definition.name.text)
        declared = [each.name.text for each in definitions]
        inferred = [name for name in self._stored if name not in declared]
        return self._scope({name: columns[name] for name in [*inferred, *declared]})

    def _scope(self, columns: dict[str, Column]) -> Scope:
        fields = tuple(Field(name, column.value) for name, column in columns.items())
        return Scope(self._empty, fields, TimeAttributes(arrival=self.arrival))

    def _derive(self, definition: ColumnDefinition, scope: Scope) -> Scalar:
        name = definition.name
        if key := definition.metadata:
            if key.text not in self._source.metadata_types:
                advice = suggest(key.text, self._source.metadata_types, "metadata keys")
                raise SqlError(f"This connector has no metadata '{key.text}'.", key.at, advice)
            value = self.metadata(key.text, name.text).value
        else:
            assert definition.computed
            value = to_scalar(resolve(definition.computed, scope), "a computed column")
        if definition.type:
            kind = declared_type(definition.type)
            value = checked_cast(value, kind, name.at, f"The column '{name.text}'")
        if definition.not_null and definition.computed:
            value = never_null(storable(value), name.text)
        self._check_inlining(value, name)
        return value

    def _check_inlining(self, value: Scalar, name: Name) -> None:
        """A source computes in one step, so computed columns that others use are written out."""
        used = [column for column in value.reads if column in self._computed and not value.column]
        length = sum(value.uses_of(each) * len(self._computed[each].template) for each in used)
        if length > limits.COMPUTED_CHARACTERS or any(
            self._computed[each].volatile for each in used
        ):
            raise SqlError(
                f"'{name.text}' uses a computed column that is non-deterministic or too long.",
                name.at,
                "Compute it in a view instead.",
            )


def _pinned(value: Scalar) -> Scalar:
    """Cast a value to its own type, since DuckDB types a constant differently from a column."""
    return combine(f"CAST({value.template} AS {types.sql_name(value.type)})", value.type, value)


def _watermark_column(watermark: Watermark, scope: Scope, columns: _SourceColumns) -> Column:
    name = watermark.column
    field = scope.find(name.text, name.at)
    if watermark.member:
        member = resolve(watermark.member, scope)
        if member_path(member)[0] is None:
            advice = f"Compute a column for it, as in event_time AS {name.text}."
            raise SqlError("A WATERMARK is on a column, or on a struct's member.", name.at, advice)
        value = to_scalar(member, "a WATERMARK")
        field = Field(name.text, columns.compute(value, watermark.member.name or "time").value)
    if not field or not field.value.column:
        raise unknown_name("column", name.text, name.at, [each.name for each in scope.fields])
    if not types.is_time(field.value.type):
        raise SqlError(
            f"A WATERMARK needs a TIMESTAMP or DATE column, but '{name.text}' is "
            f"{types.sql_name(field.value.type)}.",
            name.at,
            "Declare it as TIMESTAMP (a number also needs timestamp_format), or compute one, "
            f"as in event_time AS to_timestamp({name.text}).",
        )
    return field.value.column


def _delay_us(watermark: Watermark, scope: Scope) -> int:
    if watermark.expression is None:
        return 0
    time, delay = without_parentheses(watermark.expression), None
    if isinstance(time, exp.Sub):
        time, delay = without_parentheses(time.this), time.expression
    if watermark.member:
        is_same = member_path(resolve(time, scope)) == member_path(resolve(watermark.member, scope))
    else:
        is_name = isinstance(time, exp.Column) and not time.table
        is_same = is_name and time.name.lower() == watermark.column.key
    if is_same:
        delay_us = interval_us(delay, "a watermark's delay") if delay else 0
        if delay_us >= 0:
            return delay_us
    name = watermark.column.text
    raise SqlError(
        "A watermark must be its column, minus a fixed delay that is not negative.",
        start_of(watermark.expression),
        f"Write WATERMARK FOR {name} AS {name} - INTERVAL '5' SECOND.",
    )
