"""Decodes the values that Debezium writes in its own way: Base64 bytes and decimals, and times.

An event's schema or the table's options say which those are. One that could be misread is refused.
"""

import json
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats.arrays import (
    Mask,
    as_mask,
    concat_text,
    matches,
    only,
    rows_by_value,
)
from tailrace.connectors.formats.debezium import codings
from tailrace.connectors.formats.debezium.codings import BASE64, HEX, TIME, Coded, from_base64
from tailrace.connectors.formats.debezium.events import whole_numbers
from tailrace.connectors.formats.debezium.times import INTERVAL
from tailrace.connectors.formats.errors import Column, first_error, unreadable
from tailrace.connectors.formats.options import ValueOptions, encodings_of
from tailrace.connectors.formats.values import fold, is_number
from tailrace.connectors.formats.values.binary_values import decimal_type, decimals_from_bytes
from tailrace.connectors.formats.values.logical_times import DAY_US, ENDLESS_DAYS, infinity_signs
from tailrace.connectors.formats.values.nested import member_texts, read_values, rebuild_lists
from tailrace.connectors.formats.values.parse_options import MICROSECONDS_PER_UNIT
from tailrace.connectors.formats.values.scalars import is_time

UNITS_NS = {"seconds": 10**9, "millis": 10**6, "micros": 1000, "nanos": 1, "days": DAY_US * 1000}
_MODE_UNITS_NS = {"connect": 10**6, "microseconds": 1000, "nanoseconds": 1}
_NUMBER_OR_BASE64 = r"^(?:[0-9+eE]{4})+$"
_COUNTS = r"^(?:\[|null,)*-?\d+(?:$|[],])"
# As milliseconds: the years 1900 to 2199, and 9999.
_LIKELY_MILLIS = (
    (-2_208_988_800_000, 7_258_118_400_000),
    (253_370_764_800_000, 253_402_300_800_000),
)

_SCHEMA = "send events with their schema, or set"
_DECIMAL_ADVICE = (
    f"it may be Base64: {_SCHEMA} 'debezium.decimal_handling' to Debezium's mode, 'precise' or "
    "'string'; for a BIT column, set 'debezium.encodings' = '{}: bits'"
)
_UNIT_ADVICE = (
    f"a number needs timestamp_format or a unit of its own, and it may be in milliseconds or in "
    f"microseconds: {_SCHEMA} 'debezium.encodings' = '{{0}}: millis' or '{{0}}: micros', or "
    "'debezium.time_precision' to Debezium's mode"
)
_BINARY_ADVICE = (
    "it may be Base64, hexadecimal or text: set 'debezium.binary_handling' to Debezium's mode, or "
    "'debezium.encodings' = '{}: plain' for text"
)
_LONG_TIME_ADVICE = "; declare a time that can pass 24 hours or be negative as INTERVAL"


def item_type(kind: pa.DataType) -> pa.DataType:
    """The type inside any number of nested lists."""
    return item_type(kind.value_type) if pa.types.is_list(kind) else kind


def coded_as(encoding: str, target: pa.DataType | None) -> Coded:
    """What a word of the option debezium.encodings means, for a declared or inferred column."""
    if encoding in UNITS_NS:
        kind = target if target in (TIME, INTERVAL) else codings.NAIVE
        return codings.counted(pa.date32() if encoding == "days" else kind, UNITS_NS[encoding])
    if scale := re.fullmatch(r"decimal\((\d+)\)", encoding):
        return codings.decimal(int(scale[1]))
    return {"bits": codings.bits(), "base64": BASE64, "hex": HEX}.get(encoding, codings.TEXT)


class ValueReader:
    """Corrects the values in one batch of events that plain JSON decoding may have got wrong."""

    def __init__(
        self,
        options: ValueOptions,
        declared: Sequence[str],
        images: pa.Array,
        schemas: pa.Array,
        is_debeziums: Mask,
    ) -> None:
        """`is_debeziums` tells its own events from those of writers that spell as our sinks do."""
        self._options, self._declared, self._images = options, declared, images
        self._encodings = encodings_of(options.debezium_encodings)
        self._texts: dict[str, pa.Array] = {}
        self._described: list[tuple[dict[str, Coded], Mask]] = []
        self._is_bare = np.ones(len(images), np.bool_)
        for text, rows in rows_by_value(schemas):
            if (fields := codings.columns_in_schema(text)) is not None:
                chosen = np.zeros(len(images), np.bool_)
                chosen[rows] = True
                folded = {fold(name): coded for name, coded in fields.items()}
                self._described.append((folded | dict(fields), chosen))
                self._is_bare &= ~chosen
        self._is_debeziums = is_debeziums & self._is_bare

    def corrected(self, column: Column, field: pa.Field) -> Column:
        item, encoding = item_type(field.type), self._encodings.get(fold(field.name))
        is_text = np.zeros_like(self._is_bare)
        for fields, rows in self._described:
            coded = fields.get(field.name) or fields.get(fold(field.name))
            if coded and not coded.is_plain and (coded, field.type) != (BASE64, pa.string()):
                # A converter with decimal.format=NUMERIC writes numbers under the same schema.
                if coded.stored == pa.string():
                    rows = rows & self._is_quoted(field.name)
                column = self._read_again(column, field, coded, rows)
            elif coded and item_type(coded.shape.plain) == pa.string():
                is_text |= rows
        if encoding:
            rows = self._is_bare | (is_text & (encoding in ("base64", "hex")))
            if encoding in UNITS_NS:
                rows &= matches(self._text(field.name), _COUNTS)
            if encoding != "plain":
                coded = coded_as(encoding, item).nested_as(field.type)
                column = self._read_again(column, field, coded, rows)
        elif pa.types.is_binary(item):
            column = self._bytes(column, field, is_text)
        elif is_number(item) and self._is_bare.any():
            column = self._bare_numbers(column, field, item)
        elif (is_time(item) or item == INTERVAL) and self._may_be_misread(column, item):
            column = self._bare_counts(column, field, item)
        return column if column.errors is None else self._in_own_parsing(column, field, item)

    def _may_be_misread(self, column: Column, item: pa.DataType) -> bool:
        """Whether times of this type, in events with no schema, need a second look."""
        if column.errors is not None:
            return bool(self._is_bare.any())
        unit = self._options.timestamp_format
        if item == pa.date32() or not (unit or item == INTERVAL):
            return False
        is_millis = unit == "unix_millis" and not self._options.debezium_times
        if pa.types.is_timestamp(item) and is_millis:
            return False  # Microseconds are out of range, and so have errors.
        return bool(self._is_bare.any())

    def _in_own_parsing(self, column: Column, field: pa.Field, item: pa.DataType) -> Column:
        """Times and floats that the usual rules refuse, but that need no schema."""
        assert column.errors is not None
        is_bad = as_mask(column.errors.is_valid())
        text = only(self._text(field.name), is_bad)
        if pa.types.is_floating(item):
            text = pc.replace_substring_regex(text, "POSITIVE_(INFINITY)", r"\1")
            text = pc.replace_substring(text, "NEGATIVE_", "-")
            again = read_values(text, field.type, field.name, self._options.parsing)
            is_bad &= matches(self._text(field.name), "_INFINITY")
        elif is_time(item) or item == INTERVAL:
            again = (
                codings.written(item).nested_as(field.type).read(text, field, self._options.parsing)
            )
        else:
            return column
        is_fixed = is_bad if again.errors is None else is_bad & as_mask(again.errors.is_null())
        errors = only(column.errors, ~is_fixed)
        if item == TIME:
            is_long = matches(text, r'^(?:-?\d+$|\{"years")') & ~matches(errors, "its own")
            errors = pc.if_else(is_long, concat_text(errors, _LONG_TIME_ADVICE), errors)
        return Column(pc.if_else(is_fixed, again.values, column.values), errors)

    def _bytes(self, column: Column, field: pa.Field, is_text: Mask) -> Column:
        """`is_text` has the rows whose schema says so, as it does in all modes but 'bytes'."""
        mode = self._options.debezium_binary
        rows = self._is_bare | (is_text & (mode != "bytes")) if mode else self._is_debeziums
        coded = (HEX if mode == "hex" else BASE64).nested_as(field.type)
        column = self._read_again(column, field, coded, rows)
        if mode or not (rows.any() or is_text.any()):
            return column
        first = self._first_string(field.name, rows | is_text)
        is_doubtful = matches(first, ".") & (is_text | matches(first, codings.HEX_TEXT))
        return self._doubting(column, field, is_doubtful, _BINARY_ADVICE)

    def _bare_counts(self, column: Column, field: pa.Field, item: pa.DataType) -> Column:
        """Debezium chooses a unit by the column's type and precision, unless its mode has one."""
        mode, text = self._options.debezium_times, self._text(field.name)
        is_counted, unit_ns = self._is_bare & matches(text, _COUNTS), _MODE_UNITS_NS.get(mode or "")
        if item == pa.date32():  # The usual rules read any other number of days.
            unit_ns = UNITS_NS["days"]
            is_counted &= matches(text, "|".join(map(str, ENDLESS_DAYS)))
        elif item == INTERVAL or (item == TIME and mode == "adaptive_time_microseconds"):
            unit_ns = 1000
        if unit_ns:
            coded = codings.counted(item, unit_ns).nested_as(field.type)
            return self._read_again(column, field, coded, is_counted)
        rows = is_counted & self._is_debeziums
        if not rows.any():
            return column
        texts = read_values(
            only(text, rows), _with_items(field.type), field.name, self._options.parsing
        )
        again = self._counts_in_table_unit(texts.values, field, field.type)
        return _merged(column, again, rows)

    def _counts_in_table_unit(self, text: pa.Array, field: pa.Field, kind: pa.DataType) -> Column:
        """By timestamp_format, where the number cannot be in Debezium's other unit."""
        if pa.types.is_list(kind):
            items = self._counts_in_table_unit(text.flatten(), field, kind.value_type)
            return rebuild_lists(text, items, kind)
        counts = whole_numbers(text)
        unit_us = MICROSECONDS_PER_UNIT.get(self._options.timestamp_format or "")
        is_sure = np.full(len(text), bool(unit_us))
        if kind == TIME:
            unit_us, is_sure = 1, is_sure & ((counts == 0) | (np.abs(counts) > DAY_US // 1000))
        elif unit_us == 1:
            for low, high in _LIKELY_MILLIS:
                is_sure &= (counts == 0) | (counts < low) | (counts >= high)
        elif unit_us:  # Microseconds would be past the year 9999.
            is_sure &= np.abs(counts // 1000) < _LIKELY_MILLIS[-1][1] // unit_us + 1
        is_sure |= (infinity_signs(counts) != 0) & (kind != TIME)
        coded = codings.counted(kind, (unit_us or 1) * 1000)
        values, errors = coded.read(text, field.with_type(kind), self._options.parsing)
        advice = pa.repeat(_UNIT_ADVICE.format(field.name), len(text))
        doubts = unreadable(text, ~is_sure & as_mask(text.is_valid()), field.name, kind, advice)
        return Column(values, first_error([doubts, errors]))

    def _bare_numbers(self, column: Column, field: pa.Field, item: pa.DataType) -> Column:
        is_decimal = pa.types.is_decimal(item)
        rows = self._is_bare if is_decimal else self._is_debeziums
        if self._options.debezium_decimals == "string" or not rows.any():
            return column
        if column.errors is not None:
            has_scale = rows & matches(self._text(field.name), r'^(?:\[|null,)*\{"scale":')
            coded = codings.OWN_SCALES.nested_as(field.type)
            column, rows = self._read_again(column, field, coded, has_scale), rows & ~has_scale
        elif pa.types.is_integer(item):
            return column
        if not (rows := rows & self._is_quoted(field.name)).any():
            return column
        if is_decimal and self._options.debezium_decimals == "precise":
            coded = codings.decimal(item.scale, item.precision).nested_as(field.type)
            return self._read_again(column, field, coded, rows)
        first = self._first_string(field.name, rows)
        # "1234" is a number, and also the Base64 of -2,658,824.
        raw = from_base64(only(first, matches(first, _NUMBER_OR_BASE64)))
        widest = decimal_type(item.precision if is_decimal else 38, 0)
        is_doubtful = as_mask(decimals_from_bytes(raw, widest).is_valid())
        if column.errors is not None:
            is_doubtful |= as_mask(column.errors.is_valid()) & matches(first, codings.BASE64_TEXT)
        return self._doubting(column, field, is_doubtful, _DECIMAL_ADVICE)

    def _doubting(self, column: Column, field: pa.Field, rows: Mask, advice: str) -> Column:
        advices = pa.repeat(advice.format(field.name), len(rows))
        doubts = unreadable(self._text(field.name), rows, field.name, field.type, advices)
        return column._replace(errors=first_error([doubts, column.errors]))

    def _read_again(self, column: Column, field: pa.Field, coded: Coded, rows: Mask) -> Column:
        if not rows.any():
            return column
        again = coded.read(only(self._text(field.name), rows), field, self._options.parsing)
        return _merged(column, again, rows)

    def _text(self, name: str) -> pa.Array:
        if name not in self._texts:
            self._texts[name] = member_texts(self._images, [name], self._declared)[0][0]
        return self._texts[name]

    def _first_string(self, name: str, rows: Mask) -> pa.Array:
        text = only(self._text(name), rows & self._is_quoted(name))
        return pc.replace_substring_regex(text, r'(?s)^\[[^"]*"([^"]*)".*', r"\1")

    def _is_quoted(self, name: str) -> Mask:
        """Whether the value, or the first in a list, is a string. The images have no spaces."""
        key = re.escape(json.dumps(name, ensure_ascii=False))
        return matches(self._images, rf'(?i)[{{,]{key}:(?:\[|null,)*"')


def _merged(column: Column, again: Column, rows: Mask) -> Column:
    if rows.all():
        return again
    others = None if column.errors is None else only(column.errors, ~rows)
    return Column(
        pc.if_else(rows, again.values, column.values), first_error([again.errors, others])
    )


def _with_items(kind: pa.DataType) -> pa.DataType:
    """As many lists, of text."""
    return pa.list_(_with_items(kind.value_type)) if pa.types.is_list(kind) else pa.string()
