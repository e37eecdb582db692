"""Backfills of a `postgres_cdc` table and a `sql` table, on a server."""

import json

import pytest

from support.harnesses.editing import into, replay_folder
from support.workspace import wait_until

pytestmark = pytest.mark.xdist_group("postgres_cdc")

QUERY = "SELECT o.id, name{} FROM orders o JOIN customers c ON c.id = customer"


def test_a_column_is_added_and_a_lost_slot_made_up_for(cluster, workspace, db):
    db("""CREATE TABLE customers (id int PRIMARY KEY, name text, town text);
        CREATE TABLE orders (id int PRIMARY KEY, customer int, total int);
        INSERT INTO customers VALUES (2, 'ann', 'Oslo'), (3, 'bob', 'Rome');
        INSERT INTO orders VALUES (1, 1, 10), (2, 2, 20), (3, 3, 30)""")
    tables = "".join(
        f"CREATE TABLE {name} WITH (connector = '{kind}', url = '{db.url}', table = '{name}');"
        for name, kind in (("orders", "postgres_cdc"), ("customers", "sql"))
    )

    def await_answer(query):
        def held():
            rows = replay_folder(workspace / "out").elements()
            return sorted(tuple(json.loads(row).values()) for row in rows)

        wait_until(lambda: held() == sorted(db(query)), "the answer", pause=0.05)

    cluster.serve("--scheduler", "embedded")
    cluster.submit(tables + into("out", QUERY.format("")))
    await_answer(QUERY.format(""))
    (slot,) = db.slots()
    wider = QUERY.format(", total, town")
    db("INSERT INTO customers VALUES (1, 'cy', 'Bern')")
    workspace.write("job.sql", tables + into("out", wider))
    cluster.tailrace("update", "job", "job.sql", "--backfill")
    db("UPDATE orders SET total = 21 WHERE id = 2")
    await_answer(wider)

    cluster.client.stop("job")
    wait_until(lambda: db.slots() == [slot], "the backfill's slot to go")
    db.await_free_slots()
    db(f"SELECT pg_drop_replication_slot('{slot}')")
    db("DELETE FROM orders WHERE id = 3; UPDATE customers SET town = 'Riga' WHERE id = 2")
    cluster.tailrace("rebuild", "job")
    cluster.client.start("job")
    db("INSERT INTO orders VALUES (4, 3, 40)")
    await_answer(wider)
    cluster.client.delete("job")
    wait_until(lambda: db.slots() == db.publications() == [], "the slots to go")
