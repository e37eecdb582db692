"""Measures how long a fleet pauses a pipeline, and what idle pipelines cost."""

import argparse
import contextlib
import itertools
import os
import re
import secrets
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from measure import cpu_seconds, hardware
from tailrace import Client
from tailrace_cli import COMMAND

# `bulk` fills a window that never closes. `trickle` goes on changing it, and is what we watch.
STATEFUL = """
CREATE TABLE bulk WITH (connector = 'impulse', message_count = '${keys}');
CREATE TABLE trickle WITH (connector = 'impulse', event_rate = '200');
CREATE TABLE nowhere WITH (connector = 'blackhole');
CREATE TABLE watched WITH (connector = 'stdout');
INSERT INTO nowhere
SELECT md5(counter::TEXT) AS key, tumble(INTERVAL '36500 days') AS window, count(*), sum(counter)
FROM (SELECT counter FROM bulk UNION ALL SELECT counter FROM trickle) GROUP BY key, window;
INSERT INTO watched SELECT counter FROM trickle;
"""
BYTES_PER_KEY = 75
IDLE = """
CREATE TABLE events (k TEXT, ts TIMESTAMP, WATERMARK FOR ts AS ts)
WITH (connector = 'filesystem', path = 'in', format = 'json', watch = 'true');
CREATE TABLE counts WITH (connector = 'filesystem', path = 'out', format = 'json');
INSERT INTO counts
SELECT k, tumble(INTERVAL '1 hour') AS window, count(*) AS n FROM events GROUP BY k, window;
"""


class Cluster:
    def __init__(self, folder: Path, scheduler: str, *flags: str) -> None:
        self.folder = folder
        self.row_times: list[float] = []
        self._processes: list[subprocess.Popen[str]] = []
        self._token = secrets.token_urlsafe()
        ports = ("--port=0", "--grpc-port=0")
        server = self._spawn("serve", *ports, f"--scheduler={scheduler}", *flags)
        assert server.stdout is not None
        self.pid = server.pid
        (self._url,) = re.findall(r"http://[\d.:]+", server.stdout.readline())
        self.client = Client(self._url, self._token)
        self.environment = {"TAILRACE_URL": self._url, "TAILRACE_TOKEN": self._token}

    def add_worker(self, slots: int) -> None:
        worker = self._spawn("worker", f"--url={self._url}", f"--slots={slots}")
        threading.Thread(target=self._note_rows, args=[worker], daemon=True).start()
        until(lambda: any(each["pid"] == worker.pid for each in self.client.workers()))

    def cpu_seconds(self) -> tuple[float, float]:
        """Of the server, and of its workers."""
        workers = {worker["pid"] for worker in self.client.workers()} - {self.pid}
        return cpu_seconds(self.pid), sum(map(cpu_seconds, workers))

    def close(self) -> None:
        for process in self._processes:
            process.terminate()
            process.wait()

    def _spawn(self, *arguments: str) -> subprocess.Popen[str]:
        process = subprocess.Popen(
            [COMMAND, *arguments],
            cwd=self.folder,
            env=os.environ | {"TAILRACE_TOKEN": self._token},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        self._processes.append(process)
        return process

    def _note_rows(self, worker: subprocess.Popen[str]) -> None:
        for _ in worker.stdout or ():
            self.row_times.append(time.monotonic())


@contextlib.contextmanager
def cluster_of(scheduler: str, *flags: str) -> Iterator[Cluster]:
    with (
        tempfile.TemporaryDirectory(prefix="tailrace-") as folder,
        contextlib.closing(Cluster(Path(folder), scheduler, *flags)) as cluster,
    ):
        yield cluster


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("The cluster did not get where the benchmark needs it.")
        time.sleep(0.05)


def pause_of(cluster: Cluster, disturb: Callable[[], object]) -> float:
    """The longest gap between two rows, from just before the disturbance until well after."""
    first = len(cluster.row_times) - 1
    disturb()
    settled = len(cluster.row_times) + 200
    until(lambda: len(cluster.row_times) > settled)
    return max(b - a for a, b in itertools.pairwise(sorted(cluster.row_times[first:])))


def measure_pauses(state_bytes: int, repeats: int) -> None:
    with cluster_of("fleet") as cluster:
        client, key_count = cluster.client, state_bytes // BYTES_PER_KEY
        for _ in range(3):
            cluster.add_worker(slots=2)
        client.submit("job", STATEFUL, parallelism=2, variables={"keys": str(key_count)})
        until(lambda: client.status("job")["rows_read"] > key_count)
        stored_bytes = client.savepoint("job")["state_bytes"]
        parallelisms = itertools.cycle((3, 2))

        def kill() -> None:
            restarts = client.status("job")["restarts"]
            os.kill(next(w["pid"] for w in client.workers() if w["pipelines"]), signal.SIGKILL)
            until(lambda: client.status("job")["restarts"] > restarts)
            client.wait("job", "Running")

        print(f"Pauses with {stored_bytes / 1e6:.0f} MB of state, median and worst of {repeats}:")
        for name, disturb in (
            ("Rescale between 2 and 3", lambda: client.rescale("job", next(parallelisms))),
            ("Safe restart", lambda: client.restart("job")),
            ("A worker is killed", kill),
        ):
            pauses = []
            for _ in range(repeats):
                pauses.append(pause_of(cluster, disturb))
                if disturb is kill:
                    cluster.add_worker(slots=2)
            print(f"  {name}: {statistics.median(pauses):.2f} s, {max(pauses):.2f} s")


def measure_idleness(scheduler: str, count: int, seconds: float) -> None:
    with cluster_of(scheduler) as cluster:
        (cluster.folder / "in").mkdir()
        (cluster.folder / "in/a.json").write_text('{"k": "a", "ts": "2024-01-01T00:00:00"}\n')
        for _ in range(2 if scheduler == "fleet" else 0):
            cluster.add_worker(slots=count)
        for number in range(count):
            cluster.client.submit(f"idle-{number}", IDLE, base_folder=str(cluster.folder))
        time.sleep(seconds)  # Sources poll less often the longer they are silent.
        before = cluster.cpu_seconds()
        time.sleep(seconds)
        server, workers = (
            (b - a) / seconds for a, b in zip(before, cluster.cpu_seconds(), strict=True)
        )
        if any(each["status"] != "Running" or each["restarts"] for each in cluster.client.list()):
            sys.exit("An idle pipeline did not keep running.")
        print(
            f"{count} idle pipelines, {scheduler} scheduler: {server + workers:.3f} cores "
            f"({server:.3f} in the server, {workers:.3f} in workers)"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--state-mb", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--idle-pipelines", type=int, default=50)
    parser.add_argument("--idle-seconds", type=float, default=30)
    parser.add_argument(
        "--idle-scheduler", default="fleet", choices=["fleet", "process", "embedded"]
    )
    flags = parser.parse_args()
    print(hardware())
    measure_pauses(flags.state_mb * 10**6, flags.repeats)
    measure_idleness(flags.idle_scheduler, flags.idle_pipelines, flags.idle_seconds)


if __name__ == "__main__":
    main()
