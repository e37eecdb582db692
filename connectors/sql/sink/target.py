"""Creates or extends the table that a sink writes, and checks that it fits."""

from collections.abc import Iterator

import pyarrow as pa

from tailrace.connectors import Table, TailraceError
from tailrace.connectors.formats.errors import type_name
from tailrace.connectors.sql.catalog import Relation, TableName, bind, quote
from tailrace.connectors.sql.database import Change, Database
from tailrace.connectors.sql.value_checks import ValueChecks, accepts


class Target:
    """A database's table that fits the declared one. Build it inside a transaction that writes."""

    def __init__(
        self, database: Database, name: TableName, table: Table, evolution: str | None
    ) -> None:
        relation = database.describe(name)
        if relation is None or any(map(relation.lacks, table.schema.names)):
            database.wait_to_create()  # Another writer may have been first.
            relation = database.describe(name) or _create(database, name, table)
            relation = _add_columns(database, relation, table, evolution)
        self.relation, self.constraints = relation, database.constraints(relation)
        bindings = bind(table.schema, relation)
        key = [bindings[table.schema.get_field_index(each)] for each in table.primary_key]
        key_columns = [each.column for each in key]
        self.writing = Change(relation, bindings, key_columns)
        self.deleting = Change(relation, key, key_columns, deletes=True)
        if mismatches := list(_mismatches(self.writing)):
            raise TailraceError(
                f"Table {table.name} does not fit {relation.name} in {database.address}: "
                f"{'; '.join(mismatches)}."
            )
        self.row_checks, self.key_checks = ValueChecks(bindings, key), ValueChecks(key, key)

    @property
    def rows_interact(self) -> bool:
        """Whether the database may refuse one row until another row has been changed."""
        can_swap = self.writing.key and self.writing.non_key_bindings(self.constraints.unique)
        return bool(can_swap or self.constraints.refers_to_itself)

    def check_privileges(self, database: Database, table: Table) -> None:
        """Run the statements on no rows, so that the database checks our privileges."""
        with database.connection.begin_nested() as savepoint:
            for change in (self.writing, self.deleting)[: 1 + table.changes]:
                schema = pa.schema(each.field for each in change.bindings)
                database.loader(change).load(pa.RecordBatch.from_pylist([], schema))
            savepoint.rollback()


def _create(database: Database, name: TableName, table: Table) -> Relation:
    parts = [
        f"{quote(field.name)} {database.type_for(field.type)}"
        + ("" if field.nullable and field.name not in table.primary_key else " NOT NULL")
        for field in table.schema
    ]
    if table.primary_key:
        parts.append(f"PRIMARY KEY ({', '.join(map(quote, table.primary_key))})")
    database.create_table(name, ", ".join(parts))
    return database.existing(name)


def _add_columns(
    database: Database, relation: Relation, table: Table, evolution: str | None
) -> Relation:
    for field in (each for each in table.schema if relation.lacks(each.name)):
        if field.name in table.primary_key:
            advice = "A key's column cannot be added, so write to another table."
        elif not field.nullable:
            advice = "Its rows have no value for it, so declare it without NOT NULL."
        elif evolution == "add_columns" or (evolution is None and database.made_by_us(relation)):
            definition = f"{quote(field.name)} {database.type_for(field.type)}"
            database.add_column(relation.name, definition)
            continue
        else:
            advice = "To have it added, give the sink schema_evolution = 'add_columns'."
        try:
            relation.column(field.name)  # Its error suggests a similar name.
        except TailraceError as error:
            raise TailraceError(f"{error} {advice}") from None
    return database.existing(relation.name)


def _mismatches(change: Change) -> Iterator[str]:
    for each in change.bindings:
        column, kind = each.column, each.field.type
        if column.is_generated:
            yield f"the database generates the column {column.sql}, so leave it out"
        elif not accepts(column.type, kind):
            yield f"the column {column.sql} is {column.type.sql} there, not {type_name(kind)}"
    filled = [each.column for each in change.bindings]
    for column in change.relation.columns:
        if column in filled or column.is_generated:
            continue
        if column.refuses_null and not column.has_default:
            yield f"the column {column.sql} is NOT NULL and has no default, so it needs a value"
        elif column.denied_sequence:
            yield f"the column {column.sql} needs the privilege USAGE on {column.denied_sequence}"
    names = {column.name for column in change.key}
    if names and names not in map(set, change.relation.unique_keys):
        listed = ", ".join(column.sql for column in change.key)
        yield (
            "upserts need a primary key or unique index on just the declared key, as from "
            f"CREATE UNIQUE INDEX {quote(change.relation.name.name + '_key')} "
            f"ON {change.relation.name.sql} ({listed}). To change the key, write to another table"
        )
