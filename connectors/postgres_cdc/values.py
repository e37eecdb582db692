"""Parses PostgreSQL's text for a value, under our connections' settings, as a column's type."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats.arrays import as_mask, evaluate, matches, only, strict_cast
from tailrace.connectors.formats.errors import (
    Column,
    error_where,
    errors_of_parents,
    first_error,
    type_name,
    unreadable,
)
from tailrace.connectors.formats.sampling import INFERRED
from tailrace.connectors.formats.values import ParseOptions, exceeds_inferred_scale, read_scalars
from tailrace.connectors.postgres_cdc.position import CENTS_SCALE
from tailrace.connectors.support.postgres import arrow_type

_INTERVAL = (
    r"^(?:\+?(?P<years>-?\d+) years? ?)?(?:\+?(?P<months>-?\d+) mons? ?)?"
    r"(?:\+?(?P<days>-?\d+) days? ?)?"
    r"(?:(?P<sign>[-+]?)(?P<hours>\d+):(?P<minutes>\d\d):(?P<seconds>\d\d)\.?(?P<fraction>\d*))?$"
)
_MOST_HOURS = np.iinfo(np.int64).max // 3_600_000_000_000 - 1
_QUOTED = r'"(?:[^"\\]|\\.)*"'


class SourceType(NamedTuple):
    """A column's type in PostgreSQL."""

    name: str
    """The name of the type behind any domains and arrays."""
    modifier: int = -1
    """The type's modifier (typmod), or for `money` its scale."""
    dimensions: int = 0

    @property
    def nearest(self) -> pa.DataType:
        kind = arrow_type(self.name, self.modifier)
        # The connector 'sql' reads these two as TEXT.
        if self.name == "money":
            kind = pa.decimal128(19, self.modifier)
        elif self.name == "oid":
            kind = pa.int64()
        for _ in range(self.dimensions):
            kind = pa.list_(kind)
        return kind


def is_readable(target: pa.DataType) -> bool:
    """Whether a column may be declared with this type: a scalar, or lists of one."""
    is_list = pa.types.is_list(target)
    return is_readable(target.value_type) if is_list else not pa.types.is_nested(target)


def read_values(text: pa.Array, source: SourceType, field: pa.Field) -> Column:
    """Parse a column's text as its declared type, with an error for each value that fails."""
    target = field.type
    if text.null_count == len(text):
        return Column(pa.nulls(len(text), target))
    if pa.types.is_list(target):
        return _read_arrays(text, source, field)
    if pa.types.is_binary(target):
        if source.name != "bytea":
            return Column(text.view(target))
        return Column(evaluate("unhex(value[3:])", text))
    if source.name == "interval" and pa.types.is_interval(target):
        values = _read_intervals(text)
    elif _is_same_kind_of_time(source, target):
        values = _read_times(text, source, target)
    else:
        return _read_others(text, source, field)
    bad = as_mask(values.is_null()) & as_mask(text.is_valid())
    return Column(values, unreadable(text, bad, field.name, target))


def _read_others(text: pa.Array, source: SourceType, field: pa.Field) -> Column:
    is_already_right = source.modifier == CENTS_SCALE and pa.types.is_string(field.type)
    if source.name == "money" and not is_already_right:
        text = _amounts(text, source.modifier)
    values, errors = read_scalars(text, field.type, field.name, ParseOptions())
    if errors is not None and INFERRED in (field.metadata or {}):
        advice = "; list the table's columns, and give this one another type, such as TEXT"
        errors = pc.binary_join_element_wise(errors, advice, "")
    if (is_finer := exceeds_inferred_scale(text, field)).any():
        rounded = (
            f'column "{field.name}" has over {field.type.scale} decimals. To round it, list the '
            f"table's columns, with this one as {type_name(field.type)} or DOUBLE"
        )
        errors = first_error([errors, error_where(is_finer, rounded)])
    return Column(values, errors)


def _amounts(dollars: pa.Array, scale: int) -> pa.Array:
    """Turn `money`, which is sent as if its smallest unit were cents, into decimal text."""
    units = pc.replace_substring_regex(dollars, "[,.]", "")
    padded = pc.replace_substring(units, "$", "0" * scale)
    number = r"\1\2.\3" if scale else r"\1\2"
    return pc.replace_substring_regex(padded, rf"^(-?)0*(\d+)(\d{{{scale}}})$", number)


def _is_same_kind_of_time(source: SourceType, target: pa.DataType) -> bool:
    if pa.types.is_timestamp(target):
        return source.name in ("timestamp", "timestamptz", "date")
    return source.name in ("date", "time") and bool(target == arrow_type(source.name))


def _read_times(text: pa.Array, source: SourceType, target: pa.DataType) -> pa.Array:
    plain = pa.timestamp("us") if pa.types.is_timestamp(target) else target
    if source.name != "time":
        values = strict_cast(
            text, arrow_type(source.name) if source.name == "timestamptz" else plain
        )
        if values is not None:
            return values.view(target)
    # Infinities, years BC, and years of five or six digits.
    text = pc.replace_substring_regex(text, r"^(\S+)(.*) BC$", r"\1 (BC)\2")
    text = pc.replace_substring(text, "+00", "")
    return evaluate(f"TRY_CAST(value AS {type_name(plain)})", text).view(target)


def _read_intervals(text: pa.Array) -> pa.Array:
    parts = pc.extract_regex(text, _INTERVAL)
    years, months, days, hours, minutes, seconds = (
        np.asarray(pc.ascii_lpad(parts.field(name), 1, "0").cast(pa.int64()).fill_null(0))
        for name in ("years", "months", "days", "hours", "minutes", "seconds")
    )
    fraction = pc.ascii_rpad(parts.field("fraction"), 9, "0").cast(pa.int64()).fill_null(0)
    clock_ns = ((hours * 60 + minutes) * 60 + seconds) * 10**9 + np.asarray(fraction)
    signs = np.where(matches(parts.field("sign"), "-"), -1, 1)
    stored = np.rec.fromarrays([years * 12 + months, days, signs * clock_ns], formats="i4,i4,i8")
    values = pa.Array.from_buffers(arrow_type("interval"), len(text), [None, pa.py_buffer(stored)])
    return only(values, as_mask(parts.is_valid()) & (hours <= _MOST_HOURS))


def _read_arrays(text: pa.Array, source: SourceType, field: pa.Field) -> Column:
    depth, inner, item = 1, field.type.value_type, rf'{_QUOTED}|[^{{}},"]+'
    while pa.types.is_list(inner):
        depth, inner, item = depth + 1, inner.value_type, rf"\{{(?:,|{item})*\}}"
    # Bounds, as in '[0:1]={7,8}', have no place in a list.
    bare = pc.replace_substring_regex(text, r"^\[[-\d:\[\]]+=", "")
    fits = matches(bare, rf"^\{{(?:\}}$|\{{{{{depth - 1}}}[^{{])")
    inside = pc.utf8_slice_codeunits(only(bare, fits), 1, -1)
    lists = evaluate(f"regexp_extract_all(value, '(?s){item}')", inside)
    items = lists.flatten()
    if depth == 1:
        items = only(items, as_mask(pc.not_equal(items, "NULL")))
        items = pc.replace_substring_regex(items, r'(?s)^"(.*)"$', r"\1")
        items = pc.replace_substring_regex(items, r"(?s)\\(.)", r"\1")
    values, errors = read_values(items, source, field.with_type(field.type.value_type))
    offsets = np.append(0, np.asarray(lists.value_lengths().fill_null(0)).cumsum())
    wrong_depth = f'column "{field.name}": the value is not an array of {depth} dimension(s)'
    return Column(
        pa.ListArray.from_arrays(offsets, values, field.type, mask=lists.is_null()),
        first_error(
            [
                error_where(~fits & as_mask(text.is_valid()), wrong_depth),
                errors_of_parents(errors, np.asarray(lists.value_parent_indices()), len(text)),
            ]
        ),
    )
