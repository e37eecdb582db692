import signal
import threading
import time

import pytest

from support.soak import in_soak
from support.workflows import (
    DIAMOND,
    await_exactly,
    calls,
    consuming,
    publish,
    start_consumer,
    stored_rows,
    workflow_job,
)
from support.workspace import wait_until

OPTIONS = "lease_timeout = '2s', max_attempts = 20, max_parallel = 20"
STAGES = ("account", "billing", "profile", "welcome")
FOLLOWED = {"account": [], "billing": ["account"], "welcome": ["account", "billing", "profile"]}


def await_more_calls(workspace):
    before = len(calls(workspace))
    wait_until(lambda: len(calls(workspace)) > before + 10, "more calls", pause=0.05)


@pytest.mark.parametrize("database_url", [in_soak("sqlite"), "postgresql"], indirect=True)
def test_each_event_completes_once_through_every_kind_of_failure(cluster, workspace, database_url):
    first = start_consumer(workspace, cluster.environment, "account", seconds=600)
    publish(workspace, range(60))
    cluster.serve("--scheduler", "process", "--database", database_url)
    cluster.submit(workflow_job(options=OPTIONS))
    first.wait_until(lambda: calls(workspace), "a task that it will never finish")
    second = start_consumer(workspace, cluster.environment, *STAGES, "audit", seconds=0.05)
    faults = [
        first.kill,
        lambda: cluster.signal_a_worker_of("job"),
        lambda: cluster.client.rescale("job", 2),
        lambda: (cluster.kill_server(), cluster.serve(), cluster.client.wait("job")),
        lambda: cluster.client.update(
            "job",
            workflow_job(f"{DIAMOND}, audit AFTER billing", OPTIONS),
            base_folder=str(workspace.folder),
        ),
    ]
    for number, fault in enumerate(faults, 1):
        publish(workspace, range(60 * number, 60 * number + 60))
        await_more_calls(workspace)
        fault()
    publish(workspace, range(360, 365))

    rows = await_exactly(workspace, range(365))
    for _, outputs in rows:
        assert {stage: sorted(outputs[stage]["saw"]) for stage in FOLLOWED} == FOLLOWED
    is_audited = ["audit" in outputs for _, outputs in rows]
    assert not all(is_audited) and all(is_audited[358:])
    assert any(call["attempt"] > 1 for call in calls(workspace))
    wait_until(lambda: not stored_rows(database_url), "the instances to be deleted")
    assert "no stage 'audit'" in second.stop().stderr


@pytest.mark.soak
@pytest.mark.parametrize("outage", ["killed", "frozen"])
def test_an_outage_longer_than_a_lease_costs_no_attempt(cluster, workspace, outage):
    started, may_end, client = [], threading.Event(), cluster.client
    client.stage("onboard", "a")(lambda task: started.append(task.attempt) or may_end.wait(60))
    publish(workspace, range(3))
    cluster.serve("--scheduler", "embedded")
    with consuming(client):
        cluster.submit(workflow_job("a", "lease_timeout = '1s', max_attempts = 1"))
        wait_until(lambda: len(started) == 3)
        cluster.server.signal_group(signal.SIGKILL if outage == "killed" else signal.SIGSTOP)
        may_end.set()
        time.sleep(1.5 if outage == "killed" else 7)
        if outage == "killed":
            cluster.serve()
        cluster.server.signal_group(signal.SIGCONT)
        wait_until(lambda: len(workspace.output()) == 3, "the rows")
    assert started == [1, 1, 1]


@pytest.mark.soak
@pytest.mark.parametrize("keys", ["PARTITION BY type", ""])
def test_sources_pause_when_another_worker_fills_the_backlog(cluster, workspace, keys):
    cluster.serve("--scheduler", "fleet")
    cluster.add_workers(1, 1)
    for name in "ab":  # One for each worker.
        workspace.write_rows(f"in/{name}.json", [{"type": "a", "n": n} for n in range(20_000)])
    job = workflow_job("a", "max_backlog = 100", "", "rate_limit = 500")
    hot = f"SELECT * FROM events QUALIFY row_number() OVER ({keys}) < 99999"
    job = job.replace(
        "CREATE WORKFLOW onboard ON events",
        f"CREATE VIEW hot AS {hot}; CREATE WORKFLOW onboard ON hot",
    )
    cluster.submit(job, parallelism=2, checkpoint_interval="500ms")
    wait_until(lambda: cluster.client.workflows()[0]["queued"] >= 50)
    counts = []
    while len(counts) < 2 or counts[-1] != counts[-2]:
        counts.append(cluster.await_checkpoint()["rows_read"])
        assert counts[-1] < 5000


@pytest.mark.soak
def test_consumers_carry_on_through_a_killed_and_a_frozen_controller(controllers, workspace):
    publish(workspace, range(200))
    a, b, c = controllers.start("a", "b", "c")
    a.submit(workflow_job(options=OPTIONS))
    for order in ((a, b, c), (b, c, a)):
        urls = {"TAILRACE_URL": ",".join(each.url for each in order)}
        start_consumer(workspace, a.environment | urls, *STAGES, seconds=0.1)
    await_more_calls(workspace)
    a.server.signal_group(signal.SIGSTOP)
    publish(workspace, range(200, 600))
    c.await_status(lambda status: (status["controller"], status["status"]) == ("b", "Running"))
    await_more_calls(workspace)
    b.kill_server()
    a.server.signal_group(signal.SIGCONT)
    await_exactly(workspace, range(600))
    wait_until(lambda: not stored_rows(controllers.database_url), "the instances to be deleted")
