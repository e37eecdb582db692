import sys

import pytest
import yaml

from tailrace.cli.commands.serve import scale_out
from tailrace.controller.scheduling.kubernetes.template import PodTemplate
from tailrace.controller.scheduling.launchers import Group, Size
from tailrace.dataflow.errors import UsageError


@pytest.fixture
def template(tmp_path):
    def read(text=None, volumes=(), **container):
        spec = {"containers": [{"name": "worker", **container}], "volumes": list(volumes)}
        (tmp_path / "pod.yaml").write_text(text or yaml.safe_dump({"spec": spec}))
        return PodTemplate(tmp_path / "pod.yaml", "image", "secret")

    return read


@pytest.mark.parametrize(
    ("given", "size", "requests", "limits"),
    [
        ({}, Size(3), {"cpu": "3"}, {}),
        ({"requests": {"cpu": "250m"}}, Size(2, 700), {"cpu": "0.500", "memory": "700"}, {}),
        ({"limits": {"cpu": 0.5, "a/gpu": 1}}, Size(2), {}, {"cpu": "1.0", "a/gpu": "2"}),
        ({"limits": {"memory": 5}}, Size(1, 9), {"cpu": "1", "memory": "9"}, {"memory": "9"}),
    ],
)
def test_a_template_gives_the_resources_of_one_slot(template, given, size, requests, limits):
    pod = template(resources=given).pod("w", Group("id", "job", 1, size), "l", "n", "a:1", False)
    resources = pod.spec.containers[0].resources
    assert (resources.requests, resources.limits) == (requests, limits)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("spec: [\npassword: {", "bad YAML on line 2"),
        ("password", "the file: Input should be"),
        ("kind: Deployment", "one Pod, with a spec"),
        ("spec: {containers: [{name: worker, imag: password}]}", "spec.containers.0.imag"),
        ("spec: {containers: [{name: other}]}", "no container named 'worker'"),
        ("spec: {containers: [{name: worker, resources: {limits: {cpu: lots}}}]}", "lots"),
    ],
)
def test_a_bad_template_is_refused_without_quoting_its_values(template, text, message):
    with pytest.raises(UsageError, match=message) as raised:
        template(text)
    assert "password" not in str(raised.value)


def test_only_a_volume_that_outlives_a_pod_can_hold_checkpoints(template):
    volumes = [{"name": "a", "nfs": {"server": "s", "path": "/"}}, {"name": "b", "emptyDir": {}}]
    mounts = [{"name": "a", "mountPath": "/data"}, {"name": "b", "mountPath": "/data/tmp"}]
    shares = template(volumes=volumes, volumeMounts=mounts).shares
    paths = ["/data", "/data/x", "/data/tmp/x", "/database"]
    assert list(filter(shares, paths)) == ["/data", "/data/x"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--insecure", "Pods could not reach a server on 127.0.0.1"),
        ("--advertise a", "Give --tls-cert and --tls-key, or --insecure"),
        ("--advertise a --insecure", "Pods cannot reach the state folder"),
    ],
)
def test_a_server_that_pods_could_not_use_is_refused(workspace, flags, message):
    refused = workspace.tailrace("serve", "--scheduler", "kubernetes", *flags.split(), expect=2)
    assert message in refused.stderr


def test_a_missing_client_is_named_with_its_extra(monkeypatch):
    for name in ("kubernetes", "ray"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(UsageError, match=r"pip install 'tailrace\[kubernetes\]'"):
        scale_out.pod_launcher(None, None, None, None, "", "")
    with pytest.raises(UsageError, match=r"pip install 'tailrace\[ray\]'"):
        scale_out.actor_launcher(None, None, None)
