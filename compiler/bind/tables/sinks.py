"""Binds the INSERTs into a table to its sink."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from tailrace.compiler.bind.expressions.scope import Field, Scope
from tailrace.compiler.bind.expressions.typing import checked_cast, declared_type
from tailrace.compiler.bind.tables.options import TableOptions
from tailrace.compiler.bind.tables.reconciling import check_reconcilable
from tailrace.compiler.bind.tables.unions import check_width, common_type
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations.base import Relation
from tailrace.compiler.relations.ranking import Partitioning, TopN
from tailrace.compiler.relations.stateless import Project, Scan, Union, Write, pass_through
from tailrace.compiler.scalars import NULL, Column, Scalar, cast, combine, digest
from tailrace.compiler.syntax.ast import CreateTable, Name
from tailrace.dataflow.kernels.duck import quote_text
from tailrace.dataflow.text import suggest


@dataclass(frozen=True)
class BoundInsert:
    """An INSERT whose query has been bound."""

    at: int
    columns: Sequence[Name]
    query: Scope


def stored_schema(table: CreateTable) -> pa.Schema:
    """The declared columns that the connector reads or writes."""
    advice = (
        "Remove or rename one of them. A column can read a JSON key of another name, with an "
        "option such as 'json.key.trade_ms' = 'T'."
    )
    check_unique([column.name for column in table.columns], advice)
    return pa.schema(
        pa.field(column.name.text, declared_type(column.type), nullable=not column.not_null)
        for column in table.columns
        if column.type and not column.computed and not column.metadata
    )


def check_unique(names: Sequence[Name], advice: str) -> None:
    """Refuse a list of columns that has one name twice."""
    seen = set()
    for name in names:
        if name.key in seen:
            raise SqlError(f"The column '{name.text}' appears twice.", name.at, advice)
        seen.add(name.key)


def never_null(value: Scalar, name: str) -> Scalar:
    """Wrap a value so that a NULL fails, for the NOT NULL column `name`."""
    if value.column and not value.column.nullable:
        return value
    message = quote_text(f"The column '{name}' is NOT NULL, but a row has NULL for it")
    return combine(f"coalesce({value.template}, error({message}))", value.type, value)


def bind_sink(table: CreateTable, options: TableOptions, inserts: Sequence[BoundInsert]) -> Write:
    """Bind all the INSERTs into one table, and check that its sink accepts their rows."""
    for column in table.columns:
        if (column.metadata or column.computed) and "source" not in options.used_as:
            raise SqlError(
                f"'{table.name.text}' is written, so it cannot have a computed or METADATA column.",
                column.name.at,
                "Declare a plain column, and compute it in the query.",
            )
    schema = stored_schema(table) if table.columns else query_schema(table.name, inserts)
    columns = [
        Column(digest("sink", table.name.key, field.name), field.name, field.type, field.nullable)
        for field in schema
    ]
    branches = []
    for insert in inserts:
        given = match_columns(table.name, schema.names, insert)
        outputs = {
            column: value_for(column, given.get(column.name), insert.at) for column in columns
        }
        branches.append(Project((insert.query.relation,), outputs))
    sink, stored = options.sink(schema), options.stored("sink", schema)
    stored.primary_key[:] = sink.table.primary_key  # An option may name the key.
    for insert in inserts:
        if cause := insert.query.relation.retractions:
            stored.changes = True
            if not sink.accepts_changes:
                raise SqlError(
                    f"This is an updating query, because of {cause}, but the table "
                    f"'{table.name.text}' takes only new rows.",
                    insert.at,
                    "Use a sink that takes changes: files or messages with format = "
                    "'debezium_json', or a sql, kafka or redis table with a PRIMARY KEY."
                    + " Or make the results final with a window or event-time bounds."
                    * (not _retracts_from_its_source(insert.query.relation)),
                )
    if stored.reconcile:
        with options.blaming_options():
            check_reconcilable(sink, stored)
    if needs_unique_keys := bool(stored.primary_key) and sink.needs_unique_keys:
        _check_unique_keys(table.name, stored.primary_key, inserts, schema)
    rows: tuple[Relation, ...] = tuple(branches)
    if stored.changes and stored.primary_key:
        # After two shuffles, a key's new row can arrive before the retraction of its old one.
        keys = tuple(column for column in columns if column.name in stored.primary_key)
        netted = TopN((Union(rows),), tuple(columns), Partitioning(keys), "row_number", 1)
        if len(branches) > 1 or not branches[0].is_unique(set(keys)):
            netted = replace(netted, sink=table.name.text)
        rows = (Project((netted,), pass_through(columns)),)
    bad_data = options.engine_settings().bad_data
    return Write(rows, stored, sink.single_writer, inserts[0].at, bad_data, needs_unique_keys)


def _retracts_from_its_source(relation: Relation) -> bool:
    """Whether its retractions begin at a changelog table, so that no window makes it final."""
    below = next((each for each in relation.inputs if each.updating), None)
    return _retracts_from_its_source(below) if below else isinstance(relation, Scan)


def _check_unique_keys(
    table: Name, key: Sequence[str], inserts: Sequence[BoundInsert], schema: pa.Schema
) -> None:
    last = inserts[-1]
    given = match_columns(table, schema.names, last)
    outputs = {
        Column(digest("key", name), name, kind): cast(given[name].value, kind)
        for name, kind in zip(schema.names, schema.types, strict=True)
        if name in key and name in given
    }
    if len(inserts) > 1 or not Project((last.query.relation,), outputs).is_unique(set(outputs)):
        raise SqlError(
            f"The table '{table.text}' only appends rows, so it cannot enforce its PRIMARY KEY "
            f"({', '.join(key)}), and this INSERT may give a key twice.",
            last.at,
            "Remove the PRIMARY KEY. Or write the table with one INSERT that gives each key once: "
            "by SELECT DISTINCT, by the GROUP BY of a window, or by keeping each key's first row.",
        )


def query_schema(table: Name, inserts: Sequence[BoundInsert]) -> pa.Schema:
    """The columns of a table that declares none: the first INSERT's names, and common types."""
    names = inserts[0].columns or [Name(each.name, each.at) for each in inserts[0].query.fields]
    check_unique(names, "Give each a name of its own with AS.")
    spellings = [name.text for name in names]
    matched = [match_columns(table, spellings, insert) for insert in inserts]
    kinds = [common_type([given[name] for given in matched if name in given]) for name in spellings]
    return pa.schema(
        (name, pa.int32() if pa.types.is_null(kind) else kind)
        for name, kind in zip(spellings, kinds, strict=True)
    )


def match_columns(table: Name, names: list[str], insert: BoundInsert) -> dict[str, Field]:
    """The query's field for each of the table's columns that the INSERT fills."""
    if insert.columns:
        check_unique(insert.columns, "Remove one of them.")
        by_key = {name.lower(): name for name in names}
        for listed in insert.columns:
            if listed.key not in by_key:
                raise SqlError(
                    f"The table '{table.text}' has no column '{listed.text}'.",
                    listed.at,
                    suggest(listed.text, names, "columns"),
                )
        names = [by_key[listed.key] for listed in insert.columns]
    holder = "the INSERT lists" if insert.columns else f"the table '{table.text}' has"
    check_width(insert.query, len(names), holder)
    return dict(zip(names, insert.query.fields, strict=True))


def value_for(column: Column, given: Field | None, insert_at: int) -> Scalar:
    """The value that an INSERT gives a column, cast to its type and checked for NULL."""
    value, at = (given.value, given.at) if given else (NULL, insert_at)
    if value == NULL and not column.nullable:
        raise SqlError(
            f"The column '{column.name}' is NOT NULL, but this gives it no value.",
            at,
            "Select a value for it.",
        )
    value = checked_cast(value, column.type, at, f"The column '{column.name}'")
    return value if column.nullable else never_null(value, column.name)
