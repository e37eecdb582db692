"""Types, partition values and statistics, as the libraries read them back."""

import math
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from support.harnesses.typed_values import VALUES, sample
from tailrace.connectors import OptionError
from tailrace.dataflow.kernels import duck

pytestmark = pytest.mark.filterwarnings("ignore:The pyarrow engine")

TYPES = [
    *("BOOLEAN", "TINYINT", "INTEGER", "BIGINT", "UBIGINT", "FLOAT", "DOUBLE", "DECIMAL(10,2)"),
    *("DECIMAL(38,0)", "VARCHAR", "BLOB", "DATE", "TIMESTAMP", "TIMESTAMPTZ", "INTEGER[]"),
    *("DOUBLE[]", "VARCHAR[][]", "STRUCT(a INTEGER, b VARCHAR)", "MAP(VARCHAR, INTEGER)"),
]
HOSTILE = [
    *("../../up", "/etc/x", "..", ".", "a=b/c=d", "%2F", "%", "a b+c", "x?y#z", "*[a]", "é日🙂"),
    *("'); --", "\\", "\n\t\0", "null", "__HIVE_DEFAULT_PARTITION__", "_hidden", " ", None),
    *("日" * 400, "日" * 400 + "!"),
]


def with_ids(**columns):
    return pa.table({"id": range(len(next(iter(columns.values())))), **columns})


def assert_reads_back(lake, rows):
    readings = [lake.read()]
    if lake.name == "delta":
        readings.append(lake.table().to_pyarrow_table(engine="pyarrow"))
    for read in readings:
        read = read.sort_by("id") if lake.name == "iceberg" else by_id(read)
        for field in rows.schema:
            ours, theirs = rows[field.name], read[field.name].cast(field.type)
            assert theirs.equals(ours) or repr(theirs.to_pylist()) == repr(ours.to_pylist()), field


def by_id(rows):
    """Arrow cannot sort the string views that deltalake returns."""
    return pa.concat_tables(rows.slice(at, 1) for at in pc.sort_indices(rows["id"]).to_pylist())


def test_every_type_reads_back_the_same(lake):
    assert set(TYPES) <= set(VALUES)
    names = TYPES + ["TIME"] * (lake.name == "iceberg")
    rows = with_ids(**{f"c{number}": sample(name, 40) for number, name in enumerate(names)})
    extra = duck.connection().sql(
        """SELECT 255::UTINYINT "Odd name (1)", 65535::USMALLINT "a.b", 4294967295::UINTEGER u,
        (-32768)::SMALLINT s, 'infinity'::TIMESTAMP late, '-infinity'::DATE early,
        [{'n': 18446744073709551615::UBIGINT, 'm': MAP {1::UTINYINT: [now()::TIMESTAMP]}}] deep
        FROM range(40)"""
    )
    for field, column in zip((extra := extra.to_arrow_table()).schema, extra.columns, strict=True):
        rows = rows.append_column(field, column)
    lake.write(rows.combine_chunks())
    assert_reads_back(lake, rows)
    assert lake.read().schema.field("c12").type == pa.timestamp("us")


@pytest.mark.parametrize("kind", [pa.month_day_nano_interval(), pa.time64("us")])
def test_a_type_that_the_format_lacks_is_refused(lake, kind):
    schema = pa.schema([("nested", pa.list_(pa.struct([("span", kind)])))])
    if (lake.name, kind) == ("iceberg", pa.time64("us")):
        assert lake.sink(schema).new_schema == schema
    else:
        with pytest.raises(OptionError, match=r"(INTERVAL|TIME) in the column 'nested'"):
            lake.sink(schema)


def test_hostile_partition_values_stay_in_their_folder(lake):
    rows = with_ids(**{"../a b": HOSTILE + [""] * (lake.name == "iceberg")})
    lake.write(rows, **{"partitioning.fields": "../a b"})
    assert_reads_back(lake, rows)
    files = list(lake.folder.rglob("*.parquet"))
    data = Path(lake.location, "" if lake.name == "delta" else "default/rows/data")
    assert len(files) == len(rows)
    assert {file.parent.parent for file in files} == {data}


@pytest.mark.soak
def test_hostile_partition_values_on_s3(lake, s3_bucket):
    lake.move_to(s3_bucket)
    lake.write(rows := with_ids(text=HOSTILE), **{"partitioning.fields": "text"})
    assert_reads_back(lake, rows)


def test_partitions_of_every_type_read_back_the_same(lake):
    names = ["BOOLEAN", "TINYINT", "UBIGINT", "DECIMAL(10,2)", "DATE", "TIMESTAMP", "TIMESTAMPTZ"]
    names += ["TIME"] * (lake.name == "iceberg")
    columns = {f"c{number}": sample(name, 16, number) for number, name in enumerate(names)}
    columns["small"] = pa.array([Decimal("-0.00000001"), Decimal(0)] * 8, pa.decimal128(20, 8))
    lake.write(rows := with_ids(**columns), **{"partitioning.fields": ", ".join(columns)})
    assert_reads_back(lake, rows)


def test_delta_refuses_rows_whose_partition_value_it_would_change(delta):
    rows = with_ids(text=["", "a", "b"], day=pa.array([0, 0, 2**31 - 1], pa.date32()))
    delta.write(rows, **{"partitioning.fields": "text, day"})
    assert delta.ids() == [1]
    assert delta.refused == [
        (0, "column 'text': Delta Lake reads an empty partition value as NULL"),
        (2, "column 'day': a partition value must be in the years 1 to 9999"),
    ]


@pytest.mark.parametrize(
    "field",
    [
        *("year(ts)", "month(day)", "days(ts)", "day(zoned)", "hour(zoned)", "bucket(8, id)"),
        *("bucket(text, 8)", "bucket(4, price)", "truncate(2, text)", "truncate(10, price)"),
    ],
)
def test_iceberg_transforms_agree_with_what_readers_expect(iceberg, field):
    moments = [
        *(datetime(1969, 12, 31), datetime(1969, 12, 30, 23, 59, 59, 999999)),
        *(datetime(1969, 12, 31, 23, 0, 0, 1), datetime(2024, 2, 29, 12), None),
    ]
    rows = with_ids(
        ts=moments,
        zoned=[moment and moment.replace(tzinfo=UTC) for moment in moments],
        day=[moment and moment.date() for moment in moments],
        text=["日本語", "", "../x", "a", None],
        price=[Decimal("-0.05"), Decimal("10.65"), Decimal("0.00"), Decimal("1.28"), None],
    )
    iceberg.write(rows, **{"partitioning.fields": field})
    table = iceberg.table()
    [partition] = table.spec().fields
    source = table.schema().find_field(partition.source_id)
    expected = partition.transform.transform(source.field_type)
    for task in table.scan().plan_files():
        values = pq.ParquetFile(task.file.file_path).read()[source.name]
        values = [
            each.value if pa.types.is_temporal(each.type) else each.as_py() for each in values
        ]
        assert set(map(expected, values)) == {task.file.partition[0]}
    assert iceberg.ids() == [0, 1, 2, 3, 4]


def test_iceberg_partitions_at_the_ends_of_their_types(iceberg):
    rows = with_ids(
        ts=pa.array([2**63 - 1, 0, 0, 0, datetime.min, datetime.max], pa.timestamp("us")),
        big=[0, -(2**63), 0, 0, 2**63 - 1, -(2**63) + 8],
        price=pa.array(map(Decimal, ["0", "0", "-7.1", "0", "9.9", "-7"]), pa.decimal128(2, 1)),
        day=pa.array([0, 0, 0, 2**31 - 1, date.min, date.max], pa.date32()),
    )
    fields = "hour(ts), day, bucket(2, day), truncate(10, big), truncate(70, price)"
    iceberg.write(rows, **{"partitioning.fields": fields})
    assert iceberg.refused == [
        (0, "column 'ts': a partition value must be in the years 1 to 9999"),
        (1, "column 'big': truncate(10, big) would be less than the column's type can hold"),
        (2, "column 'price': truncate(70, price) would be less than the column's type can hold"),
        (3, "column 'day': a partition value must be in the years 1 to 9999"),
    ]
    assert_reads_back(iceberg, rows[4:])


def test_statistics_let_readers_skip_files_but_no_rows(lake):
    long = "z" * 100
    for number, text, x in ((1, "a", 1.5), (2, long, math.nan), (3, None, math.inf)):
        row = {
            "id": [number, number],
            "text": pa.array([text, text], pa.string()),
            "x": [x, 0.5],
            "big": [2**62 + number] * 2,
            "ts": [datetime(2024, 1, number, 0, 0, 0, 999)] * 2,
            "day": [date(2024, 1, number)] * 2,
            "price": pa.array([Decimal(f"{number}.10")] * 2, pa.decimal128(10, 2)),
            "wide": pa.array([Decimal(10**30 + number)] * 2, pa.decimal128(38, 0)),
        }
        lake.write(pa.table(row))
    if lake.name == "delta":
        lake.table().create_checkpoint()
    skipping = ["id = 2", f"text = '{long}'", "ts = '2024-01-02T00:00:00.000999'"]
    skipping += ["day = '2024-01-02'", "price = 2.10", f"big = {2**62 + 2}"]
    for where in skipping:
        assert (len(lake.files_for(where)), len(lake.read(where))) == (1, 2), where
    assert len(lake.read("x > 100 AND id = 3")) == 1
    assert len(lake.read("x = 0.5")) == 3
    assert len(lake.read("text IS NULL")) == 2
    if lake.name == "delta":  # This reader takes the statistics for promises about every row.
        dataset = lake.table().to_pyarrow_dataset()
        wide = pa.scalar(Decimal(10**30 + 2), pa.decimal128(38, 0))
        for where in (
            pc.field("wide") == wide,
            pc.field("ts") == datetime(2024, 1, 2, 0, 0, 0, 999),
        ):
            assert dataset.to_table(filter=where)["id"].to_pylist() == [2, 2]
        assert len(list(dataset.get_fragments(pc.field("x") > 100))) == 2  # NaN and infinity.
    else:
        assert len(lake.files_for("x IS NAN")) == 1
