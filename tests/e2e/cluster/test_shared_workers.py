"""Servers with a database each, which know of each other only through their workers."""

import contextlib
import signal

import pytest

from support.events import copy_job, events
from support.processes.cluster import Cluster
from support.workspace import wait_until


@pytest.fixture
def servers(cluster, workspace):
    workspace.write_rows("in/a.json", events("a@1"))
    with contextlib.closing(Cluster(workspace)) as other:
        cluster.serve("--scheduler", "fleet")
        other.serve("--scheduler", "fleet", "--state-dir", "other")
        yield cluster, other


def submit(server, name, **options):
    query = copy_job("watch = 'true'").replace("path = 'out'", f"path = '{name}'")
    return server.submit(query, name, **options)


def await_free_slots(count, *servers):
    for server in servers:
        wait_until(lambda s=server: [w["free_slots"] for w in s.client.workers()] == [count])


@pytest.mark.soak
def test_servers_share_a_worker_and_one_that_dies_takes_only_its_own_work(servers, workspace):
    first, second = servers
    alias = f"localhost:{first.grpc_port}"
    both = f"127.0.0.1:{first.grpc_port},127.0.0.1:{second.grpc_port}"
    worker = first.spawn("worker", "--controller", both, "--controller", alias, "--slots", 3)
    await_free_slots(3, first, second)
    submit(first, "doomed", parallelism=2)
    submit(second, "steady")
    await_free_slots(0, first, second)
    submit(second, "late", parallelism=2, wait=False)
    second.await_status(lambda status: "2 more free slots" in status["waiting_for"], "late")

    first.kill_server()
    second.client.wait("late", "Running")
    first.serve()
    first.await_status(lambda status: "0 free on 1 worker" in status["waiting_for"], "doomed")
    second.client.stop("late")
    first.client.wait("doomed", "Running")
    assert second.await_checkpoint("steady")["restarts"] == 0
    assert first.await_checkpoint("doomed")["restarts"] == 0

    assert "It is the controller at" in worker.stop().stderr
    for name in ("doomed", "steady", "late"):
        assert workspace.output(name) == [{"v": 1}]


@pytest.mark.soak
def test_a_worker_asks_each_url_and_no_frozen_server_holds_it_up(servers):
    first, second = servers
    first.server.popen.send_signal(signal.SIGSTOP)
    first.environment["TAILRACE_URL"] = f"{first.url},{second.url}"
    worker = first.spawn("worker", "--slots", 1)
    await_free_slots(1, second)
    submit(second, "job")
    assert [each["name"] for each in first.json("list")] == ["job"]
    first.server.popen.send_signal(signal.SIGCONT)
    await_free_slots(0, first)
    worker.stop()


@pytest.mark.soak
def test_a_worker_that_one_server_refuses_serves_the_other(servers):
    first, second = servers
    first.server.stop()
    first.serve("--scheduler", "process")
    both = f"127.0.0.1:{first.grpc_port},127.0.0.1:{second.grpc_port}"
    worker = first.spawn("worker", "--controller", both)
    worker.wait_until(lambda: "refused this worker" in worker.stderr)
    assert submit(second, "job")["status"] == "Running"
    worker.stop()
