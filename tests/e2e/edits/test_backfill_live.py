"""A column and an aggregate are added over real PostgreSQL and Kafka, both under writes."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from support.connectors.kafka import broker  # noqa: F401
from support.connectors.postgres_cdc import db, shared_database  # noqa: F401
from support.workspace import wait_until

pytestmark = pytest.mark.xdist_group("kafka")

CUSTOMERS = 2000


def script(db, topic, *, is_edited):  # noqa: F811
    column, aggregate = (", tier", ", max(cents) AS most") if is_edited else ("", "")
    return f"""
        CREATE TABLE customers
        WITH (connector = 'postgres_cdc', url = '{db.url}', 'table' = 'customers');
        CREATE TABLE orders (n BIGINT, customer INT, cents BIGINT) WITH ({topic.sql()});
        CREATE TABLE mirror (id INT PRIMARY KEY, region TEXT {", tier INT" * is_edited})
        WITH (connector = 'sql', url = '{db.url}', 'table' = 'mirror');
        CREATE TABLE totals (region TEXT PRIMARY KEY, orders BIGINT {", most BIGINT" * is_edited})
        WITH (connector = 'sql', url = '{db.url}', 'table' = 'totals');
        CREATE TABLE log (n BIGINT) WITH (connector = 'sql', url = '{db.url}', 'table' = 'log');
        INSERT INTO mirror SELECT id, region {column} FROM customers;
        INSERT INTO totals SELECT region, count(*) {aggregate}
        FROM orders JOIN customers ON id = customer GROUP BY region;
        INSERT INTO log SELECT n FROM orders;
    """


def write(url, topic, done):
    """Returns how many orders it has sent. No write moves a customer to another region."""
    with psycopg.connect(url, autocommit=True) as connection:
        for n in itertools.count():
            topic.send({"n": n, "customer": n % CUSTOMERS, "cents": 10**6 - n}, partition=n % 2)
            connection.execute(
                "UPDATE customers SET tier = %s WHERE id = %s", [n, n * 7 % CUSTOMERS]
            )
            if done.wait(0.005):
                break
    return n + 1


def poll(url, done):
    """Returns each count of customers, regions and orders that a reader saw."""
    seen = []
    query = "SELECT (SELECT count(*) FROM mirror), count(*), sum(orders) FROM totals"
    with psycopg.connect(url, autocommit=True, prepare_threshold=None) as connection:
        while not done.wait(0.005):
            seen.append(connection.execute(query).fetchone())
    return seen


def test_a_reader_of_the_sinks_never_sees_a_gap(cluster, workspace, db, broker):  # noqa: F811
    db(f"""CREATE TABLE customers (id int PRIMARY KEY, region text, tier int);
        INSERT INTO customers SELECT i, 'r' || i % 5, 0
        FROM generate_series(0, {CUSTOMERS - 1}) i""")
    topic, done = broker.topic(2), threading.Event()
    cluster.serve()
    with ThreadPoolExecutor() as threads:
        writer = threads.submit(write, db.url, topic, done)
        try:
            cluster.submit(script(db, topic, is_edited=False), parallelism=2)
            wait_until(lambda: db.value("SELECT to_regclass('totals')"))
            wait_until(lambda: db.value("SELECT count(*) FROM totals") == 5)
            wait_until(lambda: db.value("SELECT count(*) FROM mirror") == CUSTOMERS)
            reader = threads.submit(poll, db.url, done)
            workspace.write("job.sql", script(db, topic, is_edited=True))
            cluster.tailrace("update", "job", "job.sql", "--backfill")
            assert db.value("SELECT max(most) FROM totals") == 10**6
            cluster.await_checkpoint()
        finally:
            done.set()
        sent, seen = writer.result(), reader.result()

    assert {(customers, regions) for customers, regions, _ in seen} == {(CUSTOMERS, 5)}
    orders = [count for *_, count in seen]
    assert orders == sorted(orders) and orders[0] < orders[-1]
    wait_until(lambda: db.value("SELECT sum(orders) FROM totals") == sent)
    wait_until(lambda: not db("SELECT * FROM customers EXCEPT SELECT * FROM mirror"))
    wait_until(lambda: db.value("SELECT count(*) FROM log") >= sent)
    assert db("SELECT n FROM log ORDER BY n") == [(n,) for n in range(sent)]
    assert not any("snapshot" in line["message"] for line in cluster.client.logs("job"))
    wait_until(lambda: len(db.slots()) == 1, "the backfill's slot to be dropped")
    cluster.client.delete("job")
    assert db.slots() == []
