"""The command and the REST API, each as a process of its own."""

import contextlib
import os
import secrets
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import tailrace
from cases import events
from cases.case import Case, Work, assert_same_rows, compute, duck
from cases.servers import Server, free_port, on_demand
from cases.tables import CHECKED_ROWS, create
from cases.web import bare_server, client_of
from tailrace_cli import COMMAND, command_for
from trials import NOWHERE
from workload import PARALLELISM, quote

Serving = Callable[[], tailrace.Client]


def cases() -> Iterator[Case]:
    yield Case("command: run on three rows, with start-up", _run, _script, _check_run, whole_rows=3)
    with on_demand(_serving) as client, on_demand(bare_server) as web:
        check = partial(_check_state, client)
        yield Case("rest: submit and wait", partial(_submitting, client), _totalling, check)
        theirs = partial(_asking_bare, web)
        yield Case("rest: status", partial(_asking, client), theirs, check, "FastAPI", 1 / 4000)


def _totals(count: int) -> str:
    return f"SELECT label, count(*) AS sales FROM ({events.select(count)}) GROUP BY label"


def _tiny_file(count: int, scratch: Path) -> str:
    duck().execute(f"COPY ({events.select(count)}) TO {quote(scratch / 'in.json')}")
    return f"SELECT id, name FROM {quote(scratch / 'in.json')} WHERE quantity >= 0"


def _process(command: list[str]) -> Work:
    return partial(subprocess.run, command, check=True, capture_output=True)


@contextlib.contextmanager
def _run(count: int, scratch: Path) -> Iterator[Work]:
    sink = create("t", "", {"connector": "filesystem", "path": scratch / "out", "format": "json"})
    yield _process(command_for(f"{sink}INSERT INTO t {_tiny_file(count, scratch)}", scratch))


@contextlib.contextmanager
def _script(count: int, scratch: Path) -> Iterator[Work]:
    copy = f"COPY ({_tiny_file(count, scratch)}) TO {quote(scratch / 'out.json')}"
    yield _process([sys.executable, "-c", "import duckdb, sys; duckdb.execute(sys.argv[1])", copy])


def _check_run(scratch: Path) -> None:
    with _run(3, scratch) as work:
        work()
    found = duck().sql(f"FROM {quote(scratch / 'out' / '*.json')}").to_arrow_table()
    assert_same_rows(found, events.select(3, "id, name"))


@contextlib.contextmanager
def _serving(folder: Path) -> Iterator[tailrace.Client]:
    """Its workers are in its own process, so that no start of one blurs the time."""
    port, token = free_port(), secrets.token_hex(16)
    flags = ["--state-dir", folder, "--port", port, "--grpc-port", 0, "--scheduler", "embedded"]
    with contextlib.ExitStack() as stack:
        with mock.patch.dict(os.environ, TAILRACE_TOKEN=token, XDG_CONFIG_HOME=str(folder)):
            stack.enter_context(Server([COMMAND, "serve", *flags], port, folder / "log"))
        yield stack.enter_context(tailrace.Client(f"http://127.0.0.1:{port}", token))


def _finish(client: tailrace.Client, count: int) -> None:
    client.submit("totals", NOWHERE + _totals(count), wait=False, parallelism=PARALLELISM)
    client.wait("totals", "Finished")


@contextlib.contextmanager
def _submitting(client: Serving, count: int, scratch: Path) -> Iterator[Work]:
    _totals(count)  # The rows are written.
    yield partial(_finish, client(), count)
    client().delete("totals")


@contextlib.contextmanager
def _totalling(count: int, scratch: Path) -> Iterator[Work]:
    yield partial(compute, _totals(count))


@contextlib.contextmanager
def _asking(client: Serving, count: int, scratch: Path) -> Iterator[Work]:
    with _submitting(client, CHECKED_ROWS, scratch) as finish:
        finish()
        yield lambda: [client().status("totals") for _ in range(count)]


@contextlib.contextmanager
def _asking_bare(web: Callable[[], Server], count: int, scratch: Path) -> Iterator[Work]:
    with client_of(web()) as client:
        yield lambda: [client.get("/status").json() for _ in range(count)]


def _check_state(client: Serving, scratch: Path) -> None:
    with _submitting(client, CHECKED_ROWS, scratch) as finish:
        finish()
        found = client().query_state("totals", "FROM group_aggregate_1")
    assert_same_rows(found, _totals(CHECKED_ROWS))
