import contextlib
import json
import signal

import pytest

from support.events import MixedJob, copied, copy_job, events
from support.processes.cluster import TOKEN, Cluster
from support.processes.kube_cluster import Kubernetes
from support.servers.kube_api import KubeApi, kube_command, manifests
from support.workspace import open_workspace, wait_until
from tailrace import TailraceError

pytestmark = pytest.mark.xdist_group("kubernetes")
soak = pytest.mark.soak


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with KubeApi(tmp_path_factory.mktemp("kubernetes")) as opened:
        opened.start()
        yield opened


@pytest.fixture
def kube(api, cluster, workspace, tmp_path_factory):
    workspace.write_rows("in/a.json", events("a@1"))
    workspace.write("job.sql", copy_job("watch = 'true'"))
    with open_workspace(tmp_path_factory.mktemp("node")) as node_workspace:
        opened = Kubernetes(api, cluster, node_workspace)
        with contextlib.closing(opened.node):
            yield opened


def await_log(cluster, text, name="job"):
    cluster.await_status(lambda _: text in json.dumps(cluster.client.logs(name)), name)


def await_lack(cluster, text):
    status = cluster.await_status(lambda status: text in (status["waiting_for"] or ""))
    assert (status["status"], status["restarts"]) == ("Scheduling", 0)


def await_pods(kube, count):
    wait_until(lambda: len(kube.pods()) == count, f"{count} pods", pause=0.1)
    return kube.pods()


def requests(pod):
    return pod["spec"]["containers"][0]["resources"]["requests"]


def test_a_pipeline_is_exact_through_the_death_of_a_pod(kube, cluster, workspace):
    job = MixedJob(workspace, seed=1, row_count=3000, rate=1000)
    (workspace / "in/a.json").unlink()
    kube.serve(tls=True)
    cluster.submit(parallelism=2, memory="2GiB")
    pods = kube.pods()
    assert [requests(pod) for pod in pods.values()] == [{"cpu": "1", "memory": str(2**30)}] * 2
    assert TOKEN not in json.dumps(pods)

    cluster.await_status(lambda _: workspace.output("copies"))
    kube.node.kill(victim := min(pods), "OOMKilled")
    assert cluster.client.wait("job", "Finished")["restarts"] >= 1
    workspace.rejects = lambda: cluster.client.rejects("job")
    job.check_complete()
    await_log(cluster, f"{victim} ended: its pod's container worker exited with status 137 (OOMKi")
    assert len(kube.node.processes) == 3
    await_pods(kube, 0)


def test_the_shipped_account_may_only_manage_pods_in_its_namespace(kube, api):
    def may(verb, resource, account="tailrace-server", **where):
        user = f"system:serviceaccount:{kube.namespace}:{account}"
        action = {"verb": verb, "resource": resource, "namespace": kube.namespace, **where}
        review = {"spec": {"user": user, "resourceAttributes": action}}
        answer = api.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)
        return answer["status"]["allowed"]

    wait_until(lambda: may("create", "pods"))
    assert not may("get", "secrets")
    assert not may("create", "pods", subresource="exec")
    assert not may("list", "pods", namespace="default")
    assert not may("list", "pods", account="tailrace-worker")


def test_the_shipped_server_is_admitted_to_its_restricted_namespace(kube, api):
    stateful_set = manifests(kube.namespace)[-2]["spec"]
    pod = stateful_set["template"] | {"apiVersion": "v1", "kind": "Pod"}
    pod["metadata"] |= {"name": "tailrace-0", "namespace": kube.namespace}
    pod["spec"]["volumes"].append({"name": "state", "persistentVolumeClaim": {"claimName": "a"}})
    assert api.apply(pod, dryRun="All")["status"]["phase"] == "Pending"
    del pod["spec"]["securityContext"]
    with pytest.raises(AssertionError, match="violates PodSecurity"):
        api.apply(pod, dryRun="All")


@soak
def test_a_server_that_could_start_no_pod_is_refused(kube):
    assert "would vanish with each pod" in kube.refusal("--checkpoint-url", "/tmp/checkpoints")
    assert "cannot list resource" in kube.refusal("--namespace", "default")
    assert "secretKeyRef.name: Invalid value" in kube.refusal("--token-secret", "No Name")
    del kube.container["securityContext"]
    assert "violates PodSecurity" in kube.refusal()
    assert kube.pods() == {}


@soak
def test_deleted_and_evicted_pods_are_replaced_and_the_log_says_why(kube, cluster, api, workspace):
    kube.serve()
    cluster.submit(checkpoint_interval="1h")
    cluster.await_status(lambda status: status["rows_read"] == 1)

    def running_pod():
        cluster.client.wait("job", "Running")
        (name,) = await_pods(kube, 1)
        return name

    api.call("DELETE", f"{kube.path}/pods/{(name := running_pod())}")
    await_log(cluster, f"{name} ended: its pod was deleted")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": running_pod()}}
    api.call("POST", f"{kube.path}/pods/{eviction['metadata']['name']}/eviction", eviction)
    await_log(cluster, "its pod was evicted (EvictionByEvictionAPI")
    assert cluster.client.wait("job", "Running")["restarts"] == 0
    assert copied(workspace) == [1]

    kube.node.kill(running_pod(), reason="Evicted", message="The node was low on memory.")
    cluster.await_status(lambda status: "(Evicted: The node was low" in (status["error"] or ""))
    api.call("DELETE", f"{kube.path}/pods/{(name := running_pod())}", gracePeriodSeconds=0)
    await_log(cluster, f"Lost worker {name}: its pod was deleted")
    running_pod()
    assert cluster.client.stop("job")["restarts"] == 2
    assert copied(workspace) == [1]


@soak
def test_a_pipeline_says_why_its_pods_are_pending(kube, cluster, api, workspace):
    quota = {"metadata": {"name": "none"}, "spec": {"hard": {"pods": "0"}}}
    api.call("POST", f"{kube.path}/resourcequotas", quota)
    counted = {"status": {"hard": {"pods": "0"}, "used": {"pods": "0"}}}
    api.call("PATCH", f"{kube.path}/resourcequotas/none/status", counted)
    kube.node.is_full = True
    kube.serve("--image", "missing")
    cluster.submit(wait=False)
    await_lack(cluster, "exceeded quota: none")

    config = api.write_config(workspace / "admin", api.admin_token)
    flags = (f"--kubeconfig={config}", "--secure-port=0", "--leader-elect=false")
    workspace.spawn(*kube_command("kube-scheduler"), *flags)
    api.call("DELETE", f"{kube.path}/resourcequotas/none")
    await_lack(cluster, "Unschedulable: no nodes available")
    kube.node.is_full = False
    await_lack(cluster, 'ImagePullBackOff: Back-off pulling image "missing"')
    cluster.client.stop("job")
    await_pods(kube, 0)


@soak
def test_a_worker_that_cannot_attach_fails_its_pipeline_with_the_cause(kube, cluster):
    kube.put_secret("tailrace-token", {"token": "another"})
    kube.serve()
    with pytest.raises(TailraceError, match=r"did not start.*A valid token is required"):
        cluster.submit(max_restarts=1)
    await_pods(kube, 0)


@soak
def test_no_pod_outlasts_a_rescale_a_stop_a_deletion_or_a_shutdown(kube, cluster):
    kube.serve("--worker-slots", 2)
    name = "Größe.日本_2"
    cluster.submit(name=name, parallelism=4)
    before = await_pods(kube, 2)
    assert [requests(pod) for pod in before.values()] == [{"cpu": "2", "memory": str(2**31)}] * 2
    assert {pod["metadata"]["annotations"]["tailrace/name"] for pod in before.values()} == {name}
    cluster.client.rescale(name, 2)
    assert await_pods(kube, 1).keys() < before.keys()
    assert cluster.client.rescale(name, 1)["restarts"] == 0
    assert [requests(pod)["cpu"] for pod in await_pods(kube, 1).values()] == ["1"]

    started = len(kube.node.processes)
    cluster.client.stop(name)
    await_pods(kube, 0)
    assert len(kube.node.processes) == started
    cluster.client.start(name)
    cluster.client.delete(name)
    await_pods(kube, 0)
    cluster.submit()
    cluster.server.stop()
    await_pods(kube, 0)


@soak
def test_the_next_controller_sweeps_its_own_pipelines_pods_and_no_others(kube, cluster, api):
    kube.template["spec"]["subdomain"] = kube.subdomain
    kube.serve()
    cluster.submit()
    ((frozen, pod),) = kube.pods().items()
    name = {"name": "TAILRACE_ADVERTISE", "value": f"{frozen}.tailrace.{kube.namespace}.svc"}
    assert name in pod["spec"]["containers"][0]["env"]
    kube.node.processes[frozen].popen.send_signal(signal.SIGSTOP)
    kube.node.is_full = True
    cluster.submit(name="pending", wait=False)
    left = await_pods(kube, 2).keys()
    cluster.kill_server()

    labels = pod["metadata"]["labels"] | {"tailrace/pipeline": "of-another-controller"}
    del pod["spec"]["nodeName"]
    foreign = {"metadata": {"name": "foreign", "labels": labels}, "spec": pod["spec"]}
    api.call("POST", f"{kube.path}/pods", foreign)
    kube.serve()
    wait_until(lambda: not left & kube.pods().keys(), "the sweep", pause=0.1)
    assert "foreign" in await_pods(kube, 3)
    assert kube.node.processes[frozen].popen.poll() == -signal.SIGKILL


@soak
def test_an_outage_of_the_api_ends_no_worker_and_leaks_no_pod(kube, cluster, api):
    kube.serve()
    cluster.submit(name="steady")
    cluster.submit(copy_job("watch = 'true'").replace("'out'", "'other'"), "stopped")
    api.server.kill()
    try:
        cluster.client.stop("stopped")
        cluster.submit(copy_job("watch = 'true'").replace("'out'", "'third'"), wait=False)
        await_lack(cluster, "its API does not answer")
    finally:
        api.server.start()
        api.await_ready()
    assert cluster.client.wait("job", "Running")["restarts"] == 0
    assert cluster.await_checkpoint("steady")["restarts"] == 0
    assert not any("stopped" in name for name in await_pods(kube, 2))


@soak
def test_a_scheduled_pipeline_has_pods_only_during_a_run(kube, cluster, workspace):
    kube.serve()
    cluster.submit(copy_job(), schedule="manual")
    for count in (1, 2):
        await_pods(kube, 0)
        cluster.client.trigger("job", wait=True)
        assert (copied(workspace), len(kube.node.processes)) == ([1] * count, count)
        workspace.write_rows(f"in/{count}.json", events("a@2"))
    await_pods(kube, 0)


@soak
def test_a_frozen_controllers_pods_are_swept_and_it_leaves_none_on_waking(kube, cluster, postgres):
    shared = ("--database", postgres.new_database(), "--heartbeat", "500ms", "--lease", "6s")
    kube.serve(*shared, "--controller-id", "a")
    cluster.submit()
    (old,) = kube.pods()
    with contextlib.closing(Cluster(kube.workspace)) as other:
        other.environment = cluster.environment | other.environment
        other.serve(*shared, "--insecure", "--controller-id", "b")
        cluster.server.popen.send_signal(signal.SIGSTOP)
        wait_until(lambda: old not in kube.pods(), "the sweep", pause=0.1)
        restarts = other.client.wait("job", "Running")["restarts"]
        (new,) = kube.pods()
        cluster.server.popen.send_signal(signal.SIGCONT)
        cluster.await_checkpoint()
        assert list(await_pods(kube, 1)) == [new]
        assert other.client.stop("job")["restarts"] == restarts
    assert copied(kube.workspace) == [1]
