"""What the `http` source answers."""

import gzip
import json
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from decimal import Decimal

import httpx
import pyarrow as pa
import pytest

from support.connectors.web import Reading, build, certificates, post
from support.workspace import free_port, wait_until
from tailrace.connectors import Folder, OptionError, TailraceError
from tailrace.connectors.web.http import server
from tailrace.connectors.web.http.intake import Intake

TOKEN = "open-sesame"
COLUMNS = pa.schema([pa.field("id", pa.int64(), nullable=False), ("price", pa.decimal128(38, 18))])


@contextmanager
def listening(folder, schema=COLUMNS, primary_key=(), rest_seconds=0, **options):
    port = free_port()
    source = build("http", {"port": port, **options}, folder, schema, primary_key=primary_key)
    source.vet, source.rest_seconds = lambda chunk: chunk.problems, rest_seconds
    headers = {"Authorization": f"Bearer {options['token']}"} if "token" in options else {}
    with (
        Reading(source) as reading,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, verify=False) as client,
    ):
        client.timeout = 30
        yield reading, client


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with listening(tmp_path_factory.mktemp("http"), token=TOKEN, max_body_size="1MiB") as opened:
        yield opened


@pytest.fixture
def table(shared):
    shared[0].drain().rows.clear()
    return shared


def connect(client, data):
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=30)
    connection.sendall(data)
    return connection


@pytest.mark.parametrize(
    ("body", "ids"),
    [
        (b'{"id": 1}', [1]),
        (b'\xef\xbb\xbf[\r\n {\r\n  "ID": 1\r\n },\r\n {"id": "2"}\r\n]\r\n', [1, 2]),
        (b'{"id": 1}\r\n\r\n{"id": 2, "more": {"a": "}"}}', [1, 2]),
        (b"[]", []),
    ],
)
@pytest.mark.parametrize("encoding", ["identity", "gzip"])
def test_it_takes_an_object_an_array_or_lines(table, body, ids, encoding):
    reading, client = table
    if encoding == "gzip":
        body = gzip.compress(body[:5]) + gzip.compress(body[5:])
    answer = client.post("/", content=body, headers={"Content-Encoding": encoding})
    assert (answer.status_code, answer.json()) == (200, {"accepted": len(ids)})
    assert reading.drain().ids == ids


def test_numbers_keep_every_digit(table):
    reading, client = table
    price = "12345678901234567890.123456789012345678"
    client.post("/", content=f'[{{"id": 9007199254740993, "price": {price}}}]')
    assert reading.drain().rows == [{"id": 9007199254740993, "price": Decimal(price)}]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"", "empty"),
        (b" \n", "blank"),
        (b'{"id": 1}\n{"id":', "Event 2: not valid JSON"),
        (b'[{"id": 1}, 7]', "Event 2: not a JSON object"),
        (b'[{"id": 1}, {"id": 2}', "Event 1: not valid JSON"),
        (b'[{"id": 1}] more', "Event 1"),
        (b'{"id": 1}\n{"id": 2, "x": "\xff"}', "Event 2: not valid UTF-8"),
        (b'[{"id": 1}, {"id": 1.5}]', 'Event 2: column "id": cannot read "1.5" as BIGINT'),
        (b'[{"id": 1}, {"id": 2}, {"id": "x"}]', 'Event 3: column "id": cannot read'),
        pytest.param(b'{"id":1,"x":' + b"[" * 9999 + b"]" * 9999 + b"}", "nested over", id="deep"),
    ],
)
def test_a_bad_body_is_400_and_none_of_it_is_stored(table, body, reason):
    reading, client = table
    answer = client.post("/", content=body)
    assert answer.status_code == 400
    assert reason in answer.json()["error"]
    assert not reading.poll()


@pytest.mark.parametrize(
    ("method", "path", "headers", "status"),
    [
        ("POST", "/", {"Authorization": ""}, 401),
        ("POST", "/", {"Authorization": f"Bearer {TOKEN}x"}, 401),
        ("POST", "/", {"Authorization": f"Basic {TOKEN}"}, 401),
        ("POST", "/", {"Authorization": b"Bearer \xe9"}, 401),
        ("POST", "/events", {}, 404),
        ("PUT", "/", {}, 405),
        ("POST", "/", {"Content-Encoding": "br"}, 415),
        ("POST", "/", {"Content-Encoding": "gzip"}, 400),
    ],
)
def test_other_refusals(table, method, path, headers, status):
    reading, client = table
    answer = client.request(method, path, json={"id": 1}, headers=headers)
    assert answer.status_code == status
    assert TOKEN not in answer.text
    assert not reading.poll()


def test_a_large_body_is_413_however_it_comes(table):
    reading, client = table
    head = f"POST / HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\n"
    with connect(client, f"{head}Content-Length: {10**12}\r\n\r\n".encode()) as unsent:
        assert unsent.recv(100).startswith(b"HTTP/1.1 413")
    body = b'{"id": 1}'.ljust(1 << 20)
    assert client.post("/", content=iter([body, b" "])).status_code == 413
    packed = {"Content-Encoding": "gzip"}
    assert client.post("/", content=gzip.compress(body) * 500, headers=packed).status_code == 413
    assert not reading.poll()
    assert client.post("/", content=body).status_code == 200


def test_a_backlog_is_429_until_it_is_read(tmp_path):
    with listening(tmp_path, max_backlog="10KiB") as (reading, client):
        answers = [client.post("/", json={"id": number}) for number in range(5)]
        assert [each.status_code for each in answers] == [200, 200, 200, 429, 429]
        assert answers[-1].headers["Retry-After"] == "1"
        reading.drain()
        assert client.post("/", json={"id": 9}).status_code == 200
        assert reading.drain().ids == [0, 1, 2, 9]


def test_what_gathers_in_a_rest_is_no_backlog(tmp_path):
    def statuses(count):
        return [client.post("/", json={"id": 1}).status_code for _ in range(count)]

    with listening(tmp_path, rest_seconds=3600, max_backlog="10KiB") as (reading, client):
        for _ in range(2):
            reading.drain()
            assert statuses(8) == [200] * 8
            reading.poll(1)
            assert statuses(5) == [200, 200, 200, 200, 429]
        assert len(reading.drain().ids) == 24


def test_a_rest_that_is_over_excuses_no_backlog(tmp_path):
    with listening(tmp_path, rest_seconds=0.05, max_backlog="10KiB") as (reading, client):
        reading.drain()
        wait_until(lambda: client.post("/", json={"id": 1}).status_code == 429, timeout=30)


def test_a_check_finds_both_what_the_query_reads_and_what_it_leaves_out(tmp_path):
    seen = []

    def vet(chunk):
        seen.append(chunk.batch.schema.names)
        return chunk.problems

    source = build("http", {"port": (port := free_port())}, tmp_path, COLUMNS)
    source.vet = vet
    with closing(source.open(source.splits(None)[0], ["price"], ["timestamp"])):
        assert [post(port, {"id": each, "price": 1}) for each in (1, "x")] == [200, 400]
    assert seen == [["price", "timestamp"]] * 2


def test_slow_clients_are_cut_off(tmp_path):
    head = b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\n"
    with (
        listening(tmp_path, request_timeout="200ms") as (reading, client),
        connect(client, b"") as silent,
        connect(client, head[:20]) as in_headers,
        connect(client, head + b'{"id": 1}') as in_body,
    ):
        assert in_body.recv(100).startswith(b"HTTP/1.1 408")
        assert silent.recv(100) == in_headers.recv(100) == b""
        assert not reading.poll()


def test_waiting_requests_share_a_write_that_a_bad_one_does_not_spoil(tmp_path, monkeypatch):
    may_write, writes, submitted = threading.Event(), [], []
    write, submit = Folder.write, Intake.submit
    with listening(tmp_path) as (reading, client), ThreadPoolExecutor(20) as threads:
        monkeypatch.setattr(
            Folder, "write", lambda *a: (writes.append(1), may_write.wait(), write(*a))
        )
        monkeypatch.setattr(Intake, "submit", lambda *a: (submit(*a), submitted.append(1))[0])
        bodies = [[{"id": n}, {"id": "x" if n % 5 == 4 else n}] for n in range(20)]
        answers = [threads.submit(client.post, "/", json=bodies[0])]
        wait_until(lambda: writes)
        answers += [threads.submit(client.post, "/", json=body) for body in bodies[1:]]
        wait_until(lambda: len(submitted) == 20)
        assert not any(each.done() for each in answers)
        may_write.set()
        assert [each.result().status_code for each in answers] == [200, 200, 200, 200, 400] * 4
        assert len(writes) == 2
        assert sorted(reading.drain().ids) == sorted([n for n in range(20) if n % 5 != 4] * 2)


def test_other_formats_take_a_body_as_one_message(tmp_path):
    value = pa.schema([("value", pa.string())])
    with listening(tmp_path, value, format="raw_string") as (reading, client):
        assert client.post("/", content=b"[1,\n2]\n").status_code == 200
        assert client.post("/", content=b"\xff").status_code == 400
        assert reading.drain().rows == [{"value": "[1,\n2]\n"}]


def test_a_web_page_cannot_post_to_a_table_with_no_token(tmp_path):
    with listening(tmp_path) as (_, client):
        page = {"Origin": "https://example.com"}
        assert client.post("/", content=json.dumps({"id": 1}), headers=page).status_code == 403


def test_it_serves_tls(tmp_path):
    certificates(tmp_path)
    with pytest.raises(TailraceError, match=r"cannot load tls\.cert_file"):
        Reading(build("http", {"port": (port := free_port()), "tls.cert_file": "no"}, tmp_path))
    with Reading(build("http", {"port": port, "tls.cert_file": "server.pem"}, tmp_path)) as reading:
        trust = ssl.create_default_context(cafile=tmp_path / "ca.pem")
        httpx.post(f"https://127.0.0.1:{port}", json={"id": 1}, verify=trust, timeout=30)
        assert reading.drain().ids == [1]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"host": "0.0.0.0", "insecure": "true"}, "needs the option 'token'"),
        ({"host": "::", "token": TOKEN}, "in the clear"),
        ({"host": "example.com"}, "IP address"),
        ({"token": ""}, "one or more"),
        ({"tls.key_file": "key.pem"}, "needs tls.cert_file"),
    ],
)
def test_unsafe_options_do_not_compile(options, complaint, tmp_path):
    with pytest.raises(OptionError, match=complaint):
        build("http", {"port": 8080, **options}, tmp_path)


@pytest.mark.slow
def test_a_taken_port_is_named_or_awaited(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        source = build("http", {"port": port}, tmp_path)
        with pytest.raises(TailraceError, match=f"127.0.0.1:{port}: the port is in use") as raised:
            Reading(source)
        assert raised.type is TailraceError
        monkeypatch.setattr(server.PORT_RETRY, "seconds", 30)
        threading.Timer(0.1, holder.close).start()
        with Reading(source) as reading:
            assert not reading.poll()
