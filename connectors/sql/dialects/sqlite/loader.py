"""Makes changes to a SQLite table."""

import contextlib
import itertools
import sqlite3
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.connectors.formats import value_text
from tailrace.connectors.formats.arrays import as_mask
from tailrace.connectors.sql.catalog import Binding, Constraints, Family, quote
from tailrace.connectors.sql.database import Loader, Refusal, RolledBackError, Row, Vacate
from tailrace.connectors.sql.dialects.sqlite.constraints import FOREIGN_KEYS
from tailrace.connectors.sql.value_checks import is_whole, survives_as_float

_PIECE_ROWS = 16_384
_DUPLICATE = (sqlite3.SQLITE_CONSTRAINT_UNIQUE, sqlite3.SQLITE_CONSTRAINT_PRIMARYKEY)


def is_refusal(error: Exception) -> bool:
    """Whether a sqlite3 error is the fault of a row."""
    return isinstance(error, sqlite3.IntegrityError | sqlite3.DataError)


class SqliteLoader(Loader):
    """Loads rows with one prepared statement, which SQLite runs for each row."""

    def load(self, rows: pa.RecordBatch) -> None:
        self.driver.executemany(self._statement(), self._parameters(rows))

    def load_each(self, rows: pa.RecordBatch) -> dict[int, Refusal]:
        refused, statement, execute = {}, self._statement(), self.driver.execute
        with self._foreign_keys_checked_at_once():
            for number, row in enumerate(self._parameters(rows)):
                execute("SAVEPOINT row")
                try:
                    execute(statement, row)
                except sqlite3.Error as error:
                    if not is_refusal(error):
                        raise
                    if not self.driver.in_transaction:
                        raise RolledBackError(number, str(error)) from None
                    execute("ROLLBACK TO row")
                    code = getattr(error, "sqlite_errorcode", None)
                    refused[number] = Refusal(str(error), code in _DUPLICATE)
                execute("RELEASE row")
        return refused

    def ways_to_vacate(self, constraints: Constraints) -> list[Vacate]:
        unique = self.change.non_key_bindings(constraints.unique)
        # Deferring is for our own foreign keys. Rows that refer to ours must follow or object.
        defers = constraints.referenced.isdisjoint(each.column.name for each in unique)
        return [partial(self._park, unique, defers)] if unique else []

    def _park(self, unique: Sequence[Binding], defers: bool, rows: pa.RecordBatch) -> None:
        """Give each value that is to change a random one of its kind, which nothing checks."""
        key = [each for each in self.change.bindings if each.column in self.change.key]
        changes = ", ".join(
            f"{name} = CASE WHEN {name} IS NULL OR {name} COLLATE BINARY IS ? THEN {name} "
            f"WHEN typeof({name}) = 'text' THEN json_quote(hex(randomblob(16))) "
            f"WHEN typeof({name}) = 'blob' THEN randomblob(16) ELSE random() END"
            for name in (each.column.sql for each in unique)
        )
        equal = " AND ".join(f"{each.column.sql} = ?" for each in key)
        bindings = [*unique, *key]
        values = parameters_of(rows.select([each.field.name for each in bindings]), bindings)
        pragmas = ["ignore_check_constraints", *["defer_foreign_keys"] * defers]
        with contextlib.ExitStack() as restoring:
            for pragma in pragmas:
                self.driver.execute(f"PRAGMA {pragma} = ON")
                restoring.callback(self.driver.execute, f"PRAGMA {pragma} = OFF")
            table = self.change.relation.name.sql
            self.driver.executemany(f"UPDATE {table} SET {changes} WHERE {equal}", values)

    @contextlib.contextmanager
    def _foreign_keys_checked_at_once(self) -> Iterator[None]:
        """Check foreign keys by triggers, since a deferred one fails at commit and names no row."""
        breaches = list(self._foreign_key_breaches())
        for number, (event, condition) in enumerate(breaches):
            self.driver.execute(
                f"CREATE TEMP TRIGGER tailrace_{number} AFTER {event} "
                f"ON main.{self.change.relation.name.sql} WHEN {condition} "
                "BEGIN SELECT RAISE(ABORT, 'FOREIGN KEY constraint failed'); END"
            )
        yield  # After an error the connection is closed, and they go with it.
        for number in range(len(breaches)):
            self.driver.execute(f"DROP TRIGGER temp.tailrace_{number}")

    def _foreign_key_breaches(self) -> Iterator[tuple[str, str]]:
        table = self.change.relation.name.name
        links = self.driver.execute(FOREIGN_KEYS, [table]).fetchall()
        for (child, parent, _, on_delete), group in itertools.groupby(links, lambda row: row[:4]):
            pairs = [(quote(row[4]), quote(row[5])) for row in group]
            if child.lower() == table.lower():
                is_set = " AND ".join(f"new.{own} IS NOT NULL" for own, _ in pairs)
                equal = " AND ".join(f"p.{theirs} = new.{own}" for own, theirs in pairs)
                is_orphan = (
                    f"{is_set} AND NOT EXISTS (SELECT 1 FROM {quote(parent)} p WHERE {equal})"
                )
                yield from (("INSERT", is_orphan), ("UPDATE", is_orphan))
            if parent.lower() == table.lower() and on_delete == "NO ACTION":
                equal = " AND ".join(f"old.{theirs} = c.{own}" for own, theirs in pairs)
                yield "DELETE", f"EXISTS (SELECT 1 FROM {quote(child)} c WHERE {equal})"

    def _statement(self) -> str:
        change = self.change
        if change.deletes:
            equal = " AND ".join(f"t.{each.column.sql} = ?" for each in change.bindings)
            return f"DELETE FROM {change.relation.name.sql} AS t WHERE {equal}"
        values = ", ".join("?" * len(change.bindings))
        return f"{change.insert_sql} VALUES ({values}) {change.conflict_sql}"

    def _parameters(self, rows: pa.RecordBatch) -> Iterator[Row]:
        return itertools.chain.from_iterable(
            parameters_of(rows.slice(start, _PIECE_ROWS), self.change.bindings)
            for start in range(0, len(rows), _PIECE_ROWS)
        )


def parameters_of(rows: pa.RecordBatch, bindings: Sequence[Binding]) -> Iterator[Row]:
    """Each row as a tuple of the Python values that SQLite is to store."""
    families = [each.column.type.family for each in bindings]
    return zip(*map(_python_values, rows.columns, families), strict=True)


def text_of_times(values: pa.Array, family: Family) -> pa.Array:
    """The text that SQLite is to store for dates, times or timestamps."""
    return value_text.select(_forms("c0", values.type, family), pa.record_batch([values], ["c0"]))[
        0
    ]


def _python_values(values: pa.Array, family: Family) -> list[Any]:
    if forms := _forms("c0", values.type, family):
        arrays = value_text.select(forms, pa.record_batch([values], names=["c0"]))
        chosen = np.argmax([as_mask(each.is_valid()) for each in arrays], axis=0)
        if chosen.any():
            values = pa.UnionArray.from_sparse(pa.array(chosen, pa.int8()), arrays)
        else:
            values = arrays[0]
    return list(values.to_pylist())


def _forms(value: str, kind: pa.DataType, family: Family) -> list[str]:
    """DuckDB expressions, of which the first that is not NULL is stored. Empty: no change."""
    types, text = pa.types, value_text.text_sql(value, kind)
    if types.is_string(kind) or types.is_binary(kind):
        return []
    if types.is_timestamp(kind):  # As SQLite's own functions write it.
        return [f"rtrim(replace({text}, 'T', ' '), 'Z')"]
    if family is Family.TEXT:
        return [text]
    if types.is_floating(kind):  # SQLite would store NULL for NaN.
        number = value if types.is_float64(kind) else f"{value}::VARCHAR::DOUBLE"
        return [f"CASE WHEN NOT isnan({value}) THEN {number} END", text]
    if types.is_decimal(kind) or kind == pa.uint64():
        return [
            f"CASE WHEN {is_whole(value)} THEN TRY_CAST({value} AS BIGINT) END",
            f"CASE WHEN {survives_as_float(value, kind)} THEN {value}::VARCHAR::DOUBLE END",
            text,
        ]
    return [] if types.is_integer(kind) or types.is_boolean(kind) else [text]
