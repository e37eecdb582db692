import json
import shutil

import pyarrow as pa
import pytest

from support.connectors.brokers import PASSWORD, Certificates
from support.servers.redis import Redis
from support.workspace import free_port
from tailrace.connectors import OptionError, RetryableError, Scope, TailraceError
from tailrace.connectors.support import brokers
from tailrace.connectors.testing import SINK_CHECKS, SinkRig

TARGETS = {
    "string": ({}, lambda c: [json.loads(c.get(key)) for key in c.keys("k:*")]),
    "row hash": (
        {"target": "hash"},
        lambda c: [{**h, "id": int(h["id"])} for h in map(c.hgetall, c.keys("k:*"))],
    ),
    "field": (
        {"target": "hash", "target.field_column": "id"},
        lambda c: map(json.loads, c.hvals("k:")),
    ),
    "list": ({"target": "list"}, lambda c: map(json.loads, c.lrange("k:", 0, -1))),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("check", SINK_CHECKS)
def test_the_contract(check, target, server, tmp_path):
    more, read = TARGETS[target]
    options = {"address": server.url, "target.key_prefix": "k:", **more}
    check(
        SinkRig(
            "redis", options, tmp_path, keyed=target != "list", read=lambda: read(server.client)
        )
    )


@pytest.mark.parametrize("later_attempt", [1, 2])
def test_a_late_committer_that_has_read_its_parcel_brings_nothing_back(
    bench, server, table, later_attempt
):
    sink = table("sink")
    sink.parcel_rows = 1
    old, new = bench.staged(sink, [{"id": 1, "text": "old"}], [{"id": 1, "text": "new"}])
    shutil.copytree(bench.folder / "sink", bench.folder / "kept")
    sink.commit(old)
    if later_attempt == 1:
        sink.commit(new)
    else:
        bench.write(table("sink", scope=Scope("0a", "0b", 2)), [{"id": 1, "text": "new"}])
    shutil.copytree(bench.folder / "kept", bench.folder / "sink", dirs_exist_ok=True)
    sink.commit(old)
    assert server.strings("k:") == {"1": '{"id":1,"text":"new"}'}
    assert server.client.hlen("tailrace:commits:0a-0b") == 2


def test_composite_keys_do_not_collide(bench, server, table):
    pairs = [("a:b", "c"), ("a", "b:c"), ("a\\", "b:c"), ("a", "b")]
    schema = pa.schema([("x", pa.string()), ("y", pa.string())])
    bench.write(table("sink", schema=schema, key=("x", "y")), [{"x": x, "y": y} for x, y in pairs])
    assert set(server.strings("k:")) == {r"a\:b:c", r"a:b\:c", r"a\\:b\:c", "a:b"}


def test_a_ttl_raw_values_and_a_null_key(bench, server, table):
    options = {"target.ttl_secs": 500, "target.key_column": "ID", "format": "raw_string"}
    rows = [
        {"id": 1, "text": "old"},
        {"text": "lost"},
        {"id": 2, "text": ""},
        {"id": 1, "text": "a"},
    ]
    bench.write(table("sink", options, key=()), rows)
    assert server.strings("k:") == {"1": "a", "2": ""}
    assert 300 < server.client.ttl("k:1") <= 500
    assert bench.rejected == [({"id": None, "text": "lost"}, "its key's column id is NULL")]


@pytest.mark.parametrize(("operation", "ids"), [("append", [3, 4]), ("prepend", [4, 3])])
def test_a_list_keeps_its_newest_and_a_key_of_another_type_is_refused_alone(
    bench, server, table, operation, ids
):
    server.client.set("k:taken", "x")
    options = {"target": "list", "target.operation": operation, "target.max_length": 2}
    rows = [{"id": number, "text": "taken" if number == 2 else "a"} for number in range(5)]
    bench.write(table("sink", options | {"target.key_column": "text"}, key=()), rows)
    assert [json.loads(each)["id"] for each in server.client.lrange("k:a", 0, -1)] == ids
    assert [(row["key"], reason) for row, reason in bench.rejected] == [
        ("k:taken", "its key does not hold a list")
    ]


def test_a_full_server_takes_nothing_and_an_emptied_one_is_reported(
    bench, server, table, monkeypatch, caplog
):
    monkeypatch.setattr(brokers.RETRY, "seconds", 0.05)
    sink = table("sink", {"target": "hash"})
    sink.parcel_rows = 1
    first, second = bench.staged(sink, [{"id": 1}, {"id": 2}])
    server.client.config_set("maxmemory", 1)
    try:
        with pytest.raises(RetryableError, match="maxmemory"):
            sink.commit(first)
    finally:
        server.client.config_set("maxmemory", 0)
    assert not server.client.keys("k:*")
    sink.commit(first)
    assert server.client.hgetall("k:1") == {"id": "1"} and "has lost" not in caplog.text
    server.client.flushall()
    sink.commit(first)
    sink.commit(second)
    assert caplog.text.count("has lost some of what table rows wrote") == 2
    assert server.client.keys("k:*") == ["k:2"]


def test_an_unreachable_server_fails_only_a_first_start_for_good(bench):
    port = free_port()
    options = {"url": f"redis://:{PASSWORD}@127.0.0.1:{port}"}
    bench.check_both_sides_fail("redis", options, port, "Cannot reach", ("id",))
    recovering = bench.build("source", "redis", options, key=("id",), scope=Scope("0a", "0b", 2))
    with pytest.raises(RetryableError):
        recovering.open_lookup(["id"], ["id"])


@pytest.mark.slow
def test_passwords_and_tls(bench, tmp_path):
    files = Certificates.made_in(tmp_path)
    settings = ["--tls-cert-file", files.server, "--tls-key-file", files.server]
    settings += ["--tls-ca-cert-file", files.authority, "--requirepass", PASSWORD]
    with Redis(tmp_path, *settings, port_flag="--tls-port") as server:
        untrusting = {"url": f"rediss://:{PASSWORD}@127.0.0.1:{server.port}/3"}
        options = untrusting | files.options
        bench.write(bench.build("sink", "redis", options, key=("id",)), [{"id": 1}])
        source = bench.build("source", "redis", options, key=("id",))
        lookup = bench.closing(source.open_lookup(["id"], ["id"]))
        assert lookup.fetch(pa.record_batch({"id": [1, 2]})).to_pylist() == [{"id": 1}]
        wrong = options | {"password": f"{PASSWORD}!"}
        bench.check_both_sides_fail("redis", wrong, server.port, "refused the credentials", ("id",))
        bench.check_both_sides_fail("redis", untrusting, server.port, "TLS.*verify failed", ("id",))


@pytest.mark.parametrize(
    ("options", "more", "message"),
    [
        ({}, {"key": ()}, "Each row needs a key"),
        ({"target.key_column": "text"}, {}, "PRIMARY KEY must be"),
        ({"target.key_column": "nope"}, {}, "no column 'nope'"),
        ({"target.field_column": "id"}, {}, "needs target = 'hash'"),
        ({"target.max_length": 1}, {}, "need target = 'list'"),
        ({"format": "debezium_json"}, {}, "not change events"),
        ({"address": "redis://127.0.0.1/x"}, {}, "database's number"),
        ({}, {"schema": pa.schema([("id", pa.float64())])}, "cannot be part of a key"),
    ],
)
def test_bad_options(table, options, more, message):
    with pytest.raises(OptionError, match=message):
        table("sink", options, **more)


def test_a_check_changes_nothing_and_names_a_missing_right(server, table):
    table("sink").check()
    assert server.client.keys() == []
    server.client.execute_command("ACL", "SETUSER", "ann", "on", ">pw", "~k:*", "+@all")
    with pytest.raises(TailraceError, match=r"refused table rows: .*permissions"):
        table("sink", {"username": "ann", "password": "pw"}).check()


@pytest.mark.parametrize("key", [(), ("id",)])
def test_a_fresh_start_does_not_add_to_its_own_lists_again(bench, server, table, key):
    options, fresh = {"target": "list", "target.key_prefix": "k[*]:"}, Scope("0a", "0c", 2)
    sink = table("sink", options, key=key, scope=fresh)
    assert sink.earlier_output(fresh) is None
    bench.write(table("sink", options, key=key), [{"id": 1}])
    assert "the lists k" in sink.earlier_output(fresh)
    with pytest.raises(TailraceError, match="Delete those lists"):
        sink.check_removal(fresh)
    server.client.delete("k[*]:1" if key else "k[*]:")
    server.client.rpush("k*:", "another's")
    assert sink.earlier_output(fresh) is None
    sink.forget()
    assert server.client.keys() == ["k*:"]


def test_a_fresh_start_warns_that_earlier_keys_stay(bench, table, caplog):
    sink = table("sink", scope=(fresh := Scope("0a", "0c", 2)))
    assert (sink.earlier_output(fresh), caplog.text) == (None, "")
    bench.write(table("sink"), [{"id": 1}])
    assert sink.earlier_output(fresh) is None
    assert "earlier keys k:* of" in caplog.text
