"""Tables of changes over topics whose tombstones do not last."""

import json
import time
from dataclasses import replace

import pyarrow as pa
import pytest

from support.connectors.kafka import read, source
from support.servers.kafka_admin import COMPACTED_AT_ONCE, compact_away, lags
from support.workspace import wait_until
from tailrace.connectors import TailraceError
from tailrace.connectors.kafka.source import source as source_module

pytestmark = pytest.mark.xdist_group("kafka")

KEYED = {"schema": pa.schema({"id": pa.int64(), "v": pa.int64()}), "key": ("id",)}
BOUNDED = {"source.end_offset": "latest"}


def put(topic, number, value=None, **more):
    topic.send(value and {"id": number, "v": value}, key=f'{{"id":{number}}}', **more)


def resume(topic, splits, options=()):
    with source(topic, options, **KEYED) as table:
        if splits is not None:
            splits = [each for each in splits if not each.finished] + table.splits(splits)
        rows, saved = read(table, splits)
    return [row["id"] for row in rows], saved


def edited(splits, **fields):
    """A field that is set to None is left out."""
    [split] = splits
    position = {
        name: value for name, value in json.loads(split.position).items() if name not in fields
    }
    position |= {name: value for name, value in fields.items() if value is not None}
    return [replace(split, position=json.dumps(position).encode())]


def test_a_tombstone_that_was_compacted_away_is_never_passed_over(broker, caplog):
    topic = broker.topic(**COMPACTED_AT_ONCE)
    put(topic, 1, 1)
    put(topic, 2, 2)
    (_, endless), (_, bounded) = resume(topic, None), resume(topic, None, BOUNDED)
    put(topic, 1)
    compact_away(topic, '{"id":1}')
    as_first_released = edited(endless, freshness=None)
    for splits, options in ((endless, {}), (bounded, BOUNDED), (as_first_released, {})):
        with pytest.raises(TailraceError, match=r"compacted between offsets 2 and .* rebuild"):
            resume(topic, splits, options)

    rows, skipped = resume(topic, endless, {"source.on_data_loss": "skip"})
    assert set(rows) == {9} and "Tombstones may be gone" in caplog.text
    assert resume(topic, skipped)[0] == []
    assert set(resume(topic, None)[0]) == {2, 9}


@pytest.mark.parametrize("policy", ["compact", "delete"])
def test_transactions_after_a_long_pause_are_no_loss(broker, policy):
    topic, producer = broker.topic(cleanup_policy=policy), broker.transactional_producer()
    put(topic, 1, 1, timestamp=1)
    _, splits = resume(topic, None)
    for number in (2, 3, 4):
        producer.begin_transaction()
        put(topic, number, number, producer=producer, timestamp=1)
        (producer.abort_transaction if number == 3 else producer.commit_transaction)(60)
    wait_until(lambda: not topic.has_open_transaction(), "the markers")
    started = time.time()
    rows, [split] = resume(topic, edited(splits, freshness={"caught_up_at": 1}))
    assert rows == [2, 4]
    assert json.loads(split.position)["freshness"]["caught_up_at"] >= started


def test_compaction_within_the_retention_is_no_loss(broker):
    topic = broker.topic(**COMPACTED_AT_ONCE | {"delete_retention_ms": "3600000"})
    put(topic, 1, 1)
    _, splits = resume(topic, None)
    put(topic, 2, 1)
    put(topic, 2, 2)

    def is_compacted():
        put(topic, 9, 9)
        return {"id": 2, "v": 1} not in topic.rows()

    wait_until(is_compacted, "the cleaner")
    # After a long pause too, since what was compacted is too young to have lost a tombstone.
    for freshness in (None, {"caught_up_at": 1}, {"caught_up_at": time.time()}):
        assert set(resume(topic, edited(splits, freshness=freshness))[0]) == {2, 9}


def test_a_slow_first_read_fails_only_if_a_record_that_it_read_has_gone(broker):
    topic = broker.topic(**COMPACTED_AT_ONCE)
    for number in (1, 2, 3):
        put(topic, number, number)
    put(topic, 2)
    compact_away(topic, '{"id":2}')
    with source(topic, {"source.end_offset": "3"}, **KEYED) as table:
        [split] = table.splits(None)
        reader = table.open(split, ["id"], ())
        wait_until(lambda: reader.poll(1).batch.num_rows, "the first record")
        position = reader.position()
    paused = json.loads(position)["freshness"] | {"caught_up_at": 1, "doubted_from": 1}
    splits = edited([replace(split, position=position)], freshness=paused)
    assert resume(topic, splits, {"source.end_offset": "3"})[0] == [3]
    put(topic, 1)
    compact_away(topic, '{"id":1}')
    with pytest.raises(TailraceError, match="Tombstones may be gone"):
        resume(topic, splits, {"source.end_offset": "3"})


def test_the_way_on_corrects_the_sink(broker, workspace):
    topic, copy = broker.topic(**COMPACTED_AT_ONCE), broker.topic()

    def run(*flags, expect=0):
        workspace.write(
            "job.sql",
            f"""CREATE TABLE users (id INT PRIMARY KEY, v INT) WITH ({topic.sql(BOUNDED)});
            CREATE TABLE copy (id INT PRIMARY KEY, v INT) WITH ({copy.sql()});
            INSERT INTO copy SELECT * FROM users""",
        )
        return workspace.run("--parallelism", 1, *flags, expect=expect).stderr

    put(topic, 1, 1)
    run()
    put(topic, 2, 2)
    run()
    put(topic, 1)
    compact_away(topic, '{"id":1}')
    assert "run with --rebuild" in run(expect=1)
    run("--rebuild")
    assert sorted(row["id"] for row in copy.latest_rows()) == [2, 9]


def test_unchanged_offsets_are_committed_again_before_they_expire(broker, monkeypatch):
    topic = broker.topic()
    put(topic, 1, 1)
    with source(topic, {"source.group_id": topic.name}) as table:
        _, splits = read(table)
        table.acknowledge(splits)
        broker.forget_group(topic.name)
        table.acknowledge(splits)
        assert lags(topic) == {}
        monkeypatch.setattr(source_module, "RECOMMIT_SECONDS", 0)
        table.acknowledge(splits)
    assert lags(topic) == {topic.name: 0}


@pytest.mark.soak
def test_the_way_on_works_on_a_server(broker, cluster):
    topic, copy = broker.topic(**COMPACTED_AT_ONCE), broker.topic()

    script = f"""CREATE TABLE users (id INT PRIMARY KEY, v INT) WITH ({topic.sql()});
        CREATE TABLE copy (id INT PRIMARY KEY, v INT) WITH ({copy.sql()});
        INSERT INTO copy SELECT * FROM users"""

    def await_ids(*ids):
        wait_until(lambda: sorted(row["id"] for row in copy.latest_rows()) == list(ids), pause=0.2)

    put(topic, 1, 1)
    put(topic, 2, 2)
    cluster.serve("--scheduler", "embedded")
    cluster.submit(script)
    await_ids(1, 2)
    cluster.tailrace("stop", "job")
    put(topic, 1)
    compact_away(topic, '{"id":1}')
    cluster.client.start("job", wait=False)
    assert "tailrace rebuild job" in cluster.await_status(lambda each: each["error"])["error"]
    cluster.tailrace("rebuild", "job")
    await_ids(2, 9)
