"""Rows that tie on a time are ranked in the order in which their split gave them."""

import json
import random
from collections import Counter
from datetime import datetime, timedelta

import duckdb
import pyarrow as pa
import pytest

from support.engine import Engine
from support.harnesses.editing import into, replay_folder
from support.harnesses.sql_cases import compile_script
from support.processes import released
from support.soak import in_soak
from tailrace.dataflow.plan.queries import sources_in_order

TABLE = """
CREATE TABLE t (id INT, k INT, v INT, ts TIMESTAMP, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)
WITH (connector = 'filesystem', path = 't.json');
"""
TUMBLED = "TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND))"
HOPPED = "TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '5' SECOND, INTERVAL '10' SECOND))"
IN_DUCKDB = {
    TUMBLED: "(SELECT *, time_bucket(INTERVAL 10 SECOND, ts) AS window_start FROM t)",
    HOPPED: "(SELECT *, time_bucket(INTERVAL 5 SECOND, ts) - to_seconds(n) AS window_start "
    "FROM t, (VALUES (0), (5)) shifts (n))",
}


def ranked(order, test, table="t"):
    keys = "k" if table == "t" else "k, window_start"
    place = f"row_number() OVER (PARTITION BY {keys} ORDER BY {order})"
    return f"SELECT k, v, place FROM (SELECT *, {place} AS place FROM {table}) WHERE place {test}"


# DuckDB is given the arrival, `id`, at each mark.
QUERIES = {
    "last": ranked("ts DESC /*, id DESC*/", "= 1"),
    "first": ranked("ts /*, id*/", "= 1"),
    "latest_three": ranked("ts DESC /*, id DESC*/", "<= 3"),
    "earliest_three": ranked("ts /*, id*/", "<= 3"),
    "by_day": ranked("ts::DATE /*, id*/", "= 2"),
    "by_two_columns": ranked("v % 2, ts DESC /*, id DESC*/", "= 1"),
    "unlimited": ranked("ts DESC /*, id DESC*/", "% 2 = 0"),
    "window_last": ranked("ts DESC /*, id DESC*/", "= 1", TUMBLED),
    "window_first": ranked("ts /*, id*/", "<= 2", HOPPED),
    "distinct_on": "SELECT DISTINCT ON (k) k, v FROM t ORDER BY k, ts DESC /*, id DESC*/",
    "limited": "SELECT k, v FROM t WHERE v > 0 ORDER BY ts DESC /*, id DESC*/ LIMIT 4",
    "previous": "SELECT k, v, lag(v) OVER (PARTITION BY k ORDER BY ts /*, id*/) AS p FROM t",
    "peers": "SELECT k, v FROM t QUALIFY rank() OVER (PARTITION BY k ORDER BY ts DESC) = 1",
}


def tying_rows(pick, count=300):
    def row(number):
        ts = datetime(2024, 1, 1) + timedelta(seconds=number // 50 * 4 + pick.choice([0, 0, 4]))
        return {"id": number, "k": pick.randrange(3), "v": pick.randrange(50), "ts": ts}

    return [row(number) for number in range(count)]


def expected(query, rows):
    query = query.replace("/*", "").replace("*/", "")
    for ours, theirs in IN_DUCKDB.items():
        query = query.replace(ours, theirs)
    with duckdb.connect() as database:
        database.from_arrow(pa.Table.from_pylist(rows)).create("t")
        return Counter(database.sql(query).fetchall())


def net(batches):
    rows = Counter()
    for row in (row for batch in batches for row in batch.to_pylist()):
        weight = row.pop("__weight", 1)
        rows[tuple(row.values())] += weight
    assert min(rows.values()) >= 0
    return +rows


def start(folder, queries):
    sinks = (
        f"CREATE TABLE {name}_out WITH (connector = 'blackhole'); INSERT INTO {name}_out {query};"
        for name, query in queries.items()
    )
    return Engine(compile_script(TABLE + "\n".join(sinks), folder), folder, 2)


def as_batch(rows):
    types = {"id": pa.int32(), "k": pa.int32(), "v": pa.int32(), "ts": pa.timestamp("us")}
    return pa.RecordBatch.from_pylist(rows, pa.schema(types))


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [[300], [1, 7, 60]])
def test_ties_go_by_arrival_through_batches_restarts_and_rescales(tmp_path, sizes):
    pick, engine = random.Random(1), start(tmp_path, QUERIES)
    unread = rows = tying_rows(pick)
    while unread:
        count = pick.choice(sizes)
        engine.feed("t", as_batch(unread[:count]))
        unread = unread[count:]
        if pick.random() < 0.4:
            engine.checkpoint()
            engine.restart(pick.choice([1, 3]))
    engine.end()
    for name, query in QUERIES.items():
        assert net(engine.committed[f"{name}_out"]) == expected(query, rows), name


def test_a_repeated_row_changes_nothing(tmp_path):
    engine = start(tmp_path, {"last": QUERIES["last"]})
    for _ in range(2):
        engine.feed("t", as_batch([{"k": 1, "v": 1, "ts": datetime(2024, 1, 1)}]))
        engine.checkpoint()
    assert sum(map(len, engine.committed["last_out"])) == 1


def test_only_ties_on_a_time_need_a_table_s_order():
    assert sources_in_order(compile_script(TABLE + QUERIES["last"]))
    assert not sources_in_order(compile_script(TABLE + ranked("v", "= 1")))


@pytest.mark.soak
def test_a_large_file_has_one_order(workspace):
    rows = "SELECT n % 3 AS k, n AS v, '2024-01-01' AS ts, repeat('x', 100) FROM range(570000) r(n)"
    duckdb.sql(f"COPY ({rows}) TO '{workspace / 't.json'}'")
    assert (workspace / "t.json").stat().st_size > 64 << 20
    workspace.write("job.sql", TABLE + QUERIES["last"])
    last = {row["v"] for row in workspace.run("--parallelism", 3).rows}
    assert last == {569_997, 569_998, 569_999}


def test_the_last_arrival_wins_behind_a_lookup(workspace):
    statuses = {1: ["created", "paid", "shipped"], 2: ["new", "done"], 3: ["b", "c", "a"]}
    rows = [
        {"k": k, "status": s, "ts": "2024-03-04T10:00:00"} for k in statuses for s in statuses[k]
    ]
    workspace.write_rows("t.json", rows)
    workspace.write("labels.csv", "status,label\nshipped,S\nnew,N\na,A\n")
    workspace.write(
        "job.sql",
        """
        CREATE TABLE t (k INT, status TEXT, ts TIMESTAMP, WATERMARK FOR ts)
        WITH (connector = 'filesystem', path = 't.json');
        CREATE TABLE labels WITH (connector = 'filesystem', path = 'labels.csv', type = 'lookup');
        SELECT k, status, label FROM t LEFT JOIN labels USING (status)
        QUALIFY row_number() OVER (PARTITION BY k ORDER BY ts DESC) = 1 ORDER BY k;
        """,
    )
    assert [tuple(row.values()) for row in workspace.run("--parallelism", 3).rows] == [
        (1, "shipped", "S"),
        (2, "done", None),
        (3, "a", "A"),
    ]


@pytest.mark.parametrize("stored", ["k, v", in_soak("id, k, v")], ids=["unchanged", "edited"])
def test_rows_that_the_released_version_stored_count_as_the_earliest(workspace, stored):
    names = ("last", "first", "latest_three", "by_day", "unlimited", "window_last", "previous")
    rows = [
        {"id": number, "k": 1, "v": v, "ts": datetime(2024, 1, 1)}
        for number, v in enumerate([5, 1, 9, 3])
    ]

    def write(columns, added):
        workspace.append_rows("t.json", [row | {"ts": str(row["ts"])} for row in added])
        inserts = (into(f"{n}_out", QUERIES[n].replace("k, v", columns, 1)) for n in names)
        workspace.write("job.sql", TABLE + "".join(inserts))

    write(stored, rows[:1])
    released.run(workspace, "--workers", 0)
    write("k, v", rows[1:])
    workspace.run("--workers", 0)
    for name in names:
        held = map(json.loads, replay_folder(workspace / f"{name}_out").elements())
        third = "p" if name == "previous" else "place"
        found = Counter((row["k"], row["v"], row[third]) for row in held)
        assert found == expected(QUERIES[name], rows), name
