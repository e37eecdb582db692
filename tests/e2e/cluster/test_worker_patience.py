"""A real worker, and a controller that is only its service for workers."""

import multiprocessing
import os
import signal
import subprocess
import sys

import pytest

CONTROLLER = """
import asyncio, json, sys
from unittest.mock import Mock
from tailrace.controller.scheduling.processes import open_socket_stream
from tailrace.controller.scheduling.worker_service import WorkerService
from tailrace.dataflow.process.children import connect_to_parent, send_socket

async def main():
    service = WorkerService("token")
    service.listener = Mock(worker_joined=on_join)
    service.patience_seconds = json.loads(sys.argv[1])
    service.start()
    host = connect_to_parent()  # The test has connected its input to the worker's.
    host.send(("start", "w", False))
    send_socket(host, open_socket_stream(service))
    await asyncio.Event().wait()

def on_join(hello):  # Said once the first pulse is out.
    asyncio.get_running_loop().call_later(0.1, lambda: print("joined", flush=True))

asyncio.run(main())
"""


def attach(workspace, patience):
    one_end, other_end = multiprocessing.Pipe()
    with one_end, other_end:
        command = (sys.executable, "-c", CONTROLLER, patience)
        controller = workspace.spawn(*command, stdin=one_end.fileno())
        command = (sys.executable, "-m", "tailrace.worker", "")
        environment = os.environ | {"TAILRACE_TOKEN": "token"}
        worker = workspace.spawn(*command, env=environment, stdin=other_end.fileno())
    worker.wait_until(lambda: "joined" in controller.stdout)
    return controller.popen, worker.popen


def assert_stays(worker, seconds):
    with pytest.raises(subprocess.TimeoutExpired):
        worker.wait(seconds)


@pytest.mark.soak
def test_a_dedicated_worker_exits_when_its_controller_freezes(workspace):
    controller, worker = attach(workspace, 1.5)
    controller.send_signal(signal.SIGSTOP)
    assert worker.wait(30) == 1


@pytest.mark.soak
def test_a_worker_stays_with_an_idle_controller_and_blames_none_for_its_own_freeze(workspace):
    controller, worker = attach(workspace, 3)
    assert_stays(worker, 5)
    for process in (worker, controller):
        process.send_signal(signal.SIGSTOP)
    assert_stays(worker, 5)
    worker.send_signal(signal.SIGCONT)
    assert_stays(worker, 0.7)  # No pulse is waiting for it.
    controller.send_signal(signal.SIGCONT)
    assert_stays(worker, 4)


@pytest.mark.soak
def test_a_controller_that_none_could_replace_keeps_its_workers_while_suspended(workspace):
    controller, worker = attach(workspace, "null")
    controller.send_signal(signal.SIGSTOP)
    assert_stays(worker, 17)
    controller.send_signal(signal.SIGCONT)
    assert_stays(worker, 2)
