import os

import psutil
import pytest

from support.events import copied, copy_job, events
from support.workspace import TAILRACE, is_alive, wait_until
from tailrace import TailraceError

COPY = copy_job("watch = 'true'")


def statuses(cluster):
    return {each["name"]: each["status"] for each in cluster.client.list()}


def test_a_restarted_server_resumes_only_what_was_running(cluster, workspace, database_url):
    workspace.write_rows("in/a.json", events("a@1"))
    elsewhere = copy_job().replace("path = 'out'", "path = 'other'")
    cluster.serve("--scheduler", "embedded", "--database", database_url)
    cluster.submit(COPY)
    cluster.submit(elsewhere.replace("'json')", "'json', watch = 'true')", 1), "stopped")
    cluster.submit(elsewhere, "finished")
    with pytest.raises(TailraceError, match="absent"):
        cluster.submit(copy_job(path="absent"), "failed")
    cluster.client.wait("finished", "Finished")
    follower = cluster.spawn("logs", "job", "--follow")
    follower.wait_until(lambda: "Running" in follower.stdout)
    cluster.client.stop("stopped", wait=False)
    cluster.kill_server()

    workspace.append_rows("in/a.json", [{"ts": "2024-01-02", "v": 2}])
    cluster.serve()
    expected = {"job": "Running", "stopped": "Stopped", "finished": "Finished", "failed": "Failed"}
    wait_until(lambda: statuses(cluster) == expected and copied(workspace) == [1, 2], pause=0.1)
    assert 2 not in [row["v"] for row in workspace.output("other")]
    assert "absent" in cluster.client.status("failed")["errors"][0]["message"]
    follower.wait_until(lambda: follower.stdout.count("Running") == 2)

    if database_url.startswith("sqlite"):
        ports = ("--port", 0, "--grpc-port", 0)
        second = cluster.tailrace("serve", *ports, "--database", database_url, expect=1)
        assert "Another server" in second.stderr and "PostgreSQL" in second.stderr
        assert statuses(cluster) == expected


def test_a_terminated_server_checkpoints_and_no_worker_outlives_it(cluster, workspace):
    workspace.write_rows("in/a.json", events("a@1"))
    cluster.serve("--scheduler", "process")
    for end in (lambda: cluster.server.stop(), cluster.kill_server):
        if not cluster.client.list():
            cluster.submit(COPY, checkpoint_interval="1h", parallelism=2)
        cluster.await_status(lambda s: (s["status"], s["rows_read"]) == ("Running", 1))
        workers = [psutil.Process(worker["pid"]) for worker in cluster.client.workers()]
        assert workers
        end()
        wait_until(lambda workers=workers: not any(map(is_alive, workers)), "workers to exit")
        assert copied(workspace) == [1]
        assert cluster.json("status", "job", "--state-dir", ".tailrace")["rows_written"] == 1
        cluster.serve()


def test_a_pipeline_outlasts_an_outage_of_the_database(cluster, workspace, postgres):
    workspace.write_rows("in/a.json", events("a@1"))
    url = postgres.new_database().replace("tailrace@", "tailrace:hunter2@")
    cluster.serve("--scheduler", "embedded", "--database", url)
    cluster.submit(COPY)
    postgres.stop()
    try:
        workspace.append_rows("in/a.json", events("a@2"))
        status = cluster.await_status(lambda status: status["error"])
        assert "metadata database" in status["error"]
        assert cluster.http.get("/pipelines/job/checkpoints").status_code == 503
    finally:
        postgres.start()
    wait_until(lambda: copied(workspace) == [1, 1], "the rows")
    assert "hunter2" not in str(status) + cluster.server.stderr + cluster.server.stdout


def test_a_server_whose_output_is_closed_still_takes_its_last_checkpoint(cluster, workspace):
    workspace.write_rows("in/a.json", events("a@1"))
    serve = ("serve", "--scheduler", "embedded", "--port", cluster.port, "--grpc-port", 0)
    piped = ("bash", "-c", 'exec "$0" "$@" > >(head -n 1)', TAILRACE, *serve)
    cluster.server = server = workspace.spawn(*piped, env=os.environ | cluster.environment)
    server.wait_until(lambda: server.stdout and not server.workers(), "head to exit")
    cluster.submit(COPY, checkpoint_interval="1h")
    cluster.await_status(lambda status: status["rows_read"] == 1)
    server.stop()
    assert copied(workspace) == [1]
