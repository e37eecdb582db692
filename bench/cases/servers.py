"""Starts the tests' servers on loopback, each only once a case needs it."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import pytest

from cases.case import NotInstalledError
from trials import scratch_folder
from workload import HERE

sys.path.append(str(HERE.parent / "tests"))
from support.servers import Server, is_listening
from support.servers.kafka import Broker
from support.servers.mosquitto import Mosquitto
from support.servers.nats import Nats
from support.servers.postgres import Postgres, running_postgres
from support.servers.redis import Redis
from support.workspace import free_port, wait_until

__all__ = [
    "Broker",
    "Mosquitto",
    "Nats",
    "Postgres",
    "Redis",
    "Server",
    "free_port",
    "is_listening",
    "on_demand",
    "running_postgres",
    "wait_until",
]

Running = TypeVar("Running")


@contextlib.contextmanager
def on_demand(
    start: Callable[[Path], contextlib.AbstractContextManager[Running]],
) -> Iterator[Callable[[], Running]]:
    """Give a function that returns the server. `start` gets a folder for it."""
    started: list[Running] = []

    def server() -> Running:
        if not started:
            try:
                started.append(stack.enter_context(start(stack.enter_context(scratch_folder()))))
            except pytest.skip.Exception as missing:
                raise NotInstalledError(missing.msg) from None
        return started[0]

    with contextlib.ExitStack() as stack:
        yield server
