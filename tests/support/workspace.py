"""Running the real command in a folder of its own."""

import contextlib
import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

TAILRACE = str(Path(sys.executable).with_name("tailrace"))


def wait_until(condition, what="the condition", timeout=60, pause=0.01):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Timed out waiting for {what}"
        time.sleep(pause)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def as_multiset(rows):
    return Counter(json.dumps(row, sort_keys=True) for row in rows)


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str

    @property
    def rows(self):
        return [json.loads(line) for line in self.stdout.splitlines()]


class Process:
    """A command in a process group of its own."""

    def __init__(self, command, folder, logs, **options):
        self._stdout, self._stderr = logs.with_suffix(".out"), logs.with_suffix(".err")
        with self._stdout.open("w") as stdout, self._stderr.open("w") as stderr:
            self.popen = subprocess.Popen(
                command, cwd=folder, stdout=stdout, stderr=stderr, start_new_session=True, **options
            )

    @property
    def stdout(self):
        return self._stdout.read_text()

    @property
    def stderr(self):
        return self._stderr.read_text()

    def wait_until(self, condition, what="the condition"):
        def holds():
            has_exited = self.popen.poll() is not None
            result = condition()
            assert result or not has_exited, f"Exited before {what}:\n{self.stderr}"
            return result

        return wait_until(holds, what)

    def workers(self):
        """Its children, apart from a server's compilers."""
        return [child for child in self._children() if _is_compiler(child) is False]

    def compilers(self):
        return [child for child in self._children() if _is_compiler(child)]

    def _children(self):
        return [child for child in psutil.Process(self.popen.pid).children() if is_alive(child)]

    def signal_group(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.popen.pid, number)

    def kill(self):
        self.signal_group(signal.SIGKILL)
        self.popen.wait()

    def stop(self):
        self.popen.send_signal(signal.SIGTERM)
        return self.finish()

    def finish(self, expect=0):
        result = Result(self.popen.wait(120), self.stdout, self.stderr)
        assert "Traceback" not in result.stderr, result.stderr
        assert expect is None or result.status == expect, result.stderr
        return result


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _is_compiler(process):
    """None if it is exiting."""
    with contextlib.suppress(psutil.NoSuchProcess):
        if command := process.cmdline():
            return command[-1].endswith(".compiler_process")
    return None


class Workspace:
    def __init__(self, folder, logs):
        self.folder = folder
        self._logs = logs
        self._processes = []

    def __truediv__(self, name):
        return self.folder / name

    def write(self, name, text):
        """The file appears whole, as it must in a watched folder."""
        path = self / name
        path.parent.mkdir(parents=True, exist_ok=True)
        (self._logs / "draft").write_text(text)
        (self._logs / "draft").rename(path)

    def write_rows(self, name, rows):
        self.write(name, "".join(json.dumps(row) + "\n" for row in rows))

    def append_rows(self, name, rows):
        with (self / name).open("a") as file:
            file.write("".join(json.dumps(row) + "\n" for row in rows))

    def spawn(self, *command, **options):
        logs = self._logs / str(len(self._processes))
        self._processes.append(Process(list(map(str, command)), self.folder, logs, **options))
        return self._processes[-1]

    def tailrace(self, *arguments, expect=0, **options):
        return self.spawn(TAILRACE, *arguments, **options).finish(expect)

    def start(self, *flags, **options):
        """Start job.sql, with frequent checkpoints."""
        arguments = ("run", "job.sql", "--checkpoint-interval", "50ms", *flags)
        return self.spawn(TAILRACE, *arguments, **options)

    def run(self, *flags, expect=0, **options):
        return self.start(*flags, **options).finish(expect)

    def output(self, folder="out"):
        """The committed rows of a JSON sink."""
        files = sorted((self / folder).glob("*.json"))
        return [json.loads(line) for file in files for line in file.read_text().splitlines()]

    def rejects(self):
        return self.tailrace("rejects", "job").rows

    def recorded(self, column):
        """A column of job.sql's row in the metadata database, or None before there is one."""
        url = f"file:{self / '.tailrace/metadata.db'}?mode=rw"
        with (
            contextlib.suppress(sqlite3.OperationalError),
            contextlib.closing(sqlite3.connect(url, uri=True)) as database,
        ):
            row = database.execute(f"SELECT {column} FROM pipelines WHERE name = 'job'").fetchone()
            return row and row[0]
        return None

    def await_checkpoints(self, process, count=2):
        """Wait for checkpoints that begin after now."""
        first = self.recorded("next_checkpoint") or 0
        last = max(first, 1) + count - 1
        process.wait_until(lambda: (self.recorded("latest_checkpoint") or 0) >= last, "checkpoints")

    def close(self):
        for process in self._processes:
            if process.popen.returncode is None:
                process.kill()


def open_workspace(folder):
    for name in ("work", "logs"):
        (folder / name).mkdir(exist_ok=True)
    return contextlib.closing(Workspace(folder / "work", folder / "logs"))


@pytest.fixture
def work_folder(tmp_path):
    """The folder of `workspace`, for a fixture that also serves tests that start no process."""
    (tmp_path / "work").mkdir(exist_ok=True)
    return tmp_path / "work"


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    with open_workspace(tmp_path) as opened:
        yield opened
