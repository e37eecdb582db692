"""What goes wrong upstream is put right, with no fresh start."""

import pytest

from support.connectors.postgres_cdc import Database
from support.servers.postgres import running_postgres
from support.workspace import wait_until
from tailrace.connectors import RetryableError, TailraceError
from tailrace.connectors.postgres_cdc import reader

pytestmark = pytest.mark.xdist_group("postgres_cdc")

TABLE = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)"


@pytest.mark.parametrize("names", [{}, {"publication": "p"}], ids=["own", "named"])
def test_a_publication_that_is_dropped_under_a_reader(db, start, monkeypatch, names):
    monkeypatch.setattr(reader, "CATALOG_SECONDS", 3)  # So that the log tells first.
    db(TABLE)
    pipeline = start(**names)
    pipeline.check()
    db(f"DROP PUBLICATION {db.publications()[0]}")
    db("INSERT INTO t VALUES (2)")
    with pytest.raises(RetryableError, match=r"publication \w+ was dropped"):
        wait_until(lambda: pipeline.poll() is None, "the failure")
    pipeline.restart()
    assert pipeline.catch_up() == {(1,): 1, (2,): 1}
    db("DELETE FROM t WHERE id = 1")
    pipeline.check()


def test_a_named_slot_that_was_invalidated_is_replaced(start, caplog):
    with running_postgres(max_slot_wal_keep_size=0) as server:
        own = Database(server.new_database())
        own(TABLE)
        pipeline = start(database=own, slot="named")
        pipeline.check()
        pipeline.close()
        own("SELECT pg_switch_wal(); INSERT INTO t VALUES (2); SELECT pg_switch_wal(); CHECKPOINT")
        assert own.slots("wal_status") == ["lost"]
        pipeline.restart()
        assert pipeline.catch_up() == {(1,): 1, (2,): 1}
        pipeline.close()
        own.connection.close()
    assert "slot was invalidated" in caplog.text
    assert "keep all of its log" not in caplog.text


def test_a_bad_value_in_the_log_is_got_past_once_its_row_is_mended(db, start):
    db("CREATE TABLE t (id int PRIMARY KEY, n numeric); INSERT INTO t VALUES (1, 1)")
    pipeline = start()
    pipeline.check()
    db("INSERT INTO t VALUES (2, 1 / 3.0)")
    advice = r"To round it, list the table's columns, with this one as DECIMAL\(38, ?9\) or DOUBLE"
    for place in ("commit", "snapshot"):
        with pytest.raises(TailraceError, match=f"at public.t {place} .*{advice}"):
            pipeline.catch_up()
        pipeline.restart()
    db("UPDATE t SET n = 3 WHERE id = 2")
    assert pipeline.catch_up() == {(1, 1): 1, (2, 3): 1}


def test_a_declared_decimal_rounds_as_the_error_advises(db, start):
    db("CREATE TABLE t (id int PRIMARY KEY, n numeric); INSERT INTO t VALUES (1, 1 / 3.0)")
    start("id INT, n DECIMAL(38, 9)").check("SELECT id, 0.333333333 FROM t")


@pytest.mark.soak
def test_an_existing_slot_follows_a_switchover_to_a_standby(start):
    syncing = {"sync_replication_slots": "on", "hot_standby_feedback": "on"}
    with running_postgres(17) as primary:
        own = Database(primary.new_database())
        own(TABLE)
        own("SELECT pg_create_logical_replication_slot('kept', 'pgoutput')")
        with running_postgres(17, own.url, **syncing) as standby:
            pipeline = start(database=own, slot="kept")
            pipeline.check()
            assert own.slots("failover") == [True]
            copy = Database(standby.url_of(own.url.rpartition("/")[2]))

            def is_synced():
                # A standby keeps a slot only once the primary's has moved past the standby's own.
                own("INSERT INTO t SELECT max(id) + 1 FROM t; SELECT pg_log_standby_snapshot()")
                pipeline.check()
                return copy.slots("synced") == [True]

            wait_until(is_synced, "the standby's copy of the slot", pause=0.2)
            own("DELETE FROM t WHERE id = 1")
            pipeline.close()
            copy.connection.close()
            standby.take_over(primary)
            own.reconnect()
            own("INSERT INTO t VALUES (-1)")
            pipeline.restart()
            pipeline.check()
            assert (pipeline.position.timeline, pipeline.position.generation) == (2, 1)
            pipeline.close()
            own.connection.close()
