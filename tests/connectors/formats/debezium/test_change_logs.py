"""Kept values, truncates and retractions, in any order that partitions can be read in."""

import contextlib
import itertools
import random
import re
from collections import Counter

import pyarrow as pa
import pytest

from support.connectors.change_logs import UNAVAILABLE, ChangeLog, event, record
from support.connectors.formats import datum, framed, record_of
from support.servers.schema_registry import Registry
from support.soak import in_soak
from tailrace.connectors.formats.debezium.decoder import DebeziumDecoder
from tailrace.connectors.formats.errors import FormatError
from tailrace.connectors.formats.options import ValueOptions
from tailrace.connectors.formats.replay import replay
from tailrace.dataflow.errors import TailraceError
from tailrace.worker.operators.changelog import log_operator

KEYED = "id INT PRIMARY KEY, n INT, body TEXT"
SEEDS = [*range(12), *map(in_soak, range(12, 300))]


def row(key, n=0, body="long"):
    return {"id": key, "n": n, "body": body}


def history(pick, *, is_flattened, moves):
    """Records by partition, of a topic that grows, and the table that they leave."""
    table, partitions, count, millis = {}, [[] for _ in range(4)], 1, 0

    def send(key, op, before=None, after=None):
        value = after if is_flattened else event(op, before, after, captured_ns=step, lsn=step)
        partition = pick.randrange(count) if key is None else key % count
        partitions[partition].append(record(value, key and {"id": key}, partition, millis))
        if op == "d" and not is_flattened:
            partitions[partition].append(record(None, {"id": key}, partition, millis))

    for step in range(1, 60):
        grows = count < 4 and pick.random() < 0.08
        count, millis = count + grows, millis + (grows or pick.random() < 0.3)
        key, other, chance = pick.randint(1, 7), pick.randint(1, 7), pick.random()
        fresh = {"id": key, "a": f"a{step}", "b": f"b{step}"}
        left_out = dict.fromkeys(pick.sample("ab", pick.randint(0, 2)), UNAVAILABLE)
        if chance < 0.04 and not is_flattened:
            table.clear()
            send(None, "t")
        elif key not in table:
            table[key] = fresh
            send(key, "c", after=fresh)
        elif chance < 0.2:
            del table[key]
            send(key, "d", before={"id": key})
        elif chance < 0.35 and other not in table and moves:
            table[other] = table.pop(key) | {"id": other}
            send(key, "d", before={"id": key})
            send(other, "c", after=table[other] | left_out)
        else:
            table[key] = fresh | {name: table[key][name] for name in left_out}
            send(key, "u", after=fresh | left_out)
    return partitions, sorted(tuple(each.values()) for each in table.values())


def read_at_random(pick, log, partitions):
    while unread := [each for each in partitions if each]:
        records, count = pick.choice(unread), pick.randint(1, 9)
        log.send(*records[:count])
        del records[:count]
        if pick.random() < 0.6:
            log.flush()
        elif pick.random() < 0.4:
            log.checkpoint()
            log.restart(pick.randint(1, 3))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_topic_that_grew_gives_its_table_however_it_is_read(tmp_path, seed):
    pick, is_flattened = random.Random(seed), seed % 3 == 0
    partitions, expected = history(pick, is_flattened=is_flattened, moves=seed % 3 == 1)
    options = [{"format": "json"}, {}, {"debezium.whole_rows": "true"}][seed % 3]
    log = ChangeLog(tmp_path, "id INT PRIMARY KEY, a TEXT, b TEXT", **options)
    try:
        read_at_random(pick, log, partitions)
        assert log.result() == expected
    except TailraceError as error:  # A change of key cannot wait for its row's older partition.
        assert seed % 3 == 1 and re.search("key was changed later|no earlier change", str(error))


@pytest.mark.parametrize(
    ("query", "options", "is_shared"),
    [
        ("SELECT id, n FROM t", {}, True),
        ("SELECT * FROM t", {"debezium.whole_rows": "true"}, True),
        ("SELECT id, length(body) FROM t", {}, False),
    ],
)
def test_subtasks_share_the_rows_unless_values_can_move(tmp_path, query, options, is_shared):
    log = ChangeLog(tmp_path, KEYED, query, parallelism=3, **options)
    (upsert,) = (node for node in log.plan.nodes if node.HasField("upsert"))
    assert bool(upsert.inputs[0].keys) == is_shared
    log.send(*(record(event("c", after=row(n)), millis=1) for n in range(20)))
    log.send(record(event("t"), millis=5), record(event("c", after=row(3)), millis=5)).checkpoint()
    log.restart(4)
    log.send(
        *(record(event("c", after=row(n)), None, 1, 2 if n < 40 else 6) for n in range(20, 41))
    )
    assert [each[0] for each in log.result()] == [3, 40]


def test_a_deleted_key_is_forgotten_once_every_partition_is_a_day_past_it(tmp_path):
    day = 86_400_000
    log = ChangeLog(tmp_path, KEYED, parallelism=1, format="json")
    log.partition_count = 2
    log.send(*(record(None, {"id": n}, 1, day) for n in range(1000))).checkpoint()
    full_bytes = log.state_bytes
    for millis in (3 * day, 4 * day):
        log.restart(1)
        log.send(record(row(-1), None, 1, millis)).flush()
        log.send(record(row(-1), None, 1, millis)).checkpoint()
    assert log.send(record(row(7), None, 0, day - 1)).result() == [(-1, 0, "long")]
    log.restart(1)
    for millis in range(4 * day, 4 * day + 2):
        log.send(*(record(row(-1 - n), None, n, millis) for n in (0, 1))).flush()
    log.send(*(record(None, {"id": n}, 1, 4 * day) for n in range(1000, 2100))).flush()
    log.send(record(row(1000), None, 0, 4 * day - 1)).checkpoint()
    assert log.state_bytes < 1.5 * full_bytes
    assert log.result() == [(-1, 0, "long"), (-2, 0, "long")]


def test_one_partition_needs_no_timestamps_until_the_topic_grows(tmp_path):
    log = ChangeLog(tmp_path, KEYED, format="json")
    log.partition_count = 1
    log.send(*(record(None, {"id": n}, millis=1) for n in range(100))).checkpoint()
    assert log.state_bytes == 0
    log.send(record(row(1, 1), millis=2), record(row(2, 1), millis=2)).flush()
    log.partition_count = 2
    log.send(record(row(1, 2), None, 1, 5), record(row(2, 2), None, 1, 5)).flush()
    log.partition_count = 1  # The reader of the first partition has yet to hear of it.
    log.send(record(row(1, 3), millis=3)).flush()
    assert log.result() == [(1, 2, "long"), (2, 2, "long")]


@pytest.mark.slow
def test_a_change_of_key_keeps_values_across_partitions_or_fails(tmp_path):
    created = record(event("c", after=row(1, 0, "old"), lsn=1), millis=1)
    updated = record(event("u", after=row(1, 0, "new"), lsn=2), millis=2)
    deleted = record(event("d", before={"id": 1}, lsn=3), partition=1, millis=3)
    moved = record(event("c", after=row(2, 0, UNAVAILABLE), lsn=3), partition=2, millis=3)
    for number, order in enumerate(itertools.permutations([updated, deleted, moved])):
        log = ChangeLog(tmp_path / str(number), KEYED).send(created)
        fails = pytest.raises(TailraceError, match="Have Debezium send the row again")
        with fails if order.index(deleted) < order.index(updated) else contextlib.nullcontext():
            for each in order:
                log.send(each).checkpoint()
                log.restart(1)
            assert log.result() == [(2, 0, "new")]


@pytest.mark.parametrize("flushes", [False, True])
def test_timestamps_decide_between_partitions_and_offsets_within_one(tmp_path, flushes):
    first = [record(row(1, 1), millis=10), record(row(1, 2), millis=5), record(row(2), millis=6)]
    second = [record(row(1, 3), partition=1, millis=7), record(None, {"id": 2}, 1, 7)]
    for number, parts in enumerate(itertools.permutations([first, second])):
        log = ChangeLog(tmp_path / str(number), KEYED, format="json")
        for each in itertools.chain(*parts):
            log.send(each).flush(lambda _: flushes)
        assert log.result() == [(1, 2, "long")]


def test_a_tie_between_partitions_fails_unless_it_does_not_matter(tmp_path):
    tied = [record(row(1, 1), millis=5), record(row(1, 2), partition=1, millis=5)]
    with pytest.raises(TailraceError, match="same timestamp in another partition"):
        ChangeLog(tmp_path / "a", KEYED, format="json").send(*tied).result()
    log = ChangeLog(tmp_path / "b", KEYED, format="json").send(*tied)
    log.checkpoint()
    log.send(record(row(1, 3), partition=1, millis=6))
    log.send(record(row(2), millis=5), record(row(2), partition=1, millis=5))
    assert log.result() == [(1, 3, "long"), (2, 0, "long")]


def test_a_truncate_that_cannot_be_placed_fails(tmp_path):
    records = [record(event("c", after=row(1))), record(event("t"), partition=1)]
    for number, order in enumerate(itertools.permutations(records)):
        with pytest.raises(TailraceError, match="same timestamp as a truncate"):
            ChangeLog(tmp_path / str(number), KEYED).send(*order).result()


def test_a_value_that_never_comes_fails_a_live_pipeline_or_is_rejected(tmp_path, monkeypatch):
    orphan = event("u", after=row(1, 2, UNAVAILABLE))
    log = ChangeLog(tmp_path / "a", KEYED).send(orphan)
    log.checkpoint()
    log.restart(1)
    monkeypatch.setattr(log_operator, "PATIENCE_SECONDS", 0)
    with pytest.raises(TailraceError, match='unchanged value of "body"'):
        log.checkpoint()
    log = ChangeLog(tmp_path / "b", KEYED, bad_data="reject")
    assert log.send(orphan, event("c", after=row(2))).result() == [(2, 0, "long")]
    assert len(log.rejects) == 1
    log = ChangeLog(tmp_path / "c", KEYED, "SELECT id, n FROM t")
    assert log.send(orphan).result() == [(1, 2)]


@pytest.mark.parametrize("form", ["debezium_json", "json"])
def test_nested_computed_and_not_null_columns_are_kept(tmp_path, form):
    columns = """id INT PRIMARY KEY, n INT, body TEXT NOT NULL, doc STRUCT(k INT, tags TEXT[]),
        whole STRUCT(body INT), size AS length(body) + id"""
    query = "SELECT n, doc.k, doc.tags, whole.body, size FROM t"
    old = row(1) | {"doc": {"k": 1, "tags": ["x"]}, "whole": {"body": 7}}
    new = row(1, 2, UNAVAILABLE) | {"doc": {"k": 2, "tags": [UNAVAILABLE]}, "whole": UNAVAILABLE}
    values = [old, new] if form == "json" else [event("c", after=old), event("u", after=new)]
    log = ChangeLog(tmp_path, columns, query, format=form)
    assert log.send(*values).result() == [(2, 2, ("x",), 7, 5)]


def test_a_column_computed_from_kept_and_new_values_is_refused(tmp_path):
    log = ChangeLog(tmp_path, f"{KEYED}, both_of AS n + length(body)")
    with pytest.raises(TailraceError, match="compute it in a view"):
        log.send(event("c", after=row(1)), event("u", after=row(1, 2, UNAVAILABLE)))


def test_flattened_avro_keeps_values_and_reads_registered_keys(tmp_path):
    key, value = record_of(id="int"), record_of(id="int", body="string", b="bytes")
    value["fields"].append({"name": "nums", "type": {"type": "array", "items": "int"}})
    placeholder = UNAVAILABLE.encode()
    with Registry() as registry:
        key_id, value_id = (registry.add(f"t-{n}", s) for n, s in (("key", key), ("value", value)))
        options = {"format": "avro", "schema_registry.endpoint": registry.url}
        log = ChangeLog(tmp_path, "id INT PRIMARY KEY, body TEXT, b BLOB, nums INT[]", **options)
        rows = [{"id": n, "body": "long", "b": b"\xff", "nums": [1]} for n in (1, 2, 3)]
        rows.append({"id": 1, "body": UNAVAILABLE, "b": placeholder, "nums": list(placeholder)})
        log.send(*(record(framed(value_id, datum(value, each))) for each in rows))
        log.send(record(None, framed(key_id, datum(key, {"id": 2}))), record(None, {"id": 3}))
        assert log.result() == [(1, "long", b"\xff", (1,))]
        with pytest.raises(TailraceError, match=r"key of a tombstone.*'key\.format'"):
            log.send(record(None, b"plain"))


@pytest.mark.parametrize(("choice", "left"), [("null", None), ("unchanged", (0.5,) * 300)])
def test_null_in_place_of_a_long_array_is_not_guessed(tmp_path, choice, left):
    def result(folder, **options):
        log = ChangeLog(folder, "id INT PRIMARY KEY, v DOUBLE[]", **options)
        log.send(*(event("c", after={"id": n, "v": [0.5] * n}) for n in (2, 300)))
        return log.send(*(event("u", after={"id": n, "v": None}) for n in (2, 300, 300))).result()

    with pytest.raises(TailraceError, match=r"debezium\.null_for_long_value"):
        result(tmp_path / "a")
    assert result(tmp_path / "b", **{"debezium.null_for_long_value": choice}) == [
        (2, None),
        (300, left),
    ]


def test_a_messages_key_names_the_row_that_goes(tmp_path):
    wrapped = {"schema": {"fields": [{"field": "id", "type": "int32"}]}, "payload": {"id": 2}}
    log = ChangeLog(tmp_path, KEYED).send(*(event("c", after=row(n)) for n in range(1, 7)))
    log.send(*(record(event("d"), key) for key in ({"id": 1}, wrapped, 3)))
    log.send(record(None, {"id": 4}), record(None, {"other": 5}), record(None, b"\xff"))
    assert log.result() == [(5, 0, "long"), (6, 0, "long")]
    with pytest.raises(TailraceError, match='"before" is missing'):
        log.send(event("d"))


def test_deleting_an_absent_key_is_harmless_unless_it_is_a_filler(tmp_path):
    repeated = [event("d", before=row(0, None, "")), event("d", before=row(7, 0, ""))] * 2
    log = ChangeLog(tmp_path / "a", KEYED).send(event("c", after=row(0)), *repeated)
    assert log.result() == []
    log = ChangeLog(tmp_path / "b", "id INT, body TEXT PRIMARY KEY")
    with pytest.raises(TailraceError, match="PRIMARY KEY that the table has in the database"):
        log.send(event("c", after=row(7)), event("d", before=row(7, 0, ""))).result()


@pytest.mark.parametrize("query", ["SELECT sum(n) FROM t", "SELECT count(*) FROM t"])
def test_with_no_key_a_retraction_must_match_a_whole_row(tmp_path, query):
    inserts = [event("c", after=row(1, 10)), event("c", after=row(2, 0))]
    log = ChangeLog(tmp_path, "id INT, n INT, body TEXT", query)
    with pytest.raises(TailraceError, match=r"does not hold.*PRIMARY KEY"):
        log.send(*inserts, event("d", before=row(1, 0, ""))).result()


@pytest.mark.parametrize("seed", [*range(4), *map(in_soak, range(4, 100))])
def test_with_no_key_repeated_events_count_once(tmp_path, seed):
    pick, table, events = random.Random(seed), Counter(), []
    log = ChangeLog(tmp_path, "n INT, body TEXT", "SELECT n FROM t")
    count = 1 + seed % 2 * 2
    for lsn in range(1, 50):
        old, new = pick.choice([*table.elements(), None]), pick.randrange(4)
        before, after = ({"n": each, "body": "long"} for each in (old, new))
        if count == 1 and pick.random() < 0.05:
            table.clear()
            events.append(event("t", lsn=lsn))
        elif old is None or pick.random() < 0.4:
            table[new] += 1
            events.append(event("c", after=after, lsn=lsn))
        else:
            table.update({old: -1})
            table[new] += (is_update := pick.random() < 0.5)
            after = after | {"body": UNAVAILABLE} if is_update else None
            events.append(event("u" if is_update else "d", before, after, lsn=lsn))
    events[30:30] = events[20:30]
    partitions = [[] for _ in range(count)]
    for number, each in enumerate(events):
        partition = pick.randrange(count)
        partitions[partition].append(record(each | {"ts_ns": number * 10**9}, None, partition))
    for records in partitions:
        for start in range(0, len(records), 7):
            log.send(*records[start : start + 7]).checkpoint()
            log.restart(pick.randint(1, 2))
    assert log.result() == sorted((n,) for n in table.elements())


def test_with_no_key_equal_rows_of_one_copy_are_not_repeats(tmp_path):
    copies = [event("c", after={"n": 1}, captured_ns=10**9 + n, lsn=8) for n in (1, 2)]
    assert ChangeLog(tmp_path / "a", "n INT").send(*copies, copies[0]).result() == [(1,), (1,)]
    coarse = copies[0] | {"ts_ns": None, "ts_ms": 1000}
    with pytest.raises(TailraceError, match="either sent again or a second copy"):
        ChangeLog(tmp_path / "b", "n INT").send(coarse, coarse).result()


def snapshot(*marks, lsn=5):
    return [event("r", after={"n": 1}, lsn=lsn, snapshot=mark) for mark in marks]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (snapshot("true", "true"), snapshot("true", lsn=9)),
        (snapshot("first", "true"), snapshot("first")),
        (snapshot("true", "last_in_data_collection"), snapshot("true")),
        ([event("c", after={"n": 1}, lsn=n) for n in (1, 2)], snapshot("last")),
    ],
)
def test_with_no_key_a_later_snapshot_never_doubles_a_row(tmp_path, first, second):
    log = ChangeLog(tmp_path / "a", "n INT").send(*first)
    log.checkpoint()
    log.restart(1)
    assert log.rows == {(1,): 2}
    with pytest.raises(TailraceError, match=r"later snapshot.*PRIMARY KEY"):
        log.send(*second).result()
    log = ChangeLog(tmp_path / "b", "n INT", bad_data="reject")
    log.send(*first, *second, event("r", after={"n": 2}, lsn=9))
    assert (log.result(), len(log.rejects)) == ([(1,), (1,), (2,)], 1)

    schema = pa.schema({"n": pa.int32()})
    decoder = DebeziumDecoder(schema, (), ValueOptions())

    def looked_up(events):
        found = decoder.decode(pa.array([record(each)["value"] for each in events]), ["n"])
        changes = found.batch.append_column("weight", found.changes.weights)
        return replay(changes, (), found.changes.revisions).num_rows

    assert looked_up(first) == 2
    with pytest.raises(FormatError, match="later snapshot"):
        looked_up(first + second)


def test_with_no_key_a_snapshot_may_follow_a_truncate(tmp_path):
    log = ChangeLog(tmp_path, "n INT").send(*snapshot("last"), event("t", lsn=7))
    assert log.send(*snapshot("first", "last", lsn=9)).result() == [(1,), (1,)]


def test_with_no_key_a_truncate_that_later_rows_overtook_fails(tmp_path):
    log = ChangeLog(tmp_path, "n INT").send(record(event("c", after={"n": 1}), millis=2))
    with pytest.raises(TailraceError, match="later changes in other partitions"):
        log.send(record(event("t"), partition=1, millis=1)).result()
