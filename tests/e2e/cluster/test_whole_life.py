import contextlib
import os
import signal

import pytest

from support.events import MixedJob
from support.soak import in_soak
from support.workspace import wait_until


@pytest.mark.parametrize("setting", ["fleet on S3", in_soak("processes on PostgreSQL")])
def test_the_sink_holds_the_batch_answer_after_every_command_and_fault(
    cluster, workspace, setting, request, monkeypatch
):
    job, client = MixedJob(workspace, seed=1, row_count=45_000, rate="${rate}"), cluster.client
    if setting == "fleet on S3":
        bucket = request.getfixturevalue("s3_bucket")
        cluster.serve("--scheduler", "fleet", "--checkpoint-url", bucket)
        cluster.add_workers(3, 3, 3)
    else:
        cluster.serve("--database", request.getfixturevalue("postgres").new_database())

    def goes_on(**expected):
        before = len(workspace.output("copies"))
        cluster.await_status(lambda status: status.items() >= expected.items())
        wait_until(lambda: len(workspace.output("copies")) > before, "more output", pause=0.1)
        job.check_nothing_is_wrong_or_doubled()

    cluster.submit(parallelism=2, variables={"rate": "400"}, checkpoint_interval="300ms")
    goes_on(status="Running")
    client.rescale("job", 3)
    goes_on(parallelism=3)
    for force in (False, True):
        client.restart("job", force=force)
        goes_on(status="Running")
    for immediate in (False, True):
        assert client.stop("job", immediate=immediate)["status"] == "Stopped"
        client.start("job")
        goes_on(restarts=0)

    cluster.signal_a_worker_of("job", signal.SIGKILL)
    goes_on(status="Running", restarts=1)

    frozen = cluster.signal_a_worker_of("job", signal.SIGSTOP)
    goes_on(status="Running", restarts=2)
    with contextlib.suppress(ProcessLookupError):
        os.kill(frozen, signal.SIGCONT)
    assert "no heartbeat" in client.status("job")["errors"][-1]["message"]
    goes_on(restarts=2)

    cluster.kill_server()
    cluster.serve()
    goes_on(status="Running", parallelism=3)

    client.update("job", variables={"rate": "1000000"}, parallelism=2)
    client.wait("job", "Finished")
    for name, value in cluster.environment.items():
        monkeypatch.setenv(name, value)
    job.check_complete()
