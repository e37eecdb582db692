import signal

import pytest

from support.workflows import (
    DIAMOND,
    await_exactly,
    calls,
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


def test_each_event_completes_once_through_every_kind_of_failure(cluster, workspace, database_url):
    def consumer():
        return start_consumer(workspace, cluster.environment, *STAGES, "audit", seconds=0.05)

    first = consumer()
    publish(workspace, range(60))
    cluster.serve("--scheduler", "process", "--database", database_url)
    cluster.submit(workflow_job(options=OPTIONS))
    second = consumer()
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
    assert "audit" not in rows[0][1] and all("audit" in outputs for _, outputs in rows[358:])
    assert any(call["attempt"] > 1 for call in calls(workspace))
    wait_until(lambda: not stored_rows(database_url), "the instances to be deleted")
    assert "no stage 'audit'" in second.stop().stderr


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
