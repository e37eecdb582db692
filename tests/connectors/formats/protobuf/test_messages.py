import json
import subprocess
import sys
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import json_format, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.type import date_pb2

from support.connectors.formats import Decoding, encoded, framed
from support.harnesses.typed_values import sample
from tailrace.connectors import OptionError, TailraceError

# One process compiles the schemas for all of these.
pytestmark = pytest.mark.xdist_group("protobuf")

LONG, TEXT = pa.int64(), pa.string()
CONTEXT = SerializationContext("orders", MessageField.VALUE)
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}
PARTS = 'syntax = "proto3"; package shop; message Part { string name = 1; sint64 n = 2; }'
ORDERS = """
syntax = "proto3";
package shop;
import "shop/parts.proto"; // import "nothing.proto";
import "google/protobuf/duration.proto";
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
import "google/type/date.proto";
import "google/type/timeofday.proto";
message Order {
  enum State { NEW = 0; PAID = 1; }
  uint64 id = 1;
  optional int32 rank = 2;
  State state = 3;
  Part part = 4;
  repeated Part parts = 5;
  map<int32, Part> by_number = 6;
  repeated sfixed32 codes = 7;
  oneof payer { string card = 8; bytes account = 9; }
  google.protobuf.Timestamp at = 10;
  google.protobuf.Duration took = 11;
  google.protobuf.Int64Value count = 12;
  google.protobuf.Struct extra = 13;
  google.type.Date day = 14;
  google.type.TimeOfDay opens = 15;
  Order parent = 16;
}
message Outer { map<string, string> labels = 1; message Inner { int64 id = 1; } }
"""
FULL = {
    "id": 2**64 - 1,
    "rank": 0,
    "state": "PAID",
    "part": {"name": "é"},
    "parts": [{"n": -(2**63)}, {}],
    "by_number": {0: {"n": 1}},
    "codes": [-1, 0],
    "card": "",
    "at": "0001-01-01T00:00:00.000001Z",
    "took": "-86401.5s",
    "count": 0,
    "extra": {"a": [1.5, None]},
    "day": {"year": 2024, "month": 2, "day": 29},
    "opens": {"hours": 9, "nanos": 1000},
    "parent": {"parent": {"id": 3}},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("protos")
    (folder / "shop").mkdir()
    (folder / "shop/parts.proto").write_text(PARTS)
    (folder / "shop/orders.proto").write_text(ORDERS)
    flags = ["-I.", f"-I{Path(date_pb2.__file__).parents[2]}", "--include_imports", "-oset.desc"]
    command = [sys.executable, "-m", "grpc_tools.protoc", *flags, "shop/orders.proto"]
    subprocess.run(command, cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def classes(folder):
    files = FileDescriptorSet.FromString((folder / "set.desc").read_bytes()).file
    return message_factory.GetMessages(files)


@pytest.fixture
def order(classes):
    return lambda fields: json_format.Parse(json.dumps(fields), classes["shop.Order"]())


@pytest.fixture
def options(folder):
    given = {"protobuf.schema_file": str(folder / "set.desc"), "protobuf.message_name": "Order"}
    return {"format": "protobuf", **given}


def with_registry(registry, **more):
    return {"format": "protobuf", "schema_registry.endpoint": registry.url, **more} | {
        "value.subject": "orders-value"
    }


@pytest.mark.parametrize("file", ["set.desc", "shop/orders.proto"])
def test_every_kind_of_field_is_read_and_written(folder, options, order, file):
    options["protobuf.schema_file"] = str(folder / file)
    messages = [order(FULL), order({})]
    batch = Decoding(None, options).chunk([each.SerializeToString() for each in messages]).batch
    full, empty = batch.to_pylist()
    assert json.loads(full.pop("parent"))["parent"]["id"] == "3"
    assert full == {
        "id": 2**64 - 1,
        "rank": 0,
        "state": "PAID",
        "part": {"name": "é", "n": 0},
        "parts": [{"name": "", "n": -(2**63)}, {"name": "", "n": 0}],
        "by_number": [(0, {"name": "", "n": 1})],
        "codes": [-1, 0],
        "card": "",
        "account": None,
        "at": datetime(1, 1, 1, 0, 0, 0, 1, UTC),
        "took": (0, -1, -1_500_000_000),
        "count": 0,
        "extra": '{"a":[1.5,null]}',
        "day": date(2024, 2, 29),
        "opens": time(9, 0, 0, 1),
    }
    absent = {name: value for name, value in empty.items() if value is not None}
    assert absent == {"id": 0, "state": "NEW", "parts": [], "by_number": [], "codes": []}
    assert list(map(type(messages[0]).FromString, encoded(batch, options))) == messages


def test_a_broken_message_never_spoils_its_neighbours(options, order):
    too_late = order({})
    too_late.at.seconds = 2**62
    deep = b""
    for _ in range(300):
        deep = b"\x82\x01" + bytes([len(deep) & 127 | 128, len(deep) >> 7]) + deep
    broken = [
        b"\xff",
        b"\x42\x05ab",
        b"\x42\x01\xff",
        b"\x3a" + b"\xff" * 8 + b"\x7f",  # An array of 2^63 bytes.
        b"\xfb\x07" * 1_000_000,  # Groups within groups.
        deep,
        too_late.SerializeToString(),
        order({"day": {"year": 2023, "month": 2, "day": 29}}).SerializeToString(),
    ]
    good = [order({"id": n}).SerializeToString() for n in range(len(broken))]
    found = Decoding(None, options).read(
        [m for pair in zip(good, broken, strict=True) for m in pair]
    )
    assert (found.values, list(found.bad)) == (list(range(8)), list(range(1, 16, 2)))


def test_declared_types_choose_how_a_field_is_read(options, order):
    message = order({"state": 7, "part": {"n": 1}, "extra": {"a": 2}, "id": 2**63})
    columns = {"state": TEXT, "part": TEXT, "extra": pa.struct({"a": LONG}), "byNumber": TEXT}
    messages = [message.SerializeToString()]
    assert Decoding(columns, options).read(messages).rows == [
        ("7", '{"name":"","n":1}', {"a": 2}, "{}")
    ]
    assert Decoding({"state": LONG}, options).read(messages).values == [7]
    assert "as BIGINT" in Decoding({"id": LONG}, options).read(messages).bad[0]


def test_confluents_serializer_is_read_with_references_and_indexes(registry, classes, order):
    client = SchemaRegistryClient({"url": registry.url})
    messages = [order({"id": 1, "part": {"n": 2}}), classes["shop.Outer"].Inner(id=2)]
    written = [ProtobufSerializer(type(m), client, BY_TOPIC)(m, CONTEXT) for m in messages]
    assert written[1][5] == 4
    written += [written[0][:5] + b"\2\x10", written[0][:5] + b"\x7f", written[0][:6]]
    found = Decoding({"id": LONG}, with_registry(registry)).read(written)
    assert (found.values, list(found.bad)) == ([1, 2, 0], [2, 3])
    only_orders = Decoding(None, with_registry(registry, **{"protobuf.message_name": "Order"}))
    found = only_orders.read(written[:2], ["part"])
    assert found.values == [{"name": "", "n": 2}]
    assert "is a shop.Outer.Inner, not a Order" in found.bad[1]


@pytest.mark.slow
def test_a_registrys_text_is_compiled_and_evolves(registry):
    registry.add("parts", PARTS, "PROTOBUF")
    old = """syntax = "proto3"; import "parts.proto"; import "confluent/type/decimal.proto";
        import "confluent/meta.proto";
        message M { map<string, string> m = 9; message N {
            int32 id = 1 [(confluent.field_meta).doc = "d"]; shop.Part part = 2;
            confluent.type.Decimal price = 3; } }"""
    new = """syntax = "proto2"; message M {
        message TagsEntry { option map_entry = true; optional string key = 1;
                            optional int32 value = 2; }
        repeated TagsEntry tags = 5; optional int64 id = 1 [default = 7]; }"""
    reference = {"name": "parts.proto", "subject": "parts", "version": 1}
    first, second = (
        registry.add("s", old, "PROTOBUF", [reference]),
        registry.add("s", new, "PROTOBUF"),
    )
    invalid = registry.add("s", "message {", "PROTOBUF")
    columns = {"id": LONG, "price": pa.decimal128(9, 2), "tags": pa.map_(TEXT, LONG)}
    found = Decoding(columns, with_registry(registry)).read(
        [
            framed(first, b"\4\0\0" + b"\x08\x01\x1a\x05\x0a\x01\x83\x18\x02"),
            framed(second, b"\0" + b"\x2a\x03\x0a\x01a"),
            framed(invalid, b"\0"),
        ]
    )
    assert found.rows == [(1, Decimal("-1.25"), None), (7, None, [("a", 0)])]
    assert "schema.proto:1:9: Expected message name" in found.bad[2]


def test_confluents_deserializer_reads_a_sink(registry, options, classes):
    options |= with_registry(registry, **{"protobuf.message_name": "shop.Outer.Inner"})
    [message] = encoded(pa.record_batch({"id": [5]}), options)
    assert list(registry.subjects) == ["shop/parts.proto", "orders-value"]
    client, inner = SchemaRegistryClient({"url": registry.url}), classes["shop.Outer"].Inner
    assert ProtobufDeserializer(inner, BY_TOPIC, client)(message, CONTEXT) == inner(id=5)


def test_a_sink_derives_and_registers_a_schema(registry):
    types = ["BOOLEAN", "TINYINT", "UBIGINT", "DECIMAL(38,0)", "VARCHAR", "BLOB", "DATE", "TIME"]
    types += ["TIMESTAMP", "TIMESTAMPTZ", "STRUCT(a INTEGER, b VARCHAR)"]
    columns = {f"c{n}": sample(name, 30, n) for n, name in enumerate(types)}
    columns["lists"] = pa.array([[{"a": [1]}], []] * 15)
    columns["maps"] = pa.array([[(1, "a")], []] * 15, pa.map_(LONG, TEXT))
    batch = pa.record_batch(columns)
    messages = encoded(batch, with_registry(registry))
    assert "optional .google.type.Date c6 = 7;" in registry.schemas[0]["schema"]
    assert Decoding(batch.schema, with_registry(registry)).chunk(messages).batch.equals(batch)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"id": pa.array([None], LONG)}, '"id" is NULL, but its field is not optional'),
        ({"id": [-1]}, 'cannot read "-1" as UBIGINT'),
        ({"state": ["LOST"]}, "not one of NEW, PAID"),
        ({"codes": [[1, None]]}, "is NULL, which Protobuf does not allow"),
        ({"card": ["a"], "account": [b"b"]}, "another of the oneof payer"),
        ({"took": [pa.MonthDayNano([1, 0, 0])]}, "Duration cannot hold"),
    ],
)
def test_a_sink_loses_no_value_silently(options, columns, message):
    with pytest.raises(TailraceError, match=message):
        encoded(pa.record_batch(columns), options)


def test_mistakes_in_the_options_are_named(options):
    with pytest.raises(OptionError, match="Protobuf needs"):
        Decoding({"id": LONG}, format="protobuf")
    with pytest.raises(OptionError, match=r"Did you mean 'shop\.Order'"):
        Decoding(None, options | {"protobuf.message_name": "shop.Ordre"})
    del options["protobuf.message_name"]
    with pytest.raises(OptionError, match=r"one of its messages: shop\.Order, shop\.Outer"):
        Decoding(None, options)
    with pytest.raises(OptionError, match=r"imports \.\./secret\.proto, which was not found"):
        Decoding(None, {"format": "protobuf", "protobuf.schema": 'import "../secret.proto";'})


@pytest.mark.parametrize(("file", "subject"), [("old.proto", "it"), ("a.proto", "its import old")])
def test_a_schema_that_is_not_utf8_is_refused(tmp_path, file, subject):
    (tmp_path / "old.proto").write_bytes('syntax = "proto3"; // café'.encode("latin-1"))
    (tmp_path / "a.proto").write_text('syntax = "proto3"; import "old.proto"; message A {}')
    options = {"format": "protobuf", "protobuf.schema_file": str(tmp_path / file)}
    with pytest.raises(OptionError, match=f"{file}: {subject}.* is not valid UTF-8"):
        Decoding(None, options).chunk([b""])
