import json
import os
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.connectors.file_reading import change_source, read_all
from support.connectors.file_writing import (
    ROLLING,
    SCOPE,
    all_files,
    commit,
    committed_files,
    file_sink,
    query_files,
    write_all,
)
from support.harnesses.typed_values import VALUES, sample
from tailrace.connectors import WEIGHT, OptionError, RetryableError, TailraceError
from tailrace.connectors.filesystem.sink import part_writer
from tailrace.connectors.formats import encoders

SCHEMA = pa.schema([("n", pa.int64())])


def numbers(*values):
    return pa.record_batch([values], schema=SCHEMA)


def visible(url, file_format="json"):
    """In the order of the files' names."""
    return [n for (n,) in query_files(url, "n", f"read_{file_format}({{}})", "**/part-*")]


def as_text(file):
    [rows] = file.read().to_batches()
    return b"".join(encoders.JsonEncoder(rows.schema).encode(rows))


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(part_writer, "time", clock)
    return clock


@pytest.mark.parametrize("file_format", ["json", "csv", "parquet"])
def test_time_rolls_a_file_that_spans_checkpoints_with_no_new_row(url, file_format, clock):
    sink = file_sink(url, SCHEMA, {"rolling_policy.interval": "10s"}, format=file_format)
    writer = sink.open(SCOPE, 0)
    clock.now += 100  # The interval starts with the first row.
    for number in (1, 2, 3):
        writer.write(numbers(number))
        clock.now += 3
        assert writer.prepare(number) == []
    clock.now += 1
    commit(sink, writer.prepare(4))
    assert (visible(url, file_format), writer.deferred()) == ([1, 2, 3], [])
    assert len(all_files(url)) == 1


def test_each_partition_rolls_after_its_own_silence(tmp_path, clock):
    options = {"rolling_policy.inactivity_interval": "5s", "partitioning.fields": "k"}
    sink = file_sink(tmp_path, SCHEMA.append(pa.field("k", pa.string())), options)
    writer = sink.open(SCOPE, 0)
    for number, key in enumerate("abbb"):
        writer.write(pa.record_batch({"n": [number], "k": [key]}))
        commit(sink, writer.prepare(number))
        assert visible(tmp_path) == ([0] if number >= 2 else [])
        clock.now += 3


def test_a_size_alone_does_not_hide_rows_for_ever(tmp_path, clock):
    writer = file_sink(tmp_path, SCHEMA, {"rolling_policy.file_size": "1GB"}).open(SCOPE, 0)
    writer.write(numbers(1))
    clock.now += 1799
    assert writer.prepare(1) == []
    clock.now += 1
    assert len(writer.prepare(2)) == 1


@pytest.mark.parametrize("batches_per_checkpoint", [1, 40])
@pytest.mark.parametrize(
    ("file_format", "codec"),
    [("json", "none"), ("csv", "gzip"), ("json", "zstd"), ("parquet", "zstd")],
)
def test_files_end_near_the_size(tmp_path, file_format, codec, batches_per_checkpoint):
    values = np.random.default_rng(0).integers(2**62, size=40_000)
    batches = pa.table({"n": values}).to_batches(1000 * batches_per_checkpoint)
    options = {"rolling_policy.file_size": "50KB", "compression": codec}
    write_all(file_sink(tmp_path, SCHEMA, options, format=file_format), *batches)
    assert visible(tmp_path, file_format) == values.tolist()
    sizes = [os.path.getsize(tmp_path / name) for name in all_files(tmp_path)]
    assert len(sizes) > 5
    assert all(45_000 <= size <= 57_000 for size in sizes[:-1]), sizes


def test_a_row_larger_than_the_size_has_a_file_of_its_own(tmp_path):
    write_all(file_sink(tmp_path, SCHEMA, {"rolling_policy.file_size": "1"}), numbers(1, 2, 3))
    assert (visible(tmp_path), len(all_files(tmp_path))) == ([1, 2, 3], 3)


def test_a_cut_does_not_part_the_halves_of_an_update(tmp_path):
    schema = pa.schema([("k", pa.int64()), ("n", pa.int64())])
    options = {"rolling_policy.file_size": "1", "format": "debezium_json"}
    updates = pa.record_batch([[1, 2, 1, 2], [5, 6, 3, 4], [1, 1, -1, -1]], schema.append(WEIGHT))
    write_all(file_sink(tmp_path, schema, options, ("k",), changes=True), updates)
    events = [json.loads((tmp_path / name).read_text()) for name in all_files(tmp_path)]
    assert [event["op"] for event in events] == ["u", "u"]
    source = change_source(tmp_path, {"k": pa.int64(), "n": pa.int64()})
    assert read_all(source).rows == [(1, 3, -1), (1, 5, 1), (2, 4, -1), (2, 6, 1)]


def test_neither_tickets_nor_writes_grow_with_the_checkpoints(tmp_path):
    writer = file_sink(tmp_path, SCHEMA, ROLLING).open(SCOPE, 0)
    lengths, seen = set(), {}
    for number in range(1, 41):
        writer.write(numbers(7))
        writer.prepare(number)
        lengths.add(sum(map(len, writer.deferred())))
        files = {file.name: file.stat().st_mtime_ns for file in tmp_path.iterdir()}
        assert seen.items() <= files.items()
        seen = files
    assert max(lengths) - min(lengths) == 1  # The count of pieces gains a digit.
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) == 40 * len('{"n":7}\n')


@pytest.mark.parametrize("pieces", [1, 2])
def test_a_frozen_writer_cannot_add_to_a_recovered_file(url, pieces):
    sink = file_sink(url, SCHEMA, ROLLING)
    frozen = sink.open(SCOPE, 0)
    for number in range(pieces):
        frozen.write(numbers(number))
        frozen.prepare(number)
    restored = frozen.deferred()
    frozen.write(numbers(8))
    frozen.prepare(8)  # This checkpoint never completes.
    frozen.write(numbers(9))

    for attempt in (3, 4):
        commit(sink, restored)
        sink.discard_staged(replace(SCOPE, attempt=attempt))
    frozen.write(numbers(*range(5000)))
    if "://" in url:
        frozen.prepare(9)
    else:
        with pytest.raises(RetryableError, match="deleted"):
            frozen.prepare(9)
    frozen.close()
    sink.discard_staged(replace(SCOPE, attempt=5))
    assert (visible(url), len(all_files(url))) == (list(range(pieces)), 1)


def test_closing_keeps_what_a_checkpoint_holds_back_and_nothing_else(tmp_path):
    sink = file_sink(tmp_path, SCHEMA, {"rolling_policy.file_size": "100"})
    writer = sink.open(SCOPE, 0)
    writer.write(numbers(1))
    assert writer.prepare(1) == []
    held_back = writer.deferred()
    writer.write(numbers(*range(100)))
    writer.close()
    commit(sink, held_back)
    assert (visible(tmp_path), len(all_files(tmp_path))) == ([1], 1)


def test_a_lost_piece_is_named_and_publishes_nothing(url):
    sink = file_sink(url, SCHEMA, ROLLING)
    writer = sink.open(SCOPE, 0)
    for number in range(3):
        writer.write(numbers(number))
        writer.prepare(number)
    lost, *others = all_files(url)
    sink._folder.delete(lost)
    with pytest.raises(TailraceError, match=f"neither it nor its staged file {lost}"):
        commit(sink, writer.deferred())
    assert all_files(url) == others


def test_parquet_pieces_of_any_type_become_one_row_group(tmp_path):
    names = [name for name in VALUES if not name.startswith(("INTERVAL", "UNION", "INTEGER[2]"))]
    rows = pa.record_batch({name: sample(name, 30) for name in names})
    for folder, options in (("whole", {}), ("joined", ROLLING)):
        checkpoints = [rows[:10], rows[10:]] if options else [rows]
        sink = file_sink(tmp_path / folder, rows.schema, options, format="parquet")
        write_all(sink, *checkpoints)
    [whole], [joined] = (
        list(map(pq.ParquetFile, (tmp_path / folder).iterdir())) for folder in ("whole", "joined")
    )
    assert (joined.num_row_groups, joined.schema_arrow) == (1, whole.schema_arrow)
    assert as_text(joined) == as_text(whole)


def test_joining_holds_one_row_group_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(encoders, "ROW_GROUP_BYTES", 100_000)
    sink = file_sink(tmp_path, SCHEMA, ROLLING, format="parquet")
    write_all(sink, *[pa.record_batch({"n": np.arange(50_000)})] * 2)
    [name] = committed_files(tmp_path)
    file = pq.ParquetFile(tmp_path / name).metadata
    assert file.num_rows == 100_000
    assert max(file.row_group(n).num_rows for n in range(file.num_row_groups)) < 20_000


@pytest.mark.parametrize(
    ("option", "value"),
    [("file_size", "0"), ("file_size", "big"), ("interval", "0s"), ("inactivity_interval", "5")],
)
def test_an_unusable_policy_is_a_compile_error(option, value):
    with pytest.raises(OptionError) as raised:
        file_sink("out", SCHEMA, {f"rolling_policy.{option}": value})
    assert raised.value.option == f"rolling_policy.{option}"
