"""A server takes over the released version's database, and what that holds in PostgreSQL."""

import contextlib

import pytest

from support.connectors.postgres_cdc import LONG_TEXT, Database
from support.processes import released
from support.soak import in_soak
from support.workspace import wait_until

SCRIPT = """
CREATE TABLE orders WITH (connector = 'postgres_cdc', url = '{url}', table = 'orders');
CREATE TABLE notes (k TEXT, v INT)
WITH (connector = 'postgres_cdc', url = '{url}', table = 'notes');
CREATE TABLE totals (k TEXT PRIMARY KEY, total BIGINT, longest BIGINT)
WITH (connector = 'sql', url = '{url}', table = 'totals');
CREATE TABLE noted (k TEXT PRIMARY KEY, n BIGINT)
WITH (connector = 'sql', url = '{url}', table = 'noted');
INSERT INTO totals SELECT k, sum(v) * ${{factor}}, max(length(body)) FROM orders GROUP BY k;
INSERT INTO noted SELECT k, count(v) FROM notes GROUP BY k;
"""


@pytest.fixture
def db(postgres):
    database = Database(postgres.new_database())
    database(f"""
        CREATE TABLE orders (id int PRIMARY KEY, k text, v int, body text);
        INSERT INTO orders VALUES (1, 'a', 1, {LONG_TEXT}), (2, 'a', 2, ''), (3, 'b', 4, '');
        CREATE TABLE notes (k text, v int);
        ALTER TABLE notes REPLICA IDENTITY FULL;
        INSERT INTO notes VALUES ('a', 1), ('a', 1), ('b', 2);
    """)
    with contextlib.closing(database.connection):
        yield database


def await_answer(db, factor):
    totals = f"SELECT k, sum(v) * {factor}, max(length(body)) FROM orders GROUP BY k"
    queries = {"totals": totals, "noted": "SELECT k, count(v) FROM notes GROUP BY k"}

    def is_right():
        return all(sorted(db(f"TABLE {sink}")) == sorted(db(sql)) for sink, sql in queries.items())

    wait_until(is_right, "PostgreSQL's own answer", pause=0.05)


@pytest.mark.parametrize("database_url", ["sqlite", in_soak("postgresql")], indirect=True)
def test_versions_savepoints_and_slots_carry_over(cluster, workspace, db, database_url):
    client, flags = cluster.client, ("--scheduler", "embedded", "--database", database_url)
    ports = ("--port", cluster.port, "--grpc-port", cluster.grpc_port)

    def command(*arguments):
        return released.spawn(workspace, *arguments, environment=cluster.environment)

    cluster.server = command("serve", *ports, *flags)
    cluster.await_serving()
    workspace.write("job.sql", SCRIPT.format(url=db.url))
    command("submit", "job.sql", "--set", "factor=1", "--checkpoint-interval", "200ms").finish()
    await_answer(db, 1)
    command("update", "job", "--set", "factor=10").finish()
    await_answer(db, 10)
    savepoint = client.savepoint("job")["number"]
    cluster.server.stop()
    held = sorted(db.slots()), sorted(db.publications())

    db("UPDATE orders SET v = 8 WHERE id = 1; DELETE FROM orders WHERE id = 3")
    db("DELETE FROM notes WHERE ctid = '(0,1)'; INSERT INTO notes VALUES ('c', 3)")
    cluster.serve(*flags)
    await_answer(db, 10)
    assert db("TABLE totals") == [("a", 100, 3200)]
    versions = [(each["origin"], each["variables"]) for each in client.versions("job")]
    assert versions == [("submit", {"factor": "1"}), ("update", {"factor": "10"})]
    assert savepoint in [each["number"] for each in client.checkpoints("job") if each["pinned"]]

    client.rollback("job", 1)
    db("INSERT INTO orders VALUES (4, 'b', 16, 'x')")
    await_answer(db, 1)
    assert (sorted(db.slots()), sorted(db.publications())) == held
    assert [line for line in client.logs("job") if "copied again" in line["message"]] == []

    client.delete("job")
    assert db.slots() == db.publications() == []
