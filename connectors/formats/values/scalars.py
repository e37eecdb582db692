"""Parses text as scalar values, by the same rules in every format.

Each type has a fast way, one strict Arrow cast, and a careful way that judges each value. A value
reads the same either way, so its neighbours never matter.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import UsageError
from tailrace.connectors.formats.arrays import as_mask, evaluate, only, strict_cast
from tailrace.connectors.formats.errors import Column, RowErrors, error_where, type_name, unreadable
from tailrace.connectors.formats.values import numbers, times
from tailrace.connectors.formats.values.parse_options import ParseOptions

_TRUE = ("true", "t", "yes", "y", "1")
_FALSE = ("false", "f", "no", "n", "0")


def is_time(target: pa.DataType) -> bool:
    """Whether the type is a timestamp, a date or a time of day."""
    types = pa.types
    return bool(types.is_timestamp(target) or types.is_date(target) or types.is_time(target))


def read_scalars(text: pa.Array, target: pa.DataType, name: str, parsing: ParseOptions) -> Column:
    """Parse text as a scalar type, with an error for each value that does not fit."""
    if pa.types.is_string(target):
        return Column(text)
    if text.null_count == len(text):
        return Column(pa.nulls(len(text), target))
    values = read_plainly(text, target, parsing)
    if values is None:
        values = read_carefully(text, target, name, parsing)
    if values.null_count == text.null_count:
        return Column(values)
    bad = as_mask(values.is_null()) & as_mask(text.is_valid())
    advice = _advice(pc.utf8_trim_whitespace(only(text, bad)), target, parsing)
    return Column(values, unreadable(text, bad, name, target, advice))


def read_plainly(text: pa.Array, target: pa.DataType, parsing: ParseOptions) -> pa.Array | None:
    """Parse numbers, booleans or times by the fast path.

    Returns None if some value needs `read_carefully`.
    """
    if numbers.is_number(target):
        return numbers.read_plain_numbers(text, target, parsing)
    if pa.types.is_boolean(target):
        return strict_cast(text, target)
    return times.read_plain_times(text, target, parsing) if is_time(target) else None


def read_carefully(
    text: pa.Array, target: pa.DataType, name: str, parsing: ParseOptions
) -> pa.Array:
    """Parse values in any accepted form, with NULL for each that does not fit."""
    if pa.types.is_binary(target) or pa.types.is_interval(target):
        return evaluate(f"TRY_CAST(value AS {type_name(target)})", text)
    text = pc.utf8_trim_whitespace(text)
    if numbers.is_number(target):
        return numbers.read_numbers(text, target, parsing)
    if is_time(target):
        return times.read_times(text, target, parsing)
    if pa.types.is_boolean(target):
        return pc.less(pc.index_in(pc.ascii_lower(text), pa.array(_TRUE + _FALSE)), len(_TRUE))
    raise UsageError(
        f'The column "{name}" cannot be read as {type_name(target)}. '
        "Declare it as TEXT, and cast it in a computed column."
    )


def _advice(text: pa.Array, target: pa.DataType, parsing: ParseOptions) -> RowErrors:
    if numbers.is_number(target):
        return numbers.number_advice(text, parsing)
    if is_time(target):
        return times.time_advice(text, target, parsing)
    if pa.types.is_binary(target):
        return error_where(np.ones(len(text), bool), r"a byte that is not ASCII is written as \xFF")
    return None
