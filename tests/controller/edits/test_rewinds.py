"""A rewind takes updating sinks back, whatever SQL they were written by meanwhile."""

import contextlib
import json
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
from support.harnesses.stateful_steps import STEPS
from support.soak import soak_all_but
from support.workspace import as_multiset
from tailrace.worker.operators import correction

ROWS = instalments(seed=7, count=5)
TOTALS = "SELECT k, count(*) AS n, sum(v) AS s FROM src WHERE k IS NOT NULL GROUP BY k"
KEYED = "(k TEXT, n BIGINT, s BIGINT, PRIMARY KEY (k))"
RESULTS = {name: STEPS[name] for name in ("aggregate", "full join", "top n", "updating over")}
RESULTS |= {
    "one total": "SELECT 'all' AS k, count(*) AS n, sum(v) AS s FROM src",
    "keyed source": "SELECT k, v AS n, w AS s FROM keyed",
    "keyed sink": TOTALS,
}
MISTAKES = {
    "none": {},
    "a projection": {"query": "SELECT k, n * 10 AS n, s FROM result WHERE n <> 3"},
    "a filter": {"rows": "WHERE w > 1"},
    "a column": {"query": "SELECT k, n, s, n + 1 AS z FROM result"},
}
CASES = [(result, mistake) for result in RESULTS for mistake in MISTAKES]
CASES.remove(("keyed sink", "a column"))  # Its deletions give a key, rather than a whole row.


def script(result, query="SELECT k, n, s FROM result", rows=""):
    return (
        f"CREATE VIEW src AS SELECT * FROM t {rows}; CREATE VIEW result AS {RESULTS[result]};"
        + into("out", query, KEYED * (result == "keyed sink"))
    )


@pytest.mark.parametrize("start", soak_all_but([2, 0], 2))
@pytest.mark.parametrize("case", soak_all_but(CASES, CASES[2], CASES[7], CASES[-2]), ids=str)
def test_a_sink_is_exact_after_a_rewind(pipeline, monkeypatch, case, start):
    monkeypatch.setattr(correction, "HELD_ROWS", 1)
    good, bad = script(case[0]), script(case[0], **MISTAKES[case[1]])
    running = pipeline(good, ROWS[:start], parallelism=2)
    savepoint, then = running.savepoint(), running.table()
    running.edit(plan_of(bad))
    for each in ROWS[start:4]:
        running.read(each)
    running.checkpoint()

    running.rewind(savepoint, plan_of(good), parallelism=3)
    running.rewind(savepoint, plan_of(good), parallelism=2)
    running.checkpoint()
    assert running.table() == then
    for each in ROWS[start:]:
        running.read(each)
    running.checkpoint()
    assert running.table() == pipeline(good, ROWS).table()


def test_a_keyed_sink_gets_its_earlier_columns_back(pipeline):
    good = script("keyed sink")
    running = pipeline(good, ROWS[:2])
    savepoint, then = running.savepoint(), running.table()
    running.edit(plan_of(good.replace("s BIGINT, PRIMARY", "z BIGINT, PRIMARY")))
    running.read(ROWS[2])
    running.checkpoint()
    running.rewind(savepoint, plan_of(good), parallelism=2)
    running.checkpoint()
    events = map(json.loads, running.events["out"])
    latest = {(event["after"] or event["before"])["k"]: event["after"] for event in events}
    assert as_multiset(filter(None, latest.values())) == then


def test_damaged_state_does_not_stop_a_rewind(pipeline, tmp_path):
    running = pipeline(script("aggregate"), ROWS[:2])
    savepoint, intact = running.savepoint(), set(tmp_path.rglob("state/*"))
    running.read(ROWS[2])
    running.checkpoint()
    (newer,) = set(tmp_path.rglob("state/*")) - intact
    newer.write_bytes(newer.read_bytes()[::-1])
    sent = list(running.events["out"])
    running.rewind(savepoint, plan_of(script("aggregate")))
    running.checkpoint()
    assert running.events["out"] == sent


@pytest.mark.soak
def test_a_bad_version_is_undone_in_files_and_in_a_database(cluster, workspace, pipeline):
    def job(factor):
        query = TOTALS.replace("src", "t").replace("count(*)", f"count(*) * {factor}")
        options = f"connector = 'sql', url = 'sqlite:///{workspace / 'out.db'}', table = 'totals'"
        stored = f"CREATE TABLE stored {KEYED} WITH ({options}); INSERT INTO stored {query};"
        return TABLES + into("out", query) + stored

    def finished():
        return cluster.await_status(lambda status: status["status"] == "Finished")

    write_instalment(workspace.folder, ROWS[0])
    cluster.serve("--scheduler", "embedded")
    cluster.submit(job(1), parallelism=2, keep_checkpoints=1)
    pinned = finished()["last_checkpoint"]
    cluster.client.update("job", job(10), base_folder=str(workspace.folder))
    later = {"t": ROWS[1]["t"].slice(0, 1)}
    write_instalment(workspace.folder, later)
    cluster.client.start("job")
    finished()

    cluster.client.rollback("job", 1)
    said = cluster.tailrace("start", "job", "--from-checkpoint", pinned).stdout
    assert "Table stored has its rows changed back" in said
    finished()
    expected = pipeline(job(1).partition("CREATE TABLE stored")[0], [ROWS[0], later]).table()
    assert replay_folder(workspace / "out") == expected
    with contextlib.closing(sqlite3.connect(workspace / "out.db")) as database:
        rows = database.execute("SELECT json_object('k', k, 'n', n, 's', s) FROM totals")
        assert {row for (row,) in rows} == {row.replace(" ", "") for row in expected}
