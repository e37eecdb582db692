"""Templates for Flink's and Arroyo's functions of dates and times."""

import pyarrow as pa

from tailrace.compiler.dialects import patterns
from tailrace.compiler.dialects.calls import DialectCall, Forms, text
from tailrace.compiler.scalars import types

# Cast straight to TIMESTAMP, text would lose its UTC offset.
_TIMESTAMP = "CAST(CAST({0} AS TIMESTAMPTZ) AS TIMESTAMP)"
_WHOLE = "CAST({0} AS BIGINT)"
_FROM_SECONDS = f"make_timestamp({_WHOLE} * 1000000)"
_DAYS_OR_MORE = {"day": "1 day", "month": "1 month", "quarter": "3 months", "year": "1 year"}
_ROUNDING_STEPS = {
    **{unit: f"1 {unit}" for unit in ("microsecond", "millisecond", "second", "minute", "hour")},
    **_DAYS_OR_MORE,
}
_STEPS = {**_ROUNDING_STEPS, "week": "7 days"}


def _timestamp(call: DialectCall, argument: int = 0) -> str:
    place = f"{{{argument}}}"
    return place if call.types[argument] == types.TIMESTAMP else _TIMESTAMP.format(place)


def _formatted(call: DialectCall) -> str:
    is_time = call.types[0] == pa.time64("us")
    value = "DATE '1970-01-01' + {0}" if is_time else _timestamp(call)
    return f"strftime({value}, {text(patterns.for_writing(call, 1))})"


def _to_char(call: DialectCall) -> str:
    if not patterns.is_chrono(call, 1):
        raise call.error("The pattern of to_char has no % field.", "Write '%Y-%m-%d %H:%M'.", 1)
    return _formatted(call)


def _parsed(call: DialectCall) -> str:
    """Text that fits no pattern is an error in Arroyo, and NULL in Flink."""
    arguments = range(1, len(call.types))
    if not arguments:
        return _timestamp(call)
    if not patterns.is_chrono(call, 1) and len(arguments) > 1:
        raise call.error(f"{call.node.name} takes only one pattern of this kind.", argument=2)
    return _read(call, arguments, or_null=not patterns.is_chrono(call, 1))


def _read(call: DialectCall, arguments: range, *, or_null: bool) -> str:
    formats = [text(each) for number in arguments for each in patterns.for_reading(call, number)]
    function = "try_strptime" if or_null else "strptime"
    parsed = f"{function}({{0}}, [{', '.join(formats)}])"
    if any("%n" in each for each in formats):  # A cast would round the nanoseconds.
        return f"make_timestamp(epoch_ns(CAST({parsed} AS TIMESTAMP_NS)) // 1000)"
    return f"CAST({parsed} AS TIMESTAMP)"


def _to_timestamp(call: DialectCall) -> str:
    is_number = call.node.expressions[0].name.strip("-").replace(".", "", 1).isdigit()
    if len(call.types) == 1 and (is_number or call.types[0] == pa.null()):
        return ""
    return _parsed(call)


def _seconds(timestamp: str) -> str:
    return f"epoch_us(date_trunc('second', {timestamp})) // 1000000"


def _from_epoch(call: DialectCall) -> str:
    per_unit = {"0": 1_000_000, "3": 1000, "6": 1}
    microseconds = call.choice(1, "precision", per_unit) if call.types[1:] else 1000
    if call.types[0] and pa.types.is_integer(call.types[0]):
        return f"CAST(make_timestamp({_WHOLE} * {microseconds}) AS TIMESTAMPTZ)"
    whole = f"CAST(trunc({{0}} * {microseconds}) AS BIGINT)"
    kept = "microsecond" if microseconds == 1 else "millisecond"
    return f"CAST(date_trunc('{kept}', make_timestamp({whole})) AS TIMESTAMPTZ)"


def _like_argument(call: DialectCall, argument: int, unit: str, timestamp: str) -> str:
    """A DATE stays one, unless the unit is shorter than a day."""
    stays_date = call.types[argument] == pa.date32() and unit in (*_DAYS_OR_MORE, "week")
    return f"CAST({timestamp} AS DATE)" if stays_date else timestamp


def _added(call: DialectCall) -> str:
    step = call.choice(0, "unit", _STEPS)
    value = _timestamp(call, 2) if call.types[2] == pa.string() else "{2}"
    moved = f"{value} + INTERVAL '{step}' * CAST({{1}} AS BIGINT)"
    return _like_argument(call, 2, call.literal(0, "unit").lower(), moved)


def _difference(call: DialectCall) -> str:
    call.choice(0, "unit", _STEPS)
    return f"date_sub({{0}}, {_timestamp(call, 1)}, {_timestamp(call, 2)})"


def _rounded(call: DialectCall) -> str:
    step, unit = call.choice(1, "unit", _ROUNDING_STEPS), call.literal(1, "unit").lower()
    is_time = call.types[0] == pa.time64("us")
    value = "DATE '1970-01-01' + {0}" if is_time else "{0}"
    if call.node.name == "floor":
        rounded = f"date_trunc({{1}}, {value})"
    else:
        rounded = f"date_trunc({{1}}, {value} - INTERVAL '1 microsecond') + INTERVAL '{step}'"
    return f"CAST({rounded} AS TIME)" if is_time else _like_argument(call, 0, unit, rounded)


def _binned(call: DialectCall) -> str:
    width, time = "CAST({0} AS INTERVAL)", _timestamp(call, 1)
    start = f"time_bucket({width}, {time}, TIMESTAMP '1970-01-01')"
    if call.types[2:]:  # For a width in months, DuckDB would ignore the origin's day and time.
        month = f"date_trunc('month', {_timestamp(call, 2)})"
        shift = f"({_timestamp(call, 2)} - {month})"
        start = f"time_bucket({width}, {time} - {shift}, {month}) + {shift}"
    return f"CAST({start} AS TIMESTAMPTZ)" if call.types[1] == types.TIMESTAMPTZ else start


FORMS: Forms = {
    "date_format(timestamp, text)": _formatted,
    "date_format(text, text)": _formatted,
    "date_format(time, text)": _formatted,
    "to_char(timestamp, text)": _to_char,
    "to_char(time, text)": _to_char,
    "to_timestamp(text...)": _to_timestamp,
    "to_timestamp(timestamp)": _to_timestamp,
    "to_timestamp_seconds|from_unixtime(integer)": _FROM_SECONDS,
    "from_unixtime(number)": "make_timestamp(CAST(trunc({0}) AS BIGINT) * 1000000)",
    "from_unixtime(integer, text)": lambda call: (
        f"strftime({_FROM_SECONDS}, {text(patterns.for_writing(call, 1))})"
    ),
    "to_timestamp_millis(integer)": f"epoch_ms({_WHOLE})",
    "to_timestamp_micros(integer)": f"make_timestamp({_WHOLE})",
    "to_timestamp_nanos(integer)": (
        f"make_timestamp({_WHOLE} // 1000 - CAST({_WHOLE} % 1000 < 0 AS INT))"
    ),
    "to_timestamp_seconds(text...)": lambda call: f"date_trunc('second', {_parsed(call)})",
    "to_timestamp_seconds(timestamp)": f"date_trunc('second', {_TIMESTAMP})",
    "to_timestamp_millis(text...)": lambda call: f"date_trunc('millisecond', {_parsed(call)})",
    "to_timestamp_millis(timestamp)": f"date_trunc('millisecond', {_TIMESTAMP})",
    "to_timestamp_micros|to_timestamp_nanos(text...)": _parsed,
    "to_timestamp_micros|to_timestamp_nanos|to_local_time(timestamp)": _timestamp,
    "to_timestamp_ltz(number)": _from_epoch,
    "to_timestamp_ltz(number, integer)": _from_epoch,
    "to_timestamp_ltz(text, text, text)": lambda call: (
        f"timezone({{2}}, {_read(call, range(1, 2), or_null=True)})"
        if "%z" not in patterns.for_reading(call, 1)[0]
        else f"CAST({_read(call, range(1, 2), or_null=True)} AS TIMESTAMPTZ)"
    ),
    "to_timestamp_ltz(text...)": lambda call: f"CAST({_parsed(call)} AS TIMESTAMPTZ)",
    "to_date(text)": "CAST({0} AS DATE)",
    "to_date(text, text...)": lambda call: f"CAST({_parsed(call)} AS DATE)",
    "to_date(timestamp)": "CAST({0} AS DATE)",
    "to_date(integer)": "DATE '1970-01-01' + CAST({0} AS INT)",
    "to_unixtime|unix_timestamp(timestamp)": lambda call: _seconds(_timestamp(call)),
    "to_unixtime|unix_timestamp(text)": _seconds(_TIMESTAMP),
    "to_unixtime|unix_timestamp(text, text...)": lambda call: _seconds(
        _read(call, range(1, len(call.types)), or_null=False)
    ),
    "to_unixtime(number)": "CAST(trunc({0}) AS BIGINT)",
    "current_row_timestamp()": "now()",
    "convert_tz(scalar, text, text)": (
        "strftime(timezone({2}, timezone({1}, CAST({0} AS TIMESTAMP))), '%Y-%m-%d %H:%M:%S')"
    ),
    "timestampadd(text, integer, scalar)": _added,
    "timestampdiff(text, scalar, scalar)": _difference,
    "floor|ceil|ceiling(scalar, text)": _rounded,
    "date_bin(scalar, scalar)": _binned,
    "date_bin(scalar, scalar, scalar)": _binned,
}
