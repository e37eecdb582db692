"""A query over a PostgreSQL table, on the real source and operators, one step at a time."""

import contextlib
import secrets
import time
from collections import Counter
from dataclasses import replace

import psycopg
import pytest

from support.engine import Engine
from support.harnesses.sql_cases import compile_script
from support.workspace import wait_until
from tailrace.connectors import Chunk, NoRows, Runtime, Scope, Split
from tailrace.connectors.api.registry import build_source
from tailrace.connectors.postgres_cdc.position import Position, lsn_of
from tailrace.dataflow.changes.changelog import WEIGHT
from tailrace.dataflow.times import BEGINNING
from tailrace.worker.exchange.topology import TaskId
from tailrace.worker.rejects.policy import Rejects
from tailrace.worker.sources.chunks import ChunkProcessor, Validator

# Too long, and too random, to stay in its row.
LONG_TEXT = "(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 100))"


class Database:
    def __init__(self, url):
        self.url = url
        self.connection = None
        self.reconnect()

    def reconnect(self):
        if self.connection:
            self.connection.close()
        self.connection = psycopg.connect(self.url, autocommit=True, prepare_threshold=None)

    def __call__(self, sql):
        cursor = self.connection.execute(sql)
        return cursor.fetchall() if cursor.description else None

    def value(self, sql):
        return self(sql)[0][0]

    def slots(self, column="slot_name"):
        sql = f"SELECT {column} FROM pg_replication_slots WHERE database = current_database()"
        return [value for (value,) in self(f"{sql} AND NOT temporary")]

    def publications(self):
        return [name for (name,) in self("SELECT pubname FROM pg_publication")]

    def await_free_slots(self):
        wait_until(lambda: not any(self.slots("active")), "slots to be released")

    @property
    def lsn(self):
        """With all commits before it."""
        return lsn_of(self.value("SELECT pg_current_wal_flush_lsn()::text"))

    @property
    def confirmed_lsn(self):
        (text,) = self.slots("confirmed_flush_lsn::text")
        return lsn_of(text)

    def empty(self):
        self.await_free_slots()
        self.slots("pg_drop_replication_slot(slot_name)")
        for name in self.publications():
            self(psycopg.sql.SQL("DROP PUBLICATION {}").format(psycopg.sql.Identifier(name)))
        self("DROP SCHEMA public CASCADE; CREATE SCHEMA public")


class Edited(Engine):
    def feed_chunk(self, table, chunk):
        node = self._sources[table]
        chain = self._chains[TaskId(node.id, 0)]
        counts = chain.counts_of(table)
        processor = ChunkProcessor(node, Rejects(node.source, chain.rejects, counts), counts)
        before_us = self._watermarks.get(table, BEGINNING)
        rows, self._watermarks[table] = processor.process(chunk, before_us)
        chain.push(rows)
        self._advance(table, self._watermarks[table])

    @property
    def changes(self):
        """Each committed row, with its weight."""
        batches = self.committed["out"]
        rows = [row for batch in batches for row in batch.to_pylist()]
        return [(row.pop(WEIGHT.name, 1), tuple(map(hashable, row.values()))) for row in rows]

    @property
    def rows(self):
        totals = Counter()
        for weight, row in self.changes:
            totals[row] += weight
        assert min(totals.values(), default=0) >= 0
        return +totals


def hashable(value):
    return tuple(map(hashable, value)) if isinstance(value, list) else value


def plan_of(columns, query, options, before=""):
    written = ", ".join(f"""'{k}' = '{v.replace("'", "''")}'""" for k, v in options.items())
    return compile_script(f"""{before}
        CREATE TABLE t {f"({columns})" if columns else ""}
        WITH (connector = 'postgres_cdc', {written});
        CREATE TABLE out WITH (connector = 'blackhole');
        INSERT INTO out {query};
    """)


class Pipeline:
    def __init__(self, database, folder, columns="", query="SELECT * FROM t", old=None, **options):
        """With an `old` pipeline, it is a backfill of that one until `switch`."""
        self._database, self._query = database, query
        plan = plan_of(columns, query, {"url": database.url, "table": "t", **options})
        (self._node,) = (node for node in plan.nodes if node.HasField("source"))
        self._spec = self._node.source
        self._runtime = Runtime("job", Scope(secrets.token_hex(6), "0", 1), str(folder))
        self.engine = Edited(plan, folder, parallelism=2)
        self.source = self.reader = None
        self.records_read = 0
        if old:
            self._runtime = replace(old._runtime, backfill=secrets.token_hex(16))
            self.saved = Split(old.saved.id, self.new_source().history_of(old.saved).start)
        else:
            (self.saved,) = self.new_source().splits(None)
        self.restart()

    def reach(self, end):
        """Read up to the end, as a backfill does. It never has to rest on the way."""
        self.reader.stop_at(end)
        deadline = time.monotonic() + 20
        while (polled := self.poll()) is not NoRows.ENDED:
            assert not polled.caught_up
            assert time.monotonic() < deadline
        self.checkpoint(acknowledge=False)
        return self.engine.rows

    def switch(self, old):
        old.close()
        self.reach(old.saved)
        self.new_source().forget()
        self._runtime = old._runtime
        self.restart()

    def new_source(self):
        source = build_source(self._spec.table, "/")
        source.runtime = self._runtime
        if self._spec.bad_data == self._spec.FAIL:
            source.vet = Validator(self._node).problems_of
        return source

    def restart(self, parallelism=2):
        """From the last checkpoint."""
        self.close()
        self.engine.restart(parallelism)
        self.source = self.new_source()
        keys = [each.key for each in self._spec.metadata]
        self.reader = self.source.open(self.saved, list(self._spec.columns), keys)

    def close(self):
        if self.source:
            self.reader.close()
            self.source.close()
        self.source = None

    @property
    def position(self):
        return Position.model_validate_json(self.reader.position())

    def poll(self, max_records=1000):
        polled = self.reader.poll(max_records)
        if isinstance(polled, Chunk):
            assert polled.record_count <= max_records
            self.records_read += polled.record_count
            self.engine.feed_chunk("t", polled)
        return polled

    def read(self, count):
        goal = self.records_read + count

        def has_read():
            self.poll(goal - self.records_read)
            return self.records_read == goal

        wait_until(has_read, "records", pause=0.001)

    def checkpoint(self, acknowledge=True):
        self.engine.checkpoint()
        self.saved = Split(self.saved.id, self.reader.position())
        if acknowledge:
            self.source.acknowledge([self.saved])

    def catch_up(self, acknowledge=True):
        """The query's rows, once all that has been committed is read."""
        lsn = self._database.lsn

        def is_there():
            while self.poll() is not NoRows.CAUGHT_UP:
                pass
            return self.position.place.lsn >= lsn

        wait_until(is_there, "the end of the log", pause=0.005)
        self.checkpoint(acknowledge)
        return self.engine.rows

    def check(self, sql=None):
        """Its rows are PostgreSQL's own answer."""
        expected = Counter(tuple(map(hashable, row)) for row in self._database(sql or self._query))
        assert self.catch_up() == expected


@pytest.fixture(scope="session")
def shared_database(postgres):
    database = Database(postgres.new_database())
    yield database
    database.connection.close()


@pytest.fixture
def db(shared_database):
    shared_database.reconnect()  # Another test may have restarted the server.
    yield shared_database
    shared_database.empty()


@pytest.fixture
def start(db, tmp_path):
    """Starts pipelines that read the table t."""
    with contextlib.ExitStack() as closing:

        def started(*arguments, database=db, **options):
            folder = tmp_path / str(len(list(tmp_path.iterdir())))
            folder.mkdir()
            pipeline = Pipeline(database, folder, *arguments, **options)
            return closing.enter_context(contextlib.closing(pipeline))

        yield started
