import random
from collections import Counter
from datetime import datetime, timedelta

import duckdb
import pyarrow as pa
import pytest

from support.engine import Engine
from support.harnesses.sql_cases import compile_script
from tailrace.compiler import CompileError
from tailrace.dataflow.errors import RowError

WATERMARK = "WATERMARK FOR ts AS ts - INTERVAL '3' SECOND"
FILES = "connector = 'filesystem', path"
CHANGES = "format = 'debezium_json'"
TABLES = f"""
CREATE TABLE orders (k INT, v INT, ts TIMESTAMP, {WATERMARK}) WITH ({FILES} = 'o.json');
CREATE TABLE rates (k INT, v INT, ts TIMESTAMP, {WATERMARK}) WITH ({FILES} = 'r.json');
CREATE TABLE keyed (k INT PRIMARY KEY, v INT, ts TIMESTAMP, {WATERMARK}) WITH ({FILES} = 'k.json');
CREATE TABLE stamped (
  k INT PRIMARY KEY, v INT, ts TIMESTAMP METADATA FROM 'source.ts_ms', {WATERMARK}
) WITH ({FILES} = 's.json', {CHANGES});
CREATE TABLE dated (k INT PRIMARY KEY, v INT, ts TIMESTAMP, {WATERMARK})
WITH ({FILES} = 'd.json', {CHANGES});
CREATE TABLE ticks WITH (connector = 'impulse');
CREATE VIEW latest AS SELECT k, v, ts FROM rates
QUALIFY row_number() OVER (PARTITION BY k ORDER BY ts DESC) = 1;
CREATE TABLE out WITH (connector = 'blackhole');
"""
SCHEMA = pa.schema([("k", pa.int32()), ("v", pa.int32()), ("ts", pa.timestamp("us"))])
SELECT = "SELECT o.k, o.v, o.ts, r.v AS rate FROM orders o"


def at(second):
    return datetime(2024, 1, 1) + timedelta(seconds=second)


def batch(*rows, changes=False):
    """From (k, v, second) or (k, v, second, weight)."""
    listed = [{"k": k, "v": v, "ts": at(second)} for k, v, second, *_ in rows]
    plain = pa.RecordBatch.from_pylist(listed, SCHEMA)
    if not changes:
        return plain
    stamped = plain.append_column("source.ts_ms", plain["ts"])
    return stamped.append_column("__weight", pa.array([row[3] for row in rows]))


def start(query, folder):
    return Engine(compile_script(f"{TABLES} INSERT INTO out {query}", folder), folder, 2)


def written(engine):
    return Counter(
        tuple(row.values()) for rows in engine.committed["out"] for row in rows.to_pylist()
    )


def disordered(pick, keys):
    """No key has two rows at one time, and none is late."""
    rows = [(pick.choice(keys), pick.randrange(9), second) for second in range(120)]
    return batch(*sorted(rows, key=lambda row: row[2] + pick.uniform(0, 3)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("JOIN rates FOR SYSTEM_TIME AS OF o.ts r ON o.k = r.k", "ASOF JOIN rates r USING (k, ts)"),
        (
            "LEFT JOIN latest FOR SYSTEM_TIME AS OF o.ts AS r USING (k)",
            "ASOF LEFT JOIN rates r USING (k, ts)",
        ),
        ("ASOF LEFT JOIN rates r ON o.k = r.k AND r.ts < o.ts", None),
        ("ASOF JOIN rates r ON o.ts >= r.ts", None),
        (
            "JOIN keyed FOR SYSTEM_TIME AS OF o.ts r "
            "ON o.k = r.k AND o.v % 2 = r.v % 2 AND r.v > 2",
            "ASOF JOIN rates r USING (k, ts) WHERE o.v % 2 = r.v % 2 AND r.v > 2",
        ),
    ],
)
def test_a_row_meets_the_version_of_its_time(tmp_path, ours, theirs, seed):
    pick, engine = random.Random(seed), start(f"{SELECT} {ours}", tmp_path)
    orders, rates = disordered(pick, [1, 2, 3, 4, None]), disordered(pick, [1, 2, 3])
    unread = {name: orders if name == "orders" else rates for name in engine.tables}
    while unread:
        name, count = pick.choice(sorted(unread)), pick.choice([1, 7, 40])
        engine.feed(name, unread[name][:count])
        unread[name] = unread[name][count:]
        unread = {name: rows for name, rows in unread.items() if len(rows)}
        if pick.random() < 0.2:
            engine.checkpoint()
            engine.restart(pick.choice([1, 3]))
    engine.end()
    with duckdb.connect() as database:
        for name, rows in (("orders", orders), ("rates", rates)):
            database.from_arrow(pa.table(rows)).create(name)
        assert written(engine) == Counter(database.sql(f"{SELECT} {theirs or ours}").fetchall())
    assert not engine.rejects


@pytest.mark.slow
def test_old_versions_are_forgotten(tmp_path):
    engine = start(f"{SELECT} JOIN rates FOR SYSTEM_TIME AS OF o.ts r ON o.k = r.k", tmp_path)
    sizes = []
    for minute in range(60):
        engine.feed("rates", batch(*((1, n, minute * 60 + n) for n in range(60))))
        engine.feed("orders", batch((2, 0, minute * 60 + 59)))
        engine.checkpoint()
        sizes.append(engine.state_bytes)
    assert max(sizes[30:]) < 2 * max(sizes[:15])


def test_changes_take_effect_when_they_were_made_and_the_last_of_an_instant_stands(tmp_path):
    engine = start(f"{SELECT} LEFT JOIN stamped FOR SYSTEM_TIME AS OF o.ts r USING (k)", tmp_path)
    changes = [(1, 7, 0, 1), (1, 7, 10, -1), (1, 9, 10, 1), (1, 9, 10, -1), (1, 8, 10, 1)]
    for change in [*changes, (1, None, 20, -1), (1, 5, 30, 1)]:
        engine.feed("stamped", batch(change, changes=True))
    engine.feed("orders", batch(*((1, 0, second) for second in (9, 10, 25, 30))))
    engine.end()
    assert [rate for *_, rate in sorted(written(engine))] == [7, 8, None, 5]


def test_a_deletion_that_has_no_time_is_an_error_but_an_update_is_not(tmp_path):
    engine = start(f"{SELECT} JOIN dated FOR SYSTEM_TIME AS OF o.ts r USING (k)", tmp_path)
    engine.feed(
        "dated", batch((1, 7, 0, 1), (2, 0, 50, 1), (1, 7, 0, -1), (1, 8, 60, 1), changes=True)
    )
    engine.feed("orders", batch((1, 0, 5), (1, 0, 61)))
    engine.end()
    assert [rate for *_, rate in sorted(written(engine))] == [7, 8]
    assert not engine.rejects
    engine.restart(1)
    with pytest.raises(RowError, match=r"source\.ts_ms"):
        engine.feed("dated", batch((1, 8, 60, -1), changes=True))
        engine.checkpoint()


@pytest.mark.parametrize(
    ("join", "words"),
    [
        ("FULL JOIN rates FOR SYSTEM_TIME AS OF o.ts r USING (k)", "INNER or LEFT"),
        ("JOIN keyed FOR SYSTEM_TIME AS OF o.ts r ON o.v = r.v", "leaves out 'k'"),
        ("JOIN rates FOR SYSTEM_TIME AS OF o.ts - INTERVAL 1 DAY r USING (k)", "event time"),
        ("ASOF JOIN rates r ON o.k = r.k AND o.ts <= r.ts", "left time is the later"),
        ("JOIN rates FOR SYSTEM_TIME AS OF PROCTIME() r ON o.v < r.v", "needs a key"),
        ("JOIN latest FOR SYSTEM_TIME AS OF PROCTIME() r USING (k)", "cannot be looked up"),
    ],
)
def test_what_has_no_right_answer_is_refused(tmp_path, join, words):
    with pytest.raises(CompileError, match=words):
        start(f"{SELECT} {join}", tmp_path)
