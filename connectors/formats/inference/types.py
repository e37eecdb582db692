"""Chooses a type for sampled text: the first as which the decoder reads the whole sample."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats.arrays import Mask, matches
from tailrace.connectors.formats.errors import FormatError
from tailrace.connectors.formats.inference.widening import MIXED
from tailrace.connectors.formats.sampling import INFERRED
from tailrace.connectors.formats.values.parse_options import MICROSECONDS_PER_UNIT, ParseOptions
from tailrace.connectors.formats.values.scalars import read_scalars

NUMBERS = (pa.int64(), pa.decimal128(38, 0), pa.float64())
_TIMES = (pa.date32(), pa.timestamp("us"), pa.time64("us"))
MAX_COLUMNS = 2000
_VALUES_JUDGED = 1000
_CODE = r"^[+-]?0\d+$|^\+\d+$"
_IP_ADDRESS = r"^\d{1,3}(?:\.\d{1,3}){3}$"


def inferred_schema(names: Sequence[str], types: Sequence[pa.DataType]) -> pa.Schema:
    if len(names) > MAX_COLUMNS:
        raise FormatError(f"it has more than {MAX_COLUMNS} columns; declare the ones to read")
    pairs = zip(names, types, strict=True)
    return pa.schema([pa.field(name, kind, metadata={INFERRED: b""}) for name, kind in pairs])


def text_type(text: pa.Array, parsing: ParseOptions) -> pa.DataType:
    """The type of values that carry none, as in CSV."""
    if not len(text):
        return pa.null()
    # Codes, telephone numbers and IP addresses are not quantities.
    if matches(text, _CODE).any() or matches(text, _IP_ADDRESS).all():
        return pa.string()
    if matches(text, "(?i)^(?:true|false)$").all():
        return pa.bool_()
    if matches(text, r"^[+-]?\d{39,}$").any():
        return pa.string()
    if matches(text, r"^[+-]?\d+$").all():
        return first_fit(text, NUMBERS, parsing)
    # A value in doubt, like 1,234, still makes a number: reading it then names the option to set.
    for separator in parsing.decimal_separator or ".,":
        certain = replace(parsing, decimal_separator=separator)
        if fits(text, pa.float64(), certain) and not matches(text, r"\d[ ']\d+$").all():
            grouped = not matches(text, rf"[{separator}a-zA-Z]").any()
            doubtful = matches(text, r"^[+-]?\d+(?:[.,]\d{3})?$").all()
            return pa.int64() if grouped and not doubtful else fraction_type(text, certain)
    return time_type(text, parsing)


def marking_mixed(kind: pa.DataType, text: pa.Array) -> pa.DataType:
    """MIXED for TEXT of which half is numbers or times, which would not sort as such."""
    if kind != pa.string() or matches(text, _CODE).any() or matches(text, _IP_ADDRESS).all():
        return kind
    some = text[:_VALUES_JUDGED]
    is_typed = matches(some, r"^[-+\p{Sc}]*\s?\d[\d.,]*(?:[eE][-+]?\d+)?\s?[%\p{Sc}]?$")
    is_typed = is_typed | unsortable_times(some)
    return MIXED if 2 * is_typed.sum() >= len(some) else kind


def unsortable_times(text: pa.Array) -> Mask:
    """Which look like dates whose year does not come first."""
    return matches(text, r"^\d\d?[-/. ](?:\d\d?|[A-Za-z]{3})[-/. ](?:\d\d|\d{4})(?:$|[ T])")


def time_type(text: pa.Array, parsing: ParseOptions) -> pa.DataType:
    if parsing.timestamp_format in MICROSECONDS_PER_UNIT:  # Nothing says which numbers are times.
        parsing = replace(parsing, timestamp_format=None)
    candidates = _TIMES[1:] if matches(text, r"\d:\d\d").any() else _TIMES
    for day_first in (True, False):
        found = first_fit(text, candidates, replace(parsing, day_first=day_first))
        if found != pa.string():
            return found
    return pa.string()


def fraction_type(text: pa.Array, parsing: ParseOptions) -> pa.DataType:
    """DOUBLE, unless that would round a whole number among them."""
    wholes = text.filter(matches(text, r"^[+-]?\d{16,38}$")).cast(NUMBERS[1])
    if not pc.any(pc.greater(pc.abs(wholes), pa.scalar(2**53, NUMBERS[1]))).as_py():
        return pa.float64()
    is_too_fine = matches(text, r"[.,]\d{19}|[eE]-").any()
    return pa.string() if is_too_fine else first_fit(text, [pa.decimal128(38, 18)], parsing)


def first_fit(text: pa.Array, types: Sequence[pa.DataType], parsing: ParseOptions) -> pa.DataType:
    return next((kind for kind in types if fits(text, kind, parsing)), pa.string())


def fits(text: pa.Array, kind: pa.DataType, parsing: ParseOptions) -> bool:
    parts = (text.slice(0, 4), text)  # Most wrong types fail at once.
    return all(read_scalars(part, kind, "", parsing).errors is None for part in parts)
