"""Catalogs and object stores: their options, and how their faults are told."""

import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.connectors.lake import numbered
from support.workspace import free_port
from tailrace.connectors import RetryableError, TailraceError
from tailrace.connectors.lake.iceberg import catalog as iceberg_catalog
from tailrace.connectors.testing import SINK_CHECKS

SECRET = "not-the-right-one"


@pytest.fixture
def rest(iceberg):
    """A REST catalog, with Arroyo's options for it."""
    from support.servers.iceberg_rest import TOKEN, serving

    with iceberg.catalog() as catalog, serving(catalog) as server:
        server.options = {
            "catalog.type": "rest",
            "catalog.rest.url": server.url,
            "catalog.rest.token": TOKEN,
        }
        yield server


def first_start_error(sink):
    for step in (sink.check, lambda: sink.earlier_output(sink.runtime.scope)):
        with pytest.raises(TailraceError) as raised:
            step()
        assert not isinstance(raised.value, RetryableError)
        assert SECRET not in str(raised.value)
    return str(raised.value)


@pytest.mark.soak
@pytest.mark.parametrize("check", SINK_CHECKS)
def test_the_contract_with_a_rest_catalog(iceberg, rest, check):
    check(iceberg.rig(**rest.options))


@pytest.mark.soak
@pytest.mark.parametrize("check", SINK_CHECKS)
def test_the_contract_with_a_catalog_in_postgresql(iceberg, postgres, check):
    iceberg.options["catalog.uri"] = postgres.new_database()
    check(iceberg.rig())


def test_a_commit_whose_answer_is_lost_is_not_made_twice(iceberg, rest):
    [ticket] = iceberg.stage(numbered(1), **rest.options, **{"partitioning.fields": "text"})
    rest.lost_answers = 1
    with pytest.raises(RetryableError, match="answer was lost"):
        iceberg.sink(**rest.options).commit(ticket)
    iceberg.sink(**rest.options).commit(ticket)
    assert (iceberg.ids(), iceberg.commit_count()) == ([1], 1)


@pytest.mark.parametrize("catalog", ["rest", "postgres"])
def test_a_remote_catalog_is_checked_and_gains_a_column(iceberg, catalog, request):
    server = request.getfixturevalue(catalog)
    if catalog == "postgres":
        iceberg.options["catalog.uri"] = server.new_database()
    options = server.options if catalog == "rest" else {}
    for rows in (numbered(1), numbered(2).append_column("tier", [["gold"]])):
        iceberg.sink(rows.schema, **options).check()
        [ticket] = iceberg.stage(rows, **options)
        iceberg.sink(**options).commit(ticket)
    assert {row["id"]: row["tier"] for row in iceberg.rows()} == {1: None, 2: "gold"}


def test_a_wrong_token_is_named_but_not_shown(iceberg, rest):
    sink = iceberg.sink(**rest.options | {"catalog.rest.token": SECRET})
    assert f"{rest.url}: RESTException: Not a token" in first_start_error(sink)


def test_a_catalog_that_is_down_or_silent_is_named(iceberg, monkeypatch):
    monkeypatch.setattr(iceberg_catalog, "ANSWER_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for address in (
            f"http://127.0.0.1:{free_port()}",
            f"http://127.0.0.1:{silent.getsockname()[1]}",
            f"postgresql://me:{SECRET}@127.0.0.1:{free_port()}/lake",
        ):
            sink = iceberg.sink(uri=address)
            assert address.rpartition("127")[2] in first_start_error(sink)
            with pytest.raises(RetryableError):
                sink.open(iceberg.scope, 0)


def test_flinks_names_and_relative_places(iceberg):
    from pyiceberg.catalog.sql import SqlCatalog

    iceberg.options = {
        "catalog-type": "sql",
        "catalog-name": "prod",
        "catalog-database": "sales.eu",
        "catalog-table": "orders",
        "uri": "sqlite:///meta/all.db",
        "location_path": "orders",
    }
    iceberg.write(numbered(1))
    with SqlCatalog("prod", uri=f"sqlite:///{iceberg.folder}/meta/all.db") as catalog:
        table = catalog.load_table(("sales", "eu", "orders"))
    assert (table.location(), table.scan().count()) == (f"{iceberg.folder}/orders", 1)


@pytest.mark.soak
def test_storage_options_come_before_the_environment(lake, s3_bucket, monkeypatch):
    lake.move_to(s3_bucket)
    storage = {
        "storage.aws_endpoint": os.environ["AWS_ENDPOINT_URL"],
        "storage.aws_region": "us-east-1",
        "storage.aws_access_key_id": "testing",
        "storage.aws_secret_access_key": SECRET,
    }
    lake.options |= storage
    with monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
        lake.write(numbered(1))
    assert lake.ids() == [1]

    port = free_port()
    sink = lake.sink(**{"storage.aws_endpoint": f"http://127.0.0.1:{port}"})
    assert f"127.0.0.1:{port}" in first_start_error(sink)
    with pytest.raises(RetryableError):
        sink.open(lake.scope, 0)


@pytest.mark.soak
def test_a_missing_bucket_is_named(lake, s3_server):
    lake.move_to("s3://no-such-bucket")
    with pytest.raises(TailraceError, match=r"NoSuchBucket|bucket does not exist") as raised:
        lake.write(numbered(1))
    assert not isinstance(raised.value, RetryableError)


class Refusing(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(403)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(b"<Error><Code>InvalidAccessKeyId</Code><Message>No</Message></Error>")

    do_HEAD = do_PUT = do_GET


@pytest.mark.soak
def test_wrong_s3_credentials_fail_at_once(lake, s3_bucket):
    lake.move_to(s3_bucket)
    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        with pytest.raises(TailraceError, match=address):
            lake.sink(**{"storage.aws_endpoint": f"http://{address}"}).check()
        with pytest.raises(TailraceError, match=address) as raised:
            lake.write(numbered(1), **{"storage.aws_endpoint": f"http://{address}"})
        server.shutdown()
    assert not isinstance(raised.value, RetryableError)
