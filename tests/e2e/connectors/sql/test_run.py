"""The real command, with an independent client to judge."""

import os
import uuid
from pathlib import Path

import pytest

from support.connectors.sql import Client
from support.processes.crashes import after, run_until_crash
from support.workspace import free_port, wait_until
from tailrace.connectors.sql.dialects.postgres.loader import PostgresLoader
from tailrace.connectors.sql.dialects.sqlite.loader import SqliteLoader
from tailrace.connectors.sql.sink.sink import SqlSink

pytestmark = pytest.mark.xdist_group("sql")

SOAK = pytest.mark.soak
BEFORE_THE_COMMIT = "manifest_written"
IN_THE_TRANSACTION = {
    False: after(PostgresLoader.load),
    True: after(SqliteLoader.load),
}
AFTER_THE_TRANSACTION = after(SqlSink.publish)
SECRET = "hunter2-hunter2"


def write_job(workspace, sink, query, *tables):
    workspace.write(
        "job.sql", "".join(tables) + f"CREATE TABLE out {sink}; INSERT INTO out {query}"
    )


def events(options="watch = 'true'"):
    return f"""CREATE TABLE events (id INT) WITH (
        connector = 'filesystem', path = 'in', format = 'json', {options});"""


@pytest.mark.parametrize(
    ("db", "has_key"),
    [
        ("pg", True),
        pytest.param("pg", False, marks=SOAK),
        pytest.param("lite", True, marks=SOAK),
        pytest.param("lite", False, marks=SOAK),
    ],
    indirect=["db"],
)
def test_kills_around_commits_at_changing_parallelism(db, has_key, workspace):
    count = 3000
    db.run(f"""CREATE TABLE numbers (id INT {"PRIMARY KEY" * has_key});
        WITH RECURSIVE n(id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM n WHERE id < {count - 1})
        INSERT INTO numbers SELECT id FROM n""")
    source = db.table_options("numbers", ", split_rows = '500', rate_limit = '${rate}'")
    workspace.write(
        "job.sql",
        f"""CREATE TABLE numbers WITH ({source});
        CREATE TABLE copy WITH ({db.table_options("copy")});
        CREATE TABLE counts (k INT PRIMARY KEY, n BIGINT) WITH ({db.table_options("counts")});
        INSERT INTO copy SELECT id FROM numbers;
        INSERT INTO counts SELECT id % 3, count(*) FROM numbers GROUP BY 1""",
    )
    for step, occurrence, parallelism in (
        (BEFORE_THE_COMMIT, 4, 2),
        (IN_THE_TRANSACTION[db.is_sqlite], 16, 3),  # Up to 15 come before it runs.
        (AFTER_THE_TRANSACTION, 9, 1),
    ):
        flags = ("--parallelism", parallelism, "--set", "rate=100")
        run_until_crash(workspace, step, occurrence, *flags)
    assert 0 < db.values("SELECT count(*) FROM copy")[0] < count
    workspace.run("--parallelism", 2, "--set", "rate=1000000")
    assert db.values("SELECT id FROM copy ORDER BY id") == list(range(count))
    assert db.rows("SELECT * FROM counts ORDER BY k") == [(k, count // 3) for k in range(3)]


@pytest.mark.parametrize("db", ["pg", pytest.param("lite", marks=SOAK)], indirect=True)
def test_the_sinks_key_is_not_the_querys_key(db, workspace):
    changes = "connector = 'filesystem', format = 'debezium_json', watch = 'true'"
    workspace.write(
        "job.sql",
        f"""CREATE TABLE users (id INT PRIMARY KEY, team TEXT) WITH ({changes}, path = 'users');
        CREATE TABLE teams (team TEXT PRIMARY KEY, colour TEXT) WITH ({changes}, path = 'teams');
        CREATE VIEW joined AS SELECT id, colour FROM users JOIN teams USING (team);
        CREATE TABLE a (id INT PRIMARY KEY, colour TEXT) WITH ({db.table_options("by_user")});
        CREATE TABLE b (id INT, colour TEXT PRIMARY KEY) WITH ({db.table_options("by_colour")});
        INSERT INTO a SELECT * FROM joined; INSERT INTO b SELECT * FROM joined""",
    )
    db.run("""CREATE TABLE by_user (id INT PRIMARY KEY, colour TEXT);
        CREATE TABLE by_colour (id INT, colour TEXT PRIMARY KEY)""")
    teams = [{"team": "x", "colour": "red"}, {"team": "y", "colour": "blue"}]
    before, after = {"id": 1, "team": "x"}, {"id": 1, "team": "y"}
    workspace.write_rows("teams/1.json", [{"op": "c", "after": team} for team in teams])
    workspace.write_rows("users/1.json", [{"op": "c", "after": before}])
    both = "SELECT * FROM by_user UNION ALL SELECT * FROM by_colour"
    process = workspace.start("--parallelism", 2)
    process.wait_until(lambda: db.rows(both) == [(1, "red")] * 2)
    workspace.append_rows("users/1.json", [{"op": "u", "before": before, "after": after}])
    process.wait_until(lambda: db.rows(both).count((1, "blue")) == 2)
    process.stop()
    assert db.rows(both) == [(1, "blue")] * 2


@pytest.mark.parametrize("db", [pytest.param("pg", marks=SOAK), "lite"], indirect=True)
def test_a_start_without_state_is_not_taken_for_a_repeat(db, workspace):
    db.run("CREATE TABLE t (k INT PRIMARY KEY, n BIGINT)")
    sink = f"(k INT PRIMARY KEY, n BIGINT) WITH ({db.table_options('t')})"
    write_job(workspace, sink, "SELECT 1, count(*) FROM events", events())

    def await_count(process, count):
        process.wait_until(lambda: db.values("SELECT n FROM t") == [count])

    workspace.write_rows("in/old.json", [{"id": n} for n in range(9)])
    await_count(process := workspace.start(), 9)
    workspace.await_checkpoints(process, 5)
    process.kill()
    (workspace / ".tailrace").rename(workspace / "lost")
    (workspace / "in/old.json").unlink()

    workspace.write_rows("in/1.json", [{"id": 1}, {"id": 2}])
    await_count(process := workspace.start(), 2)
    process.kill()
    workspace.write_rows("in/2.json", [{"id": 3}])
    await_count(process := workspace.start(), 3)
    process.stop()


@pytest.mark.parametrize("db", ["pg", pytest.param("lite", marks=SOAK)], indirect=True)
def test_a_refused_commit_fails_until_its_rows_are_set_aside(db, workspace):
    db.run("CREATE TABLE t (id INT CONSTRAINT lucky CHECK (id <> 13))")
    workspace.write_rows("in/1.json", [{"id": n} for n in range(20)])
    copy = ("SELECT id FROM events", events("watch = 'false'"))
    write_job(workspace, f"WITH ({db.table_options('t')})", *copy)
    failure = workspace.run(expect=1).stderr
    assert "lucky" in failure
    assert 'The row: {"id":13}' in failure
    assert not db.rows("SELECT * FROM t")

    write_job(workspace, f"WITH ({db.table_options('t')}, bad_data = 'reject')", *copy)
    workspace.run()
    assert db.values("SELECT id FROM t ORDER BY id") == [n for n in range(20) if n != 13]
    assert [reject["row"] for reject in workspace.rejects()] == ['{"id":13}']


def test_a_wrong_password_and_a_wrong_port_are_named_and_can_be_mended(postgres, workspace):
    client, role = Client(postgres.new_database(), workspace.folder), f"r{uuid.uuid4().hex}"
    workspace.write_rows("in/1.json", [{"id": 1}])
    address, name = client.url.partition("@")[2].split("/")

    def run(password, address, expect):
        url = f"postgresql://{role}:${{env:SECRET}}@{address}/{name}"
        sink = f"WITH (connector = 'sql', url = '{url}', table = 't')"
        write_job(workspace, sink, "SELECT id FROM events", events("watch = 'false'"))
        return workspace.run(expect=expect, env=os.environ | {"SECRET": password}).stderr

    with client.closing:
        client.run(f"CREATE ROLE {role} LOGIN SUPERUSER PASSWORD 'right-{SECRET}'")
        rules = Path(*client.values("SHOW hba_file"))
        rules.write_text(f"host all {role} 127.0.0.1/32 scram-sha-256\n{rules.read_text()}")
        loaded = "SELECT pg_conf_load_time()"
        before = client.values(loaded)
        client.run("SELECT pg_reload_conf()")
        wait_until(lambda: client.values(loaded) != before)

        nowhere = f"127.0.0.1:{free_port()}"
        unreachable, turned_away = run(SECRET, nowhere, 1), run(SECRET, address, 1)
        assert f"Cannot connect to PostgreSQL at {nowhere}: Connection refused" in unreachable
        assert f"{address}: FATAL: password authentication failed" in turned_away
        assert "Recovering" not in unreachable + turned_away
        run(f"right-{SECRET}", address, 0)
        assert client.values("SELECT id FROM t") == [1]
    written = [path for path in workspace.folder.parent.rglob("*") if path.is_file()]
    assert not [path for path in written if SECRET.encode() in path.read_bytes()]


def lookup_job(db, workspace):
    db.run("""CREATE TABLE names (id INT PRIMARY KEY, name TEXT);
        INSERT INTO names VALUES (1, 'a'), (3, 'c'); CREATE TABLE t (id INT, name TEXT)""")
    names = f"CREATE TABLE names WITH ({db.table_options('names')}, type = 'lookup');"
    query = "SELECT e.id, name FROM events e LEFT JOIN names n ON e.id = n.id"
    write_job(workspace, f"WITH ({db.table_options('t')})", query, events(), names)
    workspace.write_rows("in/1.json", [{"id": 1}, {"id": 2}])
    process = workspace.start()
    process.wait_until(lambda: len(db.rows("SELECT * FROM t")) == 2)
    return process


def test_a_lookup_join_and_its_sink_ride_out_lost_connections(pg, workspace):
    process = lookup_job(pg, workspace)
    pg.hang_up_on_others()
    workspace.write_rows("in/2.json", [{"id": 3}])
    process.wait_until(lambda: len(pg.rows("SELECT * FROM t")) == 3)
    assert "Recovering" not in process.stop().stderr
    assert pg.rows("SELECT * FROM t ORDER BY id") == [(1, "a"), (2, None), (3, "c")]


@SOAK
def test_a_pipeline_outlasts_a_long_outage(postgres, workspace):
    client = Client(postgres.new_database(), workspace.folder)
    with client.closing:
        process = lookup_job(client, workspace)
    postgres.stop()
    try:
        workspace.write_rows("in/2.json", [{"id": 3}])
        process.wait_until(lambda: process.stderr.count("Recovering") >= 2)
    finally:
        postgres.start()
    client = Client(client.url, workspace.folder)
    with client.closing:
        process.wait_until(lambda: len(client.rows("SELECT * FROM t")) == 3)
        process.stop()
        assert client.values("SELECT name FROM t ORDER BY id") == ["a", None, "c"]
