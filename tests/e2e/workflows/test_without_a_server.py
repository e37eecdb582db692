import json
import os
import socket
import sys

import pytest

from support.workflows import (
    await_exactly,
    calls,
    completed,
    publish,
    start_consumer,
    stored_rows,
    workflow_job,
)
from support.workspace import free_port, wait_until
from tailrace import Client
from tailrace.dataflow.errors import RetryableError
from tailrace.dataflow.network.tokens import server_token

BOUNDED = "watch = 'false'"


def test_a_run_finishes_with_its_instances_and_resumes_those_in_flight(cluster, workspace):
    publish(workspace, range(20))
    workspace.write("job.sql", workflow_job("a, b AFTER a", source=BOUNDED))
    start_consumer(workspace, cluster.environment, "a")
    run = cluster.spawn("run", "job.sql")
    wait_until(lambda: len(calls(workspace)) == 20)
    wait_until(lambda: "stage b" in cluster.client.workflows()[0]["waiting_for"])
    assert "belongs to `tailrace run`" in cluster.tailrace("list", expect=1).stderr
    run.kill()
    assert len(cluster.json("workflow", "instances", "onboard", "--state-dir", ".tailrace")) == 20
    assert "20 instances" in cluster.tailrace("run", "job.sql", "--fresh", expect=1).stderr

    start_consumer(workspace, cluster.environment, "b")
    assert "Finished" in cluster.tailrace("run", "job.sql").stderr
    await_exactly(workspace, range(20))
    assert stored_rows(workspace / ".tailrace/metadata.db") == 0


@pytest.mark.soak
def test_a_finished_run_goes_on_with_new_input(cluster, workspace):
    workspace.write("job.sql", workflow_job("a", source=BOUNDED))
    start_consumer(workspace, cluster.environment, "a")
    for parallelism, numbers in ((1, range(20)), (3, range(20, 25))):
        publish(workspace, numbers)
        cluster.tailrace("run", "job.sql", "--parallelism", parallelism)
        await_exactly(workspace, range(numbers.stop))
    assert stored_rows(workspace / ".tailrace/metadata.db") == 0


@pytest.mark.soak
def test_overwriting_drops_the_instances_in_flight(cluster, workspace):
    publish(workspace, range(5))
    workspace.write("job.sql", workflow_job("a", source=BOUNDED))
    run = cluster.spawn("run", "job.sql")
    database = workspace / ".tailrace/metadata.db"
    wait_until(lambda: workspace.recorded("latest_checkpoint") and stored_rows(database))
    run.stop()
    start_consumer(workspace, cluster.environment, "a")
    cluster.tailrace("run", "job.sql", "--fresh", "--overwrite")
    assert [n for n, _ in completed(workspace)] == list(range(5))


@pytest.mark.soak
def test_one_workflow_feeds_another_and_a_select_prints_it(cluster, workspace):
    publish(workspace, range(3))
    script = workflow_job(source=BOUNDED).partition("CREATE WORKFLOW")[0]
    script += """
        CREATE WORKFLOW earlier ON events TRIGGERS ('user.*') STAGES (a);
        CREATE WORKFLOW unread ON events STAGES (a);
        CREATE VIEW done AS SELECT 'done' AS type, (outputs->>'a')::INT AS n FROM earlier;
        CREATE WORKFLOW later ON done STAGES (a);
        SELECT count(*) AS instances, sum((outputs->>'a')::INT) AS total FROM later
    """
    program = """
import tailrace
client = tailrace.Client()
for workflow in ("earlier", "unread", "later"):
    client.stage(workflow, "a")(lambda task: task.event["n"] + 10)
client.run_stages()
"""
    workspace.spawn(sys.executable, "-c", program, env=os.environ | cluster.environment)
    assert json.loads(cluster.tailrace("run", "-e", script).stdout) == {"instances": 3, "total": 63}


def test_a_consumer_may_start_before_any_token_exists(workspace, monkeypatch):
    monkeypatch.delenv("TAILRACE_TOKEN", raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(workspace.folder))
    with Client(f"127.0.0.1:{free_port()}") as client:
        with pytest.raises(RetryableError, match="no token"):
            client.workflows()
        server_token()
        with pytest.raises(RetryableError, match="No answer"):
            client.workflows()


@pytest.mark.soak
def test_a_port_in_use_is_refused_with_the_way_out(cluster, workspace):
    publish(workspace, [1])
    workspace.write("job.sql", workflow_job())
    with socket.create_server(("127.0.0.1", cluster.port)):
        assert "--port" in cluster.tailrace("run", "job.sql", expect=1).stderr
