import contextlib
import email.utils
import ssl
import threading
import time
from collections import Counter, defaultdict

import pyarrow as pa
import pytest
import trustme

from support.connectors.web import WebServer, batch, build, certificates, in_turn
from support.workspace import free_port
from tailrace.connectors import WEIGHT, OptionError, RetryableError, TailraceError
from tailrace.connectors.testing import SCHEMA, SINK_CHECKS, Guarantee, SinkRig
from tailrace.connectors.web.endpoint import seconds_to_wait

SECRET = "s3cr3t-of-the-hook"


def key_of(request):
    return request.headers["Idempotency-Key"]


def deliver(folder, options, *batches, refused=None, **table):
    """Stage rows and commit them. Without `refused` to gather them, refused rows fail it."""

    def reject(rows, details):
        if refused is None:
            raise TailraceError(details[0].as_py())
        refused.extend(zip(rows["id"].to_pylist(), details.to_pylist(), strict=True))

    sink = build("webhook", options, folder, **table)
    sink.reject = reject
    writer = sink.open(sink.runtime.scope, 0)
    for each in batches:
        writer.write(each)
    try:
        for ticket in writer.prepare(1):
            sink.commit(ticket)
    finally:
        sink.close()


def changes(*rows):
    names = ["id", "text", WEIGHT.name]
    rows = [dict(zip(names, row, strict=True)) for row in rows]
    return pa.RecordBatch.from_pylist(rows, SCHEMA.append(WEIGHT))


@pytest.mark.parametrize("check", SINK_CHECKS)
@pytest.mark.parametrize("kind", ["rows", "batches", "changes"])
def test_the_contract_is_exactly_once_for_a_server_that_honours_keys(check, kind, tmp_path):
    def read():
        requests = {key_of(each): each.json for each in server.requests}.values()
        if kind != "changes":
            return [row for body in requests for row in (body if kind == "batches" else [body])]
        table = {(event["after"] or event["before"])["id"]: event["after"] for event in requests}
        return [row for row in table.values() if row]

    more = {"batches": {"batch_size": "3"}, "changes": {"format": "debezium_json"}}.get(kind, {})
    with WebServer(in_turn(200)) as server:
        options = {"endpoint": f"{server.url}/{SECRET}", **more}
        guarantee, keyed = Guarantee.EXACTLY_ONCE, kind == "changes"
        check(SinkRig("webhook", options, tmp_path, read=read, guarantee=guarantee, keyed=keyed))


def test_equal_rows_have_their_own_keys_which_retries_keep(tmp_path, caplog):
    with WebServer(in_turn(503, None, 408, 409, 204)) as server:
        headers = {"headers": "A: b, c,Authorization: Bearer x", "headers.X-List": "d, e: f"}
        deliver(tmp_path, {"url": f"{server.url}/in?k={SECRET}", **headers}, batch([1, 1]))
    assert list(Counter(map(key_of, server.requests)).values()) == [5, 1]
    last = server.requests[-1]
    assert (last.path, last.json) == (f"/in?k={SECRET}", {"id": 1, "text": None})
    names = ("A", "Authorization", "X-List", "Content-Type")
    assert [last.headers[name] for name in names] == [
        "b, c",
        "Bearer x",
        "d, e: f",
        "application/json",
    ]
    assert f"127.0.0.1:{server.port} answered 503" in caplog.text
    assert SECRET not in caplog.text


@pytest.mark.parametrize("primary_key", [(), ("id",)])
def test_a_repeated_commit_keeps_its_keys_under_other_batch_options(tmp_path, primary_key):
    def sink(**options):
        built = build("webhook", {"url": server.url, **options}, tmp_path, primary_key=primary_key)
        return contextlib.closing(built)

    with WebServer(in_turn(200, 200, 401, 200)) as server:
        with sink(batch_size=3, concurrency=2) as first:
            writer = first.open(first.runtime.scope, 0)
            writer.write(batch(range(20)))
            [ticket] = writer.prepare(1)
            with pytest.raises(TailraceError, match="401"):
                first.commit(ticket)
        with sink(batch_size=5, concurrency=3) as edited:
            edited.commit(ticket)
    bodies = {key_of(each): each.json for each in server.requests}.values()
    assert sorted(row["id"] for body in bodies for row in body) == list(range(20))


def test_a_pending_commit_gives_up_batches_that_the_server_does_not_take(tmp_path):
    with WebServer(lambda request: 500 if isinstance(request.json, list) else 200) as server:
        options = {"url": server.url, "retry_timeout": "0s"}
        with contextlib.closing(build("webhook", options | {"batch_size": 3}, tmp_path)) as first:
            writer = first.open(first.runtime.scope, 0)
            writer.write(batch(range(4)))
        with contextlib.closing(build("webhook", options, tmp_path)) as edited:
            edited.commit(*writer.prepare(1))
    assert sorted(each.json["id"] for each in server.requests[1:]) == [0, 1, 2, 3]


def test_a_check_connects_and_sends_nothing(tmp_path):
    with WebServer(in_turn(200)) as server:
        build("webhook", {"url": server.url}, tmp_path).check()
        with pytest.raises(TailraceError, match="TLS failed"):
            build("webhook", {"url": server.url.replace("http", "https")}, tmp_path).check()
    assert server.requests == []
    with pytest.raises(TailraceError, match="Connection refused"):
        build("webhook", {"url": server.url}, tmp_path).check()


@pytest.mark.slow
def test_retry_after_is_honoured(tmp_path):
    with WebServer(in_turn((429, b"", {"Retry-After": "1"}), 200)) as server:
        deliver(tmp_path, {"url": server.url}, batch(range(3)))
    first, *later = server.requests
    assert len(later) == 3
    assert all(each.at >= first.at + 1 for each in later)


def test_retry_after_is_seconds_or_a_date_and_bounded():
    assert 60 < seconds_to_wait(email.utils.formatdate(time.time() + 120, usegmt=True)) <= 120
    texts = [
        "7",
        "9" * 400,
        "Fri, 31 Dec 9999 23:59:59 GMT",
        "Sun Nov  6 08:49:37 1994",
        "-1",
        "nan",
        "",
    ]
    assert list(map(seconds_to_wait, texts)) == [7, 300, 300, 0, 0, 0, 0]


@pytest.mark.parametrize("status", [401, 403, 404])
def test_a_wrong_endpoint_fails_at_once_even_where_rows_may_be_rejected(status, tmp_path):
    with (
        WebServer(in_turn((status, SECRET.encode()))) as server,
        pytest.raises(TailraceError) as raised,
    ):
        deliver(tmp_path, {"url": f"{server.url}/{SECRET}"}, batch(range(20)), refused=[])
    assert raised.type is TailraceError
    assert f"127.0.0.1:{server.port} answered {status}" in str(raised.value)
    assert SECRET not in str(raised.value)
    assert len(server.requests) == 1


@pytest.mark.slow
def test_an_outage_that_lasts_restarts_the_pipeline(tmp_path):
    port = free_port()
    with pytest.raises(RetryableError, match=rf"1:{port} cannot be reached \(Connection refused"):
        deliver(tmp_path, {"url": f"http://127.0.0.1:{port}/{SECRET}"}, batch([1]))
    options = {"request_timeout": "50ms", "retry_timeout": "100ms"}
    with (
        WebServer(lambda _: time.sleep(5)) as server,
        pytest.raises(RetryableError, match="did not answer"),
    ):
        deliver(tmp_path, {"url": server.url, **options}, batch([1]))


@pytest.mark.parametrize("options", [{}, {"batch_size": 8}])
def test_a_refused_row_spoils_no_other(options, tmp_path):
    taken, refused = [], []

    def answer(request):
        ids = [row["id"] for row in (request.json if options else [request.json])]
        if {0, 13} & set(ids):
            return 422, f"No such id\r\nat {request.path}".encode()
        taken.extend(ids)
        return 200

    with WebServer(answer) as server:
        url = f"{server.url}/{SECRET}"
        deliver(tmp_path, {"url": url, **options}, batch(range(20)), refused=refused)
    assert sorted(taken) == [n for n in range(20) if n not in (0, 13)]
    assert [number for number, _ in refused] == [0, 13]
    assert refused[0][1].endswith(": No such id at ***")
    assert len(set(map(key_of, server.requests))) == len(server.requests)


@pytest.mark.parametrize("primary_key", [("id",), ()])
def test_changes_keep_their_order_within_bounded_concurrency(primary_key, tmp_path):
    seen, active, peaks = defaultdict(list), set(), []

    def answer(request):
        active.add(key_of(request))
        peaks.append(len(active))
        time.sleep(0.01 * (len(peaks) % 3))
        active.discard(key_of(request))
        if len(peaks) % 7 == 0:
            return 500
        row = request.json["after"]
        seen[row["id"]].append(row["text"])
        return 200

    rounds = [changes(*((key, str(n), 1) for key in range(5))) for n in range(5)]
    with WebServer(answer) as server:
        options = {"url": server.url, "format": "debezium_json", "concurrency": 3}
        deliver(tmp_path, options, *rounds, primary_key=primary_key, changes=True)
    assert seen == {key: list("01234") for key in range(5)}
    assert max(peaks) in ((2, 3) if primary_key else (1,))


def test_no_change_overtakes_one_that_fails_the_pipeline(tmp_path):
    with WebServer(in_turn(200, 400, 200)) as server, pytest.raises(TailraceError, match="400"):
        rows = changes((1, "a", 1), (1, "a", -1), (1, "b", 1))
        deliver(tmp_path, {"url": server.url, "format": "debezium_json"}, rows, changes=True)
    assert len(server.requests) == 2


def test_only_a_redirect_that_keeps_the_server_and_the_body_is_followed(tmp_path):
    with WebServer(in_turn(200)) as other:
        for status, place in ((307, other.url), (302, "/moved"), (308, "/")):
            with (
                WebServer(in_turn((status, b"", {"Location": place}))) as server,
                pytest.raises(TailraceError, match="redirect is not followed"),
            ):
                deliver(tmp_path, {"url": server.url, "headers": "X-Key: k"}, batch([1]))
        assert not other.requests
    with WebServer(in_turn((307, b"", {"Location": "/moved"}), 200)) as server:
        deliver(tmp_path, {"url": server.url}, batch([1]))
    assert [(each.path, each.json["id"]) for each in server.requests] == [("/", 1), ("/moved", 1)]


def test_a_commit_can_be_repeated_until_a_later_attempt_has_sent_rows(tmp_path):
    with WebServer(in_turn(200)) as server:
        tickets = {}
        for attempt, ids in enumerate([[1], [], [], [2], [], []], start=1):
            sink = build("webhook", {"url": server.url}, tmp_path, attempt=attempt)
            for ticket in tickets:
                sink.commit(ticket)
            sink.discard_staged(sink.runtime.scope)
            writer = sink.open(sink.runtime.scope, 0)
            writer.write(batch(ids))
            tickets = writer.prepare(attempt) or tickets
            sink.close()
    assert [each.json["id"] for each in server.requests] == [1, 2]
    assert len(sink.runtime.folder.names()) == 1


def test_an_endless_response_is_not_read(tmp_path):
    with WebServer(lambda _: (200, iter(lambda: b"x" * 65_536, None))) as server:
        deliver(tmp_path, {"url": server.url, "request_timeout": "1h"}, batch([1, 2]))
    assert len(server.requests) == 2


@pytest.mark.parametrize("suffix", ["_file", ""])
def test_a_client_certificate_is_sent(tmp_path, suffix):
    tls, issuer = certificates(tmp_path), trustme.CA()
    issuer.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    issued = issuer.issue_cert("client")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    issued.private_key_pem.write_to_path(tmp_path / "key.pem")
    files = {f"tls.{name}{suffix}": f"{name}.pem" for name in ("ca", "cert", "key")}
    with WebServer(in_turn(200), tls=tls) as server:
        deliver(tmp_path, {"url": server.url} | files, batch([1]))
    assert len(server.requests) == 1


def test_tls_is_verified(tmp_path):
    (tmp_path / "other").mkdir()
    certificates(tmp_path / "other")
    with WebServer(in_turn(200), tls=certificates(tmp_path)) as server:
        with pytest.raises(RetryableError, match="certificate is not trusted"):
            deliver(tmp_path, {"url": server.url, "tls.ca_file": "other/ca.pem"}, batch([1]))
        deliver(tmp_path, {"url": server.url, "tls.ca_file": "ca.pem"}, batch([2]))
    assert [each.json["id"] for each in server.requests] == [2]


@pytest.mark.parametrize(
    "options",
    [
        {"headers": f"A: {SECRET}\r\nB: c"},
        {"headers.A": f"{SECRET}\nB: c"},
        {"headers.A b": "c"},
        {"headers": SECRET},
        {"headers": "Content-Length: 1"},
        {"headers": "idempotency-key: 1"},
        {"url": f"ftp://host/{SECRET}"},
        {"url": f"http://host/{SECRET}\r\nA: b"},
        {"url": f"http://host:{SECRET}"},
        {"batch_size": 2, "format": "raw_string"},
    ],
)
def test_bad_options_do_not_compile(options, tmp_path):
    with pytest.raises(OptionError) as raised:
        build("webhook", {"url": "http://host/", **options}, tmp_path, SCHEMA.remove(0))
    assert SECRET not in str(raised.value)


def test_a_kill_in_a_commit_repeats_one_parcel_with_the_same_keys(workspace):
    killed = threading.Event()

    def answer(request):
        if len(server.requests) == 40:
            killed.wait(60)
        return (400, b"unlucky") if request.json["counter"] == 13 else 200

    with WebServer(answer) as server:
        workspace.write(
            "job.sql",
            f"""
            CREATE TABLE ticks WITH (connector = 'impulse', message_count = '60');
            CREATE TABLE hook WITH (connector = 'webhook', endpoint = '{server.url}/{SECRET}',
              concurrency = '1', bad_data = 'reject');
            INSERT INTO hook SELECT counter FROM ticks;
            """,
        )
        process = workspace.start("--parallelism", 1)
        process.wait_until(lambda: len(server.requests) == 40)
        process.kill()
        killed.set()
        result = workspace.run("--parallelism", 3)
    pairs = {(key_of(each), each.json["counter"]) for each in server.requests}
    assert sorted(counter for _, counter in pairs) == list(range(60))
    assert len({key for key, _ in pairs}) == 60 < len(server.requests) <= 60 + 16
    assert SECRET not in process.stderr + result.stderr
    [reject] = workspace.output(next((workspace / ".tailrace").glob("**/rejects")))
    assert reject["row"] == '{"counter":13}'
    assert reject["detail"].endswith("400 Bad Request: unlucky")
