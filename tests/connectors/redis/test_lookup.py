from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from tailrace.compiler.compile import compile_sql
from tailrace.connectors import TailraceError, UsageError

HASH = {"target": "hash"}
FIELDS = {"target": "hash", "target.field_column": "id"}


def fetch(bench, source, keys):
    names = source.table.schema.names
    lookup = bench.closing(source.open_lookup(keys.schema.names, names))
    return lookup.fetch(keys).to_pylist()


@pytest.mark.parametrize("options", [{}, HASH, FIELDS])
def test_what_the_sink_writes_the_lookup_reads(bench, table, options):
    full = {
        "id": 1,
        "name": 'a:"b"\\ Zoë',
        "at": datetime(2024, 1, 2, 3, 4, 5, 6),
        "day": date(2024, 1, 2),
        "price": Decimal("0.10"),
        "ratio": 0.1,
        "open": True,
        "raw": b"\0\xff",
        "note": "",
    }
    rows = pa.RecordBatch.from_pylist([full, {"id": 2, "name": ""}, {"id": 3, "name": "unwritten"}])
    shape = {"schema": rows.schema, "key": ("name", "id")}
    bench.write(table("sink", options, **shape), rows[:2])
    found = fetch(bench, table("source", options, **shape), rows.select(["id", "name"]))
    assert found == rows[:2].to_pylist()


def test_many_keys_and_a_join_on_more_than_the_key(bench, server, table):
    server.client.mset({"k:0": '{"text": "a"}', "k:9000": '{"id": 5, "text": "b"}'})
    keys = pa.record_batch({"id": [*range(9001), 0], "text": ["a"] * 9001 + ["other"]})
    found = fetch(bench, table("source"), keys)
    assert sorted(found, key=str) == [{"id": 0, "text": "a"}, {"id": 9000, "text": "b"}]


@pytest.mark.parametrize(
    ("options", "command", "reason"),
    [
        ({}, ("SET", "k:2", '{"n":'), "JSON"),
        ({}, ("SET", "k:2", '{"n": 1.7}'), "1.7"),
        ({}, ("SET", "k:2", "{}"), "NOT NULL"),
        ({}, ("HSET", "k:2", "n", 1), "does not hold a string"),
        (HASH, ("SET", "k:2", "1"), "does not hold a hash"),
        (HASH, ("HSET", "k:2", "n", "many"), "many"),
        (HASH, ("HSET", "k:2", "n", b"\xff"), "UTF-8"),
    ],
)
def test_a_value_that_does_not_decode_is_named(bench, server, table, options, command, reason):
    server.client.execute_command(*command)
    schema = pa.schema([("id", pa.int64()), pa.field("n", pa.int64(), nullable=False)])
    with pytest.raises(TailraceError, match=f"cannot read the key 'k:2' .*{reason}"):
        fetch(bench, table("source", options, schema=schema), pa.record_batch({"id": [1, 2]}))


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT * FROM users", "can only be looked up by key"),
        ("SELECT * FROM users JOIN ticks ON id = counter", "can only be looked up by key"),
        ("SELECT * FROM ticks JOIN users ON age = counter", "leaves out 'id'"),
    ],
)
def test_anything_but_a_lookup_by_key_does_not_compile(tmp_path, query, message):
    tables = """CREATE TABLE ticks WITH (connector = 'impulse');
    CREATE TABLE users (id BIGINT PRIMARY KEY, age BIGINT)
    WITH (connector = 'redis', address = '127.0.0.1');"""
    with pytest.raises(UsageError, match=message):
        compile_sql(tables + query, filename="job.sql", base_folder=str(tmp_path), variables={})
