"""Reads Debezium's self-describing times: ISO 8601, and objects with a member for each part.

Each function takes text, and gives NULL for a value that is not of its kind.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Indices
from tailrace.connectors.formats.arrays import Mask, as_mask, evaluate, matches, only
from tailrace.connectors.formats.debezium.events import whole_numbers
from tailrace.connectors.formats.values.logical_times import DAY_US, INFINITY_US, as_kind
from tailrace.connectors.formats.values.nested import starts_with, texts_at

INTERVAL = pa.month_day_nano_interval()

_CLOCK = r"(?P<hour>\d\d):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.(?P<fraction>\d{1,9}))?)?"
_ZONE = r"(?:Z|(?P<sign>[+-])(?P<zone_hours>\d\d):(?P<zone_minutes>\d\d))$"
_INSTANT = rf"^\+?(?P<year>-?\d{{4,9}})-(?P<month>\d\d)-(?P<day>\d\d)(?:T{_CLOCK})?{_ZONE}"
_PERIOD = (
    r"^P(?:(?P<years>-?\d{1,9})Y)?(?:(?P<months>-?\d{1,9})M)?(?:(?P<days>-?\d{1,9})D)?"
    r"(?:T(?:(?P<hours>-?\d{1,9})H)?(?:(?P<minutes>-?\d{1,9})M)?"
    r"(?:(?P<seconds>-?\d{1,9})(?:\.(?P<fraction>\d{1,9}))?S)?)?$"
)
_TIME_PARTS = ("hour", "minute", "second", "nanos", "offsetSeconds")
_PERIOD_PARTS = ("years", "months", "days", "hours", "minutes", "seconds", "nanos")
# The last of each are what Debezium's numbers for infinity look like as dates.
_INFINITY = r'^(?:infinity$|\+5877611-06-2|\+292278994-08-1)|"POSITIVE_INFINITY"'
_MINUS_INFINITY = r'^(?:-infinity$|-5877611-06-2|-292275055-05-1)|"NEGATIVE_INFINITY"'
_MOST_YEARS = 290_000
# Arrow counts nanoseconds, which reach 292 years.
_MOST_INTERVAL_US = 9 * 10**15


def instants(text: pa.Array, kind: pa.DataType) -> pa.Array:
    """Read points in time as timestamps in UTC, or as dates."""
    parts, is_valid = _parts(text, _INSTANT, ("year", "month", "day", *_TIME_PARTS))
    year, month, day = parts["year"], parts["month"], parts["day"]
    is_valid &= (np.abs(year) < _MOST_YEARS) & (month >= 1) & (month <= 12) & (day >= 1)
    months = (((year - 1970) * 12 + month - 1) * is_valid).astype("datetime64[M]")
    firsts, ends = ((months + n).astype("datetime64[D]").view(np.int64) for n in (0, 1))
    micros, is_time = _micros_of_day(parts)
    is_valid &= is_time & (day <= ends - firsts)
    if kind == pa.date32():
        is_valid &= micros == 0
    signs = matches(text, _INFINITY).astype(np.int64) - matches(text, _MINUS_INFINITY)
    micros = np.where(signs, signs * INFINITY_US, (firsts + day - 1) * DAY_US + micros)
    return as_kind(pa.array(micros, mask=~is_valid & (signs == 0)), kind)


def times_of_day(text: pa.Array) -> pa.Array:
    """Read times of day, in UTC if they have a zone. MySQL's are durations of up to a day."""
    parts, is_valid = _parts(text, f"^{_CLOCK}{_ZONE}", _TIME_PARTS)
    micros, is_time = _micros_of_day(parts)
    is_end = (micros == DAY_US) & (parts["offsetSeconds"] == 0)
    clocks = pa.array(np.where(is_end, DAY_US, micros % DAY_US), mask=~(is_valid & is_time))
    months, days, spans, is_span = _periods(text)
    is_span &= (months == 0) & (days == 0) & (spans >= 0) & (spans <= DAY_US)
    return pc.coalesce(clocks, pa.array(spans, mask=~is_span)).view(pa.time64("us"))


def intervals(text: pa.Array) -> pa.Array:
    """Read intervals. A time of day counts as the time since midnight."""
    months, days, micros, is_valid = _periods(text)
    parts = pa.StructArray.from_arrays([months, days, micros], ["months", "days", "micros"])
    sql = "to_months(value.months::INT) + to_days(value.days::INT) + to_microseconds(value.micros)"
    clocks = durations(times_of_day(only(text, ~is_valid)).view(pa.int64()))
    return pc.coalesce(evaluate(sql, only(parts, is_valid)), clocks)


def durations(micros: pa.Array) -> pa.Array:
    """Convert microseconds to intervals, with NULL for each that is too long."""
    fits = np.abs(np.asarray(micros.fill_null(0)).astype(np.float64)) < _MOST_INTERVAL_US
    return evaluate("to_microseconds(value)", only(micros, fits))


def _periods(text: pa.Array) -> tuple[Indices, Indices, Indices, Mask]:
    """Months, days and microseconds, and which values have them."""
    parts, is_valid = _parts(only(text, matches(text, r"^(?:P.|\{)")), _PERIOD, _PERIOD_PARTS)
    is_valid &= np.logical_and.reduce([np.abs(each) < 10**9 for each in parts.values()])
    months = parts["years"] * 12 + parts["months"]
    seconds = (parts["hours"] * 60 + parts["minutes"]) * 60 + parts["seconds"]
    micros = seconds * 10**6 + np.sign(parts["nanos"]) * (np.abs(parts["nanos"]) // 1000)
    is_valid &= (np.abs(months) < 2**31) & (np.abs(micros) < _MOST_INTERVAL_US)
    return months, parts["days"], micros, is_valid


def _micros_of_day(parts: dict[str, Indices]) -> tuple[Indices, Mask]:
    hour, minute, second, nanos, offset = (parts[name] for name in _TIME_PARTS)
    micros = ((hour * 60 + minute) * 60 + second) * 10**6 + nanos // 1000
    is_valid = (np.minimum.reduce([hour, minute, second, nanos]) >= 0) & (micros <= DAY_US)
    is_valid &= (hour <= 24) & (minute < 60) & (second < 60) & (np.abs(offset) < 86_400)
    return micros - offset * 10**6, is_valid


def _parts(text: pa.Array, pattern: str, names: tuple[str, ...]) -> tuple[dict[str, Indices], Mask]:
    """The named numbers, or 0, from the pattern's groups or an object that has the first."""
    found = pc.extract_regex(text, pattern)
    groups = dict(zip(found.type.names, found.flatten(), strict=True))
    parts = {name: _number(groups[name]) for name in names if name in groups}
    parts["nanos"] = _number(pc.ascii_rpad(groups["fraction"], 9, "0"))
    if "seconds" in groups:
        parts["nanos"] = parts["nanos"] * (1 - 2 * matches(groups["seconds"], "^-"))
    else:
        minutes = _number(groups["zone_hours"]) * 60 + _number(groups["zone_minutes"])
        parts["offsetSeconds"] = minutes * np.where(matches(groups["sign"], "-"), -60, 60)
    is_valid = as_mask(found.is_valid())
    if (is_object := starts_with(text, "{")).any():
        members, _ = texts_at(only(text, is_object), [f"$.{name}" for name in names])
        parts = {n: parts[n] + whole_numbers(each) for n, each in zip(names, members, strict=True)}
        is_valid = is_valid | as_mask(members[0].is_valid())
    return parts, is_valid


def _number(digits: pa.Array) -> Indices:
    return whole_numbers(pc.ascii_lpad(digits, 1, "0"))
