import json
import os
import signal
import socket

import psycopg
import pytest

from support.connectors.web import post
from support.processes.replicas import COPY, HOLD, Senders, free_ports, ids, script, turns, versions
from support.servers import is_listening
from support.workspace import wait_until
from tailrace.dataflow.errors import ConflictError, NotFoundError, TailraceError, UsageError

SECOND = COPY.replace("1 AS", "2 AS")
SLOWLY = ", rate_limit = '1'"


@pytest.fixture
def served(cluster):
    cluster.serve("--scheduler", "embedded")
    return cluster


def test_no_acknowledged_event_is_lost_in_a_rolling_update(served, workspace):
    port, client = free_ports(3), served.client
    workspace.write("job.sql", script(port))
    told = served.tailrace("submit", "job.sql", "--replicas", 3, "--checkpoint-interval", "200ms")
    assert f"job@2 is Running, at http://127.0.0.1:{port + 2}" in told.stdout
    with Senders(range(port, port + 3)) as senders:
        senders.await_more()
        assert client.update("job", script(port, SECOND), dry_run=True)["version"] == 1
        updated = client.update("job", script(port, SECOND), base_folder=str(workspace.folder))
        assert (updated["status"], versions(updated)) == ("Running", [2, 2, 2])
        senders.await_more()
        assert turns(client) == [0, 1, 2]
        status = client.stop("job", drain=True)
    senders.check(ids(workspace))
    assert {row["mark"] for row in workspace.output()} == {1, 2}
    assert (status["status"], status["rows_written"]) == ("Stopped", len(ids(workspace)))
    assert [(each["name"], each["status"]) for each in client.list()] == [("job", "Stopped")]
    assert [each["origin"] for each in client.versions("job")] == ["submit", "update"]
    assert [each["pinned"] for each in client.checkpoints("job@1")].count(True) == 1
    client.delete("job")
    assert client.list() == []
    wait_until(lambda: not list((workspace / ".tailrace/checkpoints").iterdir()))


def test_scaling_down_drains_a_replica_that_is_far_behind(served, workspace):
    port, client = free_ports(2), served.client
    served.submit(script(port, HOLD, SLOWLY + ", bad_data = 'reject'"), replicas=2)
    assert post(port + 1, {"id": "one"}) == 200
    with Senders([port, port + 1]) as senders:
        senders.await_more()
        status = client.update("job", replicas=1)
        assert set(senders.acknowledged[port + 1]) <= set(ids(workspace))
        assert not set(senders.acknowledged[port]) & set(ids(workspace))
        assert [each["name"] for each in status["replicas"]] == ["job@0"]
        assert (status["version"], status["rows_written"]) == (1, len(ids(workspace)))
        assert [reject["reason"] for reject in client.rejects("job")] == ["bad_data"]
        with pytest.raises(NotFoundError):
            client.status("job@1")
        assert len(client.update("job", replicas=2)["replicas"]) == 2
        senders.await_more()
        assert senders.unsure[port] == []
        client.delete("job")
    senders.check(ids(workspace))
    assert {row["mark"] for row in workspace.output()} == {1}


def test_a_rollout_goes_on_after_its_controller_is_killed(controllers, workspace):
    a, b = controllers.start("a", "b")
    port = free_ports(3)
    a.submit(script(port), replicas=3)
    with Senders(range(port, port + 3)) as senders:
        senders.await_more()
        first = b.client.status("job")["replicas"][0]["controller"]
        doomed, survivor = (a, b) if first == "a" else (b, a)
        folder = str(workspace.folder)
        doomed.client.update("job", script(port, SECOND), base_folder=folder, wait=False)
        wait_until(lambda: survivor.client.status("job@0")["version"] == 2)
        doomed.kill_server()
        assert 1 in versions(survivor.client.status("job"))
        assert versions(survivor.client.wait("job")) == [2, 2, 2]
        senders.await_more()
        survivor.client.stop("job", drain=True)
    senders.check(ids(workspace))


def test_a_rollout_halts_at_a_replica_that_fails(served, workspace):
    port, client = free_ports(4), served.client
    served.submit(script(port), replicas=2)
    assert post(port, {"id": 0}) == 200
    wait_until(lambda: ids(workspace) == [0])
    workspace.write("blocked", "A file, where the sink needs a folder.")
    blocked, folder = script(port).replace("'out'", "'blocked/out'"), str(workspace.folder)
    with pytest.raises(ConflictError, match=r"copy: .*is a file, not a folder"):
        client.update("job", blocked, base_folder=folder, dry_run=True)
    with (
        socket.create_server(("127.0.0.1", port + 2)),
        pytest.raises(TailraceError, match=r"(?s)job@0: .*halted before job@1"),
    ):
        client.update("job", script(port + 2), base_folder=folder, max_restarts=0)
    status = client.status("job")
    assert (status["status"], versions(status)) == ("Failed", [2, 1])
    assert post(port + 1, {"id": 1}) == 200
    assert versions(client.rollback("job", 1)) == [3, 3]
    assert post(port, {"id": 2}) == 200
    wait_until(lambda: ids(workspace) == [0, 1, 2])

    for refused, error, reason in [
        (lambda: client.update("job", script(port, HOLD)), ConflictError, "loses state"),
        (lambda: client.update("job", script(port + 1)), ConflictError, "while job@1 has it"),
        (lambda: client.update("job", schedule="manual"), UsageError, "cannot have a schedule"),
        (lambda: client.update("job", replicas=65), UsageError, "replicas: .* 64"),
        (lambda: client.rollback("job", 7), NotFoundError, "no version 7"),
        (lambda: client.stop("job@0"), ConflictError, "to its set, job"),
        (lambda: client.delete("job@1", force=True), ConflictError, "update job --replicas"),
        (lambda: client.checkpoints("job"), ConflictError, "Name one, as in job@0"),
        (lambda: served.submit(script(port)), ConflictError, "already a pipeline"),
        (lambda: served.submit(script(port), "job@2"), UsageError, "cannot name a pipeline"),
    ]:
        with pytest.raises(error, match=reason):
            refused()
    assert versions(client.status("job")) == [3, 3]


def test_a_lone_pipeline_reads_all_it_acknowledged_before_a_drain_or_a_delete(served, workspace):
    port, client = free_ports(1), served.client
    served.submit(script(port, HOLD, SLOWLY))
    with pytest.raises(ConflictError, match="was not submitted with --replicas"):
        client.update("job", replicas=2)
    with Senders([port]) as senders:
        senders.await_more()
        client.stop("job", drain=True)
        senders.check(ids(workspace))
        client.delete("job")
        for is_stopped_first in (False, True):
            served.submit(script(port, COPY, SLOWLY))
            senders.await_more()
            if is_stopped_first:
                client.stop("job")
            client.delete("job")
            senders.check(ids(workspace))


@pytest.mark.soak
def test_every_command_works_on_a_set_through_any_controller(controllers, workspace):
    a, b = controllers.start("a", "b")
    port = free_ports(3)
    a.submit(script(port), replicas=2)
    assert sorted(controllers.owners(a).values()) == ["a", "b"]
    with Senders([port, port + 1]) as senders:
        senders.await_more()
        assert [r["parallelism"] for r in b.client.rescale("job", 2)["replicas"]] == [2, 2]
        senders.await_more()
        a.tailrace("restart", "job")
        senders.await_more()
        b.client.restart("job@0")
        senders.await_more()
        assert turns(a.client) == [0, 1, 0, 1, 0]
        assert a.client.state("job@1")["sources"]
        for each in b.json("savepoint", "job")["replicas"]:
            pinned = [c["number"] for c in a.client.checkpoints(each["name"]) if c["pinned"]]
            assert pinned == [each["number"]]
        assert b.client.stop("job")["status"] == "Stopped"
        with pytest.raises(ConflictError, match="Start it as a whole"):
            a.client.restart("job@0")
        stopped = a.client.update("job", checkpoint_interval="300ms", replicas=3)
        assert {(r["status"], r["version"]) for r in stopped["replicas"]} == {("Stopped", 2)}
        assert a.client.list() == b.client.list()
        b.client.start("job")
        assert is_listening(port + 2) and f":{port + 2}" in a.tailrace("status", "job").stdout
        senders.await_more()
        a.client.stop("job", immediate=True)
        assert b.client.update("job", replicas=1)["status"] == "Stopped"
        assert set(senders.acknowledged[port + 1]) <= set(ids(workspace))
        b.tailrace("delete", "job")
    senders.check(ids(workspace))
    assert a.client.list() == [] and controllers.owners(a) == {}


@pytest.mark.soak
def test_a_replica_that_cannot_drain_is_kept_until_it_is_mended_or_given_up(served, workspace):
    port, client, folder = free_ports(3), served.client, str(workspace.folder)
    served.submit(script(port, "SELECT id, 6 / id AS mark FROM events"), replicas=3)
    for index in (1, 2):
        assert post(port + index, {"id": 0}) == 200
        client.wait(f"job@{index}", "Failed")
    with pytest.raises(TailraceError, match=r"job@2: It cannot be drained"):
        client.update("job", replicas=2)
    client.delete("job@2", force=True)
    served.await_status(lambda status: len(status["replicas"]) == 2)
    with pytest.raises(ConflictError, match=r"job@1 was not deleted"):
        client.delete("job")
    client.update("job", script(port), base_folder=folder, wait=False)
    wait_until(lambda: client.list() == [])
    assert ids(workspace) == [0]


@pytest.mark.soak
def test_a_replica_whose_port_is_taken_fails_the_set_and_can_be_removed(served):
    port = free_ports(2)
    with socket.create_server(("127.0.0.1", port + 1)):
        with pytest.raises(TailraceError, match=r"job@1: .*the port is in use"):
            served.submit(script(port), replicas=2)
        assert served.client.update("job", replicas=1)["status"] == "Running"


@pytest.mark.soak
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_restarted_server_finishes_an_update_and_a_scale_down(cluster, workspace, how):
    port, client = free_ports(3), cluster.client
    cluster.serve("--scheduler", "process")
    cluster.submit(script(port), replicas=3)
    with Senders(range(port, port + 3)) as senders:
        senders.await_more()
        folder = str(workspace.folder)
        client.update("job", script(port, SECOND), base_folder=folder, replicas=2, wait=False)
        wait_until(lambda: client.status("job@0")["version"] == 2)
        cluster.server.signal_group(how)
        cluster.server.popen.wait(60)
        cluster.serve()
        assert versions(client.wait("job")) == [2, 2]
        status = client.stop("job", drain=True)
    senders.check(ids(workspace))
    recorded = workspace.tailrace("status", "job", "--json", "--state-dir", ".tailrace").stdout
    assert json.loads(recorded)["replicas"] == status["replicas"]


@pytest.mark.soak
def test_a_failed_pipeline_with_unread_events_is_deleted_only_by_force(served):
    port = free_ports(1)
    served.submit(script(port, "SELECT id, 6 / id AS mark FROM events"))
    wait_until(lambda: post(port, [{"id": 0}, {"id": 1}]) == 200)
    served.client.wait("job", "Failed")
    with pytest.raises(ConflictError, match="yet to process 2 of the events"):
        served.client.delete("job")
    served.client.delete("job", force=True)
    assert served.client.list() == []


@pytest.mark.soak
def test_replicas_share_a_database_table(served, postgres):
    port, url = free_ports(3), postgres.new_database()
    sink = f"connector = 'sql', url = '{url}', table = 'copy'"
    query = script(port).replace("connector = 'filesystem', path = 'out', format = 'json'", sink)
    served.submit(query, replicas=3)
    with Senders(range(port, port + 3)) as senders:
        senders.await_more()
        served.client.update("job", replicas=2, parallelism=2)
        senders.await_more(port, port + 1)
        served.client.delete("job")
    with psycopg.connect(url) as database:
        senders.check([row[0] for row in database.execute("SELECT id FROM copy")])


@pytest.mark.soak
def test_a_rescale_with_no_room_halts_and_can_be_taken_back(cluster):
    cluster.serve("--scheduler", "fleet")
    cluster.add_workers(3)
    cluster.submit(script(free_ports(2)), replicas=2)
    with pytest.raises(TailraceError, match="job@1: Could not rescale to 2"):
        cluster.client.rescale("job", 2)
    halted = cluster.client.status("job")["replicas"]
    assert [(each["status"], each["parallelism"]) for each in halted] == [
        ("Running", 2),
        ("Running", 1),
    ]
    assert [each["parallelism"] for each in cluster.client.rescale("job", 1)["replicas"]] == [1, 1]


@pytest.mark.soak
def test_a_frozen_controller_that_wakes_undoes_nothing(controllers, workspace):
    a, b = controllers.start("a", "b", scheduler="process")
    port, folder = free_ports(3), str(workspace.folder)
    a.submit(script(port), replicas=3)
    with Senders(range(port, port + 3)) as senders:
        senders.await_more()
        a.client.update("job", script(port, SECOND), base_folder=folder, wait=False)
        os.kill(a.server.popen.pid, signal.SIGSTOP)
        assert versions(b.client.wait("job")) == [2, 2, 2]
        assert versions(b.client.update("job", replicas=2, max_restarts=5)) == [3, 3]
        os.kill(a.server.popen.pid, signal.SIGCONT)
        senders.await_more(port, port + 1)
        assert versions(a.client.stop("job", drain=True)) == [3, 3]
    senders.check(ids(workspace))
    assert sorted(controllers.owners(a)) == ["job@0", "job@1"]
