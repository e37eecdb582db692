"""`tailrace run --backfill` and `--rebuild`, on real files."""

import contextlib
import sqlite3

import pytest

from support.events import counted, events, sink, source, windowed
from support.harnesses.editing import into, replay_folder
from support.processes.crashes import after, before, run_until_crash
from support.soak import in_soak
from tailrace.controller.driver.backfill_effects import BackfillExecutor
from tailrace.controller.store.backfills import BackfillStore
from tailrace.controller.store.pipelines import PipelineStore

COUNT = "SELECT k, count(*) AS n FROM events GROUP BY k"
LATEST = "SELECT k, count(*) AS n, second(max(ts)) AS latest FROM events GROUP BY k"
COPY = "CREATE TABLE copy WITH (connector = 'filesystem', path = 'copy', format = 'json'{});"


def totals(workspace):
    return sorted(replay_folder(workspace / "totals").elements())


def rows(*spelled):
    """`rows("a:2:7")` is the key a with the count 2 and the latest second 7."""
    form = '{{"k": "{}", "latest": {}, "n": {}}}'
    return [form.format(k, latest, n) for k, n, latest in (each.split(":") for each in spelled)]


def first_run(workspace, options=""):
    workspace.write_rows("in/1.json", events("a@1", "b@2", "a@12", "a@15"))
    workspace.write("job.sql", source(options) + sink() + windowed() + into("totals", COUNT))
    workspace.run("--keep-open")


def edit(workspace, options="", more=""):
    windows = windowed("count(*) AS n, count(DISTINCT k) AS keys")
    workspace.write("job.sql", source(options) + sink() + windows + into("totals", LATEST) + more)


CRASHES = {
    "reading": (after(BackfillStore.mark_complete), 2),
    "before the switch": (before(BackfillExecutor.switch), 1),
    "after the switch": (after(BackfillExecutor.switch), 1),
    "correcting": (after(PipelineStore.mark_complete), 2),
    "releasing": (before(BackfillExecutor.release), 1),
}


@pytest.mark.parametrize(
    "crash",
    ["reading", "after the switch", *map(in_soak, list(CRASHES)[1::2]), in_soak("releasing")],
)
def test_sinks_get_the_new_answer_once_through_a_crash(workspace, crash):
    first_run(workspace)
    edit(
        workspace, more=COPY.format(", history = 'true'") + "INSERT INTO copy SELECT k FROM events"
    )
    workspace.write_rows("in/2.json", events("b@17", "c@21"))
    run_until_crash(workspace, *CRASHES[crash], "--backfill", "--parallelism", 3)
    workspace.run("--backfill", "--parallelism", 2)

    assert totals(workspace) == rows("a:3:15", "b:2:17", "c:1:21")
    # The window that had closed stays as it was, and the open one has the rows of both versions.
    assert counted(workspace) == [(0, 2), (10, 3, 2), (20, 1, 1)]
    assert sorted(row["k"] for row in workspace.output("copy")) == list("aaabbc")
    assert not list((workspace / ".tailrace").glob("checkpoints/*/backfill-*"))


def test_a_refusal_offers_a_backfill_and_a_failed_one_changes_nothing(workspace):
    first_run(workspace)
    held, script = totals(workspace), (workspace / "job.sql").read_text()
    edit(workspace)
    refusal = workspace.run(expect=1).stderr
    assert "totals would be emptied" in refusal
    assert refusal.index("--backfill") < refusal.index("--allow-state-loss")

    failing = "SELECT k, sum(k::INT) AS n FROM events GROUP BY k"
    workspace.write("job.sql", source() + sink() + windowed() + into("totals", failing))
    assert "The backfill failed" in workspace.run("--backfill", expect=1).stderr
    assert totals(workspace) == held
    workspace.write("job.sql", script)
    workspace.run()
    assert (totals(workspace), counted(workspace)) == (held, [(0, 2), (10, 2)])


def test_history_that_is_gone_is_named_and_must_be_accepted(workspace):
    workspace.write_rows("in/0.json", events("z@0"))
    first_run(workspace)
    (workspace / "in/0.json").unlink()
    edit(workspace)
    assert "0.json" in workspace.run("--backfill", expect=1).stderr
    workspace.run("--backfill", "--allow-state-loss")
    assert totals(workspace) == rows("a:3:15", "b:1:2")


def test_a_rebuild_reads_mended_input_and_sends_only_the_difference(workspace):
    workspace.write("in/1.json", '{"k": "a", "ts": "2024-01-01 00:00:01"}\n{"k": "b", "ts": "?"}\n')
    workspace.write("job.sql", source("bad_data = 'reject'") + into("totals", LATEST))
    workspace.run()
    workspace.write_rows("in/1.json", events("a@1", "b@2"))
    assert "--rebuild" in workspace.run(expect=1).stderr
    workspace.run("--rebuild")
    assert totals(workspace) == rows("a:1:1", "b:1:2")
    assert len(workspace.output("totals")) == 2


def test_a_rebuild_gets_a_pipeline_with_no_state_past_a_mended_file(workspace):
    workspace.write_rows("in/1.json", events("a@1", "b@2"))
    workspace.write("job.sql", source() + COPY.format("") + "INSERT INTO copy SELECT k FROM events")
    workspace.run()
    workspace.write_rows("in/1.json", events("mended@1", "b@2"))
    workspace.write_rows("in/2.json", events("c@3"))
    workspace.run("--rebuild")
    assert sorted(row["k"] for row in workspace.output("copy")) == list("abc")


def test_lines_that_were_appended_to_a_mended_file_reach_an_append_only_sink(workspace):
    workspace.write_rows("in/1.json", events("a@1", "typo@2"))
    copy = COPY.format("") + "INSERT INTO copy SELECT k FROM events"
    workspace.write("job.sql", source() + into("totals", LATEST) + copy)
    workspace.run()
    workspace.write_rows("in/1.json", events("a@1", "b@2", "c@3"))
    assert "could miss or repeat a row" in workspace.run("--rebuild", expect=1).stderr
    workspace.run("--rebuild", "--allow-state-loss")
    assert totals(workspace) == rows("a:1:1", "b:1:2", "c:1:3")
    assert sorted(row["k"] for row in workspace.output("copy")) == ["a", "c", "typo"]


def test_rows_that_only_the_new_sql_refuses_join_the_rejects(workspace):
    workspace.write("in/1.json", '{"k": "a", "v": "x"}\n{"k": "b", "v": 1}\n{"k": \n')
    table = source("bad_data = 'reject'", delay=None)
    workspace.write("job.sql", table + into("totals", COUNT))
    workspace.run()
    workspace.write("job.sql", table + into("totals", "SELECT sum(v) AS n FROM events"))
    workspace.run("--backfill")
    assert [each["row"] for each in workspace.rejects()] == ['{"k": ', '{"k": "a", "v": "x"}']


def test_a_keyed_sink_that_asks_for_its_history_gets_each_keys_rows_in_order(workspace):
    workspace.write_rows("in/1.json", [{"k": f"k{v % 50}", "v": v} for v in range(5000)])
    script = source(delay=None) + into("totals", COUNT)
    workspace.write("job.sql", script)
    workspace.run()
    workspace.append_rows("in/1.json", [{"k": "k0", "v": 5000}])
    options = "connector = 'sql', url = 'sqlite:///last.db', 'table' = 'last', history = 'true'"
    last = f"CREATE TABLE last (k TEXT PRIMARY KEY, v BIGINT) WITH ({options});"
    workspace.write("job.sql", f"{script} {last} INSERT INTO last SELECT k, v FROM events")
    workspace.run("--backfill", "--parallelism", 3)
    with contextlib.closing(sqlite3.connect(workspace / "last.db")) as database:
        held = sorted(v for (v,) in database.execute("SELECT v FROM last"))
    assert held == list(range(4951, 5001))
