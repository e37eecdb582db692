"""Parses dates and times. A value that does not fit becomes NULL, which the caller reports."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats.arrays import (
    as_mask,
    concat_text,
    evaluate,
    matches,
    only,
    strict_cast,
)
from tailrace.connectors.formats.errors import RowErrors, error_where, first_error
from tailrace.connectors.formats.values.numbers import NUMBER, read_decimals, read_plain_numbers
from tailrace.connectors.formats.values.parse_options import MICROSECONDS_PER_UNIT, ParseOptions
from tailrace.dataflow.kernels import duck
from tailrace.dataflow.times import EARLIEST, LATEST

_NAIVE = pa.timestamp("us")
_UTC = pa.timestamp("us", "UTC")
_DAY_US = 86_400_000_000

_YEAR_LAST = r"^(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)[-/.](?P<year>\d{4})$"
_CLOCK = (
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?"
    r"(?:[ \x{202f}]?(?P<half>[AaPp])[Mm])?"
)
_ZONE = r" ?(?:[Zz]|UTC|GMT)? ?(?:(?P<sign>[+-])(?P<hours>\d\d)(?::?(?P<minutes>\d\d))?)?"
_DATE = (
    r"(?:[A-Za-z]{3,9}, )?(?P<date>\d{1,4}[-/.]\d\d?[-/.]\d{1,4}"
    r"|\d\d?[ /-][A-Za-z]{3,9}[ /-]\d{4}|[A-Za-z]{3,9} \d\d?,? \d{4})"
)
_DATE_AND_TIME = rf"^{_DATE}(?:(?:[Tt]|,? +){_CLOCK}{_ZONE})?$"
# With the day first, the century would stand where the month does.
_COMPACT_DATE = r"^((?:19|20)\d\d)(\d\d)(\d\d)$"
_NAMED_MONTHS = "['%d %b %Y', '%d %B %Y', '%b %d %Y', '%B %d %Y']"


def read_plain_times(text: pa.Array, target: pa.DataType, parsing: ParseOptions) -> pa.Array | None:
    """Parse times by Arrow's fast cast. Returns None if some value needs `read_times`."""
    if pa.types.is_time(target):
        return None
    if pa.types.is_date(target):
        return None if parsing.date_format else strict_cast(text, target)
    if unit := MICROSECONDS_PER_UNIT.get(parsing.timestamp_format or ""):
        counts = read_plain_numbers(text, pa.int64(), parsing)
        return None if counts is None else from_unix(counts, unit).view(target)
    if parsing.timestamp_format:
        return None
    times = strict_cast(text, _NAIVE)
    times = strict_cast(text, _UTC) if times is None else times
    return None if times is None else times.view(target)


def read_times(text: pa.Array, target: pa.DataType, parsing: ParseOptions) -> pa.Array:
    """Parse dates or times in any accepted form, with NULL for each that does not fit."""
    if not parsing.counted_times or pa.types.is_timestamp(target):
        return _read_written_times(text, target, parsing)
    unit_us = MICROSECONDS_PER_UNIT.get(parsing.timestamp_format or "")
    is_counted = bool(unit_us) if pa.types.is_time(target) else not parsing.date_format
    is_count = matches(text, r"^-?\d{1,18}$") & is_counted
    counts = only(text, is_count).cast(pa.int64())
    if pa.types.is_date(target):
        counted = from_unix(counts, _DAY_US).view(_NAIVE).cast(target)
    else:
        counts = from_unix(counts, unit_us or 1)
        plain = np.asarray(counts.fill_null(0))
        counted = only(counts, (plain >= 0) & (plain < _DAY_US)).view(target)
    if counted.null_count == text.null_count:
        return counted
    return pc.coalesce(counted, _read_written_times(only(text, ~is_count), target, parsing))


def _read_written_times(text: pa.Array, target: pa.DataType, parsing: ParseOptions) -> pa.Array:
    if pa.types.is_time(target):
        parts = pc.extract_regex(only(text, matches(text, "[:Mm]")), f"^{_CLOCK}$")
        return _time_of_day(parts).view(target)
    if pa.types.is_date(target):
        if not parsing.date_format:
            text = pc.replace_substring_regex(text, _COMPACT_DATE, r"\1-\2-\3")
        times = _read_instants(text, parsing.date_format, parsing.day_first)
        # Spreadsheets add midnight to a date. Any other time would be lost.
        midnight = np.asarray(times.fill_null(0)) % _DAY_US == 0
        return only(times, midnight).view(_NAIVE).cast(target)
    unit = MICROSECONDS_PER_UNIT.get(parsing.timestamp_format or "")
    times = _read_instants(text, None if unit else parsing.timestamp_format, parsing.day_first)
    if unit:
        counts = read_decimals(text, pa.decimal128(28, 9))
        exact = pc.floor(pc.multiply(counts, pa.scalar(unit, pa.decimal128(7, 0))))
        fits = as_mask(pc.less(pc.abs(exact), pa.scalar(10**18, pa.decimal128(19, 0))))
        times = pc.coalesce(from_unix(only(exact, fits).cast(pa.int64()), 1), times)
    return times.view(target)


def from_unix(counts: pa.Array, unit_us: int) -> pa.Array:
    """Microseconds, or NULL outside the years 1 to 9999, which shows that the unit is wrong."""
    plain = np.asarray(counts.fill_null(0))
    fits = (plain >= EARLIEST // unit_us) & (plain <= LATEST // unit_us)
    return pc.multiply(only(counts, fits), unit_us)


def time_advice(text: pa.Array, target: pa.DataType, parsing: ParseOptions) -> RowErrors:
    """Advice on the format options, for each bad date or time that one of them could fix."""
    if pa.types.is_time(target):
        advice = "a number is in the unit of the option timestamp_format, such as 'unix_micros'"
        return error_where(matches(text, r"^\d+$") & parsing.counted_times, advice)
    is_date = pa.types.is_date(target)
    option = "date_format" if is_date else "timestamp_format"
    everywhere = np.ones(len(text), bool)
    if written := parsing.date_format if is_date else parsing.timestamp_format:
        return error_where(everywhere, f"the option {option} is '{written}'")
    clock = "" if is_date else " %H:%M:%S"
    order = (
        f"the order of day and month is not certain: set {option} to a pattern such as "
        f"'%d/%m/%Y{clock}' or '%m/%d/%Y{clock}'"
    )
    century = (
        f"the year has two digits: set {option} to a pattern such as "
        f"'%d/%m/%y{clock}' or '%m/%d/%y{clock}'"
    )
    unit = f"a number needs {option} = 'unix_seconds', 'unix_millis' or 'unix_micros'"
    other = f"for another spelling, set {option} to a strptime pattern"
    return first_error(
        [
            error_where(matches(text, r"^\d\d?[-/.]\d\d?[-/.]\d{4}"), order),
            error_where(matches(text, r"^\d\d?[-/.]\d\d?[-/.]\d\d"), century),
            None if is_date else error_where(matches(text, NUMBER), unit),
            error_where(matches(text, r"^\d{4}-\d\d-\d\d") ^ matches(text, r"\d"), other),
        ]
    )


def evident_day_first(text: pa.Array) -> bool | None:
    """Whether these dates prove that the day comes first, if they agree."""
    parts = pc.extract_regex(text, _YEAR_LAST.removesuffix("$"))
    if parts.null_count == len(parts):
        return None
    days_first, days_second = (
        bool(as_mask(pc.greater(_number(parts, name), 12)).any()) for name in ("first", "second")
    )
    return None if days_first == days_second else days_first


def _read_instants(text: pa.Array, pattern: str | None, day_first: bool | None) -> pa.Array:
    """Microseconds since 1970, UTC.

    DuckDB's own cast is too lenient: it reads 03/04/24 as the year 3, and 'epoch' as a time.
    """
    if pattern:
        parsed = f"epoch_us(try_strptime(value, {duck.quote_text(pattern)}))"
        digits = r"\d{4}" if "%Y" in pattern else r"\d"  # %Y would take 24 for the year 24.
        return evaluate(parsed, only(text, matches(text, digits)))
    parts = pc.extract_regex(text, _DATE_AND_TIME)
    dates = pc.dictionary_encode(pc.struct_field(parts, "date"))
    midnights = _read_dates(dates.dictionary, day_first).take(dates.indices)
    hours, minutes = _number(parts, "hours"), _number(parts, "minutes")
    offsets = pc.multiply(pc.add(pc.multiply(hours, 60), minutes), 60_000_000)
    offsets = only(offsets, as_mask(pc.and_(pc.less(hours, 24), pc.less(minutes, 60))))
    offsets = pc.if_else(pc.equal(parts.field("sign"), "-"), pc.negate(offsets), offsets)
    return pc.subtract(pc.add(midnights, _time_of_day(parts)), offsets)


def _read_dates(text: pa.Array, day_first: bool | None) -> pa.Array:
    parts = pc.extract_regex(text, _YEAR_LAST)
    first, second, year = (pc.struct_field(parts, name) for name in ("first", "second", "year"))
    day_month = concat_text(year, "-", second, "-", first)
    month_day = concat_text(year, "-", first, "-", second)
    if day_first is None:
        one, two = (np.asarray(_number(parts, name).fill_null(0)) for name in ("first", "second"))
        # No country writes the month first with dots.
        dotted = as_mask(pc.equal(parts.field("mark"), "."))
        year_last = pc.coalesce(
            only(day_month, (one > 12) | (one == two) | dotted), only(month_day, two > 12)
        )
    else:
        year_last = day_month if day_first else month_day
    dashed = pc.replace_substring_regex(text, "[/.]", "-")
    year_first = only(dashed, matches(dashed, r"^\d{4}-\d\d?-\d\d?$"))
    named = pc.replace_substring_regex(only(text, matches(text, "[A-Za-z]")), "[-/]|, ", " ")
    parsed = f"coalesce(TRY_CAST(value AS DATE), try_strptime(value, {_NAMED_MONTHS}))"
    return evaluate(f"epoch_us({parsed})", pc.coalesce(year_first, year_last, named))


def _time_of_day(parts: pa.Array) -> pa.Array:
    hour, minute, second = (
        np.asarray(_number(parts, name).fill_null(0)) for name in ("hour", "minute", "second")
    )
    twelve_hour = matches(parts.field("half"), ".")
    valid = np.where(twelve_hour, (hour >= 1) & (hour <= 12), hour < 24)
    valid &= (minute < 60) & (second < 60) & as_mask(parts.is_valid())
    hour = np.where(twelve_hour, hour % 12 + 12 * matches(parts.field("half"), "[Pp]"), hour)
    fraction = pc.utf8_slice_codeunits(pc.ascii_rpad(parts.field("fraction"), 6, "0"), 0, 6)
    microseconds = np.asarray(fraction.cast(pa.int64()).fill_null(0))
    return pa.array(((hour * 60 + minute) * 60 + second) * 1_000_000 + microseconds, mask=~valid)


def _number(parts: pa.Array, name: str) -> pa.Array:
    """A group of digits, which is 0 where it was left out."""
    return pc.ascii_lpad(pc.struct_field(parts, name), 1, "0").cast(pa.int64())
