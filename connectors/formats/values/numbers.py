"""Parses numbers. A value that does not fit becomes NULL, which the caller reports."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats.arrays import (
    Mask,
    as_mask,
    bytes_of,
    evaluate,
    matches,
    only,
    strict_cast,
)
from tailrace.connectors.formats.errors import RowErrors, error_where, type_name
from tailrace.connectors.formats.sampling import INFERRED, has_mark
from tailrace.connectors.formats.values.parse_options import ParseOptions

NUMBER = r"^[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,4})?$"
_NOT_FINITE = r"(?i)^[+-]?(?:nan|inf|infinity)$"
_EITHER_WAY = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_SPACES = " '\u00a0\u202f\u2019"
_WITH_SEPARATOR = {
    separator: rf"^[+-]?(?:[1-9]\d{{0,2}}(?:[{grouping}{_SPACES}]\d{{3}})+|\d*)"
    rf"(?:[{separator}]\d*)?(?:[eE][+-]?\d+)?$"
    for separator, grouping in (".,", ",.")
}


def is_number(target: pa.DataType) -> bool:
    """Whether the type is an integer, a float or a decimal."""
    types = pa.types
    return bool(types.is_integer(target) or types.is_floating(target) or types.is_decimal(target))


def read_plain_numbers(
    text: pa.Array, target: pa.DataType, parsing: ParseOptions
) -> pa.Array | None:
    """Parse numbers by Arrow's fast cast. Returns None if some value needs `read_numbers`."""
    if pa.types.is_integer(target):
        # Arrow would read hexadecimal, and let it wrap.
        return strict_cast(text, target) if has_no_letters(text) else None
    if parsing.decimal_separator == ",":
        return None
    if pa.types.is_floating(target):
        values = strict_cast(text, target)
        return None if values is None or pc.all(pc.is_finite(values)).as_py() is False else values
    # Arrow's decimals can wrap when they are rescaled past 38 digits.
    longest = pc.max(pc.binary_length(text)).as_py() or 0
    fits = target.scale and longest + target.scale <= 38 and has_no_letters(text)
    return strict_cast(text, target) if fits else None


def read_numbers(text: pa.Array, target: pa.DataType, parsing: ParseOptions) -> pa.Array:
    """Parse numbers in any accepted form, with NULL for each that does not fit."""
    if parsing.local_numbers:
        text = _in_plain_parsing(text, target, parsing.decimal_separator)
    if pa.types.is_floating(target):
        finite = matches(text, NUMBER)
        values = only(text, finite | matches(text, _NOT_FINITE)).cast(target)
        return only(values, ~finite | as_mask(pc.is_finite(values)))
    if pa.types.is_decimal(target) and target.scale:
        return read_decimals(text, target)
    return _read_whole_numbers(text, target)


def read_decimals(text: pa.Array, target: pa.DataType) -> pa.Array:
    """Parse decimals. Digits past the scale are rounded, as CAST rounds them."""
    numbers = only(text, matches(text, NUMBER))
    values = evaluate(f"TRY_CAST(value AS {type_name(target)})", numbers).cast(target)
    # DuckDB lets rounding carry into one digit more than the precision.
    largest = pa.scalar(Decimal((0, (9,) * target.precision, -target.scale)), target)
    return only(values, as_mask(pc.less_equal(pc.abs(values), largest)))


def number_advice(text: pa.Array, parsing: ParseOptions) -> RowErrors:
    """Advice on csv.decimal_separator, for each bad value that the option could fix."""
    if not parsing.local_numbers:
        return None
    if parsing.decimal_separator is None:
        advice = "it could be thousands or a fraction: set 'csv.decimal_separator' to '.' or ','"
        return error_where(matches(text, _EITHER_WAY), advice)
    other = "," if parsing.decimal_separator == "." else "."
    advice = f"the option 'csv.decimal_separator' is taken to be '{parsing.decimal_separator}'"
    return error_where(matches(text, rf"\d[{other}]\d"), advice)


def evident_separator(text: pa.Array) -> str | None:
    """The decimal separator that these numbers prove, if they agree on one."""
    point, comma = (matches(text, _WITH_SEPARATOR[separator]) for separator in ".,")
    points, commas = (point & ~comma).any(), (comma & ~point).any()
    return None if points == commas else "." if points else ","


def has_no_letters(text: pa.Array) -> bool:
    """Whether the values have only digits and the punctuation that comes before them in ASCII."""
    # A NULL may still have the bytes of the word that it replaced.
    return bool(bytes_of(text.drop_null()).max(initial=0) <= ord("9"))


def _in_plain_parsing(text: pa.Array, target: pa.DataType, separator: str | None) -> pa.Array:
    text = pc.replace_substring(text, "\u2212", "-")
    point, comma = (matches(text, _WITH_SEPARATOR[each]) for each in ".,")
    if separator is None:
        # 1.234 is how every program writes a fraction, so only a whole number is in doubt.
        doubtful = matches(text, _EITHER_WAY)
        if not pa.types.is_integer(target):
            doubtful &= as_mask(pc.match_substring(text, ","))
        point, comma = point & ~doubtful, comma & ~point
    else:
        point, comma = point & (separator == "."), comma & (separator == ",")
    plain = pc.if_else(point, pc.replace_substring_regex(text, f"[,{_SPACES}]", ""), text)
    if comma.any():
        ungrouped = pc.replace_substring_regex(text, f"[.{_SPACES}]", "")
        plain = pc.if_else(comma, pc.replace_substring(ungrouped, ",", "."), plain)
    return only(plain, point | comma | matches(text, _NOT_FINITE))


def _read_whole_numbers(text: pa.Array, target: pa.DataType) -> pa.Array:
    # 12.0 is whole. With more than 15 digits, it has probably been rounded by a float.
    digits = only(text, matches(text, r"^[+-]?(?:0*\d{1,38}|\d{1,15}\.0*)$"))
    wide = pa.decimal128(38, 0)
    values = pc.replace_substring_regex(digits, r"\.0*$", "").cast(wide)
    if pa.types.is_decimal(target):
        low, high = 1 - 10**target.precision, 10**target.precision - 1
    else:
        limits = np.iinfo(str(target))
        low, high = limits.min, limits.max
    above = pc.greater_equal(values, pa.scalar(low, wide))
    below = pc.less_equal(values, pa.scalar(high, wide))
    return only(values, as_mask(pc.and_(above, below))).cast(target)


def exceeds_inferred_scale(text: pa.Array, field: pa.Field) -> Mask:
    """A mask of the numbers that an inferred DECIMAL would round, as only a declared one may."""
    if not (pa.types.is_decimal(field.type) and has_mark(field, INFERRED)):
        return np.zeros(len(text), np.bool_)
    return matches(text, rf"\.\d{{{field.type.scale}}}0*[1-9]")
