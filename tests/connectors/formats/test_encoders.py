import csv
import io
import json
import math
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.connectors import OptionError
from tailrace.connectors.formats import encoders
from tailrace.connectors.formats.encoders import CsvEncoder, JsonEncoder, ParquetEncoder
from tailrace.dataflow.kernels import duck

AWKWARD_NAMES = ["a", "A", "", 'say "hi"', "it's", "a,b\n", "nul\0", "日本", "c0", "item", "\\"]


def encoded(encoder_type, *batches):
    encoder = encoder_type(batches[0].schema)
    pieces = [encoder.begin()]
    for batch in batches:
        pieces += encoder.encode(batch)
    return b"".join([*pieces, encoder.end()])


def json_rows(*batches, **options):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    *lines, rest = encoded(JsonEncoder, *batches).split(b"\n")
    assert rest == b""
    return [json.loads(line, parse_constant=refuse, **options) for line in lines]


def value_of(sql):
    return duck.query(f"SELECT {sql} AS v", pa.table({}))


SPELLINGS = [
    ("true", "true", "true"),
    ("18446744073709551615::UBIGINT", "18446744073709551615", "18446744073709551615"),
    ("0.1::FLOAT", "0.1", "0.1"),
    ("1e300::DOUBLE", "1e300", "1e300"),
    ("'nan'::DOUBLE", '"NaN"', "NaN"),
    ("'inf'::DOUBLE", '"Infinity"', "Infinity"),
    ("'-inf'::FLOAT", '"-Infinity"', "-Infinity"),
    ("12.50::DECIMAL(10, 2)", "12.50", "12.50"),
    ("-0.5::DECIMAL(3, 3)", "-0.500", "-0.500"),
    ("'0.00000001'::DECIMAL(9, 8)", "0.00000001", "0.00000001"),
    (f"'{'9' * 30}.12345678'::DECIMAL(38, 8)", f"{'9' * 30}.12345678", f"{'9' * 30}.12345678"),
    ("''", '""', '""'),
    ("'a,\"b\"' || chr(10)", r'"a,\"b\"\n"', '"a,""b""\n"'),
    ("'a'::ENUM('a')", '"a"', "a"),
    (r"'ab\xFF'::BLOB", r'"ab\\xFF"', r"ab\xFF"),
    ("DATE '2025-01-01'", '"2025-01-01"', "2025-01-01"),
    ("TIME '09:30:00'", '"09:30:00"', "09:30:00"),
    ("INTERVAL '2 days 3 hours'", '"2 days 03:00:00"', "2 days 03:00:00"),
    ("TIMESTAMP '1969-12-31 09:30:00.25'", '"1969-12-31T09:30:00.25"', "1969-12-31T09:30:00.25"),
    ("TIMESTAMP_MS '2025-01-01 09:30:00'", '"2025-01-01T09:30:00"', "2025-01-01T09:30:00"),
    ("TIMESTAMPTZ '2025-01-01 09:30:00+02'", '"2025-01-01T07:30:00Z"', "2025-01-01T07:30:00Z"),
    ("'infinity'::TIMESTAMPTZ", '"infinity"', "infinity"),
    ("[1, NULL]", "[1,null]", '"[1,null]"'),
    ("[]::INT[]", "[]", '"[]"'),
    ("[1, 2]::INT[2]", "[1,2]", '"[1,2]"'),
    ("MAP {1: 'x'}", '{"1":"x"}', '"{""1"":""x""}"'),
    ("{'a': 1}", '{"a":1}', '"{""a"":1}"'),
]


@pytest.mark.parametrize(("sql", "as_json", "as_csv"), SPELLINGS, ids=[s[0] for s in SPELLINGS])
def test_each_type_and_its_null_are_spelled_as_documented(sql, as_json, as_csv):
    value = value_of(sql)
    null = pa.record_batch({"v": pa.nulls(1, value.schema[0].type)})
    assert encoded(JsonEncoder, value, null).decode() == f'{{"v":{as_json}}}\n{{"v":null}}\n'
    assert encoded(CsvEncoder, value, null).decode() == f"v\n{as_csv}\n\n"
    nested = encoded(JsonEncoder, value_of(f"[{{'x': MAP {{'k': {sql}}}}}, NULL]"))
    assert nested.decode() == f'{{"v":[{{"x":{{"k":{as_json}}}}},null]}}\n'


def test_a_time_in_another_zone_is_written_in_utc():
    noon = pa.array([datetime(2025, 7, 1, 12, tzinfo=UTC)], pa.timestamp("us", "Asia/Tokyo"))
    assert json_rows(pa.record_batch({"t": noon})) == [{"t": "2025-07-01T12:00:00Z"}]


def test_names_are_any_text():
    row = {name: index for index, name in enumerate(AWKWARD_NAMES)}
    batch = pa.RecordBatch.from_pylist([row])
    assert json_rows(batch) == [row]
    text = io.StringIO(encoded(CsvEncoder, batch).decode(), newline="")
    assert next(csv.reader(text)) == AWKWARD_NAMES


def test_struct_fields_keep_their_names():
    rows = [{"s": {"it's": 1, 'a "b"': {"item": [2]}, "Ü": None}}]
    assert json_rows(pa.RecordBatch.from_pylist(rows)) == rows


def nullable(values):
    return st.none() | values


ROW_TYPE = pa.schema(
    [
        ("text", pa.string()),
        ("number", pa.float64()),
        ("lists", pa.list_(pa.list_(pa.struct([("text", pa.string()), ("id", pa.int64())])))),
    ]
)
LEAVES = st.fixed_dictionaries({"text": nullable(st.text()), "id": st.integers(-(2**63), 2**62)})
ROWS = st.fixed_dictionaries(
    {
        "text": nullable(st.text()),
        "number": nullable(st.floats(allow_nan=False, allow_infinity=False)),
        "lists": nullable(st.lists(nullable(st.lists(nullable(LEAVES), max_size=3)), max_size=3)),
    }
)


@pytest.mark.slow
@settings(max_examples=40)
@given(st.lists(ROWS, max_size=6), st.integers(0, 2))
def test_json_reads_back_as_the_rows(rows, skipped):
    assert json_rows(pa.RecordBatch.from_pylist(rows, ROW_TYPE)[skipped:]) == rows[skipped:]


@settings(max_examples=40)
@given(st.lists(st.tuples(*[st.text('a ,"\r\n\\é')] * 2), min_size=1))
def test_csv_reads_back_as_the_rows(rows):
    batch = pa.record_batch(list(zip(*rows, strict=True)), names=["a", "b"])
    text = io.StringIO(encoded(CsvEncoder, batch).decode(), newline="")
    assert list(map(tuple, csv.reader(text))) == [("a", "b"), *rows]


@pytest.mark.slow
def test_a_large_batch_is_encoded_in_slices_and_in_order(monkeypatch):
    monkeypatch.setattr(encoders, "SLICE_BYTES", 100_000)
    rows = [{"n": n, "list": list(range(n % 5 if n else 5000))} for n in range(10_000)]
    batch = pa.RecordBatch.from_pylist(rows)
    assert len(list(JsonEncoder(batch.schema).encode(batch))) > 2
    assert json_rows(batch) == rows


def test_parquet_gathers_batches_into_compressed_row_groups(monkeypatch):
    monkeypatch.setattr(encoders, "ROW_GROUP_BYTES", 80_000)
    rows = pa.table({"n": range(25_000)})
    file = pq.ParquetFile(pa.py_buffer(encoded(ParquetEncoder, *rows.to_batches(1000))))
    groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    assert [group.num_rows for group in groups] == [10_000, 10_000, 5_000]
    assert groups[0].column(0).compression == "ZSTD"
    assert file.read() == rows


def test_parquet_does_not_hold_on_to_the_parent_of_a_slice():
    encoder = ParquetEncoder(pa.schema([("n", pa.int64())]))
    before = pa.total_allocated_bytes()
    assert list(encoder.encode(pa.record_batch({"n": pa.repeat(1, 1_000_000)})[:1])) == []
    assert pa.total_allocated_bytes() - before < 100_000


def test_parquet_keeps_types():
    row = {"d": Decimal("1.50"), "t": datetime(3000, 1, 1), "f": math.inf, "s": {"l": [b"\xff"]}}
    rows = pa.Table.from_pylist([row])
    file = pq.ParquetFile(pa.py_buffer(encoded(ParquetEncoder, *rows.to_batches())))
    assert file.read().to_pylist() == [row]


@pytest.mark.parametrize("sql", ["INTERVAL 1 DAY", "[{'a': MAP {1: INTERVAL 1 DAY}}]"])
def test_parquet_refuses_intervals_before_anything_runs(sql):
    with pytest.raises(OptionError, match="INTERVAL or UNION in the column 'v'"):
        ParquetEncoder.check(value_of(sql).schema)


@pytest.mark.slow
def test_heavy_modules_are_not_imported_for_text():
    program = """
import sys, pyarrow as pa
from tailrace.connectors.formats.encoders import ENCODERS
batch = pa.record_batch({"a": [1]})
for name in ("json", "csv"):
    list(ENCODERS[name](batch.schema).encode(batch))
print([name for name in ("pyarrow.parquet", "pyarrow.dataset") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
