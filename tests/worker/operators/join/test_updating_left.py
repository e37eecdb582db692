"""Temporal and lookup joins of rows that can be retracted."""

import json
import random
from collections import Counter
from datetime import datetime, timedelta

import duckdb
import pyarrow as pa
import pytest

from support.events import at
from support.harnesses.editing import TABLES, Pipeline, instalments, into, plan_of, replay_folder
from tailrace.dataflow.changes.changelog import WEIGHT

SELECT = "SELECT o.id, o.v, r.id AS version FROM {} o"
CHANGES = "connector = 'filesystem', format = 'debezium_json', path"


def table_of(rows):
    return Counter(json.dumps(row, sort_keys=True) for row in rows)


def in_duckdb(query, read):
    live = {}
    for row in (row for each in read for row in each["keyed"].to_pylist()):
        live[row["id"]] = row if row.pop(WEIGHT.name) > 0 else None
    with duckdb.connect() as database:
        database.from_arrow(pa.Table.from_pylist([*filter(None, live.values())])).create("keyed")
        database.from_arrow(pa.Table.from_batches([each["u"] for each in read])).create("arrived")
        database.execute(
            "CREATE VIEW u AS FROM arrived QUALIFY id = max(id) OVER (PARTITION BY k, ts)"
        )
        return table_of(database.sql(query).to_arrow_table().to_pylist())


@pytest.mark.slow
@pytest.mark.parametrize("left", ["keyed", "keyless"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("LEFT JOIN u FOR SYSTEM_TIME AS OF o.ts r USING (k)", "ASOF LEFT JOIN u r USING (k, ts)"),
        (
            "JOIN u FOR SYSTEM_TIME AS OF o.ts + to_seconds(9 * o.v - 20) r "
            "ON o.k = r.k AND o.w < r.w",
            "ASOF JOIN u r ON o.k = r.k AND o.ts + to_seconds(9 * o.v - 20) >= r.ts "
            "WHERE o.w < r.w AND o.v IS NOT NULL",
        ),
        ("ASOF LEFT JOIN u r ON o.k = r.k AND r.ts < o.ts", None),
    ],
)
def test_each_checkpoint_holds_the_batch_answer(tmp_path, left, ours, theirs):
    pick, rows = random.Random(0), instalments(seed=2, count=7)
    pipeline = Pipeline(plan_of(f"{SELECT.format(left)} {ours}"), tmp_path, 2)
    for count, instalment in enumerate(rows, start=1):
        pipeline.read(instalment)
        pipeline.checkpoint()
        query = f"{SELECT.format('keyed')} {theirs or ours}"
        assert pipeline.table() == in_duckdb(query, rows[:count])
        pipeline.restart(pick.choice([1, 3]))
    assert pipeline.table() and not pipeline.rejects


def test_an_edit_after_the_join_corrects_the_sink(tmp_path):
    rows, select = instalments(seed=2, count=3), SELECT.format("keyed")
    query = f"{select} ASOF LEFT JOIN u r ON o.k = r.k AND r.ts <= o.ts"
    pipeline = Pipeline(plan_of(query), tmp_path)
    for instalment in rows:
        pipeline.read(instalment)
    pipeline.checkpoint()
    assert not pipeline.edit(plan_of(edited := f"{query} WHERE o.v + r.id > 30")).losses
    pipeline.checkpoint()
    assert pipeline.table() == in_duckdb(edited, rows) != Counter()


def change(op, source_second=0, **row):
    side = "before" if op == "d" else "after"
    stamp = int(
        (datetime.fromisoformat(at(source_second)) - datetime(1970, 1, 1))
        / timedelta(milliseconds=1)
    )
    return {"op": op, side: row, "source": {"connector": "mysql", "ts_ms": stamp}}


def test_changing_orders_meet_the_price_of_their_time(workspace):
    orders = [change("c", oid=n, pid=1, ts=at(second)) for n, second in enumerate([180, 30, 60, 5])]
    workspace.write_rows("orders.json", [*orders, change("d", oid=3)])
    prices = [change("r", pid=1, price=10), change("u", 60, pid=1, price=12)]
    workspace.write_rows("products.json", [*prices, change("d", 120, pid=1)])
    workspace.write(
        "job.sql",
        f"""
        CREATE TABLE orders (oid INT PRIMARY KEY, pid INT, ts TIMESTAMP, WATERMARK FOR ts AS ts)
        WITH ({CHANGES} = 'orders.json');
        CREATE TABLE products (
          pid INT PRIMARY KEY, price INT, changed TIMESTAMP METADATA FROM 'source.ts_ms',
          WATERMARK FOR changed AS changed
        ) WITH ({CHANGES} = 'products.json');
        SELECT price FROM orders o
        LEFT JOIN products FOR SYSTEM_TIME AS OF o.ts AS p ON o.pid = p.pid ORDER BY o.ts;
        """,
    )
    assert [row["price"] for row in workspace.run().rows] == [10, 12, None]


def test_a_retraction_repeats_what_was_looked_up_although_the_table_has_changed(workspace):
    join = "JOIN prices FOR SYSTEM_TIME AS OF PROCTIME() p ON o.k = p.k AND p.price > 0"
    workspace.write(
        "job.sql",
        f"""{TABLES}
        CREATE TABLE prices (k TEXT, price INT)
        WITH (connector = 'filesystem', path = 'prices.csv');
        {into("outer_out", f"SELECT o.k, price FROM keyed o LEFT {join}")}
        {into("inner_out", f"SELECT sum(price) AS total FROM keyed o {join}")}
        """,
    )

    def run(prices, changes, parallelism):
        workspace.write("prices.csv", f"k,price\n{prices}")
        workspace.append_rows("keyed.json", changes)
        workspace.run("--parallelism", parallelism, "--workers", 0)
        return replay_folder(workspace / "outer_out"), replay_folder(workspace / "inner_out")

    def answer(*pairs):
        total = sum(price or 0 for _, price in pairs)
        return table_of({"k": k, "price": p} for k, p in pairs), table_of([{"total": total}])

    first = [change("c", id=number, k=k) for number, k in enumerate(["a", "a", "b", "c", None])]
    assert run("a,10\nb,1\nb,2\nc,0\n", first, 2) == answer(
        ("a", 10), ("a", 10), ("b", 1), ("b", 2), ("c", None), (None, None)
    )
    later = [*(change("d", id=number) for number in (0, 2, 3)), change("c", id=7, k="a")]
    assert run("a,12\nc,5\n", [*later, change("u", id=4, k="c")], 3) == answer(
        ("a", 10), ("a", 12), ("c", 5)
    )
