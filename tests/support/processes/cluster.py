"""A real server and its workers, on free ports of loopback."""

import contextlib
import json
import os
import signal

import httpx
import pytest

from support.workspace import TAILRACE, free_port, wait_until
from tailrace import Client

TOKEN = "t0ken-of-the-tests"


class Cluster:
    def __init__(self, workspace):
        self.workspace = workspace
        self.port, self.grpc_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.environment = {"TAILRACE_URL": self.url, "TAILRACE_TOKEN": TOKEN}
        self.client = Client(self.url, TOKEN, timeout=60)
        headers = {"Authorization": f"Bearer {TOKEN}"}
        self.http = httpx.Client(base_url=f"{self.url}/api/v1", headers=headers, trust_env=False)
        self.server = None
        self._flags = ()

    def spawn(self, *arguments):
        return self.workspace.spawn(TAILRACE, *arguments, env=os.environ | self.environment)

    def tailrace(self, *arguments, expect=0):
        return self.spawn(*arguments).finish(expect)

    def json(self, *arguments):
        return json.loads(self.tailrace(*arguments, "--json").stdout)

    def serve(self, *flags):
        """With no flags, a second server takes the first one's."""
        self.launch(*flags)
        self.await_serving()

    def launch(self, *flags):
        self._flags = flags or self._flags
        ports = ("--port", self.port, "--grpc-port", self.grpc_port)
        self.server = self.spawn("serve", *ports, *self._flags)

    def await_serving(self):
        self.server.wait_until(lambda: "is serving" in self.server.stdout, "the server")

    def kill_server(self):
        self.server.popen.kill()
        self.server.popen.wait()

    def add_workers(self, *slot_counts, flags=()):
        address = f"127.0.0.1:{self.grpc_port}"
        workers = [
            self.spawn("worker", "--controller", address, "--slots", slots, *flags)
            for slots in slot_counts
        ]
        for worker in workers:
            worker.wait_until(lambda worker=worker: self.member(worker), "the worker to attach")
        return workers

    def member(self, worker):
        return next((w for w in self.client.workers() if w["pid"] == worker.popen.pid), None)

    def signal_a_worker_of(self, name, number=signal.SIGKILL):
        pid = next(w["pid"] for w in self.client.workers() if name in w["pipelines"])
        os.kill(pid, number)
        return pid

    def submit(self, query=None, name="job", **options):
        """By default job.sql, with frequent checkpoints."""
        query = query or (self.workspace / "job.sql").read_text()
        defaults = {"checkpoint_interval": "100ms", "base_folder": str(self.workspace.folder)}
        return self.client.submit(name, query, **defaults | options)

    def await_status(self, condition, name="job"):
        seen = [None]

        def holds():
            seen[0] = self.client.status(name)
            return condition(seen[0])

        try:
            wait_until(holds, pause=0.05)
        except AssertionError:
            pytest.fail(f"Timed out with {seen[0]}\n{self.server.stderr}")
        return seen[0]

    def await_checkpoint(self, name="job"):
        """One that begins after now."""
        before = self.client.status(name)["last_checkpoint"] or 0
        return self.await_status(lambda s: (s["last_checkpoint"] or 0) > before + 1, name)

    @contextlib.contextmanager
    def lent_to(self, workspace):
        """For one of several tests that share a server. Its pipelines are deleted afterwards."""
        self.workspace, own = workspace, self.workspace
        yield self
        self.workspace = own
        for pipeline in self.client.list():
            self.client.delete(pipeline["name"], force=True)

    def close(self):
        self.client.close()
        self.http.close()
        assert self.server is None or "Traceback" not in self.server.stderr, self.server.stderr


@pytest.fixture
def cluster(workspace):
    with contextlib.closing(Cluster(workspace)) as opened:
        yield opened
