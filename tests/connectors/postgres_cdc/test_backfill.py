"""A backfill beside a pipeline, and the pipeline that goes on from it."""

from contextlib import closing

import pytest

from support.connectors.postgres_cdc import Database
from support.servers.postgres import running_postgres
from tailrace.connectors import Split, TailraceError
from tailrace.connectors.postgres_cdc.position import Place

pytestmark = pytest.mark.xdist_group("postgres_cdc")

TABLE = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 10), (2, 20)"
# With no key, a change that came twice would count twice.
KEYLESS = f"{TABLE.replace(' PRIMARY KEY', '')}; ALTER TABLE t REPLICA IDENTITY FULL"
PUBLICATIONS = "SELECT oid, xmin::text FROM pg_publication"


@pytest.mark.parametrize("names", [{}, {"slot": "s", "publication": "p"}], ids=["own", "named"])
def test_a_column_is_added_under_writes_and_a_crash_with_one_snapshot(db, start, names):
    db(f"{KEYLESS}; CREATE TABLE other (n int)")
    old = start("id INT", "SELECT id FROM t", **names)
    old.check()
    slots, publications = db.slots(), db(PUBLICATIONS)
    new = start(old=old, **names)
    assert db.slots() == slots
    assert new.reach(old.saved) == {(1, 10): 1, (2, 20): 1}

    db("INSERT INTO t VALUES (3, 30); DELETE FROM t WHERE id = 1")
    old.check()
    new.reader.stop_at(old.saved)
    new.read(2)
    new.restart()
    db("INSERT INTO other VALUES (1)")
    old.check()
    assert new.reach(old.saved) == {(2, 20): 1, (3, 30): 1}
    db("INSERT INTO other VALUES (2)")
    old.check()
    new.reach(old.saved)
    assert new.position.place >= old.position.place

    db("INSERT INTO t SELECT generate_series(4, 9), 0")
    old.read(3)
    old.checkpoint()
    new.reader.stop_at(old.saved)
    new.read(4)
    new.switch(old)
    assert new.position.place.changes == 4
    db("UPDATE t SET n = n + 1 WHERE id = 2")
    new.check()
    assert new.position.generation == 1
    assert (db.slots(), db(PUBLICATIONS)) == (slots, publications)


@pytest.mark.parametrize("when", ["before", "during"])
@pytest.mark.parametrize(
    "harm",
    [
        "SELECT pg_drop_replication_slot('{slot}')",
        "SELECT pg_replication_slot_advance('{slot}', pg_current_wal_flush_lsn())",
    ],
    ids=["gone", "ahead"],
)
def test_a_pipeline_whose_slot_is_useless_goes_on_from_the_backfill(db, start, harm, when):
    db(KEYLESS)
    old = start()
    old.check()
    old.close()
    db.await_free_slots()
    (slot,) = db.slots()
    new = start(old=old)
    if when == "during":
        new.reach(old.saved)
    db("INSERT INTO t VALUES (3, 30)")
    db(harm.format(slot=slot))
    new.switch(old)
    db("INSERT INTO t VALUES (4, 40)")
    new.check()
    assert (new.position.generation, db.slots()) == (1, [slot])


@pytest.mark.parametrize("harm", ["DROP PUBLICATION {}", f"DROP TABLE t; {TABLE}"])
def test_a_publication_that_was_lost_is_made_again(db, start, harm):
    db(TABLE)
    old = start()
    old.check()
    old.close()
    db(harm.format(*db.publications()))
    db("INSERT INTO t VALUES (3, 30)")
    new = start(old=old)
    new.switch(old)
    db("INSERT INTO t VALUES (4, 40)")
    new.check()
    assert new.position.generation == 1


def test_an_end_in_a_log_that_was_lost_is_not_waited_for(db, start):
    db(TABLE)
    old = start()
    old.check()
    lost = old.position.model_copy(update={"place": Place(db.lsn + 2**40)})
    assert len(start(old=old).reach(Split("table", lost.to_bytes()))) == 2


@pytest.mark.parametrize("names", [{}, {"slot": "s"}], ids=["own", "named"])
def test_a_cancel_and_a_delete_drop_a_slot_that_is_still_read(db, start, names):
    db(TABLE)
    old, other = start(**names), start()
    old.check()
    cancelled, left, others = start(old=old, **names), start(old=old, **names), start(old=other)
    for backfill in (cancelled, left, others):
        backfill.reach(old.saved)
    assert len(db.slots()) == 5
    cancelled.new_source().forget()
    assert len(db.slots()) == 4
    db("INSERT INTO t VALUES (3, 30)")
    old.check()
    assert old.position.generation == 1
    old.close()
    old.new_source().forget()
    assert len(db.slots()) == 2 + len(names)
    other.check()
    assert len(others.reach(other.saved)) == 3


def test_a_dry_run_names_what_the_new_script_cannot_read_and_changes_nothing(db, start):
    db(f"{TABLE}; CREATE PUBLICATION p FOR TABLE t WITH (publish = 'insert')")
    old = start("id INT", "SELECT id FROM t")
    old.check()
    held = db.slots(), db(PUBLICATIONS)
    with pytest.raises(TailraceError, match='no column "m"'):
        start("id INT, m INT", old=old)
    with pytest.raises(TailraceError, match="publication p leaves out changes"):
        start(old=old, publication="p")
    db("ALTER TABLE t REPLICA IDENTITY NOTHING")
    with pytest.raises(TailraceError, match="no replica identity"):
        start("id INT", old=old)
    assert (db.slots(), db(PUBLICATIONS)) == held


@pytest.mark.slow
def test_another_server_can_be_read_once_it_has_room(db, start):
    db(TABLE)
    old = start()
    old.check()
    with running_postgres(max_replication_slots=3, max_wal_senders=1) as server:
        own = Database(server.new_database())
        own(f"{TABLE}, (3, 30)")
        with closing(start(database=own)) as other:
            with pytest.raises(
                TailraceError, match=r"slots for a backfill of t.*needs 3, and has 2"
            ):
                start(database=own, old=old)
            other.check()
            with pytest.raises(
                TailraceError, match=r"no free WAL sender.*max_wal_senders"
            ) as error:
                start(database=own, old=other)
            assert error.type is TailraceError
        other.new_source().forget()
        with closing(start(database=own, old=old)) as new:
            new.switch(old)
            own("INSERT INTO t VALUES (4, 40)")
            new.check()
            assert new.position.generation == 1
