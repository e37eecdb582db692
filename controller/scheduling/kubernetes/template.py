"""A worker's pod, made from the user's template."""

import copy
from pathlib import Path, PurePosixPath
from typing import Any

import yaml
from kubernetes.client import V1Pod
from kubernetes.utils import parse_quantity
from pydantic import ValidationError

from tailrace.controller.scheduling.launchers import Group, Size
from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.secrets.keyring import TOKEN_VARIABLE

PIPELINE_LABEL = "tailrace/pipeline"
LIFE_LABEL = "tailrace/controller"
CONTAINER = "worker"

_SECRET_KEY = "token"
# A worker hands its work over for up to 60 s.
_GRACE_SECONDS = 70
_UNSHARED_VOLUMES = {"emptyDir", "ephemeral", "configMap", "secret", "projected", "downwardAPI"}

Json = dict[str, Any]


class PodTemplate:
    """The user's --pod-template, from which each worker's pod is made."""

    def __init__(self, file: Path | None, image: str | None, token_secret: str) -> None:
        bare: Json = {"spec": {"containers": [{"name": CONTAINER}]}}
        self._pod = _read(file) if file else bare
        self._token_secret = token_secret
        container = _worker_in(self._pod)
        container["image"] = image or container.get("image")
        if not container["image"]:
            raise UsageError("Worker pods need an image. Give --image, or one in --pod-template.")

    def shares(self, path: str) -> bool:
        """Whether the path is on a volume that outlives a pod."""
        mounts = {
            PurePosixPath(mount["mountPath"]): mount["name"]
            for mount in _worker_in(self._pod).get("volumeMounts", [])
            if PurePosixPath(path).is_relative_to(mount["mountPath"])
        }
        innermost = mounts[max(mounts)] if mounts else None
        return any(
            volume["name"] == innermost
            and not volume.keys() & _UNSHARED_VOLUMES
            and len(volume) > 1
            for volume in self._pod["spec"].get("volumes", [])
        )

    def pod(
        self, worker: str, group: Group, life: str, namespace: str, address: str, uses_tls: bool
    ) -> V1Pod:
        pod = copy.deepcopy(self._pod)
        given, container = pod.get("metadata", {}), _worker_in(pod)
        labels = {PIPELINE_LABEL: group.pipeline, LIFE_LABEL: life}
        metadata = {
            "name": worker,
            "labels": given.get("labels", {}) | labels,
            # No label can hold every name.
            "annotations": given.get("annotations", {}) | {"tailrace/name": group.pipeline_name},
        }
        defaults = {
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": _GRACE_SECONDS,
        }
        spec = defaults | pod["spec"] | {"restartPolicy": "Never", "hostname": worker}
        secret = {"name": self._token_secret, "key": _SECRET_KEY}
        ours: list[Json] = [
            {"name": TOKEN_VARIABLE, "valueFrom": {"secretKeyRef": secret}},
            {"name": "TAILRACE_HOST", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        ]
        if subdomain := spec.get("subdomain"):  # Unlike an address, a certificate can foresee it.
            name = f"{worker}.{subdomain}.{namespace}.svc"
            ours.append({"name": "TAILRACE_ADVERTISE", "value": name})
        taken = {variable["name"] for variable in ours}
        transport = "tls" if uses_tls else "plain"
        container.setdefault("command", ["python"])
        container.update(
            args=["-P", "-m", "tailrace.worker", address, worker, transport],
            env=ours + [each for each in container.get("env", []) if each["name"] not in taken],
            resources=_resources(container.get("resources", {}), group.size),
            terminationMessagePolicy="FallbackToLogsOnError",
        )
        return V1Pod.model_validate({"metadata": metadata, "spec": spec})


def _read(file: Path) -> Json:
    try:
        document = yaml.safe_load(file.read_bytes())
        _quote_quantities(document)
        pod = V1Pod.model_validate(document)
        if pod.kind not in (None, "Pod") or pod.spec is None:
            raise ValueError("it must be one Pod, with a spec")
        tidy = pod.model_dump(mode="json", by_alias=True, exclude_none=True)
        _resources(_worker_in(tidy).get("resources", {}), Size(1))
    except ValidationError as error:
        first = error.errors()[0]  # Without its input, which may be a secret.
        place = ".".join(map(str, first["loc"])) or "the file"
        raise UsageError(f"{file} is not a pod template: {place}: {first['msg']}.") from None
    except (OSError, ValueError, yaml.YAMLError) as error:
        problem = str(error).partition("\n")[0]
        if mark := getattr(error, "problem_mark", None):
            problem = f"bad YAML on line {mark.line + 1}"
        raise UsageError(f"{file} is not a pod template: {problem}.") from None
    return tidy


def _quote_quantities(node: object) -> None:
    """Kubernetes takes `cpu: 1`, but its client takes only text."""
    if isinstance(node, list):
        for item in node:
            _quote_quantities(item)
    elif isinstance(node, dict):
        for key, value in node.items():
            if key in ("requests", "limits") and isinstance(value, dict):
                node[key] = {name: str(amount) for name, amount in value.items()}
            else:
                _quote_quantities(value)


def _worker_in(pod: Json) -> Json:
    containers: list[Json] = pod["spec"]["containers"]
    for container in containers:
        if container["name"] == CONTAINER:
            return container
    raise ValueError(f"it has no container named '{CONTAINER}'")


def _resources(of_one_slot: Json, size: Size) -> Json:
    requests, limits = (
        {
            name: parse_quantity(each) * size.slots
            for name, each in of_one_slot.get(kind, {}).items()
        }
        for kind in ("requests", "limits")
    )
    if "cpu" not in requests | limits:
        requests["cpu"] = parse_quantity(size.slots)
    if size.memory_bytes:
        requests["memory"] = parse_quantity(size.memory_bytes)
        if "memory" in limits:
            limits["memory"] = max(limits["memory"], requests["memory"])
    return of_one_slot | {
        kind: {name: f"{amount:f}" for name, amount in amounts.items()}
        for kind, amounts in (("requests", requests), ("limits", limits))
    }
