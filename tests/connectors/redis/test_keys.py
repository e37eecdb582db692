"""Listing a sink's keys, to reconcile it."""

import contextlib
from collections import Counter
from datetime import date

import pyarrow as pa

from tailrace.connectors import Table
from tailrace.connectors.api.registry import parse_options
from tailrace.connectors.redis.sink import RedisSink


def listed(server, columns, options):
    table = Table("t", pa.schema(columns), "/", tuple(columns), changes=True, reconcile=True)
    parsed = parse_options(RedisSink.options_model, {"address": server.url} | options)
    with contextlib.closing(RedisSink(parsed, table)) as sink:
        return Counter(tuple(row.values()) for keys in sink.list_keys() for row in keys.to_pylist())


def test_only_its_own_keys_are_named(server):
    ours = [r"t*a\:b\\:7:2024-02-29", "t*:-1:2024-01-01"]
    misspelt = ["t*a:007:2024-02-29", "t*a:7", b"t*\xff:7:2024-02-29"]
    server.client.mset(dict.fromkeys([*ours, *misspelt, "tx:7:2024-02-29"], "{}"))
    server.client.rpush("t*list:7:2024-02-29", "x")
    columns = {"a": pa.string(), "b": pa.int32(), "c": pa.date32()}
    assert listed(server, columns, {"key_prefix": "t*"}) == {
        ("a:b\\", 7, date(2024, 2, 29)): 1,
        ("", -1, date(2024, 1, 1)): 1,
        (None, None, None): 3,
    }


def test_every_field_of_large_hashes_is_listed_and_no_marker(server):
    server.client.hset("tbig", mapping=dict.fromkeys(range(25_000), "{}"))
    server.client.hset("tsmall", 1, "{}")
    server.client.hset("tailrace:commits:a-b", 1, 1)
    options = {"key_prefix": "t", "target": "hash", "target.field_column": "f"}
    found = listed(server, {"k": pa.string(), "f": pa.int64()}, options)
    assert set(found) == {("small", 1), *(("big", number) for number in range(25_000))}
