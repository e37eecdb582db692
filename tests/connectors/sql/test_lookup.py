import random
from collections import Counter
from datetime import datetime
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from tailrace.connectors import Lookup, TailraceError
from tailrace.connectors.api.registry import parse_options
from tailrace.connectors.sql.options import SqlSourceOptions
from tailrace.connectors.sql.source.lookup import CachedLookup

pytestmark = pytest.mark.xdist_group("sql")

SCHEMA = pa.schema([("k", pa.int64()), ("v", pa.int64())])
NOON, AN_ID = datetime(2024, 1, 1, 12), str(UUID(int=10))


def values_for(lookup, keys, kind=SCHEMA.types[0]):
    return sorted(lookup.fetch(pa.record_batch({"k": pa.array(keys, kind)}))["v"].to_pylist())


@pytest.mark.parametrize(
    ("db", "stored", "held", "kind", "keys"),
    [
        ("pg", "smallint", 7, pa.int64(), [7, 2**40]),
        ("pg", "bigint", 7, pa.string(), ["7", "07", "x", "9" * 19]),
        ("pg", "text", "7", pa.int64(), [7, 8]),
        ("pg", "varchar(2)", "a'", pa.string(), ["a'", "a'b", "\0", "') OR true --"]),
        ("pg", "uuid", AN_ID, pa.string(), [AN_ID, AN_ID.upper(), "none"]),
        ("pg", "inet", "10.0.0.0/8", pa.string(), ["10.0.0.0/8", "none", "\0"]),
        ("pg", "bytea", b"\0\xff", pa.binary(), [b"\0\xff", b""]),
        ("pg", "timestamp(0)", NOON, pa.timestamp("us"), [NOON, NOON.replace(microsecond=1)]),
        ("pg", "numeric", "1.5", pa.decimal128(5, 2), [Decimal("1.50"), Decimal(1)]),
        ("lite", "INT", 7, pa.string(), ["7", "07", "x"]),
        ("lite", "TEXT", "7", pa.int64(), [7, 8]),
        ("lite", "TEXT COLLATE NOCASE", "a", pa.string(), ["a", "A", "') OR true --"]),
        ("lite", "DATETIME", "2024-01-01T13:00:00+01:00", pa.timestamp("us"), [NOON, datetime.min]),
        ("lite", "NUMERIC", 1.5, pa.decimal128(5, 2), [Decimal("1.50"), Decimal(1)]),
    ],
    indirect=["db"],
)
def test_only_the_first_key_matches_and_none_is_an_error(db, stored, held, kind, keys):
    db.run(f"CREATE TABLE t (k {stored}, v INT)")
    db.insert("t", [(held, 1), (held, 2), (None, 3)])
    lookup = db.source(SCHEMA.set(0, pa.field("k", kind))).open_lookup(["k"], ["k", "v"])
    assert values_for(lookup, keys[1:], kind) == []
    assert values_for(lookup, keys, kind) == [1, 2]


def test_many_keys_of_several_columns(db):
    db.run("CREATE TABLE t (a INT, b TEXT, v INT, PRIMARY KEY (a, b))")
    db.insert("t", [(0, "x", 1), (0, "y", 2), (10_999, "x", 3)])
    source = db.source()
    keys = pa.record_batch({"b": ["x"] * 11_000, "a": range(11_000)})
    keys = keys.cast(pa.schema([source.table.schema.field(name) for name in "ba"]))
    assert source.open_lookup(["b", "a"], ["b", "a", "v"]).fetch(keys)["v"].to_pylist() == [1, 3]


@pytest.mark.parametrize(
    ("options", "after_the_change"),
    [
        ({"lookup.cache.ttl": "1h"}, [10]),
        ({"lookup.cache.ttl": "1h", "lookup.cache.caching-missing-key": "false"}, [10, 21]),
        ({"lookup.cache.ttl": "0s"}, [11, 21]),
        ({"lookup.partial-cache.max-rows": "0"}, [11, 21]),
        ({"lookup.cache.max_bytes": "1B"}, [11, 21]),
    ],
)
def test_the_options_say_what_is_cached(lite, options, after_the_change):
    lite.run("CREATE TABLE t (k INT, v INT); INSERT INTO t VALUES (1, 10)")
    lookup = lite.source(SCHEMA, **options).open_lookup(["k"], ["k", "v"])
    assert values_for(lookup, [1, 2]) == [10]
    lite.run("UPDATE t SET v = 11; INSERT INTO t VALUES (2, 21)")
    assert values_for(lookup, [1, 2]) == after_the_change


class Stamping(Lookup):
    """The key k has k % 3 rows, whose value is the time of the question."""

    now, asked = 0, 0

    def fetch(self, keys):
        self.asked += len(keys)
        rows = [{"k": k, "v": self.now} for k in keys["k"].to_pylist() for _ in range(k % 3)]
        return pa.RecordBatch.from_pylist(rows, SCHEMA)


@pytest.mark.parametrize(("most", "share_asked"), [(1000, 0.3), (25, 0.9)])
def test_the_cache_gives_whole_fresh_answers_within_its_bound(most, share_asked):
    written = {"url": "", "table": "", "lookup.cache.ttl": "20s", "lookup.cache.max-rows": most}
    options = parse_options(SqlSourceOptions, {key: str(each) for key, each in written.items()})
    table, chance = Stamping(), random.Random(0)
    cache = CachedLookup(table, ["k"], SCHEMA, options, lambda: table.now)
    for table.now in range(200):
        keys = chance.sample(range(40), 8)
        rows = cache.fetch(pa.record_batch({"k": keys})).to_pydict()
        assert Counter(rows["k"]) == +Counter({k: k % 3 for k in keys})
        assert all(table.now - stamp < 20 for stamp in rows["v"])
        assert sum(len(run.entries) for run in cache._runs) <= most
    assert table.asked < share_asked * 200 * 8


def test_a_lookup_connects_again(pg):
    pg.run("CREATE TABLE t (k int, v int); INSERT INTO t VALUES (1, 10)")
    lookup = pg.source(SCHEMA).open_lookup(["k"], ["k", "v"])
    pg.hang_up_on_others()
    assert values_for(lookup, [1]) == [10]


def test_a_bad_value_is_not_taken_for_a_miss(lite):
    lite.run("CREATE TABLE t (k INT, v INT); INSERT INTO t VALUES (1, 'many')")
    with pytest.raises(TailraceError, match='table t, k = 1: column "v": cannot read "many"'):
        values_for(lite.source(SCHEMA).open_lookup(["k"], ["k", "v"]), [1])
