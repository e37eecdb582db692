"""The real command, on a database that others are writing to."""

import contextlib
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from support.connectors.postgres_cdc import LONG_TEXT
from support.workspace import TAILRACE, wait_until

pytestmark = pytest.mark.xdist_group("postgres_cdc")

QUERY = """
SELECT c.region, count(*) AS orders, sum(o.cents) AS cents, max(o.note) AS note,
       sum(length(c.bio)) AS bios
FROM orders o JOIN customers c ON c.id = o.customer GROUP BY c.region
"""
COLUMNS = "region TEXT PRIMARY KEY, orders BIGINT, cents BIGINT, note TEXT, bios BIGINT"
ORDER = "INSERT INTO orders (customer, cents, note) VALUES ({c}, {n}, {text})"
WRITES = [
    *[ORDER] * 4,
    "INSERT INTO orders (customer, cents) SELECT i % 20, i FROM generate_series(1, {n}) i",
    "INSERT INTO customers VALUES ({c}, 'r' || {n} % 5, {text}) ON CONFLICT DO NOTHING",
    "UPDATE orders SET cents = cents + {n} WHERE id % 20 = {c}",
    "UPDATE orders SET id = DEFAULT, customer = {n} % 20 WHERE customer = {c}",
    "UPDATE customers SET region = 'r' || {n} % 5 WHERE id = {c}",
    "UPDATE customers SET id = {n} % 20 WHERE id = {c}",
    "DELETE FROM orders WHERE cents % 20 = {c}",
    "DELETE FROM customers WHERE id = {c} AND {n} < 30",
]


def keyed_sink(db):
    """The statement that declares `totals`, and a function that reads its rows."""

    options = f"connector = 'sql', url = '{db.url}', table = 'totals'"

    def read():
        exists = db("SELECT 1 FROM pg_tables WHERE tablename = 'totals'")
        return Counter(db("SELECT * FROM totals") if exists else [])

    return f"CREATE TABLE totals ({COLUMNS}) WITH ({options});", read


def write_randomly(url, seed, done):
    chance = random.Random(seed)
    with psycopg.connect(url, autocommit=True, options="-cdeadlock_timeout=20") as connection:
        while not done.wait(0.03):
            conflicts = (psycopg.errors.UniqueViolation, psycopg.errors.DeadlockDetected)
            with contextlib.suppress(*conflicts), connection.transaction():
                for sql in chance.choices(WRITES, k=3):
                    text = chance.choice([LONG_TEXT, "'short'"])
                    c, n = chance.randrange(20), chance.randrange(100)
                    connection.execute(sql.format(c=c, n=n, text=text))


@pytest.mark.parametrize("rounds", [2, pytest.param(12, marks=pytest.mark.soak)])
def test_a_join_and_aggregate_equal_postgresqls_own_through_kills(workspace, db, rounds):
    db(f"""CREATE TABLE customers (id int PRIMARY KEY, region text, bio text);
        CREATE TABLE orders (id bigserial PRIMARY KEY, customer int, cents int, note text);
        INSERT INTO customers SELECT i, 'r' || i % 5, {LONG_TEXT} FROM generate_series(0, 14) i;
        INSERT INTO orders (customer, cents) SELECT i % 20, i FROM generate_series(1, 500) i""")
    sink, read = keyed_sink(db)
    source = f"connector = 'postgres_cdc', url = '{db.url.replace('://', '+psycopg://')}'"
    workspace.write(
        "job.sql",
        f"""CREATE TABLE customers WITH ({source}, table = 'customers');
        CREATE TABLE orders (id BIGINT PRIMARY KEY, customer INT, cents INT, note TEXT)
        WITH ({source}, table = 'public.orders', rate_limit = '3000');
        {sink} INSERT INTO totals {QUERY};""",
    )
    done = threading.Event()
    with ThreadPoolExecutor() as threads:
        writers = [threads.submit(write_randomly, db.url, seed, done) for seed in range(2)]
        try:
            for number in range(rounds):
                process = workspace.start("--parallelism", 1 + (number + 1) % 3)
                workspace.await_checkpoints(process, 3 + 5 * (number % 3))
                if number % 4 == 1:
                    db("TRUNCATE orders")
                    workspace.await_checkpoints(process, 3)
                process.kill()
            process = workspace.start("--parallelism", 2, "--workers", 1 + (rounds > 2))
            workspace.await_checkpoints(process, 3)
        finally:
            done.set()
        for writer in writers:
            writer.result()
    expected, written_lsn = dict.fromkeys(db(QUERY), 1), db.lsn
    assert expected
    is_past = f"confirmed_flush_lsn - '0/0' >= {written_lsn}"
    process.wait_until(lambda: db.slots(is_past) == [True, True], "both slots to advance")
    process.stop()
    assert read() == expected


@pytest.mark.soak
def test_a_kill_and_a_stop_in_the_middle_of_a_snapshot(workspace, db):
    db(f"""CREATE TABLE t (id int PRIMARY KEY, n int, note text);
        INSERT INTO t SELECT i, i, i || {LONG_TEXT} FROM generate_series(1, 5000) i""")
    sink, read = keyed_sink(db)
    query = "SELECT id::TEXT, n, n AS m, md5(note), 0 FROM t"
    for rate, halt in ((200, "kill"), (200, "stop"), (10**6, None)):
        workspace.write(
            "job.sql",
            f"""CREATE TABLE t WITH (connector = 'postgres_cdc', url = '{db.url}', table = 't',
            rate_limit = '{rate}'); {sink} INSERT INTO totals {query};""",
        )
        rows_before, process = read(), workspace.start()
        process.wait_until(lambda: read().keys() - rows_before.keys(), "more rows")  # noqa: B023
        db("UPDATE t SET id = id + 10000 WHERE n % 3 = 0; DELETE FROM t WHERE id % 11 = 0")
        if halt:
            getattr(process, halt)()
            assert len(read()) < 4000
    expected = dict.fromkeys(db(query), 1)
    process.wait_until(lambda: read() == expected, "PostgreSQL's answer")
    process.stop()


def test_a_stop_confirms_its_checkpoint_and_a_fresh_start_leaks_no_slot(workspace, db):
    db("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    workspace.write(
        "job.sql",
        f"""CREATE TABLE t WITH (connector = 'postgres_cdc', url = '{db.url}', table = 't');
        CREATE TABLE shown WITH (connector = 'stdout'); INSERT INTO shown SELECT * FROM t;""",
    )
    held = []
    for number, flags in ((2, ()), (3, ("--fresh",))):
        process = workspace.spawn(TAILRACE, "run", "job.sql", "--checkpoint-interval", "1h", *flags)
        process.wait_until(lambda: len(process.stdout.splitlines()) == number - 1)  # noqa: B023
        before_lsn = db.lsn
        db(f"INSERT INTO t VALUES ({number})")
        process.wait_until(lambda: len(process.stdout.splitlines()) == number)  # noqa: B023
        assert db.confirmed_lsn <= before_lsn
        process.stop()
        assert db.confirmed_lsn > before_lsn
        held.append(db.slots())
    assert held[0] == held[1] == db.publications()


def test_an_edit_and_a_delete_release_the_slots_that_they_give_up(workspace, db):
    db("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)")
    for name in "ab":
        workspace.write(
            "job.sql",
            f"""CREATE TABLE {name}
            WITH (connector = 'postgres_cdc', url = '{db.url}', table = '{name}');
            CREATE TABLE o WITH (connector = 'blackhole'); INSERT INTO o SELECT * FROM {name};""",
        )
        before, process = db.slots(), workspace.start("--allow-state-loss")
        process.wait_until(lambda: set(db.slots()) - set(before))  # noqa: B023
        workspace.await_checkpoints(process)
        deleting = ("delete", "job", "--state-dir", ".tailrace")
        if name == "b":
            assert "already running" in workspace.tailrace(*deleting, expect=1).stderr
        process.stop()
        assert len(db.slots()) == len(db.publications()) == 1
    workspace.tailrace(*deleting)
    assert db.slots() == db.publications() == list((workspace / ".tailrace/checkpoints").iterdir())


def test_a_bare_select_leaves_nothing_in_the_server(workspace, db):
    db("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (41)")
    sql = f"""CREATE TABLE t WITH (connector = 'postgres_cdc', url = '{db.url}', table = 't');
        SELECT * FROM t"""
    process = workspace.spawn(TAILRACE, "run", "-e", sql)
    process.wait_until(lambda: "41" in process.stdout)
    db("INSERT INTO t VALUES (42)")
    process.wait_until(lambda: "42" in process.stdout)
    assert db.slots() == []
    process.stop()
    assert db.publications() == []
    wait_until(lambda: not db("SELECT 1 FROM pg_replication_slots WHERE temporary"))
