"""New columns, the check before an update, fresh starts, and deleted pipelines."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from support.connectors.sql import rows_of, staged
from support.processes import released
from support.workspace import wait_until
from tailrace.connectors import TailraceError

pytestmark = pytest.mark.xdist_group("sql")

NARROW = "SELECT 1 AS id"
WIDE = 'SELECT 2 AS id, \'gold\' AS "a ""tier"'


def everything(db):
    if db.is_sqlite:
        return {path: path.read_bytes() for path in db.folder.rglob("*") if path.is_file()}
    columns = db.rows(f"""SELECT table_name, column_name FROM information_schema.columns
        WHERE table_schema = '{db.schema}' ORDER BY 1, 2""")
    return columns, [db.rows(f"SELECT * FROM {table}") for table, _ in columns]


@pytest.mark.parametrize("key", [(), ("id",)])
def test_racing_writers_add_a_column_around_a_pending_commit_and_a_rollback(db, key):
    narrow, wide, gate = rows_of(NARROW), rows_of(WIDE), threading.Barrier(3)
    [pending] = staged(db.sink(narrow.schema, key), narrow)

    def start(sink):
        gate.wait()
        return staged(sink, wide)

    sinks = [db.sink(wide.schema, key) for _ in range(3)]
    with ThreadPoolExecutor(3) as threads:
        [ticket], *_ = list(threads.map(start, sinks))
    db.sink(narrow.schema, key).commit(pending)
    sinks[0].commit(ticket)
    db.write(rows_of("SELECT 3 AS id"), key=key)
    assert db.rows("SELECT * FROM t ORDER BY id") == [(1, None), (2, "gold"), (3, None)]


def test_another_table_gains_a_column_only_when_the_option_says_so(db):
    db.run("CREATE TABLE t (id INT)")
    db.write(rows_of(NARROW))
    with pytest.raises(TailraceError, match="schema_evolution = 'add_columns'"):
        db.write(rows_of(WIDE))
    db.write(rows_of(WIDE), schema_evolution="add_columns")
    assert db.rows("SELECT * FROM t ORDER BY id") == [(1, None), (2, "gold")]


def test_a_check_raises_what_a_start_would_and_changes_nothing(db):
    db.write(rows_of("SELECT 1 AS id, 2 AS n"), key=["id"])
    before, fitting = everything(db), pa.schema([("id", pa.int32()), ("n", pa.int32())])
    wider = fitting.append(pa.field("new", pa.string()))
    db.sink(wider, ["id"]).check()
    db.sink(wider, table="other", marker_table="other_commits").check()
    for schema, key, options, complaint in [
        (wider, ["id"], {"schema_evolution": "none"}, 'no column "new"'),
        (wider, ["id", "new"], {}, "key's column cannot be added"),
        (wider.set(2, pa.field("new", pa.string(), False)), ["id"], {}, "without NOT NULL"),
        (wider.set(1, pa.field("n", pa.binary())), ["id"], {}, 'the column "n" is'),
        (fitting, ["n"], {}, "unique index on just the declared key"),
        (fitting, [], {"table": "nowhere.t"}, "nowhere"),
    ]:
        with pytest.raises(TailraceError, match=complaint):
            db.sink(schema, key, **options).check()
    assert everything(db) == before


def test_a_check_creates_no_sqlite_file(lite):
    schema = rows_of(NARROW).schema
    lite.sink(schema, url="sqlite:///new/folder/a.db").check()
    assert [path.name for path in lite.folder.iterdir()] == ["data.db"]
    with pytest.raises(TailraceError, match="Not a directory"):
        lite.sink(schema, url="sqlite:///data.db/a.db").check()


def test_a_check_finds_missing_rights_and_a_wrong_password(pg):
    role, narrow, wide = pg.schema, rows_of(NARROW), rows_of(WIDE)
    pg.write(narrow)
    pg.run(f"CREATE ROLE {role} LOGIN; GRANT USAGE ON SCHEMA {role} TO {role}")
    for complaint, grant in (
        ("denied for table t$", "INSERT ON t"),
        ("denied for table tailrace_commits", "SELECT, INSERT, DELETE ON tailrace_commits"),
        ("denied for table tailrace_commits", "UPDATE ON tailrace_commits"),
    ):
        with pytest.raises(TailraceError, match=complaint):
            pg.sink(narrow.schema, username=role).check()
        pg.run(f"GRANT {grant} TO {role}")
    pg.sink(narrow.schema, username=role).check()
    with pytest.raises(TailraceError, match="must be owner"):
        pg.sink(wide.schema, username=role).check()
    with pytest.raises(TailraceError, match="password authentication failed"):
        pg.sink(narrow.schema, username="guarded", password="wrong").check()

    pg.run("TRUNCATE t, tailrace_commits")
    pg.write(narrow, username=role)  # It may keep no count, nor read the table.
    fresh = pg.sink(narrow.schema, lineage="c", username=role)
    assert fresh.earlier_output(fresh.runtime.scope)


def test_a_fresh_start_finds_its_inserts_and_removes_them_only_if_they_are_alone(db):
    db.run("CREATE TABLE t (id INT CHECK (id <> 3)); CREATE TABLE other (id INT)")
    db.run("INSERT INTO other VALUES (1)")
    rows = rows_of("FROM range(5) r(id)")
    assert len(db.write(rows)) == 1
    fresh = db.sink(rows.schema, lineage="c", attempt=2)
    scope = fresh.runtime.scope
    assert "the table t" in fresh.earlier_output(scope)
    assert db.sink(rows.schema, lineage="c", table="other").earlier_output(scope) is None

    db.run("INSERT INTO t VALUES (9)")
    for step in (fresh.check_removal, fresh.remove_earlier_output):
        with pytest.raises(TailraceError, match="cannot be told from others"):
            step(scope)
    db.run("DELETE FROM t WHERE id = 9")
    fresh.check_removal(scope)
    assert db.values("SELECT count(*) FROM t") == [4]
    fresh.remove_earlier_output(scope)
    assert not db.rows("SELECT * FROM t")
    db.write(rows[:1], lineage="c", attempt=2)
    fresh.remove_earlier_output(scope)  # From a process that wakes late.
    assert db.values("SELECT id FROM t") == [0]

    db.run("DELETE FROM t")
    again = db.sink(rows.schema, lineage="d", attempt=3)
    assert again.earlier_output(again.runtime.scope) is None


def test_forgetting_spares_the_markers_of_a_twin_on_another_machine(lite):
    rows = rows_of(NARROW)
    for lineage in "abc":
        lite.write(rows, lineage=lineage)
    sink = lite.sink(rows.schema, lineage="c")
    sink._lineages.delete("a")
    sink.forget()
    assert lite.values("SELECT lineage FROM tailrace_commits") == ["a"]


def write_job(db, workspace, columns):
    workspace.write(
        "job.sql",
        f"""CREATE TABLE events (id INT, tier TEXT)
          WITH (connector = 'filesystem', path = 'in.json');
        CREATE TABLE out WITH ({db.table_options("t")});
        INSERT INTO out SELECT {columns} FROM events""",
    )


def test_starting_over_and_deleting_through_the_command(lite, workspace):
    workspace.write_rows("in.json", [{"id": 1}, {"id": 2}])
    write_job(lite, workspace, "id")
    workspace.run()
    assert "already holds output" in workspace.run("--fresh", expect=1).stderr
    workspace.run("--fresh", "--overwrite")
    lite.run("INSERT INTO t VALUES (9)")
    assert "cannot be told" in workspace.run("--fresh", "--overwrite", expect=1).stderr
    workspace.append_rows("in.json", [{"id": 3}])
    workspace.run()
    assert lite.values("SELECT id FROM t ORDER BY id") == [1, 2, 3, 9]
    workspace.tailrace("delete", "job", "--state-dir", ".tailrace")
    assert not lite.rows("SELECT * FROM tailrace_commits")


@pytest.mark.soak
def test_a_sqlite_table_that_the_released_version_made_is_known(lite, workspace):
    workspace.write_rows("in.json", [{"id": 1}])
    write_job(lite, workspace, "id")
    released.run(workspace)
    assert "already holds output" in workspace.run("--fresh", expect=1).stderr
    workspace.append_rows("in.json", [{"id": 2, "tier": "gold"}])
    write_job(lite, workspace, "id, tier")
    workspace.run()
    assert lite.rows("SELECT * FROM t ORDER BY id") == [(1, None), (2, "gold")]


@pytest.mark.soak
def test_a_served_pipeline_gains_a_column_rolls_back_and_is_deleted(db, cluster, workspace):
    def script(columns, values):
        return f"""CREATE TABLE events (k INT, v INT)
              WITH (connector = 'filesystem', path = 'in', format = 'json', watch = 'true');
            CREATE TABLE out (k INT PRIMARY KEY, n BIGINT{columns}) WITH ({db.table_options("t")});
            INSERT INTO out SELECT k, count(*){values} FROM events GROUP BY k"""

    def update(columns, values, expect=0):
        workspace.write("job.sql", script(columns, values))
        return cluster.tailrace("update", "job", "job.sql", expect=expect)

    workspace.write_rows("in/1.json", [{"k": 1}])
    cluster.serve("--scheduler", "embedded")
    cluster.submit(script("", ""))
    cluster.await_checkpoint()
    wait_until(lambda: db.rows("SELECT * FROM t") == [(1, 1)])
    assert "without NOT NULL" in update(", twice BIGINT NOT NULL", ", 2", expect=1).stderr
    assert cluster.client.status("job")["version"] == 1
    update(", twice BIGINT", ", 2 * count(*)")
    wait_until(lambda: db.rows("SELECT * FROM t") == [(1, 1, 2)])
    cluster.tailrace("rollback", "job", 1)
    workspace.write_rows("in/2.json", [{"k": 2}])
    wait_until(lambda: db.rows("SELECT * FROM t WHERE k = 2") == [(2, 1, None)])
    cluster.tailrace("stop", "job")
    cluster.tailrace("delete", "job")
    assert not db.rows("SELECT * FROM tailrace_commits")
