import os
from dataclasses import replace
from datetime import date

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

from support.connectors.file_reading import change_source, file_source, read_all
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
from support.harnesses.typed_values import sample
from tailrace.connectors import WEIGHT, Folder, OptionError, Scope, TailraceError
from tailrace.connectors.filesystem.sink import part_writer, spool, staging

SCHEMA = pa.schema([("n", pa.int64()), ("k", pa.string())])
BY_K = {"partitioning.fields": "k"}
AWKWARD = [
    *("..", ".", "../../up", "/root", "a/b", "a\\b", "a\0b", "*", "[a]?", "{a,b}", "_a", ".a"),
    *("a=b", "%2F", "a+b c", " ", "a\nb", "'\"", "?versionId=1", "#", "a::b", "Zoë 日本 🙂"),
    *("NULL", "null", None, "x" * 253),
]


def rows_with(values, first=0):
    return pa.record_batch([range(first, first + len(values)), values], schema=SCHEMA)


def by_pyarrow(path, file_format="parquet"):
    rows = pa.dataset.dataset(path, format=file_format, partitioning="hive").to_table()
    return sorted(zip(*rows.select(["n", "k"]).to_pydict().values(), strict=True))


def by_duckdb(url, file_format="parquet"):
    return sorted(query_files(url, "n, k", f"read_{file_format}({{}})", f"**/*.{file_format}"))


def by_tailrace(url):
    return sorted(read_all(file_source(url, {"n": pa.int64(), "k": pa.string()})).rows)


@pytest.mark.parametrize("file_format", ["json", "csv", "parquet"])
def test_any_text_stays_in_its_folder_and_is_read_back(tmp_path, file_format):
    out = tmp_path / "a/b/out"
    sink = file_sink(out, SCHEMA, BY_K, format=file_format)
    write_all(sink, rows_with(AWKWARD))
    uncommitted = sink.open(SCOPE, 1)
    uncommitted.write(rows_with(["early"]))
    uncommitted.prepare(2)

    expected = list(enumerate(AWKWARD))
    assert by_tailrace(out) == by_duckdb(out, file_format) == expected
    assert by_pyarrow(out, file_format) == expected
    files = [file for file in tmp_path.rglob("part-*") if file.is_file()]
    assert [file.parent.parent for file in files] == [out] * len(AWKWARD)


def test_awkward_text_on_s3(s3_bucket):
    values = ["../up", "a\0*", "?versionId=1", "%2F+", None]
    write_all(file_sink(f"{s3_bucket}/out", SCHEMA, BY_K), rows_with(values))
    expected = list(enumerate(values))
    assert by_tailrace(f"{s3_bucket}/out") == by_duckdb(f"{s3_bucket}/out", "json") == expected
    assert [name.count("/") for name in all_files(s3_bucket)] == [2] * len(values)


@pytest.mark.parametrize("read", [by_duckdb, by_pyarrow, by_tailrace])
def test_the_empty_text_is_not_null(tmp_path, read):
    write_all(file_sink(tmp_path, SCHEMA, BY_K, format="parquet"), rows_with(["", None, "a"]))
    assert read(tmp_path) == [(0, ""), (1, None), (2, "a")]


def test_a_value_that_cannot_be_a_folder_is_refused_alone(tmp_path):
    sink = file_sink(tmp_path, SCHEMA, BY_K, format="parquet")
    values = ["a", "x" * 254, "__HIVE_DEFAULT_PARTITION__", "é" * 43, "b"]
    write_all(sink, [rows_with(values), rows_with(["y" * 10**6], 5)])
    assert by_duckdb(tmp_path) == [(0, "a"), (4, "b")]
    assert [(row["n"], reason[:13]) for row, reason in sink.refused] == [
        (1, "k is too long"),
        (2, "k is the word"),
        (3, "k is too long"),
        (5, "k is too long"),
    ]


def test_folders_that_are_too_long_together_are_refused(tmp_path):
    rows = pa.record_batch({"n": [1, 2], **{name: ["x", "x" * 250] for name in "abcd"}})
    sink = file_sink(tmp_path, rows.schema, {"partitioning.fields": "a,b,c,d"})
    write_all(sink, rows)
    assert [os.path.dirname(name) for name in all_files(tmp_path)] == ["a=x/b=x/c=x/d=x"]
    assert [(row["n"], "too long a path" in reason) for row, reason in sink.refused] == [(2, True)]


@pytest.mark.parametrize(
    "type_name",
    ["BOOLEAN", "BIGINT", "DOUBLE", "DECIMAL(10,2)", "DATE", "TIME", "TIMESTAMP", "TIMESTAMPTZ"],
)
def test_other_types_are_read_back(tmp_path, type_name):
    rows = pa.record_batch({"n": range(30), "k": sample(type_name, 30)})
    write_all(file_sink(tmp_path, rows.schema, BY_K, format="parquet"), rows)
    source = file_source(tmp_path, {field.name: field.type for field in rows.schema})
    expected = [tuple(row.values()) for row in rows.to_pylist()]
    assert repr(sorted(read_all(source).rows)) == repr(expected)


def test_every_pair_of_values_has_its_folder(tmp_path):
    rows = pa.record_batch(
        {"n": range(60), "k": sample("ENUM('a', 'b', 'c')", 60), "j": sample("UUID", 60, seed=1)}
    )
    write_all(file_sink(tmp_path, rows.schema, {"partitioning.fields": "k,j"}), rows)
    expected = [tuple(row.values()) for row in rows.to_pylist()]
    assert sorted(query_files(tmp_path, "n, k, j", "{}", "**/*.json")) == expected


def test_folders_nest_in_the_written_order_and_files_hold_the_other_columns(tmp_path):
    rows = pa.record_batch({"zone": ["a"], "n": [1], "Day": [date(2024, 3, 4)]})
    options = {"partitioning.fields": "day, zone"}
    write_all(file_sink(tmp_path, rows.schema, options, format="parquet"), rows)
    [file] = tmp_path.glob("Day=2024-03-04/zone=a/part-*.parquet")
    assert pq.ParquetFile(file).read().to_pylist() == [{"n": 1}]
    assert pq.read_table(tmp_path).to_pylist() == [{"n": 1, "Day": "2024-03-04", "zone": "a"}]


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        ("zoen", {}, "Did you mean 'zone'"),
        ("zone,", {}, "no column"),
        ("visit.page", {}, "no column"),
        ("visit", {}, "cannot name folders"),
        ("blob", {}, "cannot name folders"),
        ("zone,ZONE", {}, "twice"),
        ("_hidden", {}, "would not find"),
        ("a/b", {}, "would not find"),
        ("zone", {"format": "debezium_json"}, "PRIMARY KEY"),
        ("id,zone", {"format": "debezium_json", "primary_key": ("id",)}, "'zone' changes"),
    ],
)
def test_unusable_fields_are_a_compile_error(fields, options, message):
    texts = [(name, pa.string()) for name in ("id", "zone", "_hidden", "a/b")]
    schema = pa.schema([*texts, ("visit", pa.struct({"page": pa.string()})), ("blob", pa.binary())])
    with pytest.raises(OptionError, match=message) as raised:
        file_sink("out", schema, {"partitioning.fields": fields}, **options)
    assert raised.value.option == "partitioning.fields"


def test_some_column_must_be_left_for_the_files():
    with pytest.raises(OptionError, match="leaves none"):
        file_sink("out", SCHEMA, {"partitioning.fields": "k,n"})


def test_changes_partitioned_by_their_key_replay_as_they_appear(tmp_path):
    sink = file_sink(tmp_path, SCHEMA, BY_K, ("k",), changes=True, format="debezium_json")
    source = change_source(tmp_path, {"n": pa.int64(), "k": pa.string()}, watch="true")
    writer, run = sink.open(SCOPE, 0), None
    steps = [[(1, "z", 1)], [(2, "z", 1), (5, "a", 1), (1, "z", -1)], [(5, "a", -1)]]
    for number, changes in enumerate(steps, 1):
        writer.write(pa.record_batch(list(zip(*changes, strict=True)), SCHEMA.append(WEIGHT)))
        commit(sink, writer.prepare(number))
        run = run.resume(source) if run else read_all(source)
    assert run.rows == [(1, "z", 1), (5, "a", 1), (1, "z", -1), (2, "z", 1), (5, "a", -1)]


@pytest.mark.slow
def test_many_partitions_take_one_file_each_and_few_descriptors(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 200_000)
    monkeypatch.setattr(os, "fsync", lambda descriptor: open_counts.append(process.num_fds()))
    process, open_counts = psutil.Process(), []
    sink = file_sink(tmp_path, SCHEMA, BY_K, format="parquet")
    keys = pa.array(np.arange(10_000) % 1000).cast(pa.string())
    writer = sink.open(SCOPE, 0)
    writer.write(rows_with(keys))
    descriptors, memory = process.num_fds(), pa.total_allocated_bytes()
    for first in range(10_000, 50_000, 10_000):
        writer.write(rows_with(keys, first))
    assert pa.total_allocated_bytes() - memory < spool.MEMORY_BYTES
    commit(sink, writer.prepare(1))

    assert max(open_counts) <= descriptors + 3 * staging.REQUESTS_AT_ONCE
    assert len(all_files(tmp_path)) == 1000
    for key in (0, 999):
        numbers = pq.read_table(tmp_path / f"k={key}")["n"].to_pylist()
        assert numbers == list(range(key, 50_000, 1000))


@pytest.mark.parametrize(("options", "file_count"), [({}, 4), (ROLLING, 2)])
def test_a_full_spool_is_emptied_before_the_checkpoint(tmp_path, monkeypatch, options, file_count):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 1)
    monkeypatch.setattr(spool, "DISK_BYTES", 1)
    sink = file_sink(tmp_path, SCHEMA, BY_K | options, format="csv")
    write_all(sink, [rows_with(["a", "b"]), rows_with(["b", "a"], 2)])
    assert by_duckdb(tmp_path, "csv") == [(0, "a"), (1, "b"), (2, "b"), (3, "a")]
    assert len(all_files(tmp_path)) == file_count


def test_beyond_a_bound_the_files_that_were_silent_longest_roll(tmp_path, monkeypatch):
    monkeypatch.setattr(part_writer, "MOST_UNFINISHED_FILES", 2)
    sink = file_sink(tmp_path, SCHEMA, BY_K | ROLLING)
    writer = sink.open(SCOPE, 0)
    for number, key in enumerate("abac"):
        writer.write(rows_with([key], number))
        commit(sink, writer.prepare(number))
    assert by_duckdb(tmp_path, "json") == [(1, "b")]


def test_only_small_files_of_different_partitions_are_committed_together():
    files = [("a", 1), ("b", 1), ("a", 1), ("c", 2**30), ("d", 1)] + [(n, 1) for n in range(8)]
    made = staging.to_tickets((staging.Entry("s", f"k={k}/p"), size) for k, size in files)
    assert [len(ticket.splitlines()) for ticket in made] == [2, 1, 1, 8, 1]


def test_a_late_seal_that_fails_gives_no_ticket(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    writer = file_sink(tmp_path, SCHEMA, BY_K).open(SCOPE, 0)
    writer.write(rows_with(["a", "b"]))
    monkeypatch.setattr(staging, "sync_folder", lambda folder: None)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(TailraceError, match="No space left"):
        writer.prepare(1)
    assert all_files(tmp_path) == []


def test_earlier_output_is_found_in_partitions_by_a_sink_that_has_none(url):
    rows = pa.record_batch({"n": [1], "k": ["a"], "j": [2]})
    partitioned = file_sink(url, rows.schema, {"partitioning.fields": "k,j"}, compression="gzip")
    plain = file_sink(url, rows.schema)
    write_all(partitioned, rows, scope=Scope("a2", "cc", 1))
    kept = all_files(url)
    assert plain.earlier_output(SCOPE) is None

    other = pa.record_batch({"n": [2, 3], "k": ["a", "b"], "j": [2, 2]})
    write_all(partitioned, other, scope=replace(SCOPE, lineage="cc"))
    assert plain.earlier_output(SCOPE) == url
    plain.remove_earlier_output(SCOPE)
    assert (all_files(url), Folder(url).names()) == (kept, ["k=a"])


def test_a_recovery_lists_no_partition(tmp_path, monkeypatch):
    sink = file_sink(tmp_path, SCHEMA, BY_K | ROLLING)
    write_all(sink, rows_with(["a"]))
    crashed = sink.open(SCOPE, 1)
    for number in (2, 3):
        crashed.write(rows_with(["a", "b"]))
        crashed.prepare(number)
    listed, scandir = [], os.scandir
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
        patch.setattr(os, "listdir", None)
        sink.discard_staged(replace(SCOPE, attempt=3))
    assert listed == [str(tmp_path)]
    assert all_files(tmp_path) == committed_files(tmp_path) != []
