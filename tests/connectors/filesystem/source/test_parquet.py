"""Parquet files, and the casts from their types to the declared ones."""

import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.connectors.file_reading import Run, file_source, read_all
from tailrace.connectors import TailraceError

TIMESTAMP = pa.timestamp("us")


@pytest.fixture
def write(tmp_path):
    def write(group_rows=None, **columns):
        pq.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=group_rows)
        return tmp_path / "a.parquet"

    return write


@pytest.mark.parametrize("max_records", [7, 1000])
@pytest.mark.parametrize("split_size", ["1", "1KB", "1MB"])
def test_row_groups_are_read_once_and_rows_keep_their_numbers(write, split_size, max_records):
    path = write(20, V=list(range(90, 150)), s=["x"] * 60)
    source = file_source(path, {"v": pa.int8(), "s": pa.string()}, split_size=split_size)
    run = read_all(source, max_records, columns=["v"])
    assert run.values == list(range(90, 128))
    assert run.bad_lines == list(range(39, 61))
    position, raw, reason = run.bad[0]
    assert (position, json.loads(raw)) == (f"{path} row 39", {"V": 128, "s": "x"})
    assert reason == 'column "v": cannot read "128" as TINYINT'
    assert len(read_all(source, columns=[]).rows) == 60
    assert split_size != "1" or len(run.splits) == 3


@pytest.mark.parametrize(
    ("stored", "target", "expected"),
    [
        (pa.array([1.0, 1.7, float("nan"), 2.0**63]), pa.int64(), [1]),
        (pa.array([1, 2**63], pa.uint64()), pa.int64(), [1]),
        (pa.array([1, -1]), pa.uint8(), [1]),
        (pa.array([0.5, 1e300]), pa.float32(), [0.5]),
        (pa.array([0.1, 1e9]), pa.decimal128(4, 2), [Decimal("0.10")]),
        (pa.array([Decimal("2.0"), Decimal("2.5")]), pa.int32(), [2]),
        (pa.array(["7", "x", None]).dictionary_encode(), pa.int64(), [7, None]),
        (pa.array([b"a", b"\xff"]), pa.string(), ["a"]),
        (
            pa.array([-1], pa.timestamp("ns")),
            TIMESTAMP,
            [datetime(1969, 12, 31, 23, 59, 59, 999999)],
        ),
        (pa.array([0, 2**62], pa.timestamp("ms", "Asia/Tokyo")), TIMESTAMP, [datetime(1970, 1, 1)]),
        (pa.array([date(2024, 3, 4)]), TIMESTAMP, [datetime(2024, 3, 4)]),
        (pa.array([0, 1], TIMESTAMP), pa.date32(), [date(1970, 1, 1)]),
        (pa.array([1_700_000_000]), TIMESTAMP, []),
        (pa.array([[1], None, [2, 300]]), pa.list_(pa.int8()), [[1], None]),
        (pa.array([{"A": 1, "b": 2}, {"A": -1}]), pa.struct([("a", pa.uint8())]), [{"a": 1}]),
        (
            pa.array([[("k", 1)], [("k", 300)]], pa.map_(pa.string(), pa.int64())),
            pa.map_(pa.string(), pa.int8()),
            [[("k", 1)]],
        ),
    ],
)
@pytest.mark.parametrize("max_records", [1, 10])
def test_a_cast_keeps_the_value_or_refuses_the_row(write, stored, target, expected, max_records):
    run = read_all(file_source(write(v=stored), {"v": target}), max_records)
    assert run.values == expected
    assert len(run.bad) == len(stored) - len(expected)


def test_inferred_types_are_plain(write):
    path = write(
        at=pa.array([1000], pa.timestamp("ns", "Europe/Berlin")),
        kind=pa.array(["a"], pa.large_string()).dictionary_encode(),
        clock=pa.array([time(1)], pa.time32("ms")),
        items=pa.array([["b"]], pa.large_list(pa.large_string())),
        id=pa.array([UUID(int=1).bytes], pa.uuid()),
        nothing=pa.nulls(1),
    )
    first = datetime(1970, 1, 1, 0, 0, 0, 1, UTC)
    assert read_all(file_source(path)).rows == [
        (first, "a", time(1), ["b"], str(UUID(int=1)), None)
    ]


def test_a_missing_column_offers_the_nearest(write):
    with pytest.raises(TailraceError, match=r"a\.parquet.*Did you mean 'fares'"):
        read_all(file_source(write(fares=[1]), {"fare": pa.int64()}), columns=[])


def test_a_damaged_file_is_named(write):
    path = write(v=[1])
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(TailraceError, match=r"a\.parquet as Parquet"):
        read_all(file_source(path, {"v": pa.int64()}))


def test_on_s3(write, s3_bucket):
    filesystem, bucket = fsspec.url_to_fs(s3_bucket)
    filesystem.pipe_file(f"{bucket}/a.parquet", write(2, v=[1, 2, 3]).read_bytes())
    run = read_all(file_source(s3_bucket, split_size="1"))
    assert run.values == [1, 2, 3]
    filesystem.pipe_file(f"{bucket}/a.parquet", write(2, v=[2, 1, 3]).read_bytes())
    with pytest.raises(TailraceError, match="has changed"):
        file_source(s3_bucket).splits(run.splits)


def test_a_change_counts_in_the_columns_that_were_read_even_if_the_footer_is_the_same(tmp_path):
    def write(**changed):
        columns = {name: list(range(20_000)) for name in "uvw"}
        for name, value in changed.items():
            columns[name][15_000] = value
        pq.write_table(pa.table(columns), path, compression="none", use_dictionary=False)

    def source(*names):
        return file_source(path, dict.fromkeys(names, pa.int64()))

    path = tmp_path / "a.parquet"
    write()
    run = Run().discover(source("v"))
    run.poll(source("v"), 0, 10)
    run.poll(source("v", "w"), 0, 10)
    write(u=7)
    run.poll(source("v"), 0, 10)
    for name in "vw":
        write(**{name: 7})
        with pytest.raises(TailraceError, match="has changed"):
            run.poll(source("v"), 0, 10)
