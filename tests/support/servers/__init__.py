"""What the tests' real servers share."""

import os
import shutil
import socket
import subprocess

import pytest

from support.workspace import wait_until


def give_up(reason):
    """A missing server skips its tests, except in CI."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def program(name, package):
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    return shutil.which(name, path=path) or give_up(f"{name} is missing: apt-get install {package}")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Server:
    """A process that listens on a loopback port, and can be killed and started again."""

    def __init__(self, command, port, log):
        self.port, self._command, self._log = port, list(map(str, command)), log
        self._process = None

    def start(self):
        with self._log.open("a") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log)

        def is_up():
            assert self._process.poll() is None, self._log.read_text()
            return is_listening(self.port)

        wait_until(is_up, f"{self._command[0]} to listen")

    def kill(self):
        self._process.kill()
        self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
