"""A stand-in for a node: it runs each pod's command as a process, and reports as a kubelet does."""

import base64
import itertools
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx


class Kubelet:
    """Pods get loopback addresses of their own, and nothing of the tests' environment."""

    def __init__(self, api, namespace, workspace):
        self.is_full = False
        """It takes no new pod."""
        self.processes = {}
        self._api, self._workspace = api, workspace
        self._path = f"/api/v1/namespaces/{namespace}"
        self._addresses = (f"127.0.0.{number}" for number in itertools.count(2))
        self._verdicts, self._deadlines = {}, {}
        self._closed = threading.Event()
        self._thread = ThreadPoolExecutor(1)
        self._running = self._thread.submit(self._run)

    def close(self):
        self._closed.set()
        self._thread.shutdown()
        self._running.result()

    def kill(self, name, exit_reason="Error", **pod_status):
        self._verdicts[name] = (exit_reason, pod_status)
        self.processes[name].popen.kill()

    def _run(self):
        while not self._closed.wait(0.1):
            try:
                for pod in self._api.http.get(f"{self._path}/pods").json().get("items", []):
                    self._tend(pod, pod["metadata"]["name"])
            except httpx.TransportError:
                continue  # A test has stopped the API.

    def _tend(self, pod, name):
        process, is_deleted = self.processes.get(name), "deletionTimestamp" in pod["metadata"]
        status = process and process.popen.poll()
        if process and status is None:
            if is_deleted:
                self._terminate(name, pod["metadata"]["deletionGracePeriodSeconds"])
        elif process and pod["status"]["phase"] == "Running":
            reason = "Error" if status else "Completed"
            reason, verdict = self._verdicts.get(name, (reason, {}))
            ended = {"exitCode": 128 - status if status < 0 else status, "reason": reason}
            ended["message"] = process.stderr[-2048:] if status else ""
            self._report(pod, "Failed" if status else "Succeeded", terminated=ended, **verdict)
        elif is_deleted:
            self._api.http.delete(f"{self._path}/pods/{name}", params={"gracePeriodSeconds": 0})
        elif not process and "nodeName" in pod["spec"]:
            self._start(pod, name)
        elif not (process or self.is_full):
            binding = {"metadata": {"name": name}, "target": {"name": "stand-in"}}
            self._api.http.post(f"{self._path}/pods/{name}/binding", json=binding)

    def _terminate(self, name, grace_seconds):
        if name not in self._deadlines:
            self.processes[name].popen.send_signal(signal.SIGTERM)
        deadline = time.monotonic() + grace_seconds
        self._deadlines[name] = min(deadline, self._deadlines.get(name, deadline))
        if time.monotonic() > self._deadlines[name]:
            self.processes[name].popen.kill()

    def _start(self, pod, name):
        container = pod["spec"]["containers"][0]
        if container["image"] == "missing":
            waiting = {"reason": "ImagePullBackOff", "message": 'Back-off pulling image "missing"'}
            return self._report(pod, "Pending", waiting=waiting)
        address = next(self._addresses)
        environment = {"PATH": str(Path(sys.executable).parent), "OPENBLAS_NUM_THREADS": "1"}
        for variable in container["env"]:
            environment[variable["name"]] = self._value(variable, pod, address)
        command = [*container["command"], *container["args"]]
        self.processes[name] = self._workspace.spawn(*command, env=environment)
        return self._report(pod, "Running", running={}, podIP=address)

    def _value(self, variable, pod, address):
        match variable:
            case {"valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}:
                return address
            case {"valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}:
                return self._secret(secret)[key].decode()
        # A path into a Secret's volume leads to a copy of that file.
        path, volumes = Path(variable["value"]), {v["name"]: v for v in pod["spec"]["volumes"]}
        for mount in pod["spec"]["containers"][0]["volumeMounts"]:
            secret = volumes[mount["name"]].get("secret")
            if secret and path.parent == Path(mount["mountPath"]):
                copy = f"volumes/{pod['metadata']['name']}/{path.name}"
                (self._workspace / copy).parent.mkdir(parents=True, exist_ok=True)
                (self._workspace / copy).write_bytes(self._secret(secret["secretName"])[path.name])
                return str(self._workspace / copy)
        return variable["value"]

    def _secret(self, name):
        data = self._api.call("GET", f"{self._path}/secrets/{name}")["data"]
        return {key: base64.b64decode(value) for key, value in data.items()}

    def _report(self, pod, phase, **fields):
        state = {
            key: fields.pop(key) for key in fields.keys() & {"waiting", "running", "terminated"}
        }
        container = {key: pod["spec"]["containers"][0][key] for key in ("name", "image")}
        container |= {"state": state, "ready": False, "restartCount": 0, "imageID": ""}
        response = self._api.http.patch(
            f"{self._path}/pods/{pod['metadata']['name']}/status",
            json={"status": {"phase": phase, "containerStatuses": [container], **fields}},
            headers={"Content-Type": "application/merge-patch+json"},
        )
        assert response.is_success or response.status_code == 404, response.text
