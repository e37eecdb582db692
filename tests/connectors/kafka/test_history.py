"""Replays of a topic, driven as a backfill drives them."""

import contextlib
import json
import time
from dataclasses import replace

import pyarrow as pa
import pytest

from support.connectors.kafka import drain, numbered, read, rows_of, source
from support.servers.kafka_admin import COMPACTED_AT_ONCE, compact_away, lags
from support.workspace import wait_until
from tailrace.connectors import REBUILD, NoRows, RetryableError, Split, TailraceError

pytestmark = pytest.mark.xdist_group("kafka")

KEYED = {"schema": pa.schema({"id": pa.int64(), "v": pa.int64()}), "key": ("id",)}
BOUNDED = {"source.end_offset": "latest"}


@contextlib.contextmanager
def backfill(topic, options=(), **table):
    with source(topic, options, **table) as built:
        built.runtime = replace(built.runtime, backfill="b1")
        yield built


def run(topic, known=None, options=(), **table):
    """One attempt of the pipeline: the rows that it reads, and its splits afterwards."""
    with source(topic, options, **table) as built:
        found = built.splits(known)
        kept = [each for each in known or () if each.id not in built.obsolete(known)]
        rows, saved = read(built, [each for each in kept if not each.finished] + found)
    return rows, [each for each in kept if each.finished] + saved


def read_to(reader, end):
    reader.stop_at(end)
    chunks, outcome = drain(reader)
    assert outcome is NoRows.ENDED
    return rows_of(chunks)


def replay(topic, ends, options=(), **table):
    """The rows of a whole backfill, what it says is missing, and the splits that it leaves."""
    rows, missing, left = [], [], []
    with backfill(topic, options, **table) as built:
        histories = [built.history_of(end) for end in ends]
        readers = [
            built.open(Split(end.id, history.start), built.table.schema.names, ())
            for end, history in zip(ends, histories, strict=True)
        ]
        for reader, end in zip(readers, ends, strict=True):
            reader.stop_at(end)
        for reader, end, history in zip(readers, ends, histories, strict=True):
            rows += rows_of(drain(reader)[0])
            missing += [history.missing] if history.missing else []
            left.append(replace(end, position=reader.position()))
    return rows, " ".join(missing), left


def at(split, **fields):
    return replace(split, position=json.dumps(json.loads(split.position) | fields).encode())


def as_first_released(split):
    saved = json.loads(split.position)
    fields = {name: saved[name] for name in ("topic_id", "partition", "offset", "end")}
    return replace(split, position=json.dumps(fields).encode())


def test_a_replay_starts_where_each_partition_was_first_read_from(broker):
    topic = broker.topic(2)
    topic.send(*numbered(0, 1))
    options = {"source.offset": "latest", "source.group_id": topic.name}
    _, splits = run(topic, None, options)
    topic.grow(3)
    topic.send({"v": 2})
    topic.send({"v": 3}, partition=2)
    _, ends = run(topic, splits, options)
    topic.send({"v": 4})
    rows, missing, left = replay(topic, ends, options)
    assert (rows, missing) == (numbered(2, 3), "")
    rows, ends = run(topic, left, options)
    assert rows == numbered(4)
    with backfill(topic, options) as table:
        reader = table.open(Split(ends[0].id, table.history_of(ends[0]).start), ["v"], ())
        assert read_to(reader, ends[0]) == numbered(2, 4)
        table.acknowledge(ends)
        table.forget()
    assert lags(topic) == {}


def test_an_end_may_fall_anywhere_among_transactions(broker):
    topic, producer = broker.topic(), broker.transactional_producer()
    with source(topic) as table:
        [split] = table.splits(None)
    for value in (0, 3, 6):
        producer.begin_transaction()
        topic.send(*numbered(value, value + 1), producer=producer)
        (producer.abort_transaction if value == 3 else producer.commit_transaction)(60)
    producer.begin_transaction()
    topic.send({"v": 9}, producer=producer)
    with backfill(topic) as table:
        reader = table.open(Split(split.id, table.history_of(split).start), ["v"], ())
        assert read_to(reader, split) == []
        for offset in range(9):
            rows = read_to(reader, at(split, offset=offset + 1))
            assert rows == (numbered(offset) if offset in (0, 1, 6, 7) else [])
            assert json.loads(reader.position())["offset"] == offset + 1
            if offset % 2:
                reader = table.open(Split(split.id, reader.position()), ["v"], ())
        reader.stop_at(at(split, offset=10))
        wait_until(lambda: reader.poll(9).caught_up, "the reader to wait for the transaction")
        producer.commit_transaction(60)
        assert rows_of(drain(reader)[0]) == numbered(9)


def test_retention_is_named_and_fails_a_replay_that_it_overtakes(broker):
    topic, skip = broker.topic(retention_ms="-1"), {"source.on_data_loss": "skip"}
    topic.send(*numbered(*range(5)), timestamp=86_400_000)
    _, [end] = run(topic)
    with backfill(topic, skip) as table:
        reader = table.open(Split(end.id, table.history_of(end).start), ["v"], ())
        topic.remove_below(2)
        with pytest.raises(TailraceError, match=r"Offsets 0 to 1 .* Start it again") as failure:
            read_to(reader, end)
    assert not isinstance(failure.value, RetryableError)
    rows, missing, left = replay(topic, [end])
    assert rows == numbered(2, 3, 4)
    assert missing == (
        f"Partition 0 of topic {topic.name} has history from offset 2, written at 1970-01-02 "
        "00:00:00 UTC. Retention has removed offsets 0 to 1, with up to 2 records that were read."
    )
    assert replay(topic, left)[1] == ""

    topic.send(*numbered(5, 6, 7))
    topic.remove_below(7)
    with pytest.raises(TailraceError, match=REBUILD):
        run(topic, left)
    rows, missing, left = replay(topic, left)
    assert rows == [] and "offsets 2 to 6, with up to 3 records" in missing
    assert run(topic, left)[0] == numbered(7)


def test_a_rebuild_gets_past_a_lost_tail_and_a_recreated_topic(broker):
    topic = broker.topic(2)
    topic.send(*numbered(0, 1))
    _, ends = run(topic, None, BOUNDED)
    rows, missing, left = replay(topic, [at(ends[0], offset=5, end=5)], BOUNDED)
    assert rows == numbered(0, 1) and "lost offsets 2 to 4" in missing
    topic.send({"v": 2})
    assert run(topic, [*left, ends[1]], BOUNDED)[0] == numbered(2)

    topic.delete()
    broker.topic(name=topic.name).send(*numbered(7, 8, 9))
    rows, missing, left = replay(topic, ends)
    assert rows == [] and "deleted and created again" in missing
    rows, splits = run(topic, [replace(each, finished=False) for each in left])
    assert rows == numbered(7, 8, 9) and len(splits) == 1


def test_the_runs_of_a_bounded_table_are_replayed_as_one(broker):
    topic, known = broker.topic(), None
    for value in range(3):
        topic.send({"v": value})
        _, known = run(topic, known, BOUNDED)
    topic.send(*numbered(3, 4))
    [end] = known
    assert replay(topic, known, BOUNDED)[:2] == (numbered(0, 1, 2), "")
    rows, _, left = replay(topic, [replace(at(end, offset=1), finished=False)], BOUNDED)
    assert (rows, run(topic, left, BOUNDED)[0]) == (numbered(0), numbered(1, 2))

    runs = [at(end, offset=1, end=1), replace(end, id="partition 0, run 2")]
    runs = [as_first_released(each) for each in runs]
    rows, missing, _ = replay(topic, runs, BOUNDED)
    assert rows == numbered(0) and "run the pipeline once" in missing
    _, known = run(topic, runs, {"source.end_offset": "3"})
    assert replay(topic, known, BOUNDED)[:2] == (numbered(0, 1, 2), "")


def test_an_earlier_releases_start_comes_from_the_option(broker):
    topic = broker.topic(retention_ms="-1")
    for value in range(4):
        topic.send({"v": value}, timestamp=(1 + value) * 1000)
    ends = [as_first_released(each) for each in run(topic)[1]]

    def check(start, first, complaint=None):
        with backfill(topic, {"source.offset": start}) as table:
            history = table.history_of(ends[0])
        assert json.loads(history.start)["offset"] == first
        assert complaint in history.missing if complaint else history.missing is None

    check("earliest", 0)
    check("0:2", 2)
    check("latest", 0, "may add records that were never read")
    topic.remove_below(1)
    check("1970-01-01 00:00:03", 2)
    check("earliest", 1, "retention has removed earlier records")


def test_a_compacted_topic_is_whole_only_under_a_key(broker):
    topic = broker.topic(**COMPACTED_AT_ONCE)
    for number in (1, 2):
        topic.send({"id": number, "v": number}, key=f'{{"id":{number}}}')
    _, ends = run(topic, **KEYED)
    topic.send(None, key='{"id":1}')
    compact_away(topic, '{"id":1}')
    with pytest.raises(TailraceError, match=r"Tombstones may be gone.* rebuild"):
        run(topic, ends, **KEYED)
    began = time.time()
    rows, missing, left = replay(topic, ends, **KEYED)
    assert ([row["id"] for row in rows], missing) == ([2], "")
    assert json.loads(left[0].position)["freshness"]["caught_up_at"] >= began
    assert {row["id"] for row in run(topic, left, **KEYED)[0]} == {9}
    assert "The topic is compacted" in replay(topic, ends)[1]
