"""Servers on loopback for the web's connectors, and those connectors without an engine."""

import contextlib
import http.client
import json
import socket
import ssl
import threading
import time
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa

from support.workspace import wait_until
from tailrace.connectors import Chunk, Runtime, Scope, Table
from tailrace.connectors.api.registry import find_connector, parse_options
from tailrace.connectors.testing import SCHEMA


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes
    at: float

    @property
    def json(self):
        return json.loads(self.body)


class WebServer(ThreadingHTTPServer):
    """`answer(request)` gives a status, then perhaps a body, then perhaps headers. A body that is
    a generator is streamed. None for a status drops the connection."""

    request_queue_size = 128

    def __init__(self, answer, port=0, tls=None):
        super().__init__(("127.0.0.1", port), _Handler)
        self.answer, self.requests, self.connections = answer, [], set()
        self.port = self.server_address[1]
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, address):
        """Clients hang up all the time here."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.connections.add(self.connection)
        length = int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(length)) < length:
            raise ConnectionError
        request = Request(self.command, self.path, self.headers, body, time.monotonic())
        self.server.requests.append(request)
        answer = self.server.answer(request)
        self._send(*answer if isinstance(answer, tuple) else (answer,))

    do_POST = do_PUT = do_GET

    def _send(self, status, body=b"", headers=None):
        is_whole = isinstance(body, bytes)
        self.close_connection = status is None or not is_whole
        if status is None:
            return
        self.send_response(status)
        framing = {"Content-Length": len(body)} if is_whole else {"Connection": "close"}
        for name, value in (framing | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        for part in [body] if is_whole else body:
            self.wfile.write(part)

    def log_message(self, *_):
        pass


def post(port, events):
    """Post to an `http` source. Gives the status, or None if there was no answer."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("POST", "/", json.dumps(events), {"Authorization": "Bearer sesame"})
        return connection.getresponse().status
    except (OSError, http.client.HTTPException):
        return None
    finally:
        connection.close()


def in_turn(*answers):
    """These answers, and then the last one for ever."""
    remaining = list(answers)
    return lambda _: remaining.pop(0) if len(remaining) > 1 else remaining[0]


def certificates(folder):
    """Writes ca.pem, and server.pem for 127.0.0.1. Returns a server's context."""
    import trustme

    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    issued = authority.issue_cert("127.0.0.1")
    issued.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    issued.configure_cert(context)
    return context


def build(name, options, folder, schema=SCHEMA, *, attempt=1, lineage="aa", storage=None, **table):
    connector = find_connector(name)
    kind = connector.source or connector.sink
    parsed = parse_options(kind.options_model, {key: str(value) for key, value in options.items()})
    built = kind(parsed, Table("events", schema, str(folder), **table))
    built.runtime = Runtime("job", Scope("0f", lineage, attempt), storage or str(folder / "table"))
    return built


class Reading:
    """An open reader of a source's only split, and what it has given."""

    def __init__(self, source, position=None, metadata=()):
        [split] = source.splits(None)
        self.source = source
        self._split = split if position is None else type(split)(split.id, position)
        self.reader = source.open(self._split, source.table.schema.names, metadata)
        self.rows, self.problems = [], []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.reader.close()

    @property
    def ids(self):
        return [row["id"] for row in self.rows]

    def poll(self, limit=10_000):
        if is_chunk := isinstance(chunk := self.reader.poll(limit), Chunk):
            self.rows += chunk.batch.to_pylist()
            self.problems += chunk.problems.details.to_pylist() if chunk.problems else []
        return is_chunk

    def drain(self):
        while self.poll():
            pass
        return self

    def until(self, condition, limit=10_000):
        wait_until(lambda: (self.poll(limit), condition())[1], timeout=30, pause=0.005)
        return self

    def until_rows(self, count, limit=10_000):
        return self.until(lambda: len(self.rows) >= count, limit)

    def until_it_fails(self):
        self.until(lambda: False)

    def checkpoint(self):
        position = self.reader.position()
        self.source.acknowledge([type(self._split)(self._split.id, position)])
        return position


def batch(ids):
    return pa.RecordBatch.from_pylist([{"id": each} for each in ids], SCHEMA)
