"""Makes bulk changes to a PostgreSQL table, by writing rows as the CSV that COPY reads."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tailrace.connectors.formats import value_text
from tailrace.connectors.formats.arrays import Mask
from tailrace.connectors.sql.catalog import Binding, ColumnType, Constraints, Family
from tailrace.connectors.sql.database import Change, Loader, Refusal, Vacate
from tailrace.connectors.sql.dialects.postgres.swaps import vacating_statements

_PIECE_ROWS = 16_384
_ROWS_TRIED_TOGETHER = 2048
# The classes of SQLSTATE that are no row's fault. A trigger may raise a class of its own.
_NOT_THE_ROW = "08 0A 25 26 28 2D 34 3B 3D 3F 40 42 53 55 57 58 72 F0 HV XX"
_DUPLICATE = ("23505", "23P01")
_STAGE = "pg_temp.tailrace_stage"
# For fewer, the statements that find the stored keys cost more than they can save.
_FEWEST_PROBED_ROWS = 4096
_NUMBER = ColumnType("integer", Family.INTEGER, pa.int32())


def is_refusal(error: Any) -> bool:
    """Whether a psycopg error is the fault of a row, going by its SQLSTATE."""
    return bool(error.sqlstate) and error.sqlstate[:2] not in _NOT_THE_ROW.split()


def reason_of(error: Any) -> str:
    """A psycopg error's message, on one line."""
    return str(error.diag.message_primary or " ".join(str(error).split()))


@dataclass
class KeyHistory:
    """What a sink's large upserts have shown of their keys."""

    are_all_new: bool | None = None
    """While this holds, keys are not looked up first. A wrong guess wastes a COPY, and leaves an
    error in the server's log, so it is never made again."""


class PostgresLoader(Loader):
    """Loads rows with COPY, straight into the table or through a temporary one."""

    def __init__(self, change: Change, driver: Any, history: KeyHistory) -> None:
        super().__init__(change, driver)
        self._history = history

    def load(self, rows: pa.RecordBatch) -> None:
        change = self.change
        if change.relation.is_plain and not change.key:
            self._copy_into_table(rows)
        elif change.relation.is_plain and not change.deletes and len(rows) >= _FEWEST_PROBED_ROWS:
            self._upsert_many(rows)
        else:
            self._run_staged(self._statement(_STAGE), rows)

    def _upsert_many(self, rows: pa.RecordBatch) -> None:
        """Copy the rows whose keys are new straight into the table, which takes half the time."""
        history = self._history
        if history.are_all_new and self._copy_unless_stored(rows):
            return
        is_stored = self._is_stored(rows)
        history.are_all_new = history.are_all_new is None and not is_stored.any()
        if is_stored.any():
            self._run_staged(self._statement(_STAGE), rows.filter(is_stored))
            rows = rows.filter(~is_stored)
        if not self._copy_unless_stored(rows):  # Someone else has just added one of the keys.
            self._run_staged(self._statement(_STAGE), rows)

    def _copy_unless_stored(self, rows: pa.RecordBatch) -> bool:
        """Copy all the rows or, if the table has one of their unique values, none."""
        import psycopg

        with contextlib.suppress(psycopg.errors.UniqueViolation), self.driver.transaction():
            self._copy_into_table(rows)
            return True
        return False

    def _is_stored(self, rows: pa.RecordBatch) -> Mask:
        """Which rows' keys the table has."""
        change = self.change
        key = [(name, each) for name, each in self._staged() if each.column in change.key]
        columns = "".join(f"{name} {each.column.type.sql}, " for name, each in key)
        keys = rows.select([each.field.name for _, each in key])
        numbered = keys.append_column("\0number", pa.array(np.arange(len(rows), dtype=np.int32)))
        self.driver.execute(f"CREATE TABLE {_STAGE} ({columns}number integer)")
        self._copy(_STAGE, numbered, [*(each.column.type for _, each in key), _NUMBER])
        [numbers] = self.driver.execute(
            f"SELECT string_agg(int4send(number), '') FROM {_STAGE} s WHERE EXISTS "
            f"(SELECT FROM {change.relation.name.sql} t WHERE {_equal(key)})"
        ).fetchone()
        self.driver.execute(f"DROP TABLE {_STAGE}")
        is_stored = np.zeros(len(rows), np.bool_)
        is_stored[np.frombuffer(numbers or b"", ">i4")] = True
        return is_stored

    def _copy_into_table(self, rows: pa.RecordBatch) -> None:
        names = ", ".join(each.column.sql for each in self.change.bindings)
        self._copy(f"{self.change.relation.name.sql} ({names})", rows)

    def ways_to_vacate(self, constraints: Constraints) -> list[Vacate]:
        statements = vacating_statements(self.change, constraints, _STAGE)
        return [partial(self._run_staged, statement) for statement in statements]

    def _run_staged(self, statement: str, rows: pa.RecordBatch) -> None:
        columns = [f"{name} {each.column.type.sql}" for name, each in self._staged()]
        self.driver.execute(f"CREATE TABLE {_STAGE} ({', '.join(columns)})")
        self._copy(_STAGE, rows)
        self.driver.execute(f"{statement}; DROP TABLE {_STAGE}")

    def load_each(self, rows: pa.RecordBatch) -> dict[int, Refusal]:
        import psycopg

        refused: dict[int, Refusal] = {}
        for start in range(0, len(rows), _ROWS_TRIED_TOGETHER):
            block = rows.slice(start, _ROWS_TRIED_TOGETHER)
            try:
                with self.driver.transaction():
                    self.load(block)
            except psycopg.Error as error:
                if not is_refusal(error):
                    raise
                refused |= {
                    start + row: Refusal(reason, state in _DUPLICATE)
                    for row, reason, state in self._load_one_by_one(block)
                }
        return refused

    def _load_one_by_one(self, rows: pa.RecordBatch) -> list[tuple[int, str, str]]:
        """Try each row in a loop on the server, so that a refused row costs no round trip."""
        from psycopg.sql import Literal

        names = [name for name, _ in self._staged()]
        texts = ", ".join(f"{name} text" for name in names)
        self.driver.execute(f"CREATE TABLE {_STAGE} (number serial, {texts})")
        self.driver.execute(f"CREATE TABLE {_STAGE}_refused (number int, reason text, state text)")
        self._copy(f"{_STAGE} ({', '.join(names)})", rows)
        # Unlike a cast, an assignment never cuts a value short.
        typed = "".join(f"{n} {each.column.type.sql} := staged.{n};" for n, each in self._staged())
        values = ", ".join(f"tailrace_row.{name} AS {name}" for name in names)
        loop = f"""
            #variable_conflict use_column
            DECLARE staged record;
            BEGIN FOR staged IN SELECT * FROM {_STAGE} ORDER BY number LOOP
                BEGIN
                    <<tailrace_row>> DECLARE {typed}
                    BEGIN {self._statement(f"(SELECT {values})")}; END;
                EXCEPTION WHEN OTHERS OR assert_failure THEN
                    IF left(SQLSTATE, 2) = ANY (string_to_array('{_NOT_THE_ROW}', ' ')) THEN
                        RAISE;
                    END IF;
                    INSERT INTO {_STAGE}_refused VALUES (staged.number - 1, SQLERRM, SQLSTATE);
                END;
            END LOOP; END
        """
        self.driver.execute(f"DO {Literal(loop).as_string(self.driver)}")
        refused = list(self.driver.execute(f"SELECT * FROM {_STAGE}_refused").fetchall())
        self.driver.execute(f"DROP TABLE {_STAGE}, {_STAGE}_refused")
        return refused

    def _staged(self) -> list[tuple[str, Binding]]:
        return [(f"c{place}", each) for place, each in enumerate(self.change.bindings)]

    def _statement(self, source: str) -> str:
        change = self.change
        if not change.deletes:
            return f"{change.insert_sql} SELECT * FROM {source} s {change.conflict_sql}"
        equal = _equal(self._staged())
        return f"DELETE FROM {change.relation.name.sql} t USING {source} s WHERE {equal}"

    def _copy(self, target: str, rows: pa.RecordBatch, types: Sequence[ColumnType] = ()) -> None:
        from psycopg.copy import QueuedLibpqWriter

        types, cursor = types or [b.column.type for b in self.change.bindings], self.driver.cursor()
        # Its thread keeps the server busy while the next piece is encoded.
        writer = QueuedLibpqWriter(cursor) if len(rows) > _PIECE_ROWS else None
        with cursor.copy(f"COPY {target} FROM STDIN (FORMAT csv)", writer=writer) as copy:
            for start in range(0, len(rows), _PIECE_ROWS):
                copy.write(csv_of(rows.slice(start, _PIECE_ROWS), types))


def _equal(staged: Sequence[tuple[str, Binding]]) -> str:
    """The condition that a stored row `t` and a staged one `s` agree in these columns."""
    return " AND ".join(f"t.{each.column.sql} = s.{name}" for name, each in staged)


_DAY_US = 86_400_000_000
# The years 1 to 9999, which Arrow spells rightly.
_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896
_CSV = pyarrow.csv.WriteOptions(include_header=False, batch_size=4096)


def csv_of(rows: pa.RecordBatch, types: Sequence[ColumnType]) -> memoryview:
    """Rows as CSV for COPY, with text quoted and NULL bare. The session must be in UTC."""
    columns = [_for_arrow(values, kind) for values, kind in zip(rows.columns, types, strict=True)]
    if places := [place for place, values in enumerate(columns) if values is None]:
        chosen = rows.select(places)
        expressions = [
            text_sql(value, field.type, types[place])
            for place, (value, field) in zip(
                places, value_text.column_references(chosen.schema), strict=True
            )
        ]
        for place, texts in zip(places, value_text.select(expressions, chosen), strict=True):
            columns[place] = texts
    written = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.record_batch(columns, names=rows.schema.names), written, _CSV)
    return memoryview(written.getvalue()).cast("B")


def _for_arrow(values: pa.Array, target: ColumnType) -> pa.Array | None:
    """The values, if Arrow's CSV writer spells them as this type needs."""
    types, kind, family = pa.types, values.type, target.family
    if types.is_string(kind) or (types.is_integer(kind) and family is not Family.ARRAY):
        return values
    if family in (Family.BOOLEAN, Family.DECIMAL, Family.FLOAT):
        return values
    if family not in (Family.DATE, Family.TIMESTAMP):
        return None
    is_date = types.is_date(kind)
    ticks, per_day = (values.view(pa.int32()), 1) if is_date else (values.view(pa.int64()), _DAY_US)
    low, high = ((each.as_py() or 0) // per_day for each in pc.min_max(ticks).values())
    if low < _FIRST_DAY or high > _LAST_DAY:
        return None
    return values if is_date else values.view(pa.timestamp("us"))


def text_sql(value: str, kind: pa.DataType, target: ColumnType) -> str:
    """DuckDB SQL for the text that PostgreSQL reads as this value."""
    if pa.types.is_string(kind):
        return value
    if target.item:
        item = text_sql("item", kind.value_type, target.item)
        if pa.types.is_list(kind.value_type) and target.item.family is not Family.JSON:
            item = text_sql("item", kind.value_type, target)
        else:
            item = rf"""'"' || replace(replace({item}, '\', '\\'), '"', '\"') || '"'"""
        items = f"list_transform({value}, lambda item: coalesce({item}, 'NULL'))"
        joined = f"concat('{{', list_aggregate({items}, 'string_agg', ','), '}}')"
        return f"CASE WHEN {value} IS NOT NULL THEN {joined} END"
    if target.family is Family.JSON:
        return f"CASE WHEN {value} IS NOT NULL THEN {value_text.json_sql(value, kind)} END"
    if target.family is Family.INTEGER:
        return f"TRY_CAST({value} AS BIGINT)::VARCHAR"
    if target.family is Family.BYTES:
        return rf"'\x' || hex({value})"
    return value_text.text_sql(value, kind)
