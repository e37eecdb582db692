"""Text to typed values."""

import math
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.connectors.formats.values.parse_options import ParseOptions
from tailrace.connectors.formats.values.scalars import read_carefully, read_plainly, read_scalars

TIMESTAMP = pa.timestamp("us")
MONEY = pa.decimal128(10, 2)
PLAIN = ParseOptions()
LOCAL = ParseOptions(local_numbers=True)
COMMAS = ParseOptions(local_numbers=True, decimal_separator=",")
POINTS = ParseOptions(local_numbers=True, decimal_separator=".")
MILLIS = ParseOptions(timestamp_format="unix_millis")


def read(texts, target, spelling=PLAIN):
    values, faults = read_scalars(pa.array(texts, pa.string()), target, "c", spelling)
    assert values.type == target
    values.validate(full=True)
    return values.to_pylist(), faults.to_pylist() if faults else [None] * len(texts)


@pytest.mark.parametrize(
    ("text", "target", "spelling", "expected"),
    [
        ("9223372036854775807", pa.int64(), PLAIN, 2**63 - 1),
        ("-9223372036854775808", pa.int64(), PLAIN, -(2**63)),
        ("18446744073709551615", pa.uint64(), PLAIN, 2**64 - 1),
        (" +12 ", pa.int8(), PLAIN, 12),
        ("12.0", pa.int32(), PLAIN, 12),
        ("-Infinity", pa.float64(), PLAIN, -math.inf),
        ("1.5e3", pa.float32(), PLAIN, 1500.0),
        ("1.005", MONEY, PLAIN, Decimal("1.01")),
        ("1e2", MONEY, PLAIN, Decimal(100)),
        ("9" * 36 + ".01", pa.decimal128(38, 2), PLAIN, Decimal("9" * 36 + ".01")),
        ("TRUE", pa.bool_(), PLAIN, True),
        ("0", pa.bool_(), PLAIN, False),
        (r" a\xFF", pa.binary(), PLAIN, b" a\xff"),
        ("12,5", MONEY, LOCAL, Decimal("12.5")),
        ("1.234,5", pa.float64(), LOCAL, 1234.5),
        ("1,234,567", pa.int64(), LOCAL, 1234567),
        ("1.234", pa.float64(), LOCAL, 1.234),
        ("1.234", pa.float64(), COMMAS, 1234.0),
        ("1,234", MONEY, POINTS, Decimal(1234)),
        ("2024-03-04T10:00:00+02:00", TIMESTAMP, PLAIN, datetime(2024, 3, 4, 8)),
        ("2024-03-04 10:00:00 -0330", TIMESTAMP, PLAIN, datetime(2024, 3, 4, 13, 30)),
        ("2024-03-04T10:00:00.1234567Z", TIMESTAMP, PLAIN, datetime(2024, 3, 4, 10, 0, 0, 123456)),
        ("2024-03-04", pa.timestamp("us", "UTC"), PLAIN, datetime(2024, 3, 4, tzinfo=UTC)),
        ("3/24/2024 12:05 AM", TIMESTAMP, PLAIN, datetime(2024, 3, 24, 0, 5)),
        ("Mon, 04 Mar 2024 10:00:00 GMT", TIMESTAMP, PLAIN, datetime(2024, 3, 4, 10)),
        ("2024/3/4", pa.date32(), PLAIN, date(2024, 3, 4)),
        ("04.03.2024", pa.date32(), PLAIN, date(2024, 3, 4)),
        ("20240304", pa.date32(), PLAIN, date(2024, 3, 4)),
        ("04/Mar/2024", pa.date32(), PLAIN, date(2024, 3, 4)),
        ("March 4, 2024", pa.date32(), PLAIN, date(2024, 3, 4)),
        ("2024-03-04 00:00:00", pa.date32(), PLAIN, date(2024, 3, 4)),
        ("03/04/2024", pa.date32(), ParseOptions(day_first=True), date(2024, 4, 3)),
        ("03/04/24", pa.date32(), ParseOptions(date_format="%m/%d/%y"), date(2024, 3, 4)),
        ("4'3 2024 +01", TIMESTAMP, ParseOptions("%d'%m %Y %z"), datetime(2024, 3, 3, 23)),
        ("1:02:03.5 pm", pa.time64("us"), PLAIN, time(13, 2, 3, 500000)),
        (
            "-1.5",
            TIMESTAMP,
            ParseOptions("unix_seconds"),
            datetime(1969, 12, 31, 23, 59, 58, 500000),
        ),
    ],
)
def test_a_value_reads_the_same_alone_and_beside_a_bad_one(text, target, spelling, expected):
    assert read([text, None], target, spelling) == ([expected, None], [None, None])
    values, faults = read(["é", text], target, spelling)
    assert values == [None, expected]
    assert [fault is None for fault in faults] == [False, True]


@pytest.mark.parametrize(
    ("text", "target", "spelling", "advice"),
    [
        ("1.7", pa.int64(), PLAIN, "as BIGINT"),
        ("1.7", pa.decimal128(10, 0), PLAIN, "as DECIMAL(10,0)"),
        ("9007199254740992.0", pa.int64(), PLAIN, ""),
        ("9223372036854775808", pa.int64(), PLAIN, ""),
        ("128", pa.int8(), PLAIN, "as TINYINT"),
        ("-1", pa.uint32(), PLAIN, ""),
        ("0xFFFFFFFFFFFFFFFF", pa.int64(), PLAIN, ""),
        ("", pa.int64(), PLAIN, ""),
        ("1e400", pa.float64(), PLAIN, ""),
        ("1e39", pa.float32(), PLAIN, ""),
        ("123456789", MONEY, PLAIN, "as DECIMAL(10,2)"),
        ("99999999.999", MONEY, PLAIN, ""),
        ("NaN", MONEY, PLAIN, ""),
        ("1,5", MONEY, PLAIN, ""),
        ("1,234", MONEY, LOCAL, "csv.decimal_separator"),
        ("1.000", pa.int64(), LOCAL, "csv.decimal_separator"),
        ("1.5", MONEY, COMMAS, "csv.decimal_separator"),
        ("maybe", pa.bool_(), PLAIN, ""),
        ("1700000000", TIMESTAMP, PLAIN, "unix_millis"),
        ("1700000000000000", TIMESTAMP, MILLIS, "unix_millis"),
        ("03/04/2024", pa.date32(), PLAIN, "date_format"),
        ("03/04/24 10:00", TIMESTAMP, PLAIN, "timestamp_format"),
        ("3/24/24", pa.date32(), PLAIN, "'%m/%d/%y'"),
        ("3/24/24", pa.date32(), ParseOptions(date_format="%m/%d/%Y"), "date_format"),
        ("20122012", pa.date32(), PLAIN, "date_format"),
        ("20240304", TIMESTAMP, PLAIN, "unix_millis"),
        ("2024-02-30", pa.date32(), PLAIN, ""),
        ("2024-03-04 10:00", pa.date32(), PLAIN, ""),
        ("2024-03-04 25:00", TIMESTAMP, PLAIN, ""),
        ("epoch", TIMESTAMP, ParseOptions("%Y"), ""),
        ("infinity", TIMESTAMP, PLAIN, ""),
        ("12", pa.time64("us"), PLAIN, ""),
    ],
)
def test_a_value_that_does_not_fit_is_named(text, target, spelling, advice):
    _, [fault] = read([text], target, spelling)
    assert fault.startswith(f'column "c": cannot read "{text}" as ')
    assert advice in fault


def test_the_unit_of_a_numeric_time_is_the_declared_one():
    values, _ = read(["86400000", "-1000", "32503680000000"], TIMESTAMP, MILLIS)
    assert values == [
        datetime(1970, 1, 2),
        datetime(1969, 12, 31, 23, 59, 59),
        datetime(3000, 1, 1),
    ]


NUMBER_TYPES = [pa.int8(), pa.int64(), pa.uint64(), pa.float32(), pa.float64(), MONEY]
NUMBER_TEXT = st.from_regex(r"[+-]?[0-9]{0,21}\.?[0-9]{0,4}(e-?[0-9])?", fullmatch=True)
TIME_TEXT = st.from_regex(
    r"(0000|1500|2024)-(02|12)-(01|29|31)([T ](00|23|24)(:[05]9(:(59|60)(\.[0-9]{1,7})?)?)?"
    r"(Z|[+-](01|23|24)(:?30)?)?)?",
    fullmatch=True,
)


@pytest.mark.slow
@settings(max_examples=400)
@given(
    st.tuples(NUMBER_TEXT, st.sampled_from(NUMBER_TYPES), st.sampled_from([PLAIN, LOCAL, COMMAS]))
    | st.tuples(TIME_TEXT, st.sampled_from([TIMESTAMP, pa.date32()]), st.just(PLAIN))
    | st.tuples(NUMBER_TEXT, st.just(TIMESTAMP), st.just(MILLIS))
)
def test_the_fast_way_agrees_with_the_careful_way(case):
    text, target, spelling = case
    fast = read_plainly(pa.array([text]), target, spelling)
    careful = read_carefully(pa.array([text]), target, "c", spelling)
    assert fast is None or fast.equals(careful)


@settings(max_examples=30)
@given(
    st.lists(
        st.datetimes(
            datetime(2, 1, 1),
            datetime(9998, 1, 1),
            timezones=st.integers(-1439, 1439).map(lambda m: timezone(timedelta(minutes=m))),
        )
    )
)
def test_times_with_mixed_offsets_become_utc(moments):
    values, _ = read([moment.isoformat() for moment in moments] + ["bad"], TIMESTAMP)
    assert values[:-1] == [moment.astimezone(UTC).replace(tzinfo=None) for moment in moments]
