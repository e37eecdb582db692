"""Watermarks, lateness and idleness, through the real command."""

import json
import subprocess

import pytest

from support.events import at, count_job, counted, events, sink, source, windowed
from support.soak import in_soak
from support.workspace import TAILRACE, wait_until

WATCH = "watch = 'true', idle_timeout = '1 second'"


@pytest.mark.parametrize("parallelism", [1, 2, 3])
def test_a_quiet_split_does_not_hold_windows_for_ever(workspace, parallelism):
    workspace.write_rows("in/0.json", events("a@1", "a@2", "a@25"))
    workspace.write("in/1.json", "")
    workspace.write("job.sql", count_job(WATCH))
    process = workspace.start("--parallelism", parallelism)
    process.wait_until(lambda: counted(workspace) == [(0, 2)])


def test_a_split_that_is_not_yet_idle_holds_the_watermark(workspace):
    workspace.write_rows("in/0.json", events("a@1", "a@50"))
    workspace.write_rows("in/1.json", events("b@2"))
    workspace.write("job.sql", count_job("watch = 'true', idle_timeout = 'never'"))
    process = workspace.start()
    workspace.await_checkpoints(process, 5)
    workspace.append_rows("in/1.json", events("b@3", "b@20"))
    process.wait_until(lambda: counted(workspace))
    assert counted(workspace) == [(0, 3)]


def test_a_blocked_split_is_not_taken_for_an_idle_one(workspace):
    """The first split's rows fill the pipe, so the thread that reads both splits is stuck."""
    workspace.write_rows("in/0.json", events("a@1", *["a@50"] * 20_000))
    workspace.write_rows("in/1.json", events("b@2", "b@3"))
    workspace.write(
        "job.sql",
        count_job("watch = 'true', idle_timeout = '100ms', split_size = '1GB'")
        + "CREATE TABLE screen WITH (connector = 'stdout');"
        + "INSERT INTO screen SELECT k, repeat('x', 1000) AS filler FROM events;",
    )
    command = [TAILRACE, "run", "job.sql", "--parallelism", "1", "--checkpoint-interval", "50ms"]
    with subprocess.Popen(command, cwd=workspace.folder, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(1)
            for _ in range(20_002):
                process.stdout.readline()
            wait_until(lambda: counted(workspace))
        finally:
            process.terminate()
    assert counted(workspace) == [(0, 3)]
    assert workspace.rejects() == []


def test_idle_advance_closes_the_last_window(workspace):
    workspace.write_rows("in/0.json", events("a@1", "a@9"))
    options = "watch = 'true', idle_timeout = '100ms', idle_advance = 'true'"
    workspace.write("job.sql", count_job(options))
    workspace.start().wait_until(lambda: counted(workspace) == [(0, 2)])


def test_a_restored_window_closes_although_its_key_never_returns(workspace):
    workspace.write_rows("in/0.json", events("a@1"))
    workspace.write("job.sql", source(WATCH) + sink() + windowed(keys="k"))
    process = workspace.start()
    workspace.await_checkpoints(process, 4)
    process.kill()
    workspace.append_rows("in/0.json", events("b@30"))
    workspace.start().wait_until(lambda: counted(workspace) == [("a", 0, 1)])


def test_a_file_found_later_starts_at_the_tables_watermark(workspace):
    workspace.write_rows("in/0.json", events("a@1", "a@25"))
    workspace.write("job.sql", count_job(WATCH))
    process = workspace.start("--parallelism", 2)
    process.wait_until(lambda: counted(workspace))
    workspace.write_rows("in/1.json", events("b@5", "b@21", "b@45"))
    process.wait_until(lambda: len(counted(workspace)) == 2)
    process.stop()
    assert counted(workspace) == [(0, 1), (20, 2)]
    assert [json.loads(reject["row"]) for reject in workspace.rejects()] == events("b@5")


@pytest.mark.parametrize(
    "flags", [["--parallelism", 1], in_soak(["--parallelism", 3, "--workers", 2])]
)
@pytest.mark.parametrize("options", ["", "rate_limit = '30'"])
def test_lateness_depends_only_on_the_rows_before_it_in_its_split(workspace, flags, options):
    workspace.write_rows("in/0.json", events("a@1", "a@14", "a@2", "a@15", "a@3", "a@11"))
    workspace.write_rows("in/1.json", events("b@4", "b@100", "b@95", "b@89"))
    workspace.write("job.sql", count_job(options, delay=5))
    result = workspace.run(*flags)
    assert counted(workspace) == [(0, 3), (10, 3), (90, 1), (100, 1)]
    assert "2 late rows" in result.stderr
    rejects = sorted(workspace.rejects(), key=lambda reject: reject["position"])
    assert [(r["reason"], r["table"], json.loads(r["row"])) for r in rejects] == [
        ("late", "events", row) for row in events("a@3", "b@89")
    ]
    assert rejects[0]["position"].endswith("in/0.json line 5")


def test_a_table_with_no_watermark_is_exact_in_any_order(workspace):
    workspace.write_rows("in/0.json", events("a@500", "a@1", "a@-1", "a@501", "a@2"))
    workspace.write("job.sql", count_job(delay=None))
    workspace.run()
    assert counted(workspace) == [(-10, 1), (0, 2), (500, 2)]


@pytest.mark.parametrize("delay", [0, None])
def test_unusable_event_times_are_bad_data(workspace, delay):
    rows = [{"ts": at(1)}, {"ts": {"a": 1}}, {"k": "timeless"}, {"ts": at(2)}]
    workspace.write_rows("in/0.json", rows)
    workspace.write("job.sql", count_job("bad_data = 'drop'", delay=delay))
    assert "2 bad rows dropped" in workspace.run().stderr
    assert counted(workspace) == [(0, 2)]
    assert workspace.rejects() == []


def test_a_missing_event_time_fails_by_name(workspace):
    workspace.write_rows("in/0.json", [{"ts": at(1)}, {"k": "timeless"}])
    workspace.write("job.sql", count_job())
    stderr = workspace.run(expect=1).stderr
    assert all(part in stderr for part in ("0.json line 2", '"ts"', "timeless"))


def test_one_future_time_does_not_make_later_rows_late(workspace):
    workspace.write_rows("in/0.json", [{"ts": at(1)}, {"ts": "2099-01-01T00:00:00"}, {"ts": at(2)}])
    workspace.write("job.sql", count_job("bad_data = 'reject'"))
    workspace.run()
    assert counted(workspace) == [(0, 2)]
    (reject,) = workspace.rejects()
    assert reject["reason"] == "bad_data"
    assert "max_future" in reject["detail"]


def test_a_finished_table_does_not_hold_back_an_endless_one(workspace):
    workspace.write_rows("old/0.json", events("a@1"))
    workspace.write_rows("new/0.json", events("a@2", "a@30"))
    workspace.write(
        "job.sql",
        source(path="old").replace("events", "old")
        + source("watch = 'true'", path="new").replace("events", "new")
        + "CREATE VIEW events AS SELECT * FROM old UNION ALL SELECT * FROM new;"
        + sink()
        + windowed(),
    )
    workspace.start().wait_until(lambda: counted(workspace) == [(0, 2)])


def test_now_moves(workspace):
    sql = """
        CREATE TABLE ticks WITH (connector = 'impulse', event_rate = '4', message_count = '3');
        SELECT now() AS seen FROM ticks
    """
    seen = [row["seen"] for row in workspace.tailrace("run", "-e", sql).rows]
    assert seen[0] < seen[-1]
