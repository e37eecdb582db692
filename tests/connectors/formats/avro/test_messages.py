import io
import json
import random
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import fastavro
import pyarrow as pa
import pytest

from support.connectors.formats import Decoding, container, datum, encoded, record_of
from support.harnesses.typed_values import sample
from tailrace.connectors import OptionError
from tailrace.connectors.api import registry
from tailrace.connectors.formats.values.binary_values import varint

LONG, TEXT = pa.int64(), pa.string()
MOMENT = datetime(1969, 12, 31, 23, 59, 59, 123_000, UTC)
ID = uuid.UUID("01234567-89ab-cdef-0123-456789abcdef")
FIXED = {"type": "fixed", "name": "pad", "size": 1}
either_library = pytest.mark.parametrize("padding", [{}, {"pad": FIXED}], ids=["native", "fixed"])


def logical(kind, name, /, **more):
    return {"type": kind, "logicalType": name, **more}


def decoding(schema, columns=None, **options):
    return Decoding(columns, {"avro.schema": json.dumps(schema)}, format="avro", **options)


def read(kind, values, target=None, padding=None):
    schema = record_of(v=kind, **padding or {})
    messages = [datum(schema, {"v": value, "pad": b"."}) for value in values]
    return decoding(schema, target and {"v": target}).read(messages, ["v"])


@either_library
@pytest.mark.parametrize(
    ("kind", "written", "expected"),
    [
        ("long", [-(2**63), 2**63 - 1], None),
        (["null", "int"], [None, -(2**31)], None),
        (["string", "null"], ["é", None, ""], None),
        ("bytes", [b"\xff\0", b""], None),
        ("boolean", [True, False], None),
        ("float", [1.5], None),
        (["null"], [None], None),
        (record_of("n", a="null", b="int"), [{"a": None, "b": 1}], None),
        (logical("int", "date"), [date(1, 1, 1), date(9999, 12, 31)], None),
        (logical("int", "time-millis"), [time(23, 59, 59, 999_000)], None),
        (logical("long", "timestamp-millis"), [MOMENT], None),
        (logical("long", "local-timestamp-micros"), [MOMENT.replace(tzinfo=None)], None),
        (logical("long", "timestamp-nanos"), [-876_999_001], [MOMENT]),
        (
            logical("bytes", "decimal", precision=38, scale=2),
            [Decimal("-" + "9" * 36 + ".99")],
            None,
        ),
        (logical("bytes", "decimal", precision=50), [Decimal(10**45)], [str(10**45)]),
        (logical("fixed", "decimal", name="d", size=20, precision=9), [Decimal(-128)], None),
        (logical("string", "uuid"), [ID], [str(ID)]),
        (logical("fixed", "uuid", name="u", size=16), [ID.bytes], [str(ID)]),
        (
            logical("fixed", "duration", name="d", size=12),
            [b"\1\0\0\0\2\0\0\0\3\0\0\0"],
            [(1, 2, 3_000_000)],
        ),
        ({"type": "enum", "name": "e", "symbols": ["A", "B"]}, ["B", "A"], None),
        ({"type": "array", "items": ["null", "bytes"]}, [[b"\xff", None], []], None),
        ({"type": "map", "values": "long"}, [{"a": 1}, {}], [[("a", 1)], []]),
        (["null", record_of("n", a={"type": "array", "items": "int"})], [None, {"a": [1]}], None),
        (["null", record_of("empty")], [{}, None], ["{}", None]),
        (["null", "int", "long"], [1, None, 2**62 + 1], None),
        (["long", "double"], [2**62 + 1, 0.5], [str(2**62 + 1), "0.5"]),
        (
            ["null", "string", record_of("n", a="long")],
            ["x", {"a": 1}, None],
            ["x", '{"a":1}', None],
        ),
        (
            ["null", {"type": "array", "items": ["int", "string"]}],
            [None, [1, "a"]],
            [None, ["1", "a"]],
        ),
    ],
)
def test_each_type_is_exact(kind, written, expected, padding):
    found = read(kind, written, padding=padding)
    assert (found.values, found.bad) == (expected or written, {})


@pytest.mark.parametrize(
    ("kind", "good", "bad", "target", "reason"),
    [
        ("long", 1, 2**31, pa.int32(), 'cannot read "2147483648" as INTEGER'),
        ("double", 2.0, 1.7, LONG, 'cannot read "1.7" as BIGINT'),
        (["long", "string"], "12", "twelve", LONG, 'cannot read "twelve" as BIGINT'),
        (logical("bytes", "decimal", precision=4, scale=1), b"\x0a", b"\x0b", LONG, '"1.1"'),
        (logical("bytes", "decimal", precision=2), b"\x63", b"\x64", None, "DECIMAL(2,0)"),
        (logical("bytes", "decimal", precision=9), bytes(30), b"\1" + bytes(29), None, "DECIMAL"),
        (logical("long", "timestamp-millis"), 0, 2**62, None, "as TIMESTAMP"),
        (logical("int", "time-millis"), 0, 86_400_000, None, "as TIME"),
        ("bytes", b"a", b"\xff", TEXT, r'cannot read "\xff"'),
        (["null", "long"], None, 5, pa.timestamp("us"), "a number needs timestamp_format"),
    ],
)
def test_a_value_that_does_not_fit_is_bad(kind, good, bad, target, reason):
    found = read(kind, [good, bad, good], target)
    assert (len(found.rows), list(found.bad)) == (2, [1])
    assert reason in found.bad[1]


@either_library
def test_a_broken_message_never_spoils_its_neighbours(padding):
    symbols = {"type": "enum", "name": "e", "symbols": ["A"]}
    schema = record_of(
        **padding, v="long", e=symbols, s="string", a={"type": "array", "items": "int"}
    )
    start = b"." * len(padding)
    good = [datum(schema, {"pad": b".", "v": n, "e": "A", "s": "x", "a": [n]}) for n in range(8)]
    broken = [
        good[0][:-1],
        good[0] + b"\0",
        b"\xff",
        start + b"\2\1\0\0",  # The enum's symbol -1.
        start + b"\2\0\2\xff\0",  # Not UTF-8.
        start + b"\2\0" + varint(2**60),
        start + b"\2\0\0" + varint(2**60),
        start + b"\2\0\0" + varint(-(2**60)) + varint(2**60),
    ]
    found = decoding(schema).read(
        [each for pair in zip(good, broken, strict=True) for each in pair], list("vesa")
    )
    assert (found.values, list(found.bad)) == (list(range(8)), list(range(1, 16, 2)))


@either_library
def test_damaged_messages_read_alike_alone_and_together(padding):
    item = ["null", "double", record_of("n", t=logical("long", "timestamp-micros"), b="boolean")]
    price = logical("bytes", "decimal", precision=6, scale=2)
    schema = record_of(m={"type": "map", "values": item}, p=["null", price], **padding)
    row = {"m": {"a": 1.5, "b": {"t": 5, "b": True}, "c": None}, "p": Decimal("1.25"), "pad": b"."}
    whole, chance, reader = datum(schema, row), random.Random(1), decoding(schema)
    places = chance.choices(range(len(whole)), k=40)
    messages = [
        whole[:n] + chance.choice([b"", b"\0", b"\2", b"b", b"\xff"]) + whole[n + 1 :]
        for n in places
    ]
    together, alone = reader.read(messages), [reader.read([each]) for each in messages]
    assert together.rows and together.bad
    assert repr(together.rows) == repr([row for each in alone for row in each.rows])
    assert list(together.bad) == [number for number, each in enumerate(alone) if each.bad]


def test_deep_nesting_and_endless_arrays_are_refused():
    chain = record_of("link", v="long", next=["null", "link"])
    shallow, deep = b"\2\2\4\0", b"\2\2" * 1_000_000 + b"\2\0"
    found = decoding(chain, {"v": LONG, "next": TEXT}).read([shallow, deep, shallow])
    assert found.rows == [(1, '{"v":2,"next":null}')] * 2
    assert "nests too deep" in found.bad[1]
    tree = record_of("node", v="long", left=["null", "node"], right=["null", "node"])
    assert decoding(tree, {"v": LONG}).read([b"\2\2\4\0\0\0"]).values == [1]
    nothing = decoding(record_of(v={"type": "array", "items": "null"}))
    found = nothing.read([b"\0", varint(2**60) + b"\0"])
    assert (found.values, list(found.bad)) == ([[]], [1])


def test_a_schema_that_doubles_at_each_step_is_refused():
    schema = record_of("t0", a="long")
    for step in range(1, 40):
        schema = record_of(f"t{step}", a=schema, b=f"t{step - 1}")
    with pytest.raises(OptionError, match="more than 20,000 types"):
        decoding(schema)


def test_the_last_of_a_repeated_key_counts():
    schema = record_of(v={"type": "map", "values": "long"})
    assert decoding(schema).read([b"\6\2a\2\2b\4\2a\6\0"]).values == [[("b", 2), ("a", 3)]]


@pytest.mark.parametrize("options", [{}, {"avro.raw_datums": "true"}, {"avro.raw_datums": "false"}])
def test_the_columns_give_a_schema_to_both_sides(options):
    types = ["UBIGINT", "DECIMAL(38,0)", "BLOB", "TIME", "TIMESTAMP", "TIMESTAMPTZ", "VARCHAR[][]"]
    types += ["STRUCT(a INTEGER, b VARCHAR)", "MAP(VARCHAR, INTEGER)"]
    batch = pa.record_batch({f"c{n}": sample(name, 30, n) for n, name in enumerate(types)})
    messages = encoded(batch, options, format="avro")
    assert Decoding(batch.schema, options, format="avro").chunk(messages).batch.equals(batch)
    if options.get("avro.raw_datums") == "false":
        assert [row["c1"] for row in fastavro.reader(io.BytesIO(messages[0]))] == [
            batch["c1"][0].as_py()
        ]


def test_milliseconds_are_not_taken_for_microseconds():
    moment, columns = datetime(2024, 3, 4), {"ts": pa.timestamp("us")}
    flinks = record_of(ts=["null", logical("long", "timestamp-millis")])
    message = datum(flinks, {"ts": moment.replace(tzinfo=UTC)})
    assert "may be in milliseconds" in Decoding(columns, format="avro").read([message]).bad[0]
    told = Decoding(columns, format="avro", timestamp_format="unix_millis")
    assert told.read([message]).values == [moment]
    options = {"format": "avro", "avro.timestamp_format": "unix_millis"}
    assert encoded(pa.record_batch({"ts": [moment]}), options) == [message]


def test_a_container_in_a_message_is_taken_or_refused_whole():
    schema = record_of(v="long")
    messages = [
        container(schema, [{"v": 1}, {"v": 2}], codec="deflate", sync_interval=1),
        container(schema, [{"v": 3}, {"v": 2**40}]),
        b"\2\x08",
        container(schema, []),
        container(schema, [{"v": 5}])[:-1],
        container(record_of(v="bytes"), [{"v": bytes(1 << 20)}], codec="deflate"),
        container(record_of(w="string", v="int"), [{"w": "", "v": 6}]),
    ]
    reader = Decoding({"v": pa.int32()}, format="avro", max_record_size="10KB")
    found = reader.read(messages, metadata=["offset"])
    assert (found.rows, list(found.bad)) == ([(1, 0), (2, 0), (4, 2), (6, 6)], [1, 4, 5])
    assert "raise max_record_size" in found.bad[5]


def test_a_whole_record_as_json():
    schema = record_of(
        p=logical("bytes", "decimal", precision=4, scale=2), d=logical("int", "date")
    )
    reader = decoding(schema, **{"avro.into_unstructured_json": "true"})
    message = datum(schema, {"p": Decimal("1.50"), "d": date(2024, 3, 4)})
    assert reader.read([message]).values == ['{"p":1.50,"d":"2024-03-04"}']


def test_a_schema_in_a_file(tmp_path):
    (tmp_path / "v.avsc").write_text(json.dumps(record_of(v="long")), "utf-8-sig")
    options = {"format": "avro", "avro.schema_file": str(tmp_path / "v.avsc")}
    assert encoded(pa.record_batch({"v": [1]}), options) == [b"\2"]
    assert Decoding(None, options).read([b"\2"]).values == [1]


def test_mistakes_are_refused_before_any_message(monkeypatch):
    with pytest.raises(OptionError, match=r"naem.*Did you mean 'name'"):
        decoding(record_of(id="long", name="string"), {"id": LONG, "naem": TEXT})
    with pytest.raises(OptionError, match="there is no type 'lnog'"):
        decoding(record_of(v="lnog"))
    with pytest.raises(OptionError, match="is not for the format 'json'"):
        Decoding({"v": LONG}, {"avro.raw_datums": "true"})
    with pytest.raises(OptionError, match="to the registry's URL"):
        Decoding({"v": LONG}, format="avro-confluent")
    monkeypatch.setattr(registry, "find_spec", lambda module: None)
    for name, options in (("avro", {}), ("protobuf", {"protobuf.schema": "message M {}"})):
        with pytest.raises(OptionError, match=rf"pip install 'tailrace\[{name}\]'"):
            Decoding({"v": LONG}, options, format=name)
