"""The sink option `reconcile`, through the real command."""

import pytest

from support.connectors.sql import lite, pg, shared_database  # noqa: F401
from support.processes.crashes import run_until_crash

pytestmark = pytest.mark.slow

ON = ", reconcile = 'true'"
GHOSTS = [(f"ghost {number}", 0) for number in range(40)]


def write_job(workspace, client, more, source=", watch = 'true'"):
    workspace.write(
        "job.sql",
        f"""CREATE TABLE visits (name TEXT)
        WITH (connector = 'filesystem', path = 'in', format = 'json'{source});
        CREATE TABLE totals (n BIGINT NOT NULL, name TEXT PRIMARY KEY)
        WITH ({client.table_options("totals", more)});
        INSERT INTO totals SELECT count(*), name FROM visits GROUP BY name""",
    )


def fill(client, rows):
    client.run("CREATE TABLE IF NOT EXISTS totals (name TEXT PRIMARY KEY, n BIGINT NOT NULL)")
    client.insert("totals", rows)


def visit(workspace, number, names):
    workspace.write_rows(f"in/{number}.json", [{"name": name} for name in names])


def test_ghosts_go_once_through_kills_and_rescales(workspace, pg):  # noqa: F811
    """The source is slow, so there are checkpoints at which most keys have yet to come."""
    names = [f"user {number}" for number in range(30)]
    fill(pg, [*GHOSTS, *((name, 9) for name in names)])
    pg.run("""
        CREATE TABLE deleted (name text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO deleted VALUES (old.name); RETURN old; END';
        CREATE TRIGGER noting AFTER DELETE ON totals FOR EACH ROW EXECUTE FUNCTION note()
    """)
    write_job(workspace, pg, ON, ", watch = 'true', rate_limit = '50'")
    visit(workspace, 1, names)
    run_until_crash(workspace, "all_committed", 2, "--parallelism", "2")
    # The deletions are staged in a checkpoint that never completes.
    staging = "after:tailrace.worker.tasks.reconciler:Reconciler._retractions"
    run_until_crash(workspace, staging, 2, "--parallelism", "3")
    assert not pg.rows("SELECT * FROM deleted")
    process = workspace.start("--parallelism", "2", "--workers", "2")
    process.wait_until(lambda: dict(pg.rows("TABLE totals")) == dict.fromkeys(names, 1))
    assert "Reconciling table totals: deleting" in process.stop().stderr
    assert sorted(pg.values("TABLE deleted")) == sorted(name for name, _ in GHOSTS)

    fill(pg, [("later", 0)])
    visit(workspace, 2, ["new"])
    process = workspace.start("--parallelism", "3")
    process.wait_until(lambda: pg.rows("SELECT 1 FROM totals WHERE name = 'new'"))
    workspace.await_checkpoints(process, 4)
    process.stop()
    assert pg.rows("SELECT 1 FROM totals WHERE name = 'later'")


def test_rows_stay_until_an_edit_asks_and_go_again_after_a_fresh_start(workspace, lite):  # noqa: F811
    fill(lite, GHOSTS)
    write_job(workspace, lite, "", source="")
    visit(workspace, 1, "aab")
    assert "reconcile = 'true'" in workspace.run().stderr
    assert len(lite.rows("SELECT * FROM totals")) == 42

    write_job(workspace, lite, ON, source="")
    (workspace / "in/1.json").unlink()  # So the answer can only come from the state that is kept.
    visit(workspace, 2, "bc")
    assert "deleting 40 rows" in workspace.run("--parallelism", "1").stderr
    assert dict(lite.rows("SELECT * FROM totals")) == {"a": 2, "b": 2, "c": 1}

    assert "stay" not in workspace.run("--fresh").stderr
    assert dict(lite.rows("SELECT * FROM totals")) == {"b": 1, "c": 1}
