"""What is held in the server, and what is said when it will not serve."""

import threading

import pytest

from support.connectors.postgres_cdc import Database
from support.servers.postgres import GUARDED_USER, running_postgres
from support.workspace import free_port, wait_until
from tailrace.connectors import RetryableError, TailraceError
from tailrace.connectors.postgres_cdc import subscription
from tailrace.dataflow.errors import CompileError

pytestmark = pytest.mark.xdist_group("postgres_cdc")

TABLE = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)"


def await_statuses(db, count):
    """Until the server has heard from the reader that often."""
    heard = set()
    sql = "SELECT reply_time FROM pg_stat_replication WHERE reply_time IS NOT NULL"
    wait_until(lambda: heard.update(db(sql)) or len(heard) > count, "statuses", pause=0.05)


def test_the_slot_moves_only_when_acknowledged_even_for_other_tables(db, start):
    db(f"{TABLE}; CREATE TABLE other (n int)")
    pipeline = start()
    pipeline.catch_up(acknowledge=False)
    snapshot_lsn = db.confirmed_lsn
    db("INSERT INTO other VALUES (1)")
    written_lsn = db.lsn
    pipeline.catch_up(acknowledge=False)
    await_statuses(db, 1)
    assert db.confirmed_lsn == snapshot_lsn
    pipeline.source.acknowledge([pipeline.saved])
    wait_until(lambda: db.confirmed_lsn >= written_lsn)

    db("INSERT INTO t VALUES (2)")
    written_lsn = db.lsn
    pipeline.catch_up(acknowledge=False)
    pipeline.reader.close()
    pipeline.source.acknowledge([pipeline.saved])
    pipeline.close()
    assert db.confirmed_lsn >= written_lsn


def test_a_reader_that_is_not_polled_stays_connected(db, start):
    db(TABLE)
    pipeline = start(url=f"{db.url}?options=-cwal_sender_timeout=2s")
    pipeline.check()
    db("INSERT INTO t SELECT generate_series(2, 100)")
    await_statuses(db, 10)
    pipeline.check()


def test_one_poll_after_a_rest_gets_past_the_description_of_a_table(db, start):
    db(TABLE)
    pipeline = start()
    pipeline.check()
    db("INSERT INTO t SELECT generate_series(2, 10)")
    lsn = db.lsn
    sent = "SELECT max(sent_lsn - '0/0') FROM pg_stat_replication"
    wait_until(lambda: db.value(sent) >= lsn)
    await_statuses(db, 1)
    assert pipeline.poll().record_count == 9
    pipeline.check()


def test_a_fresh_start_replaces_the_slot_and_forgetting_drops_it(db, start, monkeypatch):
    db(TABLE)
    pipeline, other = start(), start()
    pipeline.check()
    with monkeypatch.context() as patch, pytest.raises(TailraceError, match="is active"):
        patch.setattr(subscription, "SLOT_WAIT_SECONDS", 0)
        pipeline.new_source().splits(None)
    db("INSERT INTO t VALUES (2)")
    pipeline.check()
    pipeline.close()
    held = sorted(db.slots())
    assert len(held) == 2
    pipeline.new_source().splits(None)
    assert sorted(db.slots()) == sorted(db.publications()) == held
    pipeline.new_source().forget()
    assert len(db.slots()) == len(db.publications()) == 1
    other.check()


def test_a_named_slot_and_publication_are_used_and_left(db, start):
    db(f"{TABLE}; CREATE PUBLICATION ours FOR TABLE t")
    db("SELECT pg_create_logical_replication_slot('ours', 'pgoutput')")
    db("INSERT INTO t VALUES (2)")
    pipeline = start(slot="ours", publication="ours")
    pipeline.check()
    db("INSERT INTO t VALUES (3)")
    pipeline.check()
    pipeline.close()
    pipeline.new_source().forget()
    assert db.slots() == db.publications() == ["ours"]


def test_a_slot_in_use_is_awaited_for_a_while(db, start, monkeypatch):
    db(TABLE)
    dying, waiting = start(slot="shared"), start(slot="shared")
    dying.catch_up(acknowledge=False)
    with monkeypatch.context() as patch:
        patch.setattr(subscription, "SLOT_WAIT_SECONDS", 0.1)
        with pytest.raises(RetryableError, match='slot "shared" is active for PID'):
            waiting.catch_up()
    waiting.restart()
    waiting.read(1)
    threading.Timer(0.2, dying.close).start()
    waiting.check()


@pytest.mark.parametrize("names", [{}, {"slot": "s", "publication": "p"}], ids=["own", "named"])
@pytest.mark.parametrize(
    ("harm", "reason"),
    [
        ("SELECT pg_drop_replication_slot('{slot}')", "slot was gone"),
        ("SELECT pg_replication_slot_advance('{slot}', pg_current_wal_lsn())", "slot is ahead"),
        ("DROP PUBLICATION {publication}; INSERT INTO t VALUES (9)", "publication was gone"),
    ],
)
def test_lost_changes_are_made_up_by_another_snapshot(db, start, caplog, names, harm, reason):
    db(f"{TABLE}, (5)")
    pipeline = start(**names)
    pipeline.check()
    pipeline.close()
    db.await_free_slots()
    db("INSERT INTO t VALUES (2); DELETE FROM t WHERE id = 1")
    db(harm.format(slot=db.slots()[0], publication=db.publications()[0]))
    pipeline.restart()
    pipeline.read(1)  # It crashes after the repair, with no checkpoint.
    pipeline.restart()
    pipeline.check()
    assert reason in caplog.text
    db("INSERT INTO t VALUES (3)")
    pipeline.check()
    assert pipeline.engine.changes.count((1, (5,))) == 1


def test_a_schema_that_leaves_a_publication_for_a_while_loses_nothing(db, start):
    if db.connection.info.server_version < 150000:
        pytest.skip("Schemas can be published since PostgreSQL 15.")
    db(f"{TABLE}; CREATE PUBLICATION p FOR TABLES IN SCHEMA public")
    pipeline = start(publication="p")
    pipeline.check()
    db("ALTER PUBLICATION p DROP TABLES IN SCHEMA public")
    db("INSERT INTO t VALUES (2)")
    db("ALTER PUBLICATION p ADD TABLES IN SCHEMA public")
    db("INSERT INTO t VALUES (3)")
    pipeline.check()


def test_a_server_that_restarts_loses_the_slot_or_is_another(db, start):
    db(TABLE)
    elsewhere = start()
    elsewhere.check()
    with running_postgres(wal_level="replica") as server:
        url = server.new_database()
        with pytest.raises(TailraceError, match=r"wal_level = replica.*ALTER SYSTEM"):
            start("id INT", url=url)
        server.stop()
        server.start(max_slot_wal_keep_size=0)
        own = Database(url)
        own(TABLE)
        pipeline = start(database=own)
        pipeline.check()
        if own.connection.info.server_version >= 170000:
            assert own.slots("failover") == [True]
        own("INSERT INTO t VALUES (2)")
        pipeline.catch_up(acknowledge=False)

        stopping = threading.Thread(target=server.stop)
        stopping.start()
        with pytest.raises(RetryableError, match=r"PostgreSQL at 127\.0\.0\.1"):
            wait_until(lambda: pipeline.poll() is None, "the server to go")
        stopping.join()
        pipeline.restart()
        with pytest.raises(RetryableError, match="Cannot connect"):
            pipeline.poll()
        server.start(max_slot_wal_keep_size=0)
        own.reconnect()
        pipeline.restart()
        own("INSERT INTO t VALUES (3)")
        pipeline.read(1)
        pipeline.checkpoint()
        assert pipeline.engine.rows == {(1,): 1, (2,): 1, (3,): 1}

        pipeline.close()
        own("SELECT pg_switch_wal(); INSERT INTO t VALUES (4); SELECT pg_switch_wal(); CHECKPOINT")
        pipeline.restart()
        assert own.slots("wal_status") == ["lost"]
        assert pipeline.catch_up() == {(1,): 1, (2,): 1, (3,): 1, (4,): 1}
        pipeline.saved = elsewhere.saved
        pipeline.restart()
        with pytest.raises(TailraceError, match="not the server that this pipeline has been"):
            pipeline.poll()


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ("SELECT", "There is no table t in PostgreSQL at 127.0.0.1"),
        ("CREATE TABLE t (id int)", "run: ALTER TABLE public.t REPLICA IDENTITY FULL;"),
        ("CREATE TABLE t (id int PRIMARY KEY DEFERRABLE)", "REPLICA IDENTITY FULL;"),
        (
            """CREATE TABLE t (id int) PARTITION BY LIST (id);
            CREATE TABLE part PARTITION OF t DEFAULT; ALTER TABLE t REPLICA IDENTITY FULL""",
            "run: ALTER TABLE public.part REPLICA IDENTITY FULL;",
        ),
        (
            "CREATE TABLE t (id int) PARTITION BY LIST (id); ALTER TABLE t REPLICA IDENTITY FULL",
            "partitioned and has no primary key.*option 'publication'",
        ),
        ("CREATE VIEW t AS SELECT 1 AS id", "it is a view"),
        ("CREATE UNLOGGED TABLE t (id int PRIMARY KEY)", "unlogged"),
        (f"{TABLE}; CREATE TABLE heir () INHERITS (t)", "inherit"),
        ("CREATE TABLE t (ids int PRIMARY KEY)", "no column \"id\". Did you mean 'ids'"),
    ],
)
def test_a_table_is_refused_before_anything_is_created(db, start, setup, message):
    db(setup)
    with pytest.raises(TailraceError, match=message):
        start("id INT")
    assert db.slots() == db.publications() == []


@pytest.mark.parametrize(
    "rest",
    ["", "FOR TABLE t WITH (publish = 'insert')", "FOR TABLE t WHERE (id > 1)", "FOR TABLE t (id)"],
)
def test_a_publication_must_hold_every_change(db, start, rest):
    if "(id" in rest and db.connection.info.server_version < 150000:
        pytest.skip("Row filters and column lists came with PostgreSQL 15.")
    db(f"{TABLE}; ALTER TABLE t ADD n int; CREATE PUBLICATION p {rest}")
    with pytest.raises(TailraceError, match=r"publication p leaves out changes of public\.t"):
        start(publication="p")


def test_each_missing_privilege_is_named_without_the_password(db, start):
    db("SET password_encryption = 'scram-sha-256'")
    db(f"{TABLE}; CREATE ROLE {GUARDED_USER} LOGIN PASSWORD 'right@secret'")
    db(f"GRANT USAGE ON SCHEMA public TO {GUARDED_USER}")

    def as_user(password="right%40secret"):
        url = db.url.replace("tailrace@", f"{GUARDED_USER}:{password}@")
        return start("id INT", url=url, publication="p")

    def failure(*password):
        with pytest.raises(TailraceError, match=r"PostgreSQL at 127\.0\.0\.1:\d+") as raised:
            as_user(*password)
        assert "secret" not in str(raised.value)
        return str(raised.value)

    assert "password authentication failed" in failure("wrong-secret")
    assert "ALTER ROLE name REPLICATION" in failure()
    with pytest.raises(TailraceError, match="ALTER ROLE name REPLICATION"):
        start("id INT", url=f"jdbc:{db.url}", username=GUARDED_USER, password="right@secret")
    db(f"ALTER ROLE {GUARDED_USER} REPLICATION")
    assert "permission denied for table t" in failure()
    db(f"GRANT SELECT ON t TO {GUARDED_USER}; ALTER TABLE t ENABLE ROW LEVEL SECURITY")
    assert "row-level security" in failure()
    db("ALTER TABLE t DISABLE ROW LEVEL SECURITY")
    assert "name it in the option 'publication'" in failure()
    db("CREATE PUBLICATION p FOR TABLE t")
    as_user().check()


def test_an_unreachable_server_ends_a_first_start(start):
    port = free_port()
    with pytest.raises(TailraceError, match=f"127.0.0.1:{port}: Connection refused") as failure:
        start("id INT", url=f"postgresql://me:secret@127.0.0.1:{port}/shop")
    assert not isinstance(failure.value, RetryableError)


@pytest.mark.parametrize("url", ["mysql://me:x@127.0.0.1/a", "postgres://me:x@y@127.0.0.1/a", "x"])
def test_a_bad_url_is_a_compile_error(start, url):
    with pytest.raises(CompileError, match="Bad value for 'url': write postgresql://"):
        start("id INT", url=url)
