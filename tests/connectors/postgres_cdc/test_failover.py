"""A server that comes back with less of its log than the pipeline has read."""

import json

import pytest

from support.connectors.postgres_cdc import Database
from support.servers.postgres import running_postgres
from tailrace.connectors import Split

FILLER = "INSERT INTO other SELECT generate_series(1, {})"


@pytest.fixture(scope="module")
def server():
    with running_postgres() as running:
        yield running


@pytest.fixture
def own(server):
    database = Database(server.new_database())
    database("CREATE TABLE t (id int PRIMARY KEY, note text); CREATE TABLE other (n int)")
    database("INSERT INTO t VALUES (1, 'base')")
    yield database
    database.empty()
    database.connection.close()


def back_up(server, own, pipeline):
    pipeline.close()
    restore = server.back_up()
    own.reconnect()
    pipeline.restart()
    return restore


@pytest.mark.parametrize("promote", [True, False], ids=["failover", "restored disk"])
@pytest.mark.parametrize("filler", [0, 40_000], ids=["shorter log", "longer log"])
@pytest.mark.parametrize("lost", ["INSERT INTO t VALUES (2, 'lost')", "SELECT"])
def test_the_rows_become_the_new_primarys(server, own, start, promote, filler, lost):
    pipeline = start(database=own)
    pipeline.check()
    restore = back_up(server, own, pipeline)
    own(lost)
    own(FILLER.format(20_000))
    pipeline.check()
    pipeline.close()
    stale = pipeline.saved

    restore(promote=promote)
    own.reconnect()
    own("INSERT INTO t VALUES (3, 'after'); UPDATE t SET note = 'changed' WHERE id = 1")
    own(FILLER.format(filler))
    own("INSERT INTO t VALUES (4, 'later')")
    pipeline.restart()
    assert pipeline.catch_up() == {(1, "changed"): 1, (3, "after"): 1, (4, "later"): 1}

    pipeline.source.acknowledge([stale])
    pipeline.restart()
    own("DELETE FROM t WHERE id = 3")
    pipeline.check()
    assert pipeline.position.generation == 2


@pytest.mark.parametrize("promote", [True, False], ids=["switchover", "restart"])
def test_a_server_that_lost_nothing_is_not_copied_again(server, own, start, promote):
    pipeline = start(database=own)
    pipeline.catch_up(acknowledge=False)
    own("INSERT INTO t VALUES (2, 'read')")
    pipeline.catch_up(acknowledge=False)
    restore = back_up(server, own, pipeline)
    restore(promote=promote)
    own.reconnect()
    own("INSERT INTO t VALUES (3, 'after')")
    pipeline.check()
    assert pipeline.position.generation == 1


def test_a_slot_made_by_hand_after_a_failover_hides_nothing(server, own, start):
    pipeline = start(database=own, slot="by_hand")
    pipeline.check()
    restore = back_up(server, own, pipeline)
    own(FILLER.format(20_000))
    pipeline.check()
    pipeline.close()
    restore(promote=True)
    own.reconnect()
    own("SELECT pg_drop_replication_slot('by_hand')")
    own("INSERT INTO t VALUES (2, 'before the slot')")
    own("SELECT pg_create_logical_replication_slot('by_hand', 'pgoutput')")
    own(FILLER.format(40_000))
    pipeline.restart()
    pipeline.check()


def test_a_position_of_the_first_release_is_followed_on(own, start):
    pipeline = start(database=own)
    pipeline.check()
    saved = json.loads(pipeline.saved.position)
    released = {key: saved[key] for key in ("system", "relation", "generation", "place", "basis")}
    pipeline.saved = Split(pipeline.saved.id, json.dumps(released).encode())
    own("INSERT INTO t VALUES (2, 'after')")
    pipeline.restart()
    pipeline.check()
    assert pipeline.position.generation == 1
