"""Stopping, running again, starting over and editing."""

import shutil
import signal

import pytest

from support.events import copied, copy_job, count_job, counted, events, sink, source, windowed
from support.soak import in_soak


@pytest.fixture
def finished_copy(workspace):
    workspace.write_rows("in/a.json", [{"v": v} for v in (1, 2, 3)])
    workspace.write("job.sql", copy_job(delay=None))
    workspace.run("--checkpoint-interval", "1h")
    return workspace


def test_the_end_of_input_commits_without_waiting_for_the_interval(finished_copy):
    assert copied(finished_copy) == [1, 2, 3]
    assert finished_copy.recorded("status") == "Finished"


def test_a_finished_pipeline_reads_only_what_is_new(finished_copy):
    assert "No new input" in finished_copy.run().stderr
    finished_copy.append_rows("in/a.json", [{"v": 4}])
    finished_copy.write_rows("in/b.json", [{"v": 5}])
    assert "read 2 rows" in finished_copy.run("--parallelism", 3).stderr
    assert copied(finished_copy) == [1, 2, 3, 4, 5]


def test_committed_output_may_be_moved_away(finished_copy):
    shutil.rmtree(finished_copy / "out")
    finished_copy.write_rows("in/b.json", [{"v": 4}])
    finished_copy.run()
    assert copied(finished_copy) == [4]


def test_fresh_refuses_earlier_output_and_changes_nothing(finished_copy):
    assert "--overwrite" in finished_copy.run("--fresh", expect=1).stderr
    assert "No new input" in finished_copy.run().stderr
    assert copied(finished_copy) == [1, 2, 3]


def test_overwrite_removes_only_this_pipelines_output(finished_copy):
    finished_copy.run("--name", "other")
    finished_copy.write("out/mine.json", '{"v": 9}\n')
    finished_copy.write_rows("in/a.json", [{"v": 4}])
    finished_copy.run("--fresh", "--overwrite")
    assert copied(finished_copy) == [1, 2, 3, 4, 9]
    assert len(list(finished_copy.folder.glob(".tailrace/checkpoints/job-*/*/manifests"))) == 1


def test_overwrite_with_a_missing_input_keeps_the_earlier_output(finished_copy):
    shutil.rmtree(finished_copy / "in")
    finished_copy.run("--fresh", "--overwrite", expect=1)
    assert copied(finished_copy) == [1, 2, 3]


def test_deleting_the_state_folder_does_not_double_the_output(finished_copy):
    shutil.rmtree(finished_copy / ".tailrace")
    finished_copy.run(expect=1)
    finished_copy.run("--fresh", "--overwrite")
    assert copied(finished_copy) == [1, 2, 3]


def test_checkpoint_numbers_go_on_after_a_fresh_start(finished_copy):
    before = finished_copy.recorded("latest_checkpoint")
    finished_copy.run("--fresh", "--overwrite")
    assert finished_copy.recorded("latest_checkpoint") > before + 1


def test_checkpoints_cannot_move_without_a_fresh_start(finished_copy):
    assert "--fresh" in finished_copy.run("--checkpoint-url", "elsewhere", expect=1).stderr


@pytest.mark.parametrize(
    ("number", "flags"),
    [
        (signal.SIGINT, ["--workers", 2]),
        (signal.SIGTERM, []),
        in_soak(signal.SIGINT, []),
        in_soak(signal.SIGTERM, ["--workers", 2]),
    ],
)
def test_a_stop_closes_no_window(workspace, number, flags):
    workspace.write_rows("in/a.json", events("a@1"))
    workspace.write("job.sql", count_job("watch = '${watch}'"))
    process = workspace.start("--set", "watch=true", *flags)
    workspace.await_checkpoints(process, 3)
    process.signal_group(number)  # As a terminal does.
    assert "Recovering" not in process.finish().stderr
    assert (counted(workspace), workspace.recorded("status")) == ([], "Stopped")
    workspace.append_rows("in/a.json", events("a@2"))
    workspace.run("--set", "watch=false")
    assert counted(workspace) == [(0, 2)]


def test_a_stop_commits_what_was_read(workspace):
    workspace.write_rows("in/a.json", [{"v": 1}])
    workspace.write("job.sql", copy_job("watch = 'true'", delay=None))
    process = workspace.start("--checkpoint-interval", "1h")
    process.wait_until(lambda: list((workspace / "out").glob(".*")), "a staged file")
    assert copied(workspace) == []
    process.stop()
    assert copied(workspace) == [1]


def test_columns_are_inferred_once(workspace):
    workspace.write_rows("in/a.json", [{"v": 1}])
    workspace.write("job.sql", f"{sink()} INSERT INTO out SELECT DISTINCT * FROM 'in/*.json'")
    workspace.run()
    workspace.write_rows("in/b.json", [{"v": 1, "added": "x"}, {"v": 2}])
    workspace.run()
    assert workspace.output() == [{"v": 1}, {"v": 2}]


def test_a_second_signal_stops_at_once(workspace):
    workspace.write_rows("in/a.json", events("a@1"))
    workspace.write("job.sql", count_job("watch = 'true'"))
    process = workspace.start("--workers", 1)
    workspace.await_checkpoints(process)
    process.workers()[0].suspend()  # So that no last checkpoint can complete.
    process.popen.terminate()
    process.wait_until(lambda: "Stopping" in process.stderr)
    process.popen.terminate()
    process.finish(expect=130)


def test_a_stop_that_loses_its_worker_says_so_and_the_next_run_makes_it_up(workspace):
    workspace.write_rows("in/a.json", [{"v": 1}])
    workspace.write("job.sql", copy_job("watch = '${watch}'", delay=None))
    process = workspace.start("--set", "watch=true", "--workers", 1, "--checkpoint-interval", "1h")
    process.wait_until(lambda: list((workspace / "out").glob(".*")), "a staged file")
    (worker,) = process.workers()
    worker.suspend()  # So that no last checkpoint can complete.
    process.popen.terminate()
    process.wait_until(lambda: workspace.recorded("status") == "Stopping")
    worker.kill()
    said = process.finish(expect=1).stderr
    assert "without committing a last checkpoint. Lost worker" in said
    assert "Recovering" not in said
    assert copied(workspace) == []
    workspace.run("--set", "watch=false")
    assert copied(workspace) == [1]


def test_a_second_run_of_a_live_pipeline_is_refused(workspace):
    workspace.write_rows("in/a.json", [{"v": 1}])
    workspace.write("job.sql", copy_job("watch = 'true'", delay=None))
    process = workspace.start()
    workspace.await_checkpoints(process)
    assert "already running" in workspace.run(expect=1).stderr
    process.stop()
    assert copied(workspace) == [1]


def test_keep_open_carries_windows_through_rescales(workspace):
    keys = [f"key{number}" for number in range(20)]
    workspace.write("job.sql", source() + sink() + windowed("sum(v) AS total", keys="k"))
    for parallelism, amount in ((1, 1), (3, 10), (1, 100)):
        rows = [row | {"v": amount} for row in events(*(f"{key}@1" for key in keys))]
        workspace.write_rows(f"in/{amount}.json", rows)
        workspace.run("--keep-open", "--parallelism", parallelism)
    assert counted(workspace) == []
    workspace.run("--parallelism", 2)
    assert counted(workspace) == sorted((key, 0, 111) for key in keys)


def test_keep_open_still_closes_what_the_watermark_has_passed(workspace):
    workspace.write_rows("in/a.json", events("a@1"))
    workspace.write_rows("in/b.json", events("a@2", "a@15"))
    workspace.write("job.sql", count_job())
    workspace.run("--keep-open")
    assert counted(workspace) == [(0, 2)]


@pytest.mark.parametrize("delay", [0, None])
def test_a_window_closed_by_the_end_of_input_is_never_emitted_again(workspace, delay):
    workspace.write_rows("in/a.json", events("a@1", "b@2"))
    workspace.write("job.sql", source(delay=delay) + sink() + windowed(keys="k"))
    workspace.run("--parallelism", 3)
    workspace.write_rows("in/b.json", events("c@5", "a@12"))
    workspace.run("--parallelism", 2)
    assert counted(workspace) == [("a", 0, 1), ("a", 10, 1), ("b", 0, 1)]
    assert [reject["reason"] for reject in workspace.rejects()] == ["late"]


def test_clean_up_keeps_shared_files_and_removes_the_rest(workspace):
    workspace.write_rows("in/a.json", events("a@1") * 5)
    workspace.write("job.sql", source("watch = '${watch}'") + sink() + windowed(keys="k"))
    process = workspace.start("--set", "watch=true", "--parallelism", 1)
    for _ in range(20):
        workspace.append_rows("in/a.json", events("b@1"))
        workspace.await_checkpoints(process)
    process.stop()
    (lineage,) = (p.parent for p in workspace.folder.glob(".tailrace/checkpoints/job-*/*/state"))
    assert len(list((lineage / "manifests").iterdir())) == 3
    assert len(list((lineage / "state").iterdir())) < 10
    workspace.append_rows("in/a.json", events("a@2"))
    workspace.run("--set", "watch=false")
    assert counted(workspace) == [("a", 0, 6), ("b", 0, 20)]


@pytest.fixture
def open_window(workspace):
    workspace.write_rows("in/a.json", events("a@1"))
    workspace.write("job.sql", count_job())
    workspace.run("--keep-open")
    workspace.write_rows("in/b.json", events("a@2"))
    return workspace


def test_an_edit_that_keeps_the_meaning_keeps_the_state(open_window):
    edited = source("bad_data = 'drop'") + sink() + windowed("COUNT( * ) * 100 AS percent")
    open_window.write("job.sql", edited)
    open_window.run()
    assert counted(open_window) == [(0, 200)]


@pytest.mark.parametrize(
    "edited", [source() + sink() + windowed("sum(v) AS n"), count_job(path="in/b.json")]
)
def test_an_edit_that_loses_state_needs_consent(open_window, edited):
    open_window.write("job.sql", edited)
    latest = open_window.recorded("latest_checkpoint")
    assert "--allow-state-loss" in open_window.run(expect=1).stderr
    assert open_window.recorded("latest_checkpoint") == latest
    open_window.run("--allow-state-loss")
    assert counted(open_window) == [(0, 1)]


def test_any_edit_is_fine_before_a_row_is_committed(workspace):
    workspace.write_rows("in/a.json", [*events("a@1"), {"k": "a", "ts": "2024-01-01", "v": "x"}])
    workspace.write("job.sql", source() + sink() + windowed("sum(v) AS n"))
    workspace.run("--checkpoint-interval", "1h", expect=1)
    workspace.write("job.sql", count_job())
    workspace.run()
    assert counted(workspace) == [(0, 2)]
