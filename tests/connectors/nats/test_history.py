"""Replays of a stream, driven as a backfill drives them."""

import json
from dataclasses import replace

import pytest

from support.connectors.brokers import ids_in, payloads, poll_rows, poll_until_caught_up
from support.workspace import wait_until
from tailrace.connectors import REBUILD, NoRows, Split, TailraceError

SKIP = {"source.on_data_loss": "skip"}


@pytest.fixture
def source(bench, server, stream):
    return lambda **more: bench.build("source", "nats", server.options(stream) | more)


@pytest.fixture
def backfill(source):
    def build(**more):
        built = source(**more)
        built.runtime = replace(built.runtime, backfill="b1")
        return built

    return build


@pytest.fixture
def run(bench, source):
    """Gives the ids that the pipeline reads from a split, and the split afterwards."""

    def read(split=None, **more):
        reader = bench.reader(source(**more), split)
        return ids_in(poll_until_caught_up(reader)), split_of(reader)

    return read


@pytest.fixture
def replay(bench, backfill):
    """Gives the ids of a whole backfill, what it says is missing, and the split that it leaves."""

    def read(end, **more):
        history = (table := backfill(**more)).history_of(end)
        reader = bench.reader(table, Split(end.id, history.start))
        return read_to(reader, end), history.missing, split_of(reader)

    return read


def split_of(reader):
    return Split("stream", reader.position())


def read_to(reader, end):
    reader.stop_at(end)
    rows = []

    def has_ended():
        if (chunk := reader.poll(1000)) is not NoRows.ENDED:
            rows.extend(chunk.batch.to_pylist())
        return chunk is NoRows.ENDED

    wait_until(has_ended, "the end", timeout=30, pause=0.002)
    return ids_in(rows)


def edited(split, *dropped, **fields):
    kept = {name: each for name, each in json.loads(split.position).items() if name not in dropped}
    return Split(split.id, json.dumps(kept | fields).encode())


@pytest.mark.parametrize("subjects", ["{0}.a", "{0}.a, {0}.c"])
def test_a_replay_follows_the_pipeline_from_its_start(
    bench, server, stream, source, backfill, run, subjects
):
    options = {"subject": subjects.format(stream), "source.offset": "latest"}
    server.publish(f"{stream}.a", payloads([0]))
    pipeline, ends = bench.reader(source(**options)), []
    for ids in ([], [1, 2], [], [3]):
        server.publish(f"{stream}.b", payloads([8, 9]))
        server.publish(f"{stream}.a", payloads(ids))
        poll_until_caught_up(pipeline)
        ends.append((ids, split_of(pipeline)))
    server.publish(f"{stream}.a", payloads([4]))
    server.api(f"STREAM.MSG.DELETE.{stream}", seq=8)
    [consumer] = server.api(f"CONSUMER.NAMES.{stream}")["consumers"]
    table = backfill(**options)
    assert table.history_of(ends[-1][1]).missing is None
    reader = table.open(Split("stream", table.history_of(ends[0][1]).start), ["id"], ())
    for ids, end in ends:
        assert read_to(reader, end) == ids
    reader.close()
    table.forget()
    assert server.api(f"CONSUMER.NAMES.{stream}")["consumers"] == [consumer]
    assert run(split_of(reader), **options)[0] == ids_in(poll_rows(pipeline, 1)) == [4]


@pytest.mark.parametrize(
    ("removal", "sequence", "rest", "complaint"),
    [
        ("PURGE", 3, [2, 3], "UTC. Retention has removed sequences 1 to 2, with up to 2 messages"),
        ("MSG.DELETE", 2, [0, 2, 3], "Of 4 messages that were read, 1 were deleted"),
        ("MSG.DELETE", 4, [0, 1, 2], "Of 4 messages that were read, 1 were deleted"),
        ("PURGE", 5, [], "history from sequence 5"),
    ],
)
def test_removals_are_named_and_fail_a_replay_that_they_overtake(
    bench, server, stream, backfill, run, replay, removal, sequence, rest, complaint
):
    server.publish(stream, payloads(range(4)))
    _, end = run()
    server.publish(stream, payloads([4]))
    table = backfill(**SKIP)
    reader = bench.reader(table, Split(end.id, table.history_of(end).start))
    server.api(f"STREAM.{removal}.{stream}", seq=sequence)
    with pytest.raises(TailraceError, match=r"removed .* Start it again"):
        read_to(reader, end)
    ids, missing, left = replay(end)
    assert ids == rest and complaint in missing
    ids, end = run(left)
    assert ids == [4]
    assert replay(end)[:2] == ([*rest, 4], None)


def test_a_rebuild_gets_past_lost_messages(server, stream, run, replay):
    server.publish(stream, payloads([0, 1]))
    _, end = run()
    ids, missing, left = replay(edited(end, next=9, wanted_from=9, count=8))
    assert ids == [0, 1] and "lost sequences 3 to 8" in missing
    server.publish(stream, payloads(range(2, 6)))
    assert run(left)[0] == [2, 3, 4, 5]

    server.api(f"STREAM.PURGE.{stream}", seq=5)
    with pytest.raises(TailraceError, match=REBUILD):
        run(end)
    ids, missing, left = replay(end)
    assert ids == [] and "sequences 1 to 4, with up to 2 messages" in missing
    server.api(f"STREAM.PURGE.{stream}", seq=6)
    assert run(left)[0] == [5]

    server.api(f"STREAM.DELETE.{stream}")
    server.publish(server.new_stream(stream), payloads([7, 8, 9]))
    ids, missing, left = replay(end)
    assert ids == [] and "deleted and created again" in missing
    assert run(left)[0] == [7, 8, 9]
    ids, missing, _ = replay(run(end, **SKIP)[1])
    assert ids == [7, 8, 9] and "an earlier stream" in missing


def test_an_earlier_releases_start_comes_from_the_option(server, stream, run, replay):
    server.publish(stream, payloads(range(3)))
    end = edited(run()[1], "first", "count", "follows_lost_stream", "has_gaps", "truncation")
    assert replay(end)[:2] == ([0, 1, 2], None)
    assert replay(end, **{"source.start_time": "2000-01-01"})[:2] == ([0, 1, 2], None)
    assert "may add some" in replay(end, **{"source.offset": "latest"})[1]
    server.api(f"STREAM.PURGE.{stream}", seq=2)
    assert replay(end, **{"source.start_sequence": 3})[:2] == ([2], None)
    ids, missing, _ = replay(end)
    assert ids == [1, 2] and "retention has removed earlier ones" in missing


@pytest.mark.parametrize("retention", ["workqueue", "interest"])
def test_a_stream_that_forgets_what_is_read_has_none(server, stream, backfill, run, retention):
    _, end = run()
    server.api(f"STREAM.DELETE.{stream}")
    server.new_stream(stream, retention=retention)
    history = backfill().history_of(end)
    assert history.start is None and f"its {retention} retention" in history.missing
