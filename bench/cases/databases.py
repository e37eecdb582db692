"""PostgreSQL, its change log and SQLite, beside psycopg and sqlite3."""

import contextlib
import json
import sqlite3
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import psycopg
import pyarrow as pa

from cases import events
from cases.case import Case, duck
from cases.servers import Postgres, on_demand, running_postgres, wait_until
from cases.tables import Destination, Origin, in_pages, lookup_case, sink_case, source_case
from workload import quote

_PLAIN = events.declared()
_KEYED = f"{_PLAIN}, PRIMARY KEY (id)"
_UPSERT = "ON CONFLICT (id) DO UPDATE SET " + ", ".join(
    f"{name} = excluded.{name}" for name in events.TYPES if name != "id"
)
_LOOKUP = {"type": "lookup"}
_COPY_BYTES = 1 << 20


def cases() -> Iterator[Case]:
    # These two settings are PostgreSQL's defaults, which the tests change.
    with on_demand(lambda _: running_postgres(fsync="on", wal_level="replica")) as server:
        read, write = partial(_postgres_to_read, server), partial(_postgres_to_write, server)
        yield source_case("read: postgres", read, "psycopg", 1 / 16)
        yield lookup_case("look up: postgres", partial(_postgres_to_ask, server), "psycopg", 1 / 32)
        yield sink_case("write: postgres", partial(write, _PLAIN), "COPY", 1 / 8)
        for keys, set_up, peer, share in (
            ("new", partial(write, _KEYED), "COPY", 1 / 8),
            ("stored", partial(_postgres_to_update, server), "psycopg", 1 / 40),
        ):
            name = f"write: postgres, upserts of {keys} keys"
            yield sink_case(name, set_up, peer, share, columns=_KEYED)
    with on_demand(lambda _: running_postgres()) as server:
        for name, set_up in (("snapshot", _snapshot), ("changes", _changes)):
            name, set_up = f"read: postgres_cdc, {name}", partial(set_up, server)
            yield source_case(name, set_up, "psycopg", 1 / 40, columns=_KEYED, is_streamed=True)
    yield source_case("read: sqlite", _sqlite_to_read, "sqlite3", 1 / 32)
    yield lookup_case("look up: sqlite", _sqlite_to_ask, "sqlite3", 1 / 32)
    for name, columns in (("sqlite", _PLAIN), ("sqlite, upserts", _KEYED)):
        set_up = partial(_sqlite_to_write, columns)
        yield sink_case(f"write: {name}", set_up, "sqlite3", 1 / 32, columns=columns)


class _PostgresTable:
    """The table `t`, and a file from which COPY can fill it."""

    def __init__(self, url: str, connection: psycopg.Connection, file: Path) -> None:
        self.options = {"connector": "sql", "url": url, "table": "t"}
        self.execute, self._connection, self._file = connection.execute, connection, file

    def copy(self, target: str = "t") -> None:
        statement = f"COPY {target} FROM STDIN"
        with self._connection.cursor().copy(statement) as copy, self._file.open("rb") as file:
            while data := file.read(_COPY_BYTES):
                copy.write(data)

    def fetch(self) -> list[tuple[object, ...]]:
        return self.execute("SELECT * FROM t").fetchall()

    def rows(self) -> pa.Table:
        return _as_table(self.fetch())


@contextlib.contextmanager
def _postgres_table(
    server: Callable[[], Postgres], columns: str, count: int, scratch: Path, *, is_filled: bool
) -> Iterator[_PostgresTable]:
    url, file = server().url_of("postgres"), scratch / "rows.tsv"
    duck().execute(f"COPY ({events.select(count)}) TO {quote(file)} (HEADER false, DELIMITER '\t')")
    with psycopg.connect(url, autocommit=True) as connection:
        table = _PostgresTable(url, connection, file)
        table.execute(f"DROP TABLE IF EXISTS t; CREATE TABLE t ({columns})")
        if is_filled:
            table.copy()
            table.execute("VACUUM ANALYZE t")
        table.execute("CHECKPOINT")
        yield table


@contextlib.contextmanager
def _postgres_to_read(
    server: Callable[[], Postgres], count: int, scratch: Path
) -> Iterator[Origin]:
    with _postgres_table(server, _KEYED, count, scratch, is_filled=True) as table:
        yield Origin(table.options, table.fetch)


@contextlib.contextmanager
def _postgres_to_ask(server: Callable[[], Postgres], count: int, scratch: Path) -> Iterator[Origin]:
    def ask() -> None:
        for keys in in_pages(count):
            table.execute("SELECT * FROM t WHERE id = ANY (%s::bigint[])", [list(keys)]).fetchall()

    with _postgres_table(server, _KEYED, count, scratch, is_filled=True) as table:
        yield Origin(table.options | _LOOKUP, ask)


@contextlib.contextmanager
def _postgres_to_write(
    server: Callable[[], Postgres], columns: str, count: int, scratch: Path
) -> Iterator[Destination]:
    with _postgres_table(server, columns, count, scratch, is_filled=False) as table:
        yield Destination(table.options, table.copy, table.rows)


@contextlib.contextmanager
def _postgres_to_update(
    server: Callable[[], Postgres], count: int, scratch: Path
) -> Iterator[Destination]:
    def upsert() -> None:
        table.execute("CREATE TEMPORARY TABLE stage (LIKE t)")
        table.copy("stage")
        table.execute(f"INSERT INTO t SELECT * FROM stage {_UPSERT}")

    with _postgres_table(server, _KEYED, count, scratch, is_filled=True) as table:
        table.execute("UPDATE t SET quantity = -1")
        yield Destination(table.options, upsert, table.rows)


@contextlib.contextmanager
def _snapshot(server: Callable[[], Postgres], count: int, scratch: Path) -> Iterator[Origin]:
    with _postgres_to_read(server, count, scratch) as origin:
        yield Origin({**origin.options, "connector": "postgres_cdc"}, origin.read)


@contextlib.contextmanager
def _changes(server: Callable[[], Postgres], count: int, scratch: Path) -> Iterator[Origin]:
    """The rows are inserted once the reader has a slot, so both times include that."""
    slots = "SELECT 1 FROM pg_replication_slots WHERE confirmed_flush_lsn IS NOT NULL"

    def insert() -> None:
        wait_until(lambda: table.execute(slots).fetchall(), "the reader's slot")
        table.copy()

    def read() -> None:
        with psycopg.connect(table.options["url"], autocommit=True) as reader:
            reader.execute("DROP PUBLICATION IF EXISTS own; CREATE PUBLICATION own FOR TABLE t")
            reader.execute("SELECT pg_create_logical_replication_slot('own', 'pgoutput', true)")
            changes = (
                "SELECT data FROM pg_logical_slot_get_binary_changes("
                "'own', NULL, NULL, 'proto_version', '1', 'publication_names', 'own')"
            )
            wait_until(lambda: reader.execute(changes, binary=True).fetchall(), "the changes")

    with _postgres_table(server, _KEYED, count, scratch, is_filled=False) as table:
        wait_until(lambda: not table.execute(slots).fetchall(), "earlier slots to go")
        yield Origin(table.options | {"connector": "postgres_cdc"}, read, insert)


def _as_table(rows: list[tuple[object, ...]]) -> pa.Table:
    return pa.table(list(zip(*rows, strict=True)), names=list(events.TYPES))


@contextlib.contextmanager
def _sqlite_to_write(columns: str, count: int, scratch: Path) -> Iterator[Destination]:
    storable = "* REPLACE (ts::TEXT AS ts, amount::DOUBLE AS amount)"
    rows = duck().sql(f"SELECT {storable} FROM ({events.select(count)})").fetchall()
    insert = f"INSERT INTO t VALUES ({', '.join('?' * len(events.TYPES))})"

    def write() -> None:
        with connection:
            connection.executemany(f"{insert} {_UPSERT * (columns == _KEYED)}", rows)

    with contextlib.closing(sqlite3.connect(scratch / "t.db")) as connection:
        connection.execute(f"CREATE TABLE t ({columns})")
        yield Destination(
            {"connector": "sql", "url": f"sqlite:///{scratch / 't.db'}", "table": "t"},
            write,
            lambda: _as_table(connection.execute("SELECT * FROM t").fetchall()),
        )


@contextlib.contextmanager
def _filled_sqlite(count: int, scratch: Path) -> Iterator[tuple[dict, sqlite3.Connection]]:
    with _sqlite_to_write(_KEYED, count, scratch) as table:
        table.write()
    with contextlib.closing(sqlite3.connect(scratch / "t.db")) as connection:
        yield dict(table.options), connection


@contextlib.contextmanager
def _sqlite_to_read(count: int, scratch: Path) -> Iterator[Origin]:
    with _filled_sqlite(count, scratch) as (options, connection):
        yield Origin(options, lambda: connection.execute("SELECT * FROM t").fetchall())


@contextlib.contextmanager
def _sqlite_to_ask(count: int, scratch: Path) -> Iterator[Origin]:
    def ask() -> None:
        query = "SELECT * FROM t WHERE id IN (SELECT value FROM json_each(?))"
        for keys in in_pages(count):
            connection.execute(query, [json.dumps(list(keys))]).fetchall()

    with _filled_sqlite(count, scratch) as (options, connection):
        yield Origin(options | _LOOKUP, ask)
