import io
import json
from datetime import UTC, datetime
from decimal import Decimal

import fastavro
import pyarrow as pa
import pytest

from support.connectors.formats import record_of
from support.harnesses.typed_values import sample
from tailrace.connectors import OptionError, TailraceError
from tailrace.connectors.formats.avro.encoder import AvroEncoder, datums
from tailrace.connectors.formats.avro.schema import parse_schema

TYPES = [
    *("BOOLEAN", "TINYINT", "INTEGER", "BIGINT", "UBIGINT", "FLOAT", "DOUBLE", "DECIMAL(10,2)"),
    *("DECIMAL(38,0)", "VARCHAR", "BLOB", "DATE", "TIME", "TIMESTAMP", "TIMESTAMPTZ", "INTEGER[]"),
    *("VARCHAR[][]", "STRUCT(a INTEGER, b VARCHAR)", "MAP(VARCHAR, INTEGER)"),
]


def written(batch):
    encoder = AvroEncoder(batch.schema)
    return b"".join([encoder.begin(), *encoder.encode(batch), encoder.end()])


def through(schema, **columns):
    encoded = datums(pa.record_batch(columns), parse_schema(json.dumps(schema)))
    return [fastavro.schemaless_reader(io.BytesIO(each), schema) for each in encoded.to_pylist()]


@pytest.mark.parametrize("name", TYPES)
def test_fastavro_reads_each_type_back(name):
    values = sample(name, 60)
    found = [
        row["v"] for row in fastavro.reader(io.BytesIO(written(pa.record_batch({"v": values}))))
    ]
    if pa.types.is_floating(values.type):
        assert list(map(repr, found)) == list(map(repr, values.to_pylist()))
    else:
        assert pa.array(found, values.type).equals(values)


def test_a_large_batch_is_several_blocks():
    batch = pa.record_batch({"n": range(3000), "text": ["x" * 1000] * 3000})
    blocks = list(fastavro.block_reader(io.BytesIO(written(batch))))
    assert len(blocks) == 3
    assert [row for block in blocks for row in block] == batch.to_pylist()


def test_columns_are_fitted_to_a_given_schema():
    schema = record_of(
        colour={"type": "enum", "name": "c", "symbols": ["RED", "BLUE"]},
        n=["string", "null", "int"],
        at={"type": "long", "logicalType": "timestamp-millis"},
        price={"type": "fixed", "name": "p", "size": 5, "logicalType": "decimal"}
        | {"precision": 10, "scale": 3},
        note=["null", "string"],
    )
    schema["fields"].append(
        {"name": "tags", "type": {"type": "map", "values": "double"}, "default": {"a": 1}}
    )
    price = Decimal("-1.25")
    at = datetime(1969, 12, 31, 23, 59, 59, 999_500)
    assert through(schema, N=[7], price=[price], at=[at], colour=["BLUE"]) == [
        {"colour": "BLUE", "n": 7, "at": at.replace(microsecond=999_000, tzinfo=UTC)}
        | {"price": price, "note": None, "tags": {"a": 1.0}}
    ]


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        ("int", 2**31, 'cannot read "2147483648" as INTEGER'),
        ("double", 2**53 + 1, "a whole number that a DOUBLE would round"),
        ("long", 1.5, 'cannot read "1.5" as BIGINT'),
        ({"type": "enum", "name": "e", "symbols": ["A"]}, "B", "'B', which is not one of A"),
        ({"type": "fixed", "name": "f", "size": 2}, b"abc", "is not 2 bytes long"),
        ({"type": "array", "items": "long"}, [1, None], r'"v\[\]" is NULL'),
    ],
)
def test_a_value_that_does_not_fit_is_named(kind, value, message):
    with pytest.raises(TailraceError, match=message):
        through(record_of(v=kind), v=[value])


def test_columns_that_cannot_fit_are_refused_before_any_row():
    none = pa.array([], pa.date32())
    with pytest.raises(OptionError, match='"v" is DATE, but the schema has DOUBLE'):
        through(record_of(v=["null", "double"]), v=none)
    with pytest.raises(OptionError, match=r"no field for the column .* Did you mean 'day'"):
        through(record_of(day="string"), dya=none)
    with pytest.raises(OptionError, match='no column for the field "w"'):
        through(record_of(v="string", w="long"), v=none)
    with pytest.raises(OptionError, match=r'cannot name a field "count\(\*\)"'):
        AvroEncoder.check(pa.schema({"count(*)": pa.int64()}))
    with pytest.raises(OptionError, match='cannot hold the INTERVAL in the column "v"'):
        AvroEncoder.check(pa.schema({"v": pa.list_(pa.month_day_nano_interval())}))
