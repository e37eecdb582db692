"""Controllers on one database, with one fleet between them."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.events import sink, source
from support.processes.cluster import TOKEN
from support.processes.controllers import LEASE_SECONDS
from support.workspace import wait_until
from tailrace import Client

SLOWLY = "watch = 'true', rate_limit = '20'"


def job(name, options=SLOWLY):
    """It shuffles, and writes each value once."""
    return source(options) + sink(name) + f"INSERT INTO {name} SELECT DISTINCT v FROM events;"


def drop(workspace, number):
    rows = [{"ts": "2024-01-01", "v": number * 20 + v} for v in range(20)]
    workspace.write_rows(f"in/{number}.json", rows)


def values(workspace, name):
    return sorted(row["v"] for row in workspace.output(name))


def await_free_slots(counts, *servers):
    def are_free(server):
        # Or the answer would include the workers of its peers.
        own = server.http.get("/workers", headers={"Tailrace-Relayed": "true"}).json()["items"]
        return [worker["free_slots"] for worker in own] == counts

    wait_until(lambda: all(map(are_free, servers)), pause=0.05)


def test_a_full_fleet_outlasts_one_controller_killed_and_one_frozen(controllers, workspace):
    drop(workspace, 0)
    (a,) = controllers.start("a", scheduler="fleet")
    workers = [a.spawn("worker", "--slots", 3) for _ in range(2)]
    await_free_slots([3, 3], a)
    b, c = controllers.start("b", "c", scheduler="fleet")
    await_free_slots([3, 3], b, c)
    owners = {"one": "a", "two": "b", "three": "c"}
    for name in owners:
        c.submit(job(name), name, parallelism=2)
    assert controllers.owners(c) == owners
    await_free_slots([0, 0], a, b, c)
    wait_until(lambda: all(values(workspace, name) for name in owners))

    with Client([a.url, b.url, c.url], TOKEN, timeout=60) as client:
        drop(workspace, 1)
        a.server.signal_group(signal.SIGSTOP)
        b.kill_server()
        lost_at = time.monotonic()
        assert client.cluster()["controller"] == "c"
        for name in ("one", "two"):
            c.await_status(lambda s: (s["controller"], s["status"]) == ("c", "Running"), name)
        assert time.monotonic() - lost_at < LEASE_SECONDS + 5
        for worker in workers:
            worker.wait_until(lambda w=worker: f"silent for {LEASE_SECONDS} s" in w.stderr)

        a.server.signal_group(signal.SIGCONT)
        drop(workspace, 2)
        await_free_slots([0, 0], a, c)
        for name in owners:
            wait_until(lambda name=name: len(values(workspace, name)) >= 60, name)
            assert client.stop(name)["restarts"] == 0
            assert values(workspace, name) == list(range(60))
    await_free_slots([3, 3], a, c)


@pytest.mark.soak
def test_controllers_that_race_for_the_whole_fleet_each_get_their_turn(controllers, workspace):
    drop(workspace, 0)
    servers = controllers.start("a", "b", "c", scheduler="fleet")
    addresses = ",".join(f"127.0.0.1:{each.grpc_port}" for each in servers)
    for _ in range(3):
        servers[0].spawn("worker", "--controller", addresses, "--slots", 1)
    await_free_slots([1, 1, 1], *servers)
    names = [f"job{n}" for n in range(12)]

    def run(name):
        server = servers[names.index(name) % 3]
        server.submit(job(name, ""), name, parallelism=2 + len(name) % 2, wait=False)
        return server.client.wait(name, "Finished")

    with ThreadPoolExecutor(len(names)) as pool:
        ended = list(pool.map(run, names))
    assert {status["restarts"] for status in ended} == {0}
    assert len({status["controller"] for status in ended}) > 1
    assert all(values(workspace, name) == list(range(20)) for name in names)
    await_free_slots([1, 1, 1], *servers)


@pytest.mark.soak
def test_a_worker_finds_a_newcomer_after_the_server_that_it_was_given_dies(controllers):
    a, b = controllers.start("a", "b", scheduler="fleet")
    worker = a.spawn("worker", "--slots", 1)
    await_free_slots([1], a, b)
    a.kill_server()
    (c,) = controllers.start("c", scheduler="fleet")
    await_free_slots([1], c)
    worker.stop()


@pytest.mark.soak
@pytest.mark.parametrize("command", ["stop", "delete"])
def test_a_command_outlasts_the_controller_that_it_waits_on(controllers, workspace, command):
    drop(workspace, 0)
    a, b = controllers.start("a", "b", scheduler="fleet")
    worker = a.spawn("worker", "--slots", 1)
    await_free_slots([1], a, b)
    assert a.submit(job("job"))["controller"] == "a"
    wait_until(lambda: len(values(workspace, "job")) == 20)
    worker.popen.send_signal(signal.SIGSTOP)
    waiting = a.spawn(command, "job", "--url", f"{a.url},{b.url}")
    a.await_status(lambda status: status["status"] == "Stopping")
    a.kill_server()
    worker.popen.send_signal(signal.SIGCONT)
    waiting.finish()
    left = [each["status"] for each in b.client.list()]
    assert left == {"stop": ["Stopped"], "delete": []}[command]
    assert values(workspace, "job") == list(range(20))
