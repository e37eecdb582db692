"""Makes bulk changes to a PostgreSQL table."""

from functools import partial
from typing import Any

import pyarrow as pa

from tailrace.connectors.sql.catalog import Binding, Constraints
from tailrace.connectors.sql.database import Loader, Refusal, Vacate
from tailrace.connectors.sql.dialects.postgres.copy_text import csv_of
from tailrace.connectors.sql.dialects.postgres.swaps import vacating_statements

_PIECE_ROWS = 16_384
_ROWS_TRIED_TOGETHER = 2048
# The classes of SQLSTATE that are no row's fault. A trigger may raise a class of its own.
_NOT_THE_ROW = "08 0A 25 26 28 2D 34 3B 3D 3F 40 42 53 55 57 58 72 F0 HV XX"
_DUPLICATE = ("23505", "23P01")
_STAGE = "pg_temp.tailrace_stage"


def is_refusal(error: Any) -> bool:
    return bool(error.sqlstate) and error.sqlstate[:2] not in _NOT_THE_ROW.split()


def reason_of(error: Any) -> str:
    return str(error.diag.message_primary or " ".join(str(error).split()))


class PostgresLoader(Loader):
    """Loads rows with COPY, straight into the table or through a temporary one."""

    def load(self, rows: pa.RecordBatch) -> None:
        change = self.change
        if change.relation.is_plain and not change.key:
            names = ", ".join(each.column.sql for each in change.bindings)
            self._copy(f"{change.relation.name.sql} ({names})", rows)
        else:
            self._run_staged(self._statement(_STAGE), rows)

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
        """The loop runs in the server, so a refused row costs no round trip."""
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
        equal = " AND ".join(f"t.{each.column.sql} = s.{name}" for name, each in self._staged())
        return f"DELETE FROM {change.relation.name.sql} t USING {source} s WHERE {equal}"

    def _copy(self, target: str, rows: pa.RecordBatch) -> None:
        bindings = self.change.bindings
        with self.driver.cursor().copy(f"COPY {target} FROM STDIN (FORMAT csv)") as copy:
            for start in range(0, len(rows), _PIECE_ROWS):
                copy.write(csv_of(rows.slice(start, _PIECE_ROWS), bindings))
