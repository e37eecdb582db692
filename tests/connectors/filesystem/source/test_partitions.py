"""Columns that Hive-style folders give."""

from collections import Counter
from datetime import date, datetime

import duckdb
import pyarrow as pa
import pytest

from support.connectors.file_reading import file_source, read_all
from tailrace.connectors import Table, TailraceError
from tailrace.connectors.filesystem.source.source import FileSource

ROWS = [(1, "a/b c", date(2024, 3, 4)), (2, None, date(2024, 3, 4)), (3, "é", date(2024, 3, 5))]
COLUMNS = {"n": pa.int64(), "zone": pa.string(), "day": pa.date32()}


def export(folder, settings):
    with duckdb.connect() as database:
        database.execute("CREATE TABLE t (n BIGINT, zone TEXT, day DATE)")
        database.executemany("INSERT INTO t VALUES (?, ?, ?)", ROWS)
        database.execute(f"COPY t TO '{folder}' (PARTITION_BY (zone, day), {settings})")


def write(path, text):
    path.parent.mkdir(parents=True)
    path.write_text(text)


@pytest.mark.parametrize("in_files", [False, True])
@pytest.mark.parametrize("kind", ["csv", "json", "parquet"])
def test_a_partitioned_export_is_read_back(tmp_path, kind, in_files):
    export(tmp_path, f"FORMAT {kind}, WRITE_PARTITION_COLUMNS {in_files}")
    assert Counter(read_all(file_source(tmp_path)).rows) == Counter(ROWS)
    declared = file_source(tmp_path, {"DAY": pa.date32(), "n": pa.int8()})
    assert sorted(read_all(declared).rows) == [(day, n) for n, _, day in ROWS]
    days_only = file_source(tmp_path / "*/day=2024-03-04", {"day": pa.date32()})
    assert read_all(days_only).values == [date(2024, 3, 4)] * 2


@pytest.mark.parametrize("in_files", [False, True])
def test_csv_without_a_header(tmp_path, in_files):
    export(tmp_path, f"FORMAT csv, HEADER false, WRITE_PARTITION_COLUMNS {in_files}")
    source = file_source(tmp_path, COLUMNS, {"csv.header": "false"})
    assert Counter(read_all(source).rows) == Counter(ROWS)


def test_a_value_in_the_file_comes_first(tmp_path):
    write(tmp_path / "ts=2024-03-04/a.json", '{"ts": "2024-03-04 09:30:00"}\n{}\n')
    assert read_all(file_source(tmp_path)).values == [
        datetime(2024, 3, 4, 9, 30),
        datetime(2024, 3, 4),
    ]


def test_the_working_folder_gives_no_column(tmp_path):
    write(tmp_path / "run=1/k=2/a.csv", "n\n3\n")
    options = FileSource.options_model(path="k=2/a.csv")
    source = FileSource(options, Table("t", pa.schema([]), str(tmp_path / "run=1")))
    assert source.infer_schema().names == ["n", "k"]


def test_a_folder_that_does_not_fit_is_named(tmp_path):
    write(tmp_path / "day=soon/a.csv", "n,zone\n1,a\n")
    with pytest.raises(TailraceError, match=r'day=soon/a.csv: column "day": cannot read "soon"'):
        read_all(file_source(tmp_path, COLUMNS))
