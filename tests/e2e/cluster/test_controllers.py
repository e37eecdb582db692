import os
import signal
import time

import pytest

from support.events import copy_job
from support.processes.controllers import LEASE_SECONDS
from support.workspace import wait_until


def job(name, options="watch = 'true'"):
    return copy_job(options).replace("path = 'out'", f"path = 'out-{name}'")


def values(workspace, name):
    return sorted(row["v"] for row in workspace.output(f"out-{name}"))


def drop(workspace, number, count=20):
    rows = [{"ts": "2024-01-01", "v": number * count + v} for v in range(count)]
    workspace.write_rows(f"in/{number}.json", rows)


def test_of_three_controllers_one_is_killed_and_one_frozen(controllers, workspace):
    drop(workspace, 0)
    a, b, c = controllers.start("a", "b", "c")
    slowly = "watch = 'true', rate_limit = '10'"
    for name in ("one", "two", "three"):
        c.submit(job(name, slowly), name)
    c.submit(job("nightly", slowly), "nightly", schedule="every:1h")
    c.submit(job("idle"), "idle", schedule="manual")
    owners = {"one": "a", "two": "b", "three": "c", "nightly": "a", "idle": "b"}
    assert controllers.owners(b) == owners
    wait_until(lambda: all(values(workspace, name) for name in ("one", "two", "nightly")))

    a.server.signal_group(signal.SIGSTOP)
    b.kill_server()
    lost_at = time.monotonic()
    drop(workspace, 1)
    silent = c.client.status("two")
    assert silent["status"] == "Recovering" and "controller b" in silent["waiting_for"]
    assert c.client.trigger("idle")["id"] == 1  # It waits for the takeover.
    for name in ("one", "two"):
        c.await_status(lambda s: (s["controller"], s["status"]) == ("c", "Running"), name)
    assert time.monotonic() - lost_at < LEASE_SECONDS + 5

    a.server.signal_group(signal.SIGCONT)
    drop(workspace, 2)
    assert a.client.status("one")["controller"] == "c"
    for name in ("nightly", "idle"):
        a.client.trigger(name, wait=True)
    for name in owners:
        wait_until(lambda name=name: len(values(workspace, name)) >= 60, name)
        a.client.stop(name)
        assert values(workspace, name) == list(range(60))
    assert set(controllers.owners(a).values()) == {"c"}
    assert a.client.list() == c.client.list() and a.client.workers() == []
    assert [line["message"] for line in a.client.logs("three")].count("Running") == 1
    runs = a.client.runs("nightly")
    assert [run["id"] for run in runs] == list(range(1, len(runs) + 1))
    assert sum(run["rows_read"] for run in runs) == 60
    rows = [line.split() for line in a.tailrace("cluster").stdout.splitlines()[1:]]
    assert [(row[0], row[2]) for row in rows] == [("a", "yes"), ("b", "no"), ("c", "yes")]


def test_a_joiner_takes_waiting_pipelines_once_and_a_restart_moves_nothing(controllers, workspace):
    drop(workspace, 0)
    (a,) = controllers.start("a", cooling="3s", lease_seconds=60)
    a.submit(job("running"), "running")
    a.submit(job("stopped"), "stopped", schedule="manual")
    a.client.stop("stopped")
    for name in ("w1", "w2", "w3"):
        a.submit(job(name), name, schedule="manual")
    a.client.trigger("w3", wait=True)

    (b,) = controllers.start("b", cooling="3s", lease_seconds=60)
    assert set(controllers.owners(a).values()) == {"a"}
    owners = {"running": "a", "stopped": "a", "w1": "a", "w2": "b", "w3": "b"}
    wait_until(lambda: controllers.owners(a) == owners, pause=0.1)
    drop(workspace, 1)
    assert a.client.trigger("w3", wait=True)["rows_read"] == 20
    assert values(workspace, "w3") == list(range(40))

    a.client.delete("w2")
    a.client.delete("w3")
    assert b.client.start("stopped")["status"] == "Waiting"
    a.kill_server()
    controllers.start("a", cooling="3s", lease_seconds=60)
    assert b.client.wait("running")["controller"] == "a"
    assert controllers.owners(b) == {"running": "a", "stopped": "a", "w1": "a"}


@pytest.mark.soak
def test_an_outage_of_the_database_moves_nothing(controllers, workspace, postgres):
    drop(workspace, 0)
    a, b = controllers.start("a", "b")
    for name in ("one", "two"):
        a.submit(job(name), name)
    postgres.stop()
    try:
        lapsed_at = time.monotonic() + LEASE_SECONDS + 1
        wait_until(lambda: a.client.status("one")["error"] and time.monotonic() > lapsed_at)
    finally:
        postgres.start()
    drop(workspace, 1)
    wait_until(lambda: all(values(workspace, name) == list(range(40)) for name in ("one", "two")))
    assert controllers.owners(b) == {"one": "a", "two": "b"}


def test_a_twin_or_a_controller_without_the_checkpoints_may_not_join(controllers, workspace):
    (a,) = controllers.start("a")
    serve = ("serve", "--port", 0, "--grpc-port", 0, "--database", controllers.database_url)
    quick = ("--heartbeat", "500ms", "--lease", "2s")
    twin = a.spawn(*serve, *quick, "--controller-id", "a")
    assert "another --controller-id" in twin.finish(1).stderr
    os.rename(workspace / "state-a", workspace / "on-another-machine")
    assert "--checkpoint-url" in a.tailrace(*serve, expect=1).stderr
    assert [each["id"] for each in a.client.cluster()["controllers"]] == ["a"]
