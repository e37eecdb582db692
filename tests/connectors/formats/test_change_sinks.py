import json
import random
from collections import Counter

import pyarrow as pa
import pytest

from support.connectors.file_reading import Run, change_source, read_all
from tailrace.connectors import WEIGHT, Scope, Table, TailraceError
from tailrace.connectors.api.registry import build_sink
from tailrace.connectors.stdout import StdoutOptions, StdoutSink
from tailrace.dataflow.plan.schemas import schema_to_bytes
from tailrace.protos.plan_pb2 import ConnectorTable

COLUMNS = {"id": pa.int64(), "v": pa.string()}
SCHEMA = pa.schema(COLUMNS)
SCOPE = Scope("aa", "bb", 1)


def sink_of(connector="filesystem", primary_key=(), changes=True, **options):
    table = ConnectorTable(
        name="out",
        connector=connector,
        options=options,
        schema=schema_to_bytes(SCHEMA),
        primary_key=primary_key,
        changes=changes,
    )
    return build_sink(table, "/")


def debezium_sink(folder, **table):
    return sink_of(path=str(folder), format="debezium_json", **table)


def batch(*rows):
    return pa.record_batch(list(zip(*rows, strict=True)), SCHEMA.append(WEIGHT))


def commit(sink, rows, scope=SCOPE, checkpoint=1, number=0):
    writer = sink.open(scope, number)
    writer.write(rows)
    for ticket in writer.prepare(checkpoint):
        sink.commit(ticket)


def events(folder):
    [file] = folder.glob("*.json")
    return [tuple(json.loads(line).values()) for line in file.read_text().splitlines()]


def test_which_sinks_take_changes():
    assert sink_of(path="out", format="debezium_json").accepts_changes
    assert not sink_of(path="out", format="json").accepts_changes
    assert sink_of("blackhole").accepts_changes
    assert sink_of("stdout").accepts_changes


def test_without_a_key_changes_keep_their_order_and_weights_are_lines(tmp_path):
    commit(debezium_sink(tmp_path), batch((1, "a", 3), (1, "a", -2), (1, None, 1)))
    old, new = {"id": 1, "v": "a"}, {"id": 1, "v": None}
    assert events(tmp_path) == [(None, old, "c")] * 3 + [(old, None, "d")] * 2 + [(None, new, "c")]


def test_with_a_key_a_retraction_and_an_insertion_are_an_update(tmp_path):
    rows = batch((1, "new", 1), (2, "b", 1), (3, "c", -1), (1, "old", -2))
    commit(debezium_sink(tmp_path, primary_key=["id"]), rows)
    assert events(tmp_path) == [
        ({"id": 3, "v": "c"}, None, "d"),
        ({"id": 1, "v": "old"}, None, "d"),
        ({"id": 1, "v": "old"}, {"id": 1, "v": "new"}, "u"),
        (None, {"id": 2, "v": "b"}, "c"),
    ]


def test_a_weight_may_be_larger_than_a_slice(tmp_path):
    commit(debezium_sink(tmp_path), batch((1, "a", 70_000), (2, "b", -1)))
    [file] = tmp_path.glob("*.json")
    assert Counter(line[-3] for line in file.read_text().splitlines()) == {"c": 70_000, "d": 1}


def test_append_only_rows_are_creates(tmp_path):
    commit(debezium_sink(tmp_path, changes=False), batch((1, "a", 1)).drop_columns(WEIGHT.name))
    assert events(tmp_path) == [(None, {"id": 1, "v": "a"}, "c")]


@pytest.mark.parametrize("watch", ["true", "false"])
def test_the_source_replays_a_folder_across_checkpoints_and_rescales(tmp_path, watch):
    dice, sink = random.Random(1), debezium_sink(tmp_path, primary_key=["id"])
    table, checkpoint, run = {}, 7, Run()
    for attempt, parallelism in [(9, 2), (10, 3), (11, 1)]:
        for _ in range(2):
            checkpoint += 1
            for writer in reversed(range(parallelism)):  # Each commits when it likes.
                changes = []
                for id in range(writer, 12, parallelism):
                    if id in table:
                        changes.append((id, table.pop(id), -1))
                    if id < parallelism or dice.random() < 0.6:
                        table[id] = str(dice.random())
                        changes.append((id, table[id], 1))
                dice.shuffle(changes)
                commit(sink, batch(*changes), Scope("aa", "bb", attempt), checkpoint, writer)
                if watch == "true":
                    run.resume(change_source(tmp_path, COLUMNS, watch=watch))
    replayed = {}
    for id, value, weight in run.resume(change_source(tmp_path, COLUMNS, watch=watch)).rows:
        assert replayed.pop(id, None) == (value if weight < 0 else None)
        if weight > 0:
            replayed[id] = value
    assert (replayed, run.bad) == (table, [])


def test_one_writers_files_must_appear_in_order(tmp_path):
    commit(debezium_sink(tmp_path), batch((1, "a", 1)), checkpoint=2)
    run = read_all(change_source(tmp_path, COLUMNS))
    commit(debezium_sink(tmp_path), batch((2, "b", 1)), checkpoint=1)
    with pytest.raises(TailraceError, match="has appeared since"):
        run.resume(change_source(tmp_path, COLUMNS))


@pytest.mark.parametrize(
    ("chosen", "printed"),
    [
        ("json", '{"before":{"id":1,"v":"a"},"after":{"id":1,"v":"b"},"op":"u"}\n'),
        ("csv", "op,id,v\n-,1,a\n+,1,b\n"),
        ("table", "op  id  v\n--  --  -\n-    1  a\n+    1  b\n"),
    ],
)
def test_stdout_prints_changes(capfd, chosen, printed):
    table = Table("out", SCHEMA, "/", ("id",), changes=True)
    writer = StdoutSink(StdoutOptions(format=chosen), table).open(SCOPE, 0)
    writer.write(batch((1, "b", 1), (1, "a", -1)))
    writer.write(batch((1, "b", 1))[:0])
    writer.close()
    assert capfd.readouterr().out == printed
