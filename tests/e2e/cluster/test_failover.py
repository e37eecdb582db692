"""A client with several addresses, against servers that fail at a chosen moment."""

import contextlib
import json
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.workspace import free_port
from tailrace import Client, TailraceError
from tailrace.client.connection import Connection
from tailrace.dataflow.errors import NotFoundError, UsageError

DIE, FREEZE = "die", "freeze"
RUNNING = {"name": "job", "status": "Running", "waiting_for": None}


class Handler(BaseHTTPRequestHandler):
    def handle_request(self):
        server, answer = self.server, {}
        self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.path != "/healthz":
            server.requests.append(f"{self.command} {self.path.removeprefix('/api/v1')}")
            answer = server.answers.pop(0)
        server.is_frozen |= answer == FREEZE
        if server.is_frozen:
            server.closing.wait()
        elif answer != DIE:
            is_error = isinstance(answer, int)
            self.send_response(answer if is_error else 200)
            self.end_headers()
            self.wfile.write(
                json.dumps({"error": {"message": "No."}} if is_error else answer).encode()
            )

    do_GET = do_POST = do_PATCH = do_DELETE = handle_request

    def log_message(self, *_):
        pass


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:

        def start(*answers):
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
            server.answers, server.requests, server.is_frozen = list(answers), [], False
            server.closing, server.url = threading.Event(), f"127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            stack.callback(server.shutdown)
            stack.callback(server.closing.set)
            return server

        yield start


def connect(*servers):
    return contextlib.closing(Connection([each.url for each in servers], "token", None))


def test_dead_and_frozen_servers_get_no_command_and_the_live_one_is_remembered(serve):
    live = serve({}, {})
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        urls = f"127.0.0.1:{frozen.getsockname()[1]}, 127.0.0.1:{free_port()},{live.url}"
        with contextlib.closing(Connection(urls, "token", None)) as connection:
            for _ in range(2):
                connection.call("POST", "/pipelines/job/trigger")
        frozen.setblocking(False)
        with frozen.accept()[0] as only:
            assert only.recv(1000).startswith(b"GET /healthz ")
        with pytest.raises(BlockingIOError):
            frozen.accept()
    assert live.requests == ["POST /pipelines/job/trigger"] * 2


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "/pipelines", {}),
        ("PATCH", "/pipelines/job", {}),
        ("POST", "/pipelines/stop/trigger", {}),
        ("POST", "/pipelines/job/savepoint", {}),
        ("POST", "/pipelines/job/stop", {"drain": True}),
        ("POST", "/pipelines/job/start", {"from_checkpoint": 0}),
    ],
)
def test_a_command_that_is_unsafe_to_repeat_is_sent_once(serve, method, path, body):
    first, second = serve(DIE), serve()
    with connect(first, second) as connection, pytest.raises(TailraceError, match="may have taken"):
        connection.call(method, path, body)
    assert (len(first.requests), second.requests) == (1, [])


def test_a_stop_is_repeated_until_its_pipeline_has_a_new_owner(serve):
    first, second = serve(DIE, DIE), serve(503, RUNNING)
    with connect(first, second) as connection:
        assert connection.call("POST", "/pipelines/job/stop", {"drain": False}) == RUNNING


def test_a_delete_finds_nothing_only_if_no_earlier_try_can_have_done_it(serve):
    with connect(serve(DIE), serve(404, 404)) as connection:
        assert connection.call("DELETE", "/pipelines/job") is None
        with pytest.raises(NotFoundError):
            connection.call("DELETE", "/pipelines/job")


def test_a_wait_outlasts_a_freeze_in_mid_request_and_a_takeover(serve):
    first, second = serve(FREEZE), serve(503, RUNNING)
    with Client([first.url, second.url], "token") as client:
        assert client.wait("job") == RUNNING
    assert first.requests == ["GET /pipelines/job"]


def test_every_address_is_named_when_none_answers():
    urls = [f"http://127.0.0.1:{free_port()}" for _ in range(2)]
    with Client(urls, "token") as client, pytest.raises(TailraceError) as raised:
        client.list()
    assert all(url in str(raised.value) for url in urls)


@pytest.mark.parametrize("urls", ["127.0.0.1:1,", ["127.0.0.1:1", "ftp://127.0.0.1"]])
def test_one_bad_address_is_refused(urls):
    with pytest.raises(UsageError, match="looks like"):
        Client(urls, "token")


DIRECTORY = """
import sys
from tailrace.cli.commands.worker.directory import Directory
from tailrace.dataflow.errors import UsageError

def token_for(host):
    if host == "localhost":
        raise UsageError("Not there.")
    return "token"

print(*sorted(Directory(sys.argv[1], None, token_for).addresses()))
"""


def test_a_worker_leaves_out_listed_controllers_that_are_dead_or_unsafe(serve, workspace):
    server = serve()
    unsafe = f"localhost:{server.server_port}"
    listed = [
        {"grpc_address": "127.0.0.1:1", "url": f"http://{server.url}", "live": True},
        {"grpc_address": "127.0.0.1:2", "url": f"http://{server.url}", "live": False},
        {"grpc_address": "127.0.0.1:3", "url": f"http://{unsafe}", "live": True},
        {"grpc_address": unsafe, "url": f"http://{server.url}", "live": True},
    ]
    server.answers.append({"grpc_port": 1, "controllers": listed})
    result = workspace.spawn(sys.executable, "-c", DIRECTORY, server.url).finish()
    assert result.stdout.split() == ["127.0.0.1:1"]
    assert f"Not attaching to the controller at {unsafe}. Not there." in result.stderr
