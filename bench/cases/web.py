"""The web connectors with JSON messages, beside clients that only fetch or send the bytes."""

import contextlib
import json
import secrets
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import httpx
import pyarrow as pa
from websockets.sync.client import connect

from cases import events
from cases.case import Case, Work
from cases.servers import Server, free_port, is_listening, on_demand, wait_until
from cases.tables import Destination, Origin, sink_case, source_case
from web_server import ROWS_PER_BODY, as_arrays
from workload import HERE

Web = Callable[[], Server]


def bare_server(folder: Path) -> Server:
    port = free_port()
    command = [sys.executable, HERE / "web_server.py", port, events.prepared_folder()]
    return Server(command, port, folder / "log")


def client_of(server: Server) -> httpx.Client:
    return httpx.Client(base_url=_url(server.port), trust_env=False)


def cases() -> Iterator[Case]:
    with on_demand(bare_server) as web:
        for name, set_up, peer, share in (
            ("sse", _events, "httpx", 1 / 32),
            ("websocket", _socket, "websockets", 1 / 400),
            ("polling_http", _pages, "httpx", 1 / 32),
        ):
            yield source_case(f"read: {name}", partial(set_up, web), peer, share, is_streamed=True)
        for name, is_batched, share in (("one row", False, 1 / 8000), ("batches", True, 1 / 32)):
            yield _http_case(f"read: http, {name}", web, is_batched, share)
            set_up = partial(_hook, web, is_batched)
            yield sink_case(f"write: webhook, {name}", set_up, "httpx", share)


def _url(port: int, path: str = "", scheme: str = "http") -> str:
    return f"{scheme}://127.0.0.1:{port}{path}"


@contextlib.contextmanager
def _serving(web: Web, count: int) -> Iterator[httpx.Client]:
    if not (file := events.prepared_folder() / str(count)).exists():
        file.write_bytes(b"\n".join(events.json_messages(count)))
    with client_of(web()) as client:
        client.get(f"/events/{count}")  # The server loads the file.
        yield client


@contextlib.contextmanager
def _events(web: Web, count: int, scratch: Path) -> Iterator[Origin]:
    def read() -> None:
        with client.stream("GET", path) as response:
            assert sum(line.startswith("data:") for line in response.iter_lines()) == count

    path = f"/events/{count}"
    with _serving(web, count) as client:
        yield Origin({"connector": "sse", "endpoint": _url(web().port, path)}, read)


@contextlib.contextmanager
def _socket(web: Web, count: int, scratch: Path) -> Iterator[Origin]:
    def read() -> None:
        with connect(url, proxy=None) as socket:
            for _ in range(count):
                socket.recv()

    url = _url(web().port, f"/socket/{count}", "ws")
    with _serving(web, count):
        yield Origin({"connector": "websocket", "endpoint": url}, read)


@contextlib.contextmanager
def _pages(web: Web, count: int, scratch: Path) -> Iterator[Origin]:
    def read() -> None:
        while client.get(path).json():  # Or it could not tell the rows apart.
            pass

    path = f"/pages/{count}/{secrets.token_hex(4)}"
    options = {"connector": "polling_http", "endpoint": _url(web().port, path)}
    with _serving(web, count) as client:
        yield Origin(options | {"poll_interval": "1ms"}, read)


def _posting(url: str, count: int, is_batched: bool) -> Work:
    messages = events.json_messages(count)
    bodies = as_arrays(messages) if is_batched else messages

    def post() -> None:
        wait_until(partial(is_listening, httpx.URL(url).port), "the server to listen")
        with httpx.Client(trust_env=False, verify=False) as client:
            for body in bodies:
                client.post(url, content=body).raise_for_status()

    return post


def _http_case(name: str, web: Web, is_batched: bool, share: float) -> Case:
    """The peer is a server that parses the same requests, and keeps them only in memory."""

    @contextlib.contextmanager
    def own_port(count: int, scratch: Path) -> Iterator[Origin]:
        port = free_port()
        send = _posting(_url(port), count, is_batched)
        yield Origin({"connector": "http", "port": port}, lambda: None, send)

    @contextlib.contextmanager
    def theirs(count: int, scratch: Path) -> Iterator[Work]:
        with _hook(web, is_batched, count, scratch) as destination:
            yield destination.write

    case = source_case(name, own_port, "FastAPI", share, is_streamed=True)
    return Case(name, case.ours, theirs, case.check, case.peer, share)


@contextlib.contextmanager
def _hook(web: Web, is_batched: bool, count: int, scratch: Path) -> Iterator[Destination]:
    def rows() -> pa.Table:
        bodies = map(json.loads, client.delete("/bodies").content.splitlines())
        found = [row for body in bodies for row in body] if is_batched else bodies
        return events.from_json(list(map(json.dumps, found)))

    url = _url(web().port, "/bodies")
    options = {"connector": "webhook", "endpoint": url}
    with client_of(web()) as client:
        batching = {"batch_size": ROWS_PER_BODY} if is_batched else {}
        yield Destination(options | batching, _posting(url, count, is_batched), rows)
        client.delete("/bodies")
