import signal

import pytest

from support.events import copied, copy_job, count_job, counted, events
from support.workspace import wait_until
from tailrace import TailraceError

WATCH = "watch = 'true'"


@pytest.fixture
def fleet(cluster, workspace):
    workspace.write_rows("in/a.json", events("a@1"))
    workspace.write("job.sql", count_job(WATCH))
    cluster.serve("--scheduler", "fleet")
    return cluster


def free_slots(fleet):
    return sorted(worker["free_slots"] for worker in fleet.client.workers())


def test_a_pipeline_says_what_it_lacks_and_starts_when_a_worker_joins(fleet):
    fleet.add_workers(2, flags=("--memory", "1GB"))
    fleet.submit(parallelism=3, wait=False)
    status = fleet.await_status(lambda status: "1 more free slot " in status["waiting_for"])
    assert status["status"] == "Scheduling"
    assert free_slots(fleet) == [2]
    waited = fleet.tailrace("wait", "job", "--timeout", "10ms", expect=1)
    assert "is Scheduling, waiting for 1 more free slot" in waited.stderr

    fleet.submit(name="greedy", memory="2GB", wait=False)
    fleet.await_status(lambda status: "2.0 GB of memory" in status["waiting_for"], "greedy")
    fleet.add_workers(2, flags=("--memory", "4GB"))
    for name in ("job", "greedy"):
        fleet.client.wait(name, "Running")
    assert free_slots(fleet) == [0, 0]


def test_stop_finish_and_failure_release_capacity_and_disturb_no_other(fleet, workspace):
    fleet.add_workers(2, 2)
    fleet.submit(parallelism=2)
    assert free_slots(fleet) == [1, 1]
    workspace.write("bad/a.json", "broken\n")
    for name, path, end in (("good", "in", "Finished"), ("bad", "bad", "Failed")):
        query = copy_job(path=path).replace("path = 'out'", "path = 'other'")
        fleet.submit(query, name, parallelism=2, wait=False)
        fleet.client.wait(name, end)
        assert free_slots(fleet) == [1, 1]
    assert fleet.await_checkpoint()["restarts"] == 0
    fleet.client.stop("job")
    assert free_slots(fleet) == [2, 2]


def test_a_rescale_without_capacity_leaves_the_old_layout_running(fleet):
    fleet.add_workers(2)
    fleet.submit()
    assert "stays at 1: it needs 3 more" in fleet.tailrace("rescale", "job", 5, expect=1).stderr
    status = fleet.await_checkpoint()
    assert (status["status"], status["parallelism"], status["restarts"]) == ("Running", 1, 0)
    assert fleet.client.rescale("job", 2)["parallelism"] == 2


def test_a_terminated_worker_hands_over_through_a_checkpoint(fleet, workspace):
    (first,) = fleet.add_workers(1)
    fleet.submit(copy_job(WATCH), checkpoint_interval="1h")
    fleet.await_status(lambda status: status["rows_read"] == 1)
    (second,) = fleet.add_workers(1)
    first.stop()
    assert copied(workspace) == [1]
    assert fleet.client.wait("job")["restarts"] == 0
    assert fleet.member(second)["pipelines"] == ["job"]
    second.stop()
    assert "0 workers" in fleet.client.wait("job", "Scheduling")["waiting_for"]


def test_a_force_restart_and_an_immediate_stop_get_past_a_stuck_checkpoint(fleet, workspace):
    (worker,) = fleet.add_workers(1)
    fleet.submit(checkpoint_interval="1h")
    worker.popen.send_signal(signal.SIGSTOP)
    fleet.client.stop("job", wait=False)
    status = fleet.await_status(lambda status: "to save checkpoint" in status["waiting_for"])
    assert status["status"] == "Stopping"
    assert fleet.client.restart("job", force=True, wait=False)["status"] == "Restarting"
    assert fleet.client.stop("job", immediate=True, wait=False)["status"] == "Stopped"
    worker.popen.send_signal(signal.SIGCONT)
    fleet.client.start("job")
    workspace.append_rows("in/a.json", events("a@11"))
    fleet.await_status(lambda status: status["rows_read"] == 2)
    fleet.client.stop("job")
    assert counted(workspace) == [(0, 1)]


def test_failures_past_max_restarts_end_in_failed(fleet):
    fleet.add_workers(1, 1)
    fleet.submit(max_restarts=1)
    fleet.signal_a_worker_of("job")
    fleet.await_status(lambda status: (status["restarts"], status["status"]) == (1, "Running"))
    fleet.signal_a_worker_of("job")
    with pytest.raises(TailraceError, match="Lost worker"):
        fleet.client.wait("job", "Stopped")
    assert len(fleet.client.status("job")["errors"]) == 2


def test_a_worker_finds_the_server_by_its_url_and_needs_the_token(fleet):
    worker = fleet.spawn("worker", "--slots", 3)
    assert wait_until(lambda: fleet.member(worker), pause=0.1)["slots"] == 3
    fleet.environment["TAILRACE_TOKEN"] = "wrong"
    address = f"127.0.0.1:{fleet.grpc_port}"
    refused = fleet.tailrace("worker", "--controller", address, expect=1).stderr
    assert "token" in refused and "is attached" not in refused
    assert "is attached" in worker.stderr


def test_a_stopping_server_answers_waiting_requests_and_lets_its_workers_go(fleet):
    (worker,) = fleet.add_workers(1)
    fleet.submit(checkpoint_interval="1h")
    worker.popen.send_signal(signal.SIGSTOP)
    deleting = fleet.spawn("delete", "job")
    fleet.await_status(lambda status: status["status"] == "Stopping")
    fleet.server.popen.terminate()
    assert "The server is stopping" in deleting.finish(1).stderr
    worker.popen.send_signal(signal.SIGCONT)
    fleet.server.finish()
