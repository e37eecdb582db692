import base64
import json
import re
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest

from support.connectors.file_reading import change_source, read_all
from support.connectors.formats import Decoding, encoded
from tailrace.dataflow.errors import OptionError, TailraceError

MONEY, TIMESTAMP = pa.decimal128(12, 2), pa.timestamp("us")
CLOCK = pa.time64("us")
MOMENT = datetime(2024, 3, 4, 5, 6, 7, 123_000)
MILLIS = 1_709_528_767_123


def unscaled(number):
    return base64.b64encode(number.to_bytes(number.bit_length() // 8 + 1, signed=True)).decode()


def named(name, kind="int64"):
    return {"type": kind, "name": name if "." in name else f"io.debezium.time.{name}"}


def decimal(scale):
    return named("org.apache.kafka.connect.data.Decimal", "bytes") | {
        "parameters": {"scale": str(scale)}
    }


BITS = named("io.debezium.data.Bits", "bytes") | {"parameters": {"length": "8"}}


def bare(value):
    return {"before": None, "after": {"v": value}, "source": {"connector": "postgresql"}, "op": "c"}


def wrapped(field, value):
    images = [
        {"type": "struct", "field": name, "fields": [{**field, "field": "v"}]}
        for name in ("before", "after")
    ]
    return {"schema": {"type": "struct", "fields": images}, "payload": bare(value)}


def read(events, target, **options):
    messages = [json.dumps(each, indent=1) for each in events]
    return Decoding({"v": target}, options, format="debezium_json").read(messages)


@pytest.mark.parametrize(
    ("field", "value", "target", "expected"),
    [
        (decimal(2), unscaled(-1250), MONEY, Decimal("-12.50")),
        (decimal(2), "1234", MONEY, Decimal("-26588.24")),
        (decimal(2), 12.5, MONEY, Decimal("12.50")),
        (decimal(1), unscaled(125), pa.float64(), 12.5),
        (decimal(2), unscaled(1250), pa.string(), "12.50"),
        (decimal(0), unscaled(2**62 + 1), pa.int64(), 2**62 + 1),
        (decimal(-2), unscaled(12), pa.int64(), 1200),
        (decimal(2), None, MONEY, None),
        ({"type": "string"}, "1234", MONEY, Decimal(1234)),
        (
            named("io.debezium.data.VariableScaleDecimal", "struct"),
            {"scale": 1, "value": unscaled(-5)},
            MONEY,
            Decimal("-0.5"),
        ),
        (
            {"type": "array", "items": decimal(2)},
            [None, unscaled(1)],
            pa.list_(MONEY),
            [None, Decimal("0.01")],
        ),
        ({"type": "bytes"}, "/wA=", pa.binary(), b"\xff\0"),
        ({"type": "bytes"}, "/wA=", pa.string(), "/wA="),
        (BITS, "NQ==", pa.int32(), 53),
        (BITS, "NQ==", pa.string(), "00110101"),
        (named("Date", "int32"), -1, pa.date32(), date(1969, 12, 31)),
        (named("Date", "int32"), 1, TIMESTAMP, datetime(1970, 1, 2)),
        (named("Time", "int32"), 1500, pa.time64("us"), time(0, 0, 1, 500_000)),
        (named("MicroTime"), 1500, pa.time64("us"), time(0, 0, 0, 1500)),
        (named("Timestamp"), MILLIS, TIMESTAMP, MOMENT),
        (named("MicroTimestamp"), MILLIS * 1000, TIMESTAMP, MOMENT),
        (named("NanoTimestamp"), MILLIS * 10**6 + 1, TIMESTAMP, MOMENT),
        (named("org.apache.kafka.connect.data.Timestamp"), MILLIS, TIMESTAMP, MOMENT),
        (named("Timestamp"), MILLIS, pa.int64(), MILLIS),
        (named("ZonedTimestamp", "string"), "2024-03-04T06:06:07.123+01:00", TIMESTAMP, MOMENT),
        (named("MicroDuration"), 1500, pa.month_day_nano_interval(), (0, 0, 1_500_000)),
    ],
)
def test_the_envelope_says_how_a_value_is_written(field, value, target, expected):
    found = read([wrapped(field, value)], target)
    assert (found.values, found.bad) == ([expected], {})


def test_each_event_is_read_by_its_own_schema():
    events = [
        wrapped(decimal(2), unscaled(125)),
        wrapped(decimal(1), unscaled(125)),
        bare(3.5),
        wrapped(decimal(2), "not Base64"),
        wrapped(decimal(0), unscaled(10**10)),
        {"schema": {"fields": 7}, "payload": bare("4.5")},
    ]
    found = read(events, MONEY)
    assert found.values == list(map(Decimal, ("1.25", "12.5", "3.5", "4.5")))
    assert list(found.bad) == [3, 4]
    times = [wrapped(named("Timestamp"), MILLIS), wrapped(named("MicroTimestamp"), MILLIS * 1000)]
    assert read(times, TIMESTAMP, timestamp_format="unix_seconds").values == [MOMENT] * 2


def test_without_a_schema_base64_is_never_taken_for_a_number():
    events = [bare(each) for each in (unscaled(1250), "1234", "12.34", 1234, "123", "12345678")]
    found = read(events, MONEY)
    assert found.values == list(map(Decimal, ("12.34", "1234", "123", "12345678")))
    assert all("'debezium.decimal_handling'" in found.bad[number] for number in (0, 1))
    assert list(read([bare("1234"), bare(1234)], pa.float64()).bad) == [0]
    assert list(read([bare(["1234"])], pa.list_(MONEY)).bad) == [0]
    precise = read(events[:2], MONEY, **{"debezium.decimal_handling": "precise"})
    assert precise.values == [Decimal("12.50"), Decimal("-26588.24")]
    assert read(events[1:2], MONEY, **{"debezium.decimal_handling": "string"}).values == [1234]
    assert read([bare({"scale": 1, "value": unscaled(5)})], MONEY).values == [Decimal("0.5")]


def test_without_a_schema_no_unit_is_guessed():
    assert "needs timestamp_format" in read([bare(MILLIS)], TIMESTAMP).bad[0]
    found = read([bare(MILLIS), bare(MILLIS * 1000)], TIMESTAMP, timestamp_format="unix_micros")
    assert (found.values, "may be in milliseconds" in found.bad[0]) == ([MOMENT], True)
    assert read([bare(1500)], pa.month_day_nano_interval()).values == [(0, 0, 1_500_000)]


def test_bytes_are_base64_from_debezium_and_text_from_a_sink():
    assert read([bare("YWJj")], pa.binary()).values == [b"abc"]
    messages = encoded(pa.record_batch({"v": [b"YWJj"]}), format="debezium_json")
    assert Decoding({"v": pa.binary()}, format="debezium_json").read(messages).values == [b"YWJj"]


def test_the_stand_in_for_an_unchanged_value_is_not_a_value():
    found = read([bare("__debezium_unavailable_value")], pa.string())
    assert "REPLICA IDENTITY" in found.bad[0]


@pytest.mark.parametrize(
    ("value", "target", "options", "expected"),
    [
        (60_000_000, CLOCK, {"timestamp_format": "unix_millis"}, "'v: micros'"),
        (34_200_000, CLOCK, {"timestamp_format": "unix_micros"}, "'v: millis'"),
        (34_200_000_000, CLOCK, {"timestamp_format": "unix_millis"}, time(9, 30)),
        (60_000_000, CLOCK, {"debezium.encodings": "V: micros"}, time(0, 1)),
        (60_000_000, CLOCK, {"debezium.time_precision": "connect"}, time(16, 40)),
        ([60_000_000], pa.list_(CLOCK), {"timestamp_format": "unix_micros"}, "'v: millis'"),
        (-315_619_200_000, TIMESTAMP, {"timestamp_format": "unix_micros"}, "'v: millis'"),
        (1, TIMESTAMP, {"debezium.encodings": "v: days"}, datetime(1970, 1, 2)),
        ("2024-02-30Z", pa.date32(), {}, "cannot read"),
        ("00:30:00+02:00", CLOCK, {}, time(22, 30)),
        ("P1Y2M3DT4H5M6.78S", pa.month_day_nano_interval(), {}, (14, 3, 14_706_780_000_000)),
        ("NQ==", pa.int32(), {}, "'v: bits'"),
        ("NQg=", pa.string(), {"debezium.encodings": "v: bits"}, "100000110101"),
        ("BOI=", MONEY, {"debezium.encodings": "v: decimal(1)"}, Decimal(125)),
        ("fbff", pa.binary(), {}, "'debezium.binary_handling'"),
        ("fbff", pa.binary(), {"debezium.binary_handling": "hex"}, b"\xfb\xff"),
    ],
)
def test_without_a_schema_a_value_is_right_or_names_its_option(value, target, options, expected):
    found = read([bare(value)], target, **options)
    assert found.values == [expected] if found.rows else expected in found.bad[0]


def test_encodings_name_columns_and_known_ways():
    for written, message in (("w: millis", "no column 'w'"), ("v: weeks", "seconds, millis")):
        with pytest.raises(OptionError, match=message):
            read([], TIMESTAMP, **{"debezium.encodings": written})


@pytest.mark.parametrize(
    ("value", "encoding", "expected"),
    [
        ("BOI=", "decimal(2)", Decimal("12.50")),
        ("AYag", "decimal(2)", Decimal(1000)),
        (19_000, "days", date(2022, 1, 8)),
        ([19_000], "days", [date(2022, 1, 8)]),
        (MILLIS, "millis", MOMENT),
    ],
)
def test_no_column_is_inferred_as_base64_or_a_count(tmp_path, value, encoding, expected):
    (tmp_path / "1.json").write_text(json.dumps(bare(value)))
    with pytest.raises(TailraceError, match=re.escape(f"'v: {encoding}'")):
        change_source(tmp_path)
    for chosen, result in ((encoding, expected), ("plain", value)):
        source = change_source(tmp_path, **{"debezium.encodings": f"v: {chosen}"})
        assert read_all(source).values == [result]


def test_the_envelope_gives_a_files_columns(tmp_path):
    for field, value, expected in (
        (decimal(2), unscaled(5), Decimal("0.05")),
        (named("Timestamp"), MILLIS, MOMENT),
        (named("ZonedTimestamp", "string"), "2024-03-04T05:06:07.123Z", MOMENT.replace(tzinfo=UTC)),
    ):
        (tmp_path / "1.json").write_text(json.dumps(wrapped(field, value)))
        assert read_all(change_source(tmp_path)).values == [expected]
