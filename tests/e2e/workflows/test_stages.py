"""What consumers see, from a real server on each kind of database."""

import asyncio
import contextlib
import datetime
import json
import math
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from support.processes.cluster import TOKEN, Cluster
from support.soak import in_soak
from support.workflows import completed, consuming, publish, stored_rows, workflow_job
from support.workspace import open_workspace, wait_until
from tailrace import Client, ConflictError, NotFoundError, UsageError
from tailrace.controller.store.database import Database
from tailrace.protos import stages_pb2 as pb
from tailrace.protos.stages_pb2_grpc import StagesStub

pytestmark = pytest.mark.xdist_group("stages")


@pytest.fixture(scope="module", params=["sqlite", in_soak("postgresql")])
def server(request, tmp_path_factory):
    with open_workspace(tmp_path_factory.mktemp("stages")) as workspace:
        cluster = Cluster(workspace)
        cluster.database = f"sqlite:///{workspace / 'metadata.db'}"
        if request.param == "postgresql":
            cluster.database = request.getfixturevalue("postgres").new_database()
        cluster.serve("--scheduler", "embedded", "--database", cluster.database)
        yield cluster
        cluster.close()


@pytest.fixture
def shared(server, workspace):
    with server.lent_to(workspace):
        yield server
    assert (stored_rows(server.database), server.client.workflows()) == (0, [])


@pytest.fixture
def client(shared):
    with Client(shared.url, TOKEN) as opened:
        yield opened


class Raw:
    """A consumer in any language."""

    def __init__(self, channel):
        self.stub, self.metadata = StagesStub(channel), [("authorization", f"Bearer {TOKEN}")]

    def poll(self, stage, count=1, wait=30):
        request = pb.PollRequest(workflow="onboard", stage=stage, max_tasks=count, consumer="raw")
        request.wait_seconds = wait
        return list(self.stub.Poll(request, metadata=self.metadata).tasks)

    def report(self, stage, task, **outcome):
        """The reason for a refusal, if any."""
        results = [pb.Result(lease=task.lease, **outcome)]
        request = pb.ReportRequest(workflow="onboard", stage=stage, results=results)
        return self.stub.Report(request, metadata=self.metadata).refused.get(task.lease)


@pytest.fixture
def raw(shared):
    with grpc.insecure_channel(f"127.0.0.1:{shared.grpc_port}") as channel:
        yield Raw(channel)


def await_rows(workspace, count):
    wait_until(lambda: len(workspace.output()) >= count, "the rows")
    return completed(workspace)


def test_triggers_pick_events_by_their_segments(shared, client, workspace):
    kinds = ["a", "a.b", "a.b.c", "a.x.c", "ab", "A.b", "a..c", "a+.b", "", None]
    workspace.write_rows("in/a.json", [{"type": kind, "n": n} for n, kind in enumerate(kinds)])
    expected = {
        "TRIGGERS ('a')": ["a"],
        "TRIGGERS ('a.*')": ["a.b"],
        "TRIGGERS ('a.>', 'a.b')": ["a.b", "a.b.c", "a.x.c"],
        "TRIGGERS ('*.*.c', 'a+.b')": ["a.b.c", "a.x.c", "a+.b"],
        "TRIGGERS ('a', '')": kinds,
        "TRIGGERS ()": kinds,
        "": kinds,
    }
    script = workflow_job().partition("CREATE WORKFLOW")[0]
    for number, clause in enumerate(expected):
        script += f"CREATE WORKFLOW w{number} ON events {clause} STAGES (only);"
    shared.submit(script)
    wait_until(lambda: all(each["started"] for each in client.workflows()))
    for number, matching in enumerate(expected.values()):
        assert [each["event"]["type"] for each in client.instances(f"w{number}")] == matching


def test_stages_follow_their_graph_and_independent_ones_run_together(shared, client, workspace):
    together, seen = threading.Barrier(2, timeout=30), {}

    async def welcome(task):
        await asyncio.sleep(0)
        seen[task.attempt] = (task.event, task.outputs)

    client.stage("onboard", "account")(lambda task: {"id": "é\0\n"})
    for stage in ("billing", "PROFILE"):
        client.stage("Onboard", stage)(lambda task: together.wait() >= 0 and sorted(task.outputs))
    client.stage("onboard", "welcome")(welcome)
    publish(workspace, [7])
    with consuming(client):
        shared.submit(workflow_job())
        rows = await_rows(workspace, 1)
    earlier = {"account": {"id": "é\0\n"}, "billing": ["account"], "profile": ["account"]}
    assert seen == {1: ({"type": "user.created", "n": 7}, earlier)}
    assert rows == [(7, earlier | {"welcome": None})]
    wait_until(lambda: not stored_rows(shared.database))


@pytest.mark.soak
def test_only_the_output_of_a_live_lease_is_accepted(shared, raw, workspace):
    publish(workspace, [1])
    shared.submit(workflow_job("a, b AFTER a", "lease_timeout = '1s'"))
    (first,) = raw.poll("a")
    (second,) = raw.poll("a")
    assert (second.id, first.attempt, second.attempt) == (first.id, 1, 2)
    assert "expired" in raw.report("a", first, output_json='"stale"')
    assert raw.report("a", second, output_json='"kept"') is None
    assert raw.report("a", second, output_json='"repeated"') is None
    (following,) = raw.poll("b")
    assert dict(following.outputs_json) == {"a": '"kept"'}
    assert raw.report("b", following, released=True) is None
    assert raw.poll("b")[0].attempt == 1

    raw.metadata = []
    with pytest.raises(grpc.RpcError) as refused:
        raw.poll("a")
    assert refused.value.code() is grpc.StatusCode.UNAUTHENTICATED


def test_a_bad_output_is_refused_and_counts_as_a_failure(shared, raw, workspace):
    publish(workspace, [1])
    shared.submit(workflow_job("billing", "retry_backoff = '0s', max_attempts = 4"))
    too_long = json.dumps("x" * 2**20)
    for output, reason in [
        ("{", "JSON"),
        ("NaN", "JSON"),
        ('"\\ud800"', "JSON"),
        (too_long, "MiB"),
    ]:
        refusal = raw.report("billing", raw.poll("billing")[0], output_json=output)
        assert reason in refusal and "stage billing" in refusal
    assert shared.client.instances("onboard", "parked")[0]["error"] == refusal


def test_an_odd_function_fails_only_its_attempt(shared, client, workspace):
    async def leave():
        raise SystemExit(1)

    async def answer():
        return {"on": datetime.date(2024, 1, 2)}

    odd = [leave, lambda: (1 / 0 for _ in "x"), object, lambda: math.nan, sys.exit, answer]
    client.stage("onboard", "a")(lambda task: odd[task.attempt - 1]())
    publish(workspace, [1])
    with consuming(client):
        shared.submit(workflow_job("a", "retry_backoff = '0s', max_attempts = 6"))
        assert await_rows(workspace, 1) == [(1, {"a": {"on": "2024-01-02"}})]


def test_every_waiting_consumer_gets_a_share(shared, raw, workspace):
    (workspace / "in").mkdir()
    shared.submit(workflow_job("a, b"))
    with ThreadPoolExecutor(6) as threads:
        polls = [threads.submit(raw.poll, stage) for stage in "aaabbb"]
        wait_until(lambda: shared.client.workflows()[0]["waiting_for"] is None)
        publish(workspace, [1, 2, 3])
        assert len({task.id for poll in polls for task in poll.result()}) == 6


def test_a_poll_that_was_given_up_keeps_no_task(shared, raw, workspace):
    publish(workspace, [1])
    shared.submit(workflow_job("a", "lease_timeout = '1h'"))
    wait_until(lambda: shared.client.instances("onboard"))
    with contextlib.closing(Database(shared.database)) as other, other.transaction() as connection:
        connection.exec_driver_sql("UPDATE workflows SET id = id")
        with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
            raw.stub.Poll(pb.PollRequest(workflow="onboard", stage="a"), 0.5, raw.metadata)
        shared.http.get(f"{shared.url}/healthz")  # By now the server has seen the call end.
    assert [task.attempt for task in raw.poll("a")] == [1]


def test_heartbeats_keep_a_slow_task(shared, client, workspace):
    attempts, may_end = [], threading.Event()
    client.stage("onboard", "a")(lambda task: attempts.append(task.attempt) or may_end.wait(60))
    publish(workspace, [1])
    with consuming(client):
        shared.submit(workflow_job("a", "lease_timeout = '1s'"), checkpoint_interval="250ms")
        wait_until(lambda: attempts)
        for _ in range(3):
            shared.await_checkpoint()
        may_end.set()
        assert await_rows(workspace, 1) == [(1, {"a": True})] and attempts == [1]


def test_a_failing_instance_is_parked_for_a_retry_or_a_cancel(shared, client, workspace):
    is_mended, attempts = threading.Event(), []

    @client.stage("onboard", "a")
    def flaky(task):
        attempts.append((task.event["n"], task.attempt))
        if task.event["n"] < 2 and not is_mended.is_set():
            raise ValueError("the card was declined\0")
        return task.attempt

    publish(workspace, [0, 1, 2])
    options = "max_attempts = 3, retry_backoff = '20ms', max_parallel = 1"
    with consuming(client):
        shared.submit(workflow_job("a", options, source="watch = 'false'"))
        assert await_rows(workspace, 1) == [(2, {"a": 1})]
        status = shared.await_status(lambda status: "parked" in (status["waiting_for"] or ""))
        assert status["status"] == "Running"
        first, second = client.instances("onboard", "parked")
        assert (first["stage"], first["tasks"][0]["attempts"]) == ("a", 3)
        assert "ValueError: the card was declined" in first["error"]

        is_mended.set()
        shared.tailrace("workflow", "retry", "onboard", first["id"])
        client.cancel_instance("onboard", second["id"])
        client.wait("job", "Finished")
    assert completed(workspace) == [(0, {"a": 4}), (2, {"a": 1})] and len(attempts) == 8
    (listed,) = shared.json("workflow", "list")
    assert (listed["started"], listed["completed"], listed["cancelled"]) == (3, 2, 1)
    with pytest.raises(NotFoundError, match="no instance"):
        client.retry_instance("onboard", second["id"])


@pytest.mark.parametrize(("parallelism", "count"), [(1, 450), in_soak(2, 1500)])
def test_a_backlog_pushes_back_while_checkpoints_go_on(
    shared, client, raw, workspace, parallelism, count
):
    publish(workspace, range(count))
    job = workflow_job("a", "max_parallel = 30, max_backlog = 100", source="watch = 'false'")
    if parallelism > 1:  # The sink is then behind a shuffle.
        first = "SELECT * FROM events QUALIFY row_number() OVER (PARTITION BY type, n) = 1"
        job = job.replace("CREATE WORKFLOW", f"CREATE VIEW once AS {first}; CREATE WORKFLOW")
        job = job.replace("ON events", "ON once").replace("'false'", "'false', rate_limit = 4000")
    shared.submit(job, parallelism=parallelism)
    shared.await_status(lambda s: s["waiting_for"] == "a consumer of stage a of workflow onboard")
    for _ in range(3):
        status = shared.await_checkpoint()
    (listed,) = client.workflows()
    assert listed["running"] == 30 and 50 <= listed["queued"] < count * 2 / 3
    assert status["rows_read"] < count * 4 / 3
    held = raw.poll("a", 1000)
    assert len(held) == 30 and raw.poll("a", wait=0) == []
    with pytest.raises(ConflictError, match="not parked"):
        client.retry_instance("onboard", held[0].instance_id)
    for task in held:
        raw.report("a", task, output_json="0")

    client.stage("onboard", "a")(lambda task: 0)
    with consuming(client):
        client.update("job", checkpoint_interval="1h")
        client.wait("job", "Finished")
    assert [n for n, _ in completed(workspace)] == list(range(count))


@pytest.mark.soak
def test_stages_are_added_reordered_and_removed_under_instances(shared, raw, workspace):
    def update(stages, **flags):
        return shared.client.update(
            "job", workflow_job(stages), base_folder=str(workspace.folder), **flags
        )

    def do(stage):
        (task,) = raw.poll(stage)
        assert raw.report(stage, task, output_json=json.dumps(sorted(task.outputs_json))) is None

    publish(workspace, [1])
    shared.submit(workflow_job("a, b AFTER a, c AFTER b"))
    do("a")
    update("a, new AFTER a, c AFTER new, b AFTER c")
    assert raw.poll("b", wait=0) == raw.poll("c", wait=0) == []
    do("new")
    do("c")
    with pytest.raises(ConflictError, match="outputs of stage new"):
        update("a, c AFTER a, b AFTER c")
    shared.client.stop("job")
    assert raw.poll("b", wait=0) == []
    update("a, c AFTER a", allow_state_loss=True)
    shared.client.start("job")
    assert await_rows(workspace, 1) == [(1, {"a": [], "c": ["a", "new"]})]

    publish(workspace, [2])
    raw.poll("a")
    without = (
        workflow_job().partition("CREATE WORKFLOW")[0] + "INSERT INTO out SELECT n FROM events"
    )
    shared.client.update("job", without, base_folder=str(workspace.folder), allow_state_loss=True)
    assert (stored_rows(shared.database), shared.client.workflows()) == (0, [])


def test_a_name_belongs_to_one_pipeline(shared, workspace):
    publish(workspace, [1])
    shared.submit(workflow_job())
    with pytest.raises(ConflictError, match="job has a workflow named ONBOARD"):
        shared.submit(workflow_job().replace("WORKFLOW onboard", "WORKFLOW ONBOARD"), "other")
    with pytest.raises(UsageError, match="cannot have replicas"):
        shared.submit(workflow_job().replace("onboard", "other"), "other", replicas=2)
