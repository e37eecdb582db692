"""The calls that the Kubernetes scheduler makes. They all block."""

import contextlib
import json
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path

import urllib3
import yaml
from kubernetes import client, config, watch
from kubernetes.client import V1Pod
from kubernetes.client.exceptions import ApiException

from tailrace.dataflow.errors import RetryableError, TailraceError, UsageError

_REQUEST_SECONDS = 10
_WATCH_SECONDS = 240
# Each pod's watch holds a connection.
_MAX_CONNECTIONS = 4096
# Zero would drop the pod's record without waiting for its process to end.
_KILL_SECONDS = 1
_INVALID = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)


class PodApi:
    """The pods of one namespace. Calls raise RetryableError, unless a pod can never be valid."""

    def __init__(self, namespace: str) -> None:
        self.namespace = namespace
        settings = client.Configuration()
        try:
            files = config.KUBE_CONFIG_DEFAULT_LOCATION.split(":")
            if any(Path(file).expanduser().exists() for file in files):
                config.load_kube_config(client_configuration=settings)
            else:
                config.load_incluster_config(settings)
        except (config.ConfigException, OSError, yaml.YAMLError) as error:
            problem = "bad YAML." if isinstance(error, yaml.YAMLError) else error
            raise UsageError(
                f"Cannot find a Kubernetes cluster: {problem} Run the server in a pod, or set "
                "KUBECONFIG to a valid file."
            ) from None
        settings.connection_pool_maxsize = _MAX_CONNECTIONS
        settings.retries = 0
        self._core = client.CoreV1Api(client.ApiClient(settings))

    def create(self, pod: V1Pod, *, is_trial: bool = False) -> None:
        # Names are never reused, so a conflict means that an earlier try got through.
        with _naming_errors(harmless="AlreadyExists"):
            self._core.create_namespaced_pod(
                self.namespace,
                pod,
                dry_run="All" if is_trial else None,
                _request_timeout=_REQUEST_SECONDS,
            )

    def delete(self, name: str, *, is_trial: bool = False) -> None:
        with _naming_errors(harmless="NotFound"):
            self._core.delete_namespaced_pod(
                name,
                self.namespace,
                grace_period_seconds=_KILL_SECONDS,
                dry_run="All" if is_trial else None,
                _request_timeout=_REQUEST_SECONDS,
            )

    def names(self, selector: str) -> list[str]:
        with _naming_errors():
            found = self._core.list_namespaced_pod(
                self.namespace, label_selector=selector, _request_timeout=_REQUEST_SECONDS
            )
        return [pod.metadata.name for pod in found.items if pod.metadata and pod.metadata.name]

    def follow(self, name: str) -> Iterator[tuple[V1Pod, bool]]:
        """The pod as it is and as it changes, for a few minutes, each with whether it is gone."""
        selector, list_pods = f"metadata.name={name}", self._core.list_namespaced_pod
        with _naming_errors():
            found = list_pods(
                self.namespace, field_selector=selector, _request_timeout=_REQUEST_SECONDS
            )
            yield (found.items[0], False) if found.items else (V1Pod(), True)
            for event in watch.Watch().stream(
                list_pods,
                self.namespace,
                field_selector=selector,
                resource_version=found.metadata and found.metadata.resource_version,
                timeout_seconds=_WATCH_SECONDS,
                _request_timeout=(_REQUEST_SECONDS, _WATCH_SECONDS + _REQUEST_SECONDS),
            ):
                yield event["object"], event["type"] == "DELETED"


@contextlib.contextmanager
def _naming_errors(harmless: str | None = None) -> Iterator[None]:
    try:
        yield
    except ApiException as error:
        status = {}
        with contextlib.suppress(ValueError):  # A proxy answers as it likes.
            status = dict(json.loads(error.body or "{}"))
        if harmless is None or status.get("reason") != harmless:
            kind = TailraceError if error.status in _INVALID else RetryableError
            raise kind(status.get("message") or f"{error.status} {error.reason}") from None
    except (urllib3.exceptions.HTTPError, OSError) as error:
        cause = getattr(error, "reason", None) or error
        raise RetryableError(f"its API does not answer: {cause}") from None
