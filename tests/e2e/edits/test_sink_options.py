"""Edits to a sink's options: which sink it then is, and what a pending commit is tried with."""

import json

import psycopg
import pyarrow.parquet as pq
import pytest

from support.connectors.plugins import install_plugin
from support.harnesses.editing import TABLES, plan_of
from support.processes.crashes import before, run_until_crash
from support.servers.postgres import GUARDED_USER, running_postgres
from support.soak import in_soak
from support.workspace import wait_until
from tailrace.connectors.api.staged import StagedSink
from tailrace.controller.edits.plan_graph import PlanGraph
from tailrace.controller.edits.state_matching import match_sinks

SQL = "connector = 'sql', url = 'postgresql://{}/shop', {} = '{}'".format
REDIS = "connector = 'redis', address = 'redis://cache', key_prefix = 'n:', {}".format
KAFKA = "connector = 'kafka', bootstrap_servers = '{}', topic = '{}'".format
HOOK = "connector = 'webhook', endpoint = 'https://hooks.example/in?{}'".format
ICEBERG = "connector = 'iceberg', warehouse = 'lake', namespace = '{}'".format


@pytest.mark.parametrize(
    ("before", "after", "is_same"),
    [
        (SQL("me:old-one@db", "table", "a"), SQL("you:new-one@db", "table_name", "a"), True),
        (SQL("me:a/b@db", "table", "a"), SQL("me:c/d@db", "table", "a"), True),
        (HOOK("token=old-one"), HOOK("token=new-one"), True),
        (HOOK("channel=a"), HOOK("channel=b"), False),
        (SQL("db", "table", "a"), SQL("db", "table", "b"), False),
        (SQL("db", "table", "a"), SQL("other", "table", "a"), False),
        (KAFKA("one:9092", "a"), KAFKA("two:9092", "a"), True),
        (KAFKA("one:9092", "a"), KAFKA("one:9092", "b"), False),
        (REDIS("key_column = 'k'"), REDIS("key_column = 'k', password = 'new-one'"), True),
        (REDIS("key_column = 'k'"), REDIS("key_column = 'id'"), False),
        (ICEBERG("a"), ICEBERG("a").replace("warehouse = '", "path = './"), True),
        (ICEBERG("a"), ICEBERG("b"), False),
    ],
)
def test_a_connector_says_which_options_make_another_sink(before, after, is_same):
    script = TABLES + "CREATE TABLE out WITH ({}); INSERT INTO out SELECT id, k FROM t;"
    old, new = (PlanGraph(plan_of(script.format(each))) for each in (before, after))
    assert bool(match_sinks(old, new)) == is_same


def counting_into(url, table="numbers"):
    return f"""
        CREATE TABLE t WITH (connector = 'impulse', message_count = '50', event_rate = '1000000');
        CREATE TABLE out WITH (connector = 'sql', url = '{url}', table = '{table}');
        INSERT INTO out SELECT counter FROM t;"""


def leave_a_commit_pending(workspace, url):
    workspace.write("job.sql", counting_into(url))
    run_until_crash(workspace, before(StagedSink.commit), 1)
    assert numbers(url) == []


def numbers(url, table="numbers"):
    with psycopg.connect(url) as connection:
        return [n for (n,) in connection.execute(f"SELECT counter FROM {table} ORDER BY 1")]


def test_a_pending_commit_follows_a_new_password_and_address(workspace):
    with running_postgres() as server:
        url = server.new_database()
        with psycopg.connect(url, autocommit=True) as admin:
            admin.execute(f"CREATE ROLE {GUARDED_USER} LOGIN SUPERUSER PASSWORD 'first-one'")
            leave_a_commit_pending(
                workspace, url.replace("tailrace@", f"{GUARDED_USER}:first-one@")
            )
            admin.execute(f"ALTER ROLE {GUARDED_USER} PASSWORD 'second-one'")
        url = server.move(url)

        elsewhere = url.replace("tailrace@", f"{GUARDED_USER}:second-one@")
        workspace.write("job.sql", counting_into(elsewhere, "others"))
        refused = workspace.run("--max-restarts", 0, expect=1).stderr
        assert "failed with the options that the table had then" in refused

        workspace.write("job.sql", counting_into(elsewhere))
        workspace.run()
        assert numbers(url) == list(range(50))


def test_a_pending_commit_stays_with_its_database_if_the_new_one_is_another(workspace, postgres):
    first, second = postgres.new_database(), postgres.new_database()
    leave_a_commit_pending(workspace, first)
    workspace.write("job.sql", counting_into(second))
    workspace.run()
    assert numbers(first) != []
    assert numbers(first) + numbers(second) == list(range(50))


@pytest.mark.soak
def test_a_pending_commit_creates_nothing_in_another_database(workspace, postgres):
    first, second = postgres.new_database(), postgres.new_database()
    leave_a_commit_pending(workspace, first)
    as_text = counting_into(second).replace("SELECT counter", "SELECT 'n' || counter AS counter")
    workspace.write("job.sql", as_text)
    workspace.run()
    assert len(numbers(first)) + len(numbers(second)) == 50


@pytest.mark.soak
def test_a_pending_commit_keeps_its_marker_table(workspace, postgres):
    leave_a_commit_pending(workspace, url := postgres.new_database())
    workspace.write("job.sql", counting_into(url, "numbers', marker_table = 'elsewhere"))
    workspace.run()
    assert numbers(url) == list(range(50))


@pytest.mark.parametrize(
    "edited", ["format = 'json'", in_soak("format = 'parquet', 'partitioning.fields' = 'part'")]
)
def test_a_file_that_had_not_rolled_keeps_its_format(workspace, edited):
    script = """
        CREATE TABLE t WITH (connector = 'impulse', message_count = '{}', event_rate = '1000');
        CREATE TABLE out WITH (
          connector = 'filesystem', path = 'out', 'rolling_policy.interval' = '1h', {});
        INSERT INTO out SELECT counter, counter % 2 AS part FROM t;""".format
    workspace.write("job.sql", script(10**6, "format = 'parquet'"))
    run_until_crash(workspace, "marked_complete", 5, "--parallelism", 1)
    workspace.write("job.sql", script(1, edited))
    workspace.run()
    files = (workspace / "out").rglob("*.parquet")
    rows = [row for file in files for row in pq.ParquetFile(file).read().to_pylist()]
    assert rows == [{"counter": n, "part": n % 2} for n in range(len(rows))] != []


PLUGIN = """
import json, pathlib
import pyarrow as pa
from tailrace.connectors import *

class ShelfOptions(Options):
    shelf: str
    url: str = ""

class Shelf(StagedSink):
    options_model = ShelfOptions
    identity_options = ("shelf",)
    accepts_changes = True

    def check(self):
        if not pathlib.Path(self.table.resolve(self.options.shelf)).is_dir():
            raise TailraceError(f"There is no shelf {self.options.shelf}.")

    def publish(self, parcel, rows):
        path = pathlib.Path(self.table.resolve(self.options.shelf), parcel.id)
        path.with_suffix(".part").write_text(json.dumps(rows.to_pylist()))
        path.with_suffix(".part").rename(path.with_suffix(".json"))

    def is_published(self, parcel):
        return True

class GateOptions(Options):
    path: str

class GateReader(Reader):
    def __init__(self, path):
        self.path, self.polls = pathlib.Path(path), 0

    def poll(self, max_records):
        self.polls += 1
        if self.polls < 5:
            return Chunk(pa.record_batch({"k": pa.array([], "int64")}), None, caught_up=True,
                         awaits_upstream=True)
        if self.path.exists():
            raise TailraceError("The position is gone.")
        return NoRows.CAUGHT_UP

    def position(self):
        return b""

class Gate(Source):
    options_model = GateOptions
    bounded = False
    longest_rest_seconds = 0.1

    def splits(self, known):
        return [] if known else [Split("only", b"")]

    def open(self, split, columns, metadata):
        return GateReader(self.table.resolve(self.options.path))

shelf, gate = Connector(sink=Shelf), Connector(source=Gate)
"""


@pytest.fixture
def served(cluster, workspace, monkeypatch):
    install_plugin(workspace, monkeypatch, PLUGIN, "shelf", "gate")
    cluster.serve("--scheduler", "embedded")
    return cluster


def test_an_update_checks_its_sinks_while_the_earlier_version_runs(served, workspace):
    def update(options, *flags, total="count(*)", expect=0):
        workspace.write("job.sql", script(options, total))
        return served.tailrace("update", "job", "job.sql", *flags, expect=expect)

    def script(options, total="count(*)"):
        return f"""
            CREATE TABLE t (k BIGINT) WITH (connector = 'filesystem', path = 'in', watch = 'true');
            CREATE TABLE out WITH (connector = 'shelf', {options});
            INSERT INTO out SELECT k, {total} AS n FROM t GROUP BY k;"""

    def shelved(shelf):
        files = (workspace / shelf).glob("*.json")
        return [(row["k"], row["n"]) for file in files for row in json.loads(file.read_text())]

    workspace.write_rows("in/1.json", [{"k": 7}])
    (workspace / "a").mkdir()
    served.submit(script("shelf = 'a'"))
    wait_until(lambda: shelved("a"))

    for flags in (["--dry-run"], []):
        assert "out: There is no shelf b." in update("shelf = 'b'", *flags, expect=1).stderr
    losing = update("shelf = 'a'", "--dry-run", total="sum(k)", expect=1)
    assert "accept this with --allow-state-loss" in losing.stdout
    update("shelf = 'a'", "--dry-run", "--allow-state-loss", total="sum(k)")
    status = served.client.status("job")
    assert (status["status"], status["version"]) == ("Running", 1)
    assert "Restarting" not in [line["message"] for line in served.client.logs("job")]

    update("shelf = 'a', url = 'no part of its identity'")
    served.await_checkpoint()
    (workspace / "b").mkdir()
    update("shelf = 'b'")
    wait_until(lambda: shelved("b"))
    assert shelved("a") == shelved("b") == [(7, 1)]


def test_a_command_does_not_say_running_before_the_sources_have_answered(served, workspace):
    served.submit("""
        CREATE TABLE t (k BIGINT) WITH (connector = 'gate', path = 'closed');
        CREATE TABLE out WITH (connector = 'blackhole'); INSERT INTO out SELECT k FROM t;""")
    served.tailrace("stop", "job")
    workspace.write("closed", "")
    for command in ("start", "restart"):
        failed = served.tailrace(command, "job", expect=1)
        assert "The position is gone." in failed.stderr
        assert "is Running" not in failed.stdout
    (workspace / "closed").unlink()
    assert "job is Running" in served.tailrace("restart", "job").stdout
