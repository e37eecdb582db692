"""Edits, rewinds and leftovers, through the real command."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from support.connectors.postgres_cdc import LONG_TEXT
from support.harnesses.editing import into, replay_folder
from support.workspace import TAILRACE, wait_until

pytestmark = pytest.mark.xdist_group("postgres_cdc")


def source(db, name, columns=""):
    options = f"connector = 'postgres_cdc', url = '{db.url}', table = '{name}'"
    return f"CREATE TABLE {name} {columns} WITH ({options});"


def held(workspace):
    rows = replay_folder(workspace / "out").elements()
    return sorted(tuple(json.loads(row).values()) for row in rows)


def test_another_column_and_its_undoing_leave_no_sink_empty(cluster, workspace, db):
    db(f"""CREATE TABLE customers (id int PRIMARY KEY, name text);
        CREATE TABLE orders (id int PRIMARY KEY, customer int, total int, notes text);
        INSERT INTO customers VALUES (1, 'ann'), (2, 'bob');
        INSERT INTO orders VALUES (1, 1, 10, {LONG_TEXT}), (2, 2, 20, '')""")

    def query(more):
        return (
            f"SELECT o.id, name, length(notes) AS size{more} "
            "FROM orders o JOIN customers c ON c.id = customer"
        )

    def script(more=""):
        return source(db, "orders") + source(db, "customers") + into("out", query(more))

    def await_answer(more=""):
        wait_until(lambda: held(workspace) == sorted(db(query(more))), "the answer", pause=0.05)

    cluster.serve("--scheduler", "embedded")
    cluster.submit(script())
    await_answer()
    workspace.write("job.sql", script(", total"))
    refusal = cluster.tailrace("update", "job", "job.sql", expect=1).stderr
    assert "out would lack the rows from orders until a new snapshot" in refusal
    cluster.tailrace("update", "job", "job.sql", "--allow-state-loss")
    await_answer(", total")
    db("UPDATE orders SET total = 11 WHERE id = 1; DELETE FROM orders WHERE id = 2")
    await_answer(", total")
    assert held(workspace) == [(1, "ann", 3200, 11)]

    client = cluster.client
    client.stop("job")
    client.rollback("job", 1)
    db("INSERT INTO orders VALUES (3, 2, 30, 'x')")
    client.start("job", from_checkpoint=client.versions("job")[0]["last_checkpoint"])
    await_answer()
    assert held(workspace) == [(1, "ann", 3200), (3, "bob", 1)]
    assert client.status("job")["restarts"] == 0
    client.delete("job")


def run_until(workspace, script, rows, *flags):
    workspace.write("job.sql", script)
    process = workspace.start(*flags)
    process.wait_until(lambda: held(workspace) == rows, "the answer")
    return process.stop()


def test_a_keyless_table_of_which_fewer_columns_are_read_still_deletes(workspace, db):
    db("""CREATE TABLE t (a int, b int); ALTER TABLE t REPLICA IDENTITY FULL;
        INSERT INTO t VALUES (1, 10), (2, 20)""")
    script = source(db, "t") + into("out", "SELECT {} FROM t")
    first = run_until(workspace, script.format("a, b"), [(1, 10), (2, 20)])
    db("DELETE FROM t WHERE a = 1")
    second = run_until(workspace, script.format("a"), [(2,)])
    for run in (first, second):  # Each warns at its start and at its stop.
        assert run.stderr.count(f"its slot {db.slots()[0]} makes PostgreSQL") == 2, run.stderr


@pytest.mark.soak
def test_a_column_that_was_added_upstream_is_read_once_it_is_declared(workspace, db):
    db("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    run_until(workspace, source(db, "t") + into("out", "FROM t"), [(1,)])
    db("ALTER TABLE t ADD n int DEFAULT 7")
    script = source(db, "t", "(id INT, n INT)") + into("out", "FROM t")
    run_until(workspace, script, [(1, 7)], "--allow-state-loss")


def test_a_fresh_start_releases_the_tables_that_it_leaves_out(workspace, db):
    db("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)")
    for number, name in enumerate("ab"):
        db(f"INSERT INTO {name} VALUES ({number})")
        script = source(db, name) + into("out", f"FROM {name}")
        run_until(workspace, script, [(number,)], "--fresh", "--overwrite")
    assert [name.split("_")[2] for name in (*db.slots(), *db.publications())] == ["b", "b"]


def test_the_next_reader_drops_the_publication_of_a_killed_select(workspace, db, start):
    db("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (41)")
    select = workspace.spawn(TAILRACE, "run", "-e", f"{source(db, 't')} FROM t")
    select.wait_until(lambda: "41" in select.stdout)
    pipeline = start()
    pipeline.check()
    assert len(db.publications()) == 2
    select.kill()
    wait_until(lambda: not db("SELECT FROM pg_locks WHERE locktype = 'advisory'"), "its session")
    pipeline.restart()
    pipeline.check()
    assert db.publications() == db.slots()


@pytest.mark.soak
def test_a_temporal_join_that_reads_another_column_finds_a_version_for_every_row(workspace, db):
    db("CREATE TABLE rates (k text PRIMARY KEY, a int, b int)")
    db("INSERT INTO rates VALUES ('x', 1, 2)")
    columns = """(k TEXT PRIMARY KEY, a INT, b INT, changed TIMESTAMPTZ METADATA FROM 'commit_time',
        WATERMARK FOR changed AS changed)"""
    script = f"""{source(db, "rates", columns)}
        CREATE TABLE clicks (id INT, k TEXT, ts TIMESTAMPTZ, WATERMARK FOR ts AS ts)
        WITH (connector = 'filesystem', path = 'in', format = 'json', watch = 'true');
        CREATE TABLE out WITH (connector = 'filesystem', path = 'out', format = 'json');
        INSERT INTO out SELECT id, {{}} AS n
        FROM clicks c JOIN rates FOR SYSTEM_TIME AS OF c.ts AS r ON c.k = r.k"""
    for number, (value, flags) in enumerate([("a", ()), ("a + b", ("--allow-state-loss",))]):
        # The second click only moves the watermark.
        now = datetime.now(UTC)
        clicks = [{"id": number, "k": "x", "ts": str(now)}]
        clicks.append({"ts": str(now + timedelta(milliseconds=1))})
        workspace.write_rows(f"in/{number}.json", clicks)
        workspace.write("job.sql", script.format(value))
        process = workspace.start(*flags)
        workspace.await_checkpoints(process, 10)
        db(f"INSERT INTO rates VALUES ('other {number}', 0, 0)")
        process.wait_until(lambda: len(workspace.output()) > number, "the click")  # noqa: B023
        process.stop()
    assert workspace.output() == [{"id": 0, "n": 1}, {"id": 1, "n": 3}]
