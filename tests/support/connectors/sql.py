"""An independent client of each database, and the `sql` connector driven in this process."""

import contextlib
import sqlite3
import uuid
from dataclasses import replace

import psycopg
import pyarrow as pa
import pytest

from tailrace.connectors import WEIGHT, Chunk, Runtime, Scope, Table
from tailrace.connectors.api.registry import parse_options
from tailrace.connectors.sql import SqlSink, SqlSource
from tailrace.dataflow.kernels import duck


def rows_of(sql):
    """A batch, from a DuckDB query."""
    return duck.one_batch(duck.connection().sql(sql).to_arrow_table())


class Client:
    def __init__(self, url, folder):
        self.url, self.folder = url, folder
        self.is_sqlite = url.startswith("sqlite")
        self.closing = contextlib.ExitStack()
        self._connection = self.connect()

    def connect(self):
        if self.is_sqlite:
            path = self.folder / self.url.removeprefix("sqlite:///")
            opened = sqlite3.connect(
                path, timeout=30, isolation_level=None, check_same_thread=False
            )
            opened.execute("PRAGMA synchronous = OFF")
        else:
            opened = psycopg.connect(self.url, autocommit=True)
        return self.closing.enter_context(contextlib.closing(opened))

    def run(self, script):
        (self._connection.executescript if self.is_sqlite else self._connection.execute)(script)

    def rows(self, query):
        return self._connection.execute(query).fetchall()

    def values(self, query):
        return [value for (value,) in self.rows(query)]

    def insert(self, table, rows):
        marks = ", ".join(["?" if self.is_sqlite else "%s"] * len(rows[0]))
        self._connection.cursor().executemany(f"INSERT INTO {table} VALUES ({marks})", rows)

    def hang_up_on_others(self):
        others = "datname = current_database() AND application_name = 'tailrace'"
        ending = f"SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE {others}"
        assert any(self.values(ending))

    def table_options(self, table, more=""):
        return f"connector = 'sql', url = '{self.url}', table = '{table}'{more}"

    def source(self, schema=None, attempt=1, backfill=None, **options):
        """With no schema, it has the columns that it infers."""
        if schema is None:
            schema = self.source(pa.schema([]), **options).infer_schema()
        source = self._built(SqlSource, Table("t", schema, str(self.folder)), attempt, options)
        source.runtime = replace(source.runtime, backfill=backfill)
        return source

    def sink(self, schema, key=(), attempt=1, lineage="b", **options):
        """Its `refused` lists each row that it has rejected, with the reason."""
        changes = WEIGHT.name in schema.names
        stored = pa.schema(field for field in schema if field.name != WEIGHT.name)
        table = Table("t", stored, str(self.folder), tuple(key), changes)
        sink = self._built(SqlSink, table, attempt, options, lineage)
        sink.refused = []
        sink.reject = lambda rows, details: sink.refused.extend(
            zip(rows.to_pylist(), details.to_pylist(), strict=True)
        )
        return sink

    def write(self, *batches, key=(), **options):
        """Commit the batches as one parcel, and return what was refused."""
        sink = self.sink(batches[0].schema, key, **options)
        for ticket in staged(sink, *batches):
            sink.commit(ticket)
        sink.close()
        return sink.refused

    def read(self, schema=None, **options):
        """The good rows, and the position and reason of each bad one."""
        source = self.source(schema, **options)
        batches, problems = [], []
        for split in source.splits(None):
            reader = source.open(split, source.table.schema.names, [])
            while isinstance(chunk := reader.poll(10_000), Chunk):
                batches.append(chunk.batch)
                if bad := chunk.problems:
                    places = chunk.describe(bad.records)[0]
                    problems += zip(places.to_pylist(), bad.details.to_pylist(), strict=True)
        source.close()
        return pa.Table.from_batches(batches, source.table.schema), problems

    def _built(self, kind, table, attempt, options, lineage="b"):
        written = {"url": self.url, "table": "t"} | options
        built = kind(parse_options(kind.options_model, written), table)
        folder = self.folder / "checkpoints" / kind.__name__
        built.runtime = Runtime(
            "job", Scope("a", lineage, attempt), str(folder), is_first_start=attempt == 1
        )
        return self.closing.enter_context(contextlib.closing(built))


def staged(sink, *batches):
    writer = sink.open(sink.runtime.scope, 0)
    for batch in batches:
        writer.write(batch)
    return writer.prepare(1)


@pytest.fixture(scope="session")
def shared_database(postgres):
    return postgres.new_database()


@pytest.fixture
def pg(shared_database, workspace):
    """An empty schema, which costs far less than a database."""
    schema = f"s{uuid.uuid4().hex}"
    client = Client(f"{shared_database}?options=-csearch_path%3D{schema}", workspace.folder)
    client.schema = schema
    with client.closing:
        client.run(f"CREATE SCHEMA {schema}")
        yield client


@pytest.fixture
def lite(work_folder):
    client = Client("sqlite:///data.db", work_folder)
    with client.closing:
        yield client


@pytest.fixture(params=["pg", "lite"])
def db(request):
    return request.getfixturevalue(request.param)
