"""Each example's README is followed in a copy of its folder, and its result worked out again."""

import csv
import json
import math
from collections import Counter, defaultdict
from datetime import date, datetime, timedelta
from decimal import Decimal

import psycopg
import pyarrow.parquet as pq
import pytest

from support.docs.manual import ROOT, blocks, links
from support.processes.wheel import shares_the_wheel
from support.servers.kafka import Broker, Topic
from support.workspace import free_port

pytestmark = shares_the_wheel


@pytest.fixture
def follow(reader, workspace):
    def followed(name, edit=str, **variables):
        folder = ROOT / "examples" / name
        for file in folder.iterdir():
            if file.suffix in (".sql", ".psql", ".py", ".csv"):
                workspace.write(file.name, edit(file.read_text()))
        reader.follow(blocks(f"examples/{name}/README.md"), edit, **variables)

    return followed


def parquet_rows(folder, *columns):
    rows = pq.read_table(folder).to_pylist()
    return Counter(tuple(row[column] for column in columns) for row in rows)


def json_rows(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def test_every_job_is_listed_and_followed_here():
    for readme in (ROOT / "examples").glob("[!.]*/README.md"):
        assert f"{readme.parent.name}/README.md" in links("examples/README.md")
        assert f"test_{readme.parent.name}" in globals()


@pytest.mark.soak
def test_clicks(follow, workspace, tmp_path):
    with Broker(tmp_path) as broker:
        follow("clicks", KAFKA=broker.address)
        topic = Topic(broker, "clicks")
        topic.await_partitions(3)
        messages = topic.rows()

    epoch, gap = datetime(1970, 1, 1), timedelta(minutes=30)
    clicks = {
        (
            each["user_id"],
            epoch + timedelta(milliseconds=each["ts"]),
            each["page"],
            each["click_id"],
        )
        for each in messages
    }
    assert len(clicks) < len(messages)
    visits = defaultdict(list)
    for user, ts, page, _ in sorted(clicks):
        if not visits[user] or ts - visits[user][-1][-1][0] >= gap:
            visits[user].append([])
        visits[user][-1].append((ts, page))
    sessions = [
        (user, times[0], times[-1], len(times), pages[0], "/checkout" in pages)
        for user, own in visits.items()
        for times, pages in (zip(*visit, strict=True) for visit in own)
    ]

    for table, expected, columns in (
        ("clicks", clicks, "user_id ts page click_id"),
        ("sessions", sessions, "user_id started_at ended_at clicks landing_page converted"),
    ):
        dated = Counter((*row, str(row[1].date())) for row in expected)
        complete = Counter(row for row in dated if row[-1] < "2025-03-03")
        written = parquet_rows(workspace / "lake" / table, *columns.split(), "day")
        assert Counter() < complete <= written <= dated


@pytest.mark.soak
def test_customer_totals(follow, postgres):
    shop, warehouse = postgres.new_database(), postgres.new_database()
    follow("customer_totals", SHOP_URL=shop, WAREHOUSE_URL=warehouse)
    with psycopg.connect(shop) as source, psycopg.connect(warehouse) as sink:
        expected = source.execute("""
            SELECT c.id, name, country, count(*), sum(total), max(placed_on)
            FROM shop.customers c JOIN shop.orders o ON o.customer_id = c.id
            WHERE status = 'paid' GROUP BY c.id ORDER BY c.id""").fetchall()
        assert len(expected) == 199
        assert sink.execute("SELECT * FROM customer_totals ORDER BY 1").fetchall() == expected
        slots = "SELECT * FROM pg_replication_slots WHERE database = current_database()"
        assert source.execute(slots).fetchall() == []


@pytest.mark.soak
def test_nightly_sales(follow, workspace):
    follow("nightly_sales")

    def csv_rows(pattern):
        files = workspace.folder.glob(pattern)
        return [row for file in files for row in csv.DictReader(file.read_text().splitlines())]

    regions = {store["store_id"]: store["region"] for store in csv_rows("stores.csv")}
    items, takings = Counter(), Counter()
    for sale in csv_rows("drops/*.csv"):
        key = date.fromisoformat(sale["sold_at"][:10]), regions[sale["store_id"]]
        if sale["unit_price"] != "VOID" and key[0] < date(2025, 3, 3):
            items[key] += int(sale["quantity"])
            takings[key] += int(sale["quantity"]) * Decimal(sale["unit_price"])
    written = parquet_rows(workspace / "out/daily_sales", "day", "region", "items", "takings")
    assert written == Counter((*key, items[key], takings[key]) for key in items) != Counter()


@pytest.mark.soak
def test_fraud_alerts(follow, workspace):
    follow("fraud_alerts", PAYMENTS_PORT=free_port(), ALERTS_PORT=free_port())
    bias, *weights = json.loads((workspace / "weights.json").read_text())
    expected = []
    for payment in json_rows(workspace / "payments.json"):
        name, *values = payment.values()
        score = bias + sum(w * math.log(1 + x) for w, x in zip(weights, values, strict=True))
        if (risk := 1 / (1 + math.exp(-score))) >= 0.9:
            expected.append((name, payment["amount"], round(risk, 3)))
    alerts = sorted(tuple(alert.values()) for alert in json_rows(workspace / "alerts.json"))
    assert alerts == expected != []


@pytest.mark.soak
def test_fulfilment(follow, workspace):
    port = str(free_port())  # Its script names a port, which another program may hold.
    follow("fulfilment", edit=lambda text: text.replace("8080", port))
    shipped = [(row["order_id"], row["label"]) for row in workspace.output("out/shipments")]
    assert shipped == [(1, "Leeds-1")]
