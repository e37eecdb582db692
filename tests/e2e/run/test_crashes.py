"""Whatever dies, and whenever, the sinks end up with the batch answer."""

import random
import subprocess

import pytest

from support.events import MixedJob, copied, copy_job, count_job, counted, events
from support.processes.crashes import STEPS, run_until_crash
from support.soak import in_soak, soak_all_but
from support.workspace import is_alive, wait_until
from tailrace.dataflow.process.machine import core_count


@pytest.mark.parametrize("seed", [0, in_soak(1), in_soak(2)])
def test_killing_the_whole_group_at_seeded_moments(workspace, seed):
    job = MixedJob(workspace, seed, row_count=18_000, rate=3_000)
    generator = random.Random(seed)
    for parallelism in generator.sample(range(1, 6), 5):
        workers = ["--workers", 2] if parallelism > 1 and generator.random() < 0.5 else []
        process = workspace.start("--parallelism", parallelism, *workers)
        workspace.await_checkpoints(process, generator.randint(1, 3))
        with pytest.raises(subprocess.TimeoutExpired):  # It is still at work at the seeded moment.
            process.popen.wait(generator.uniform(0, 0.15))
        process.kill()
        job.check_nothing_is_wrong_or_doubled()
    workspace.run("--parallelism", 6)
    job.check_complete()


@pytest.mark.parametrize(
    "step", soak_all_but(STEPS, "state_uploaded", "marked_complete", "ticket_committed")
)
def test_crashing_at_each_step_of_the_protocol(workspace, step):
    job = MixedJob(workspace, seed=7, row_count=6_000, rate=4_000)
    # First leave a checkpoint that is complete but not committed, so recovery has steps too.
    run_until_crash(workspace, "marked_complete", 4, "--parallelism", 2)
    occurrence = {"fenced": 1, "discarding_staged": 2, "barrier_arrived": 11}.get(step, 3)
    run_until_crash(workspace, step, occurrence, "--parallelism", 3)
    job.check_nothing_is_wrong_or_doubled()
    workspace.run("--parallelism", 1)
    job.check_complete()


@pytest.mark.parametrize("step", [in_soak("manifest_written"), "marked_complete", "all_committed"])
def test_crashing_in_the_first_and_in_the_last_checkpoint(workspace, step):
    workspace.write_rows("in/a.json", events("a@1", "a@2", "a@15"))
    workspace.write("job.sql", count_job())
    for occurrence in (1, 2 if step != "marked_complete" else 1):
        run_until_crash(workspace, step, occurrence, "--checkpoint-interval", "1h")
    workspace.run()
    assert counted(workspace) == [(0, 2), (10, 1)]


def test_a_commit_can_be_repeated_across_crashes(workspace):
    workspace.write_rows("in/a.json", [{"v": v} for v in (1, 2, 3)])
    workspace.write("job.sql", copy_job(delay=None))
    run_until_crash(workspace, "ticket_committed", 1)
    run_until_crash(workspace, "ticket_committed", 1)  # This time in recovery.
    workspace.write_rows("in/b.json", [{"v": 4}])
    workspace.run()
    assert copied(workspace) == [1, 2, 3, 4]


def test_a_crash_while_overwriting_does_not_keep_both_outputs(workspace):
    workspace.write_rows("in/a.json", [{"v": 1}])
    workspace.write("job.sql", copy_job(delay=None))
    workspace.run()
    run_until_crash(workspace, "marked_complete", 1, "--fresh", "--overwrite")
    workspace.run()
    assert copied(workspace) == [1]


@pytest.mark.parametrize("victim", [0, in_soak(1)])
def test_killing_one_worker(workspace, victim):
    job = MixedJob(workspace, seed=victim, row_count=9_000, rate=3_000)
    process = workspace.start("--parallelism", 3, "--workers", 2)
    workspace.await_checkpoints(process, 4)
    process.workers()[victim].kill()
    assert "Recovering" in process.finish().stderr
    job.check_complete()


def test_a_parallelism_far_above_the_cores_survives_a_kill_and_a_rescale(workspace):
    job = MixedJob(workspace, seed=7, row_count=6_000, rate=3_000)
    process = workspace.start("--parallelism", 64, "--workers", 2)
    workspace.await_checkpoints(process, 3)
    if core_count() <= 8:
        assert sum(worker.num_threads() for worker in process.workers()) < 400
    process.kill()
    workspace.run("--parallelism", 9)
    job.check_complete()


def test_a_frozen_worker_is_replaced(workspace):
    job = MixedJob(workspace, seed=3, row_count=6_000, rate=3_000)
    process = workspace.start("--workers", 2)
    workspace.await_checkpoints(process, 3)
    frozen = process.workers()[1]
    frozen.suspend()
    assert "no heartbeat" in process.finish().stderr
    assert not is_alive(frozen)
    job.check_complete()


def test_recovery_gives_up_after_max_restarts(workspace):
    workspace.write_rows("in/a.json", events("a@1"))
    workspace.write("job.sql", count_job("watch = 'true'"))
    process = workspace.start("--workers", 1, "--max-restarts", 0)
    workspace.await_checkpoints(process)
    process.workers()[0].kill()
    assert "Lost worker" in process.finish(expect=1).stderr


def test_workers_do_not_outlive_their_parent(workspace):
    workspace.write_rows("in/a.json", events("a@1"))
    workspace.write("job.sql", count_job("watch = 'true'"))
    process = workspace.start("--workers", 2)
    workspace.await_checkpoints(process)
    workers = process.workers()
    assert len(workers) == 2
    process.popen.kill()
    wait_until(lambda: not any(map(is_alive, workers)), "the workers to exit")


@pytest.mark.soak
def test_checkpoints_on_s3(workspace, s3_bucket):
    job = MixedJob(workspace, seed=5, row_count=6_000, rate=2_000)
    process = workspace.start("--checkpoint-url", f"{s3_bucket}/state", "--parallelism", 2)
    workspace.await_checkpoints(process, 2)
    process.kill()
    workspace.run("--parallelism", 3)
    job.check_complete()
    assert not (workspace / ".tailrace/checkpoints").exists()
