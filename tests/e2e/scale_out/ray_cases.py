"""Only test_ray.py runs these, inside a network namespace."""

import contextlib
import json
import os
import shutil
import signal
import socket
import tempfile

import psutil
import pytest

from support.events import MixedJob, copied, copy_job, events
from support.processes.cluster import Cluster
from support.workspace import is_alive, wait_until

assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run test_ray.py instead."

soak = pytest.mark.soak


@pytest.fixture(scope="module")
def ray():
    import ray

    # Its sockets need a short path.
    with tempfile.TemporaryDirectory() as folder:
        context = ray.init(
            address="local",
            include_dashboard=False,
            _node_ip_address="127.0.0.1",
            _temp_dir=folder,
            num_cpus=3,
            object_store_memory=100 << 20,
            _system_config={"enable_worker_prestart": False},
        )
        os.environ["RAY_ADDRESS"] = context.address_info["gcs_address"]
        yield ray
        ray.shutdown()


@pytest.fixture
def served(ray, cluster, workspace):
    workspace.write_rows("in/a.json", events("a@1"))
    workspace.write("job.sql", copy_job("watch = 'true'"))
    cluster.serve("--scheduler", "ray")
    return cluster


def groups(ray):
    """The number of bundles in each placement group that is left."""
    table = ray.util.placement_group_table().values()
    return sorted(len(group["bundles"]) for group in table if group["state"] != "REMOVED")


def actors(cluster):
    return [psutil.Process(worker["pid"]) for worker in cluster.client.workers()]


def await_nothing_left(ray, processes):
    assert processes
    wait_until(lambda: not groups(ray), "the groups to go", pause=0.1)
    wait_until(lambda: not any(map(is_alive, processes)), "the actors to end", pause=0.1)


def test_a_pipeline_is_exact_through_the_death_of_an_actor(ray, served, workspace):
    job = MixedJob(workspace, seed=1, row_count=3000, rate=1000)
    (workspace / "in/a.json").unlink()
    served.submit(parallelism=2, memory="200MB")
    processes = actors(served)
    assert groups(ray) == [2]
    assert all("TailraceWorker" in process.cmdline()[0] for process in processes)

    served.await_status(lambda _: workspace.output("copies"))
    served.signal_a_worker_of("job")
    assert served.client.wait("job", "Finished")["restarts"] >= 1
    workspace.rejects = lambda: served.client.rejects("job")
    job.check_complete()
    assert "ended: its actor died (" in json.dumps(served.client.logs("job"))
    await_nothing_left(ray, processes)


@soak
def test_a_group_that_does_not_fit_says_so_and_holds_nothing(ray, served):
    other = copy_job("watch = 'true'").replace("'out'", "'other'")
    served.submit(other, "first", parallelism=2)
    served.submit(parallelism=2, wait=False)
    lack = "a placement group of 2 workers with 1 CPU each"
    status = served.await_status(lambda status: lack in status["waiting_for"])
    assert status["status"] == "Scheduling"
    assert served.client.rescale("first", 3)["restarts"] == 0
    served.client.delete("first")
    served.client.wait("job", "Running")
    processes = actors(served)
    served.server.stop()
    await_nothing_left(ray, processes)


@soak
def test_a_full_cluster_replaces_an_actor_and_shrinks_a_pipeline(ray, served, workspace):
    served.submit(parallelism=3)
    served.signal_a_worker_of("job")
    served.await_status(lambda status: status["restarts"] and status["status"] == "Running")
    assert groups(ray) == [3]
    served.client.rescale("job", 1)
    wait_until(lambda: groups(ray) == [1])
    processes = actors(served)
    served.client.stop("job")
    await_nothing_left(ray, processes)
    assert copied(workspace) == [1]


@soak
def test_a_killed_controller_leaves_nothing(ray, served):
    served.submit()
    served.submit(name="pending", parallelism=4, wait=False)
    wait_until(lambda: groups(ray) == [1, 4])
    processes = actors(served)
    processes[0].send_signal(signal.SIGSTOP)  # It cannot end by itself.
    served.kill_server()
    await_nothing_left(ray, processes)


@soak
def test_the_next_controller_takes_the_room_that_a_frozen_one_holds(ray, served, workspace):
    served.submit(parallelism=2)
    served.await_checkpoint()
    bystander = ray.util.placement_group([{"CPU": 1}], name="tailrace/another/0/1")
    processes = actors(served)
    served.server.popen.send_signal(signal.SIGSTOP)
    # A copy of the database stands in for the lease that would pass to the second controller.
    shutil.copytree(workspace / ".tailrace", workspace / "copy")
    with contextlib.closing(Cluster(workspace)) as second:
        second.serve("--scheduler", "ray", "--state-dir", "copy")
        second.client.wait("job", "Running")
    assert groups(ray) == [1, 2]
    assert not any(map(is_alive, processes))
    ray.util.remove_placement_group(bystander)


@soak
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--ray-address", "local"), "HOST:PORT of a running cluster"),
        (("--ray-address", "nonsense"), "Cannot join the Ray cluster at nonsense"),
        (("--host", "0.0.0.0", "--insecure", "--advertise", "a"), "cannot reach the state folder"),
        (("--ray-address", "127.0.0.1:1"), "Cannot join the Ray cluster at 127.0.0.1:1"),
        (("--advertise", "a"), "could not reach a server on 127.0.0.1"),
    ],
)
def test_a_server_that_could_start_no_actor_is_refused(cluster, flags, message):
    assert message in cluster.tailrace("serve", "--scheduler", "ray", *flags, expect=2).stderr
