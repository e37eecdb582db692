"""A sink's primary key that is not the key of its updating query."""

import json
from collections import Counter

import pyarrow as pa
import pytest

from support.harnesses.editing import SCHEMA, TABLES, Pipeline, into, plan_of, replay_folder
from support.processes import released
from tailrace.dataflow.changes.changelog import WEIGHT
from tailrace.dataflow.errors import RowError, TailraceError
from tailrace.worker.operators.changelog import sink_key


def by_k(query="SELECT k, v FROM keyed"):
    return into("out", query, "(k TEXT PRIMARY KEY, v BIGINT)")


def table_of(**values):
    return Counter(json.dumps({"k": k, "v": v}) for k, v in values.items())


def insert(pipeline, *rows):
    listed = [{"id": number, "k": k, "v": v, WEIGHT.name: 1} for number, k, v in rows]
    pipeline.feed("keyed", pa.RecordBatch.from_pylist(listed, SCHEMA.append(WEIGHT)))
    pipeline.checkpoint()


def test_a_key_may_move_between_rows_across_checkpoints(tmp_path):
    pipeline = Pipeline(plan_of(by_k()), tmp_path, 2)
    insert(pipeline, (1, "a", 1), (2, "b", 2), (3, "c", 3), (4, "c", 3))
    insert(pipeline, (1, "b", 1))
    pipeline.checkpoint()
    insert(pipeline, (2, "a", 2))
    pipeline.end()
    assert pipeline.table() == table_of(a=2, b=1, c=3)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_key_that_keeps_two_rows_fails_a_running_pipeline(tmp_path, monkeypatch, restarts):
    pipeline = Pipeline(plan_of(by_k()), tmp_path, 2)
    insert(pipeline, (1, "a", 1), (2, "a", 2))
    if restarts:
        pipeline.restart(3)
    else:
        monkeypatch.setattr(sink_key, "PATIENCE_SECONDS", 0)
    with pytest.raises(RowError, match=r'several rows.*\s+{"k":"a","v":1}\s+{"k":"a","v":2}'):
        insert(pipeline, (3, "b", 3))


def test_a_key_may_keep_two_rows_while_a_source_has_a_backlog(tmp_path, monkeypatch):
    monkeypatch.setattr(sink_key, "PATIENCE_SECONDS", 0)
    pipeline = Pipeline(plan_of(by_k()), tmp_path, 2)
    pipeline.is_behind = True
    insert(pipeline, (1, "a", 1), (2, "a", 2))
    pipeline.checkpoint()
    pipeline.is_behind = False
    insert(pipeline, (2, "b", 2))
    assert pipeline.table() == table_of(a=1, b=2)


@pytest.mark.soak
def test_a_bounded_run_may_stop_and_resume_while_a_key_has_two_rows(workspace):
    rows = [(1, "a", 1), (2, "a", 2), *((3, "c", v) for v in range(60)), (2, "b", 2)]
    changes = [{"op": "c", "after": dict(zip(("id", "k", "v"), row, strict=True))} for row in rows]
    workspace.write_rows("keyed.json", changes)
    tables = TABLES.replace("path = 'keyed.json'", "path = 'keyed.json', rate_limit = 10")
    workspace.write("job.sql", tables + by_k())
    process = workspace.start()
    process.wait_until(lambda: '"c"' in str(replay_folder(workspace / "out")))
    process.stop()
    workspace.run("--parallelism", 3, "--workers", 2)
    assert replay_folder(workspace / "out") == table_of(a=1, b=2, c=59)


@pytest.mark.soak
def test_a_key_that_keeps_two_rows_fails_the_next_scheduled_run(cluster):
    rows = [{"op": "c", "after": {"id": n, "k": "a", "v": n}} for n in (1, 2)]
    cluster.workspace.write_rows("keyed.json", rows)
    tables = TABLES.replace("path = 'keyed.json'", "path = 'keyed.json', watch = true")
    cluster.serve("--scheduler", "embedded")
    cluster.submit(tables + by_k(), schedule="manual")
    cluster.client.trigger("job", wait=True)
    with pytest.raises(TailraceError, match="several rows for one key"):
        cluster.client.trigger("job", wait=True)


def test_the_error_s_advice_works_on_what_the_released_version_stored(workspace):
    def change(number, k, v):
        workspace.append_rows("keyed.json", [{"op": "c", "after": {"id": number, "k": k, "v": v}}])

    workspace.write("job.sql", TABLES + by_k("SELECT k, v FROM keyed WHERE id > 0"))
    change(1, "a", 1)
    change(2, "b", 2)
    released.run(workspace, "--workers", 0)
    workspace.run("--workers", 0)
    assert len(workspace.output()) == 2

    change(3, "a", 5)
    failed = workspace.run("--workers", 0, expect=1)
    assert "The table out has the PRIMARY KEY (k)" in failed.stderr and "QUALIFY" in failed.stderr
    latest = "QUALIFY row_number() OVER (PARTITION BY k ORDER BY id DESC) = 1"
    workspace.write("job.sql", TABLES + by_k(f"SELECT k, v FROM keyed WHERE id > 0 {latest}"))
    workspace.run("--workers", 0)
    assert replay_folder(workspace / "out") == table_of(a=5, b=2)
