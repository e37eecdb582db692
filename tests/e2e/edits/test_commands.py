"""Edits through the real command, with real sinks and checkpoints."""

import contextlib
import sqlite3

import pytest

from support.harnesses.editing import (
    TABLES,
    instalments,
    into,
    plan_of,
    replay_folder,
    write_instalment,
)
from support.processes.crashes import run_until_crash
from support.soak import soak_all_but

ROWS = instalments(seed=4, count=4)
TOTALS = "SELECT k, count(*) AS n FROM t GROUP BY k"
RESHAPED = "SELECT k, count(*) * 2 AS twice FROM t GROUP BY k HAVING count(*) % 2 = 0"


def run(workspace, script, instalment, *flags, expect=0):
    workspace.write("job.sql", TABLES + script)
    if instalment:
        write_instalment(workspace.folder, instalment)
    return workspace.run("--keep-open", *flags, expect=expect)


CRASHES = [("marked_complete", 1), ("marked_complete", 2), ("sinks_prepared", 3)]
CRASHES += [("manifest_written", 2), ("ticket_committed", 1), ("all_committed", 2)]


@pytest.mark.parametrize("crash", soak_all_but(CRASHES, CRASHES[1]), ids=str)
def test_an_edit_and_its_undoing_are_exact_through_a_crash(workspace, pipeline, crash):
    first = into("out", TOTALS)
    # With a new table, a checkpoint of start positions comes before the one that corrects.
    second = into("out", RESHAPED) + into("more", TOTALS) + into("copy", "SELECT id FROM u")
    run(workspace, first, ROWS[0], "--parallelism", 2)
    workspace.write("job.sql", TABLES + second)
    write_instalment(workspace.folder, ROWS[1])
    run_until_crash(
        workspace, *crash, "--keep-open", "--parallelism", 3, "--checkpoint-interval", "1h"
    )
    third = second.replace(RESHAPED, TOTALS)
    run(workspace, third, ROWS[2], "--parallelism", 2, "--workers", 2 * (crash != CRASHES[1]))
    reference = pipeline(third, ROWS[:3])
    for name in reference.events:
        assert replay_folder(workspace / name) == reference.table(name), name


@pytest.mark.soak
def test_a_table_that_was_dropped_at_a_crash_comes_back_with_empty_state(workspace, pipeline):
    run(workspace, into("out", TOTALS), ROWS[0])
    workspace.write("job.sql", TABLES + into("out", TOTALS.replace("FROM t", "FROM u")))
    run_until_crash(workspace, "marked_complete", 1, "--allow-state-loss")
    run(workspace, into("out", TOTALS), ROWS[1], "--allow-state-loss")
    assert replay_folder(workspace / "out") == pipeline(TOTALS, ROWS[:2]).table()


@pytest.mark.soak
def test_a_database_table_follows_edits_of_its_rows_and_of_its_columns(workspace):
    def script(columns, query):
        return f"""
        CREATE TABLE out (k TEXT, {columns}, PRIMARY KEY (k))
          WITH (connector = 'sql', url = 'sqlite:///{workspace / "out.db"}', table = 'totals');
        INSERT INTO out SELECT k, {query} FROM t WHERE k IS NOT NULL GROUP BY k"""

    with contextlib.closing(
        sqlite3.connect(workspace / "out.db", isolation_level=None)
    ) as database:
        database.execute("CREATE TABLE totals (k TEXT PRIMARY KEY, n BIGINT)")
        run(workspace, script("n BIGINT", "count(*)"), ROWS[0])
        counts = dict(database.execute("SELECT k, n FROM totals"))
        run(workspace, script("n BIGINT", "-count(*)") + " HAVING k > 'a'", None)
        assert dict(database.execute("SELECT k, -n FROM totals")) | {"a": counts["a"]} == counts
        assert len(database.execute("SELECT k FROM totals").fetchall()) == len(counts) - 1
        database.execute("ALTER TABLE totals RENAME n TO total")
        run(workspace, script("total BIGINT NOT NULL", "count(*)") + " HAVING k <> 'b'", None)
        del counts["b"]
        assert dict(database.execute("SELECT k, total FROM totals")) == counts


def filtered(limit):
    return into("out", f"SELECT k, count(*) AS n FROM t WHERE id < {limit} GROUP BY k")


def test_run_carries_state_across_a_filter_with_the_flag(workspace, pipeline):
    run(workspace, filtered(100), ROWS[0])
    assert "--keep-state" in run(workspace, filtered(999), ROWS[1], expect=1).stderr
    run(workspace, filtered(999), ROWS[2], "--keep-state")
    assert replay_folder(workspace / "out") == pipeline(filtered(999), ROWS[:3]).table()


@pytest.mark.soak
def test_carried_state_survives_updates_rollbacks_and_rewinds(cluster, workspace, pipeline):
    def settle(instalment):
        write_instalment(workspace.folder, instalment)
        client.start("job")
        cluster.await_status(lambda status: status["status"] == "Finished")

    write_instalment(workspace.folder, ROWS[0])
    cluster.serve("--scheduler", "embedded")
    client, folder = cluster.client, str(workspace.folder)
    cluster.submit(TABLES + filtered(100))
    pinned = cluster.await_status(lambda status: status["status"] == "Finished")["last_checkpoint"]
    client.update("job", TABLES + filtered(999), keep_state=True, base_folder=folder)
    settle(ROWS[1])
    client.update("job", TABLES + filtered(999) + " ", base_folder=folder)
    client.rollback("job", 1)
    client.rollback("job", 2)
    settle(ROWS[2])
    expected = pipeline(filtered(999), ROWS[:3]).table()
    assert replay_folder(workspace / "out") == expected

    client.update("job", TABLES + filtered(999).replace("'out'", "'again'"), base_folder=folder)
    client.start("job", from_checkpoint=pinned)
    cluster.await_status(lambda status: status["status"] == "Finished")
    assert replay_folder(workspace / "again") == expected


def test_the_lines_of_a_dry_run(pipeline):
    before = into("out", "SELECT k, count(*) AS n, sum(v) AS s FROM t GROUP BY k")
    before += into("gone", "SELECT DISTINCT k FROM u")
    after = into("out", f"{TOTALS} ORDER BY n LIMIT 1") + into("added", "SELECT min(v) AS v FROM t")
    edit = pipeline(before, ROWS[:1]).assess(plan_of(after))
    totals, least = "the aggregate (count(*) by k) for out", "aggregate (min(v))"
    assert edit.kept == [
        "table out, where any rows that differ from the new SQL's are replaced",
        "the read positions of t",
        totals,
    ]
    assert edit.new == [
        "table added, which gets rows from now on",
        "the ranking (all rows of (count, k)) for out, computed from the state that is kept",
        f"the {least} for added, which starts empty",
    ]
    assert edit.dropped == [
        "table gone, whose rows are left where they are",
        "sum_v, no longer used in the aggregate (count(*), sum(v) by k) for out",
        "the read positions of u",
        "the aggregate (the distinct values of k) for gone",
    ]
    assert edit.losses == [
        "added would not reflect all that has been read from t so far. "
        f"The {least} is new or changed, and cannot be computed from the stored state.",
        "gone would keep the rows written so far, but get no more from u. The read positions of u "
        "would be lost: the new SQL does not read it, or reads other data under its name.",
    ]
