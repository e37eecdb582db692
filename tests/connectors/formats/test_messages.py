from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from support.connectors.file_reading import event
from support.connectors.formats import Decoding, encoded, encoder
from support.harnesses.typed_values import sample
from tailrace.connectors import WEIGHT, OptionError, UsageError
from tailrace.connectors.formats.replay import replay

LONG, TEXT = pa.int64(), pa.string()
PROTO = {"protobuf.schema": 'syntax = "proto3"; message M { int64 id = 1; string v = 2; }'}
FORMATS = {
    "json": {},
    "debezium_json": {},
    "csv": {},
    "avro": {},
    "protobuf": PROTO,
    "raw_string": {},
}


@pytest.mark.parametrize("size", [1, 2, 5])
def test_one_broken_message_does_not_spoil_those_after_it(size):
    messages, reader = (
        [b'{"v":1}', b'{"v":', b'{"v":2}', b"\xff", b'{"v":4}'],
        Decoding({"v": LONG}),
    )
    reads = [reader.read(messages[start : start + size]) for start in range(0, 5, size)]
    assert [value for read in reads for value in read.values] == [1, 2, 4]
    assert sum(len(read.bad) for read in reads) == 2


def test_a_message_is_not_told_to_set_an_option_that_only_files_have():
    assert Decoding({"v": LONG}).read([b"\xff"]).bad == {0: "not valid UTF-8"}


@pytest.mark.parametrize(
    ("name", "value"), [("unix_millis", b"1000"), ("rfc3339", b'"1970-01-01T00:00:01Z"')]
)
def test_arroyos_name_for_the_timestamp_format(name, value):
    reader = Decoding({"v": pa.timestamp("us")}, {"json.timestamp_format": name})
    assert reader.read([b'{"v":%s}' % value]).values == [datetime(1970, 1, 1, 0, 0, 1)]


def test_halves_of_an_object_are_not_rows_and_two_objects_are_two():
    found = Decoding({"v": LONG}).read([b'{"v":', b"1}", b'{"v":2}\n{"v":3}', b'{\n"v": 4}\n'])
    assert (found.values, list(found.bad)) == ([2, 3, 4], [0, 1])


@pytest.mark.parametrize("tombstone", [None, b"", b"null", b'{"schema":null,"payload":null}'])
def test_debezium_tombstones_and_missing_old_rows(tombstone):
    messages = [
        event("c", None, {"id": 1, "v": 10}),
        event("c", None, {"id": 2, "v": 5}),
        event("d", {"id": 1, "v": 10}),
        tombstone,
        event("u", None, {"id": 2, "v": 7}),
    ]
    reader = Decoding({"id": LONG, "v": LONG}, primary_key=("id",), format="debezium_json")
    chunk = reader.chunk(messages)
    assert (chunk.problems, chunk.record_count) == (None, 5)
    assert replay(chunk.batch, ["id"]).to_pylist() == [{"id": 2, "v": 7}]


@pytest.mark.parametrize("name", FORMATS)
def test_tombstones_oversized_messages_and_metadata(name):
    batch = pa.record_batch({"id": [1, 2, 3], "v": ["a", "x" * 5000, "c"]})
    batch = batch.select(["v"]) if name == "raw_string" else batch
    first, long, last = encoded(batch, FORMATS[name], format=name)
    reader = Decoding(batch.schema, FORMATS[name], format=name, max_record_size="2KiB")
    messages = [None, first, long, None, last]
    found = reader.read(messages, ["v"], ["offset"])
    assert [row[:2] for row in found.rows] == [("a", 1), ("c", 4)]
    assert list(found.bad) == [2] and "longer than max_record_size" in found.bad[2]
    positions, texts = reader.chunk(messages).describe(np.array([2]))
    assert (positions.to_pylist(), len(texts[0].as_py()) < 1100) == (["offset 2"], True)
    assert len(reader.read([first, last], []).rows) == 2
    assert reader.read([]).rows == reader.read([None]).rows == []
    assert encoded(batch[:0], FORMATS[name], format=name) == []


def test_an_events_metadata_follows_its_rows():
    update = event("u", {"id": 1}, {"id": 2}, ts_ms=1000)
    reader = Decoding({"id": LONG}, primary_key=("id",), format="debezium_json")
    found, second = (
        reader.read(["{", update], metadata=["offset", "ts_ms"]),
        datetime(1970, 1, 1, 0, 0, 1),
    )
    assert (found.rows, list(found.bad)) == ([(1, 1, second, -1), (2, 1, second, 1)], [0])


@pytest.mark.parametrize("name", ["json", "csv", "avro", "protobuf"])
def test_a_deleted_key_is_a_tombstone(name):
    rows = pa.record_batch({"id": [1, 2, 2], "v": [None, "new", "old"]})
    sink = encoder(rows.schema, FORMATS[name], ("id",), changes=True, format=name)
    values, keyed = sink.encode(rows.append_column(WEIGHT, pa.array([-1, 1, -1])))
    assert (keyed["id"].to_pylist(), values[0].as_py()) == ([1, 2], None)
    found = Decoding(rows.schema, FORMATS[name], format=name).read(values.to_pylist())
    assert found.rows == [(2, "new")]


def test_a_sink_writes_only_the_columns_of_the_value():
    rows = pa.record_batch({"key": ["k"], "v": [1]})
    assert encoder(rows.schema, columns=["v"]).encode(rows).values.to_pylist() == [b'{"v":1}']
    [message] = encoder(rows.schema, columns=["v"], format="debezium_json").encode(rows).values
    assert b'"after":{"v":1}' in message.as_py()


def test_raw_messages():
    messages = [b"\xff", b"", None, "é\n".encode()]
    assert Decoding(None, format="raw_bytes").read(messages).values == [b"\xff", b"", messages[3]]
    found = Decoding(None, format="raw_string").read(messages)
    assert (found.values, found.bad) == (["", "é\n"], {0: "not valid UTF-8; use 'raw_bytes'"})
    assert encoded(pa.record_batch({"v": ["a", None]}), format="raw_string") == [b"a", None]
    with pytest.raises(OptionError, match="one stored column, such as: value BLOB"):
        encoder({"v": TEXT}, format="raw_bytes")
    with pytest.raises(UsageError, match="cannot be inferred"):
        Decoding(None)


def test_csv_messages():
    columns = {"n": pa.decimal128(6, 2), "text": TEXT, "day": pa.date32()}
    good = [b'1.5,"a,\n""b""",2024-03-04', b",,\r\n", b'"2,5","",24/03/2024\n']
    bad = [b"1,a", b"1,a,\n2,b,", b'1,"a', b'b",', b"1,\xff,", b"x,a,", b"1,a,03/04/2024"]
    found = Decoding(columns, format="csv").read([*bad, b"", *good])
    assert list(found.bad) == list(range(len(bad)))
    assert found.rows == [
        (Decimal("1.5"), 'a,\n"b"', date(2024, 3, 4)),
        (None, None, None),
        (Decimal("2.5"), "", date(2024, 3, 24)),
    ]
    unquoted = Decoding({"n": LONG}, format="csv").read([b"1\n2", b"3", b"4\r5", b"6\n\n"])
    assert (unquoted.values, list(unquoted.bad)) == ([3], [0, 2, 3])


@pytest.mark.parametrize("delimiter", [",", "\\t", "-"])
def test_csv_messages_are_read_back(delimiter):
    types = ["BIGINT", "DECIMAL(10,2)", "VARCHAR", "BLOB", "TIMESTAMP", "VARCHAR[][]"]
    batch = pa.record_batch({f"c{n}": sample(name, 40, n) for n, name in enumerate(types)})
    options = {"format": "csv", "csv.delimiter": delimiter}
    assert Decoding(batch.schema, options).chunk(encoded(batch, options)).batch.equals(batch)


def test_a_misspelt_json_column_is_pointed_out_once(caplog):
    columns = {"id": LONG, "amuont": LONG, "note": TEXT, "user": pa.struct({"nmae": TEXT})}
    reader = Decoding(columns)
    for _ in range(2):
        reader.read([b"{", b'{"ID":1,"amount":2,"note":null,"user":{"name":"a"}}'])
    assert caplog.messages == [
        "Records have no \"amuont\", so that column is NULL for them. Did you mean 'amount'?",
        "Records have no \"user.nmae\", so that column is NULL for them. Did you mean 'name'?",
    ]
    caplog.clear()
    Decoding({"id": LONG, "rare": TEXT}).read([b'{"id":1}'])
    assert caplog.messages == []
