"""Values that Debezium does not write as they read: Base64 bytes and decimals, and counted times.

An event's schema says which those are. Without it, one that could be misread is refused.
"""

import json
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats.json.decoder import member_texts, read_values
from tailrace.connectors.formats.options import ValueOptions
from tailrace.connectors.formats.schemas import shapes
from tailrace.connectors.formats.schemas.framing import rows_by_value
from tailrace.connectors.formats.schemas.shapes import Leaf, Shape
from tailrace.connectors.formats.values.arrays import Mask, as_mask, evaluate, matches, only
from tailrace.connectors.formats.values.binary_values import (
    MAX_PRECISION,
    decimal_type,
    decimals_from_bytes,
)
from tailrace.connectors.formats.values.columns import fold
from tailrace.connectors.formats.values.faults import Column, fault_where, first_fault, unreadable
from tailrace.connectors.formats.values.logical_times import (
    BY_CONNECT_NAME,
    millis_taken_for_micros,
)
from tailrace.connectors.formats.values.numbers import is_number
from tailrace.connectors.formats.values.spelling import Spelling

_BASE64 = r"^(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"
_NUMBER_OR_BASE64 = r"^(?:[0-9+eE]{4})+$"
_UNAVAILABLE = "__debezium_unavailable_value"
_DECIMAL_ADVICE = (
    "it may be Base64: send events with their schema, or set 'debezium.decimal_handling' to "
    "Debezium's mode, 'precise' or 'string'"
)
_PLAIN_TYPES = {
    "boolean": pa.bool_(),
    **dict.fromkeys(("int8", "int16", "int32", "int64"), pa.int64()),
    **dict.fromkeys(("float", "float32", "double", "float64"), pa.float64()),
}


class Coded(NamedTuple):
    """A field whose JSON is read as `stored`, and then means `shape`."""

    stored: pa.DataType
    shape: Shape
    is_plain: bool = False
    """Whether its JSON reads rightly without the schema."""

    def read(self, text: pa.Array, field: pa.Field, spelling: Spelling) -> Column:
        stored = read_values(text, self.stored, field.name, Spelling())
        values, faults = self.shape.read(stored.values, field.type, field.name, spelling)
        return Column(values, first_fault([stored.faults, faults]))


def from_base64(text: pa.Array) -> pa.Array:
    return evaluate("from_base64(value)", only(text, matches(text, _BASE64)))


_BYTES = Coded(pa.string(), Leaf(pa.binary(), from_base64))


def _decimal(scale: int, precision: int) -> Coded:
    kind = decimal_type(min(max(precision, scale, 1), MAX_PRECISION), max(scale, 0))

    def read(text: pa.Array) -> pa.Array:
        if scale < 0:
            return shapes.scaled_decimals(from_base64(text), pa.repeat(scale, len(text)))
        return decimals_from_bytes(from_base64(text), kind)

    return Coded(pa.string(), Leaf(kind if scale >= 0 else pa.string(), read))


def _own_scales(stored: pa.Array) -> pa.Array:
    scales, values = stored.flatten()
    return shapes.scaled_decimals(from_base64(values), scales)


_OWN_SCALES = Coded(
    pa.struct({"scale": pa.int32(), "value": pa.string()}), Leaf(pa.string(), _own_scales)
)
# Arrow counts nanoseconds, which reach 292 years.
_AS_INTERVAL = "CASE WHEN abs(value::DOUBLE) < 9e15 THEN to_microseconds(value) END"
_MICRO_DURATIONS = Coded(
    pa.int64(), Leaf(pa.month_day_nano_interval(), partial(evaluate, _AS_INTERVAL), is_number=True)
)


def _coded(spec: Mapping[str, Any]) -> Coded:
    name, kind, parameters = spec.get("name"), spec["type"], spec.get("parameters") or {}
    if name in BY_CONNECT_NAME:
        return Coded(pa.int64(), shapes.time_leaf(BY_CONNECT_NAME[name]))
    if name == "org.apache.kafka.connect.data.Decimal":
        precision = int(parameters.get("connect.decimal.precision", 38))
        scale = int(parameters["scale"])
        return _decimal(scale, max(precision, 38))
    if name == "io.debezium.data.VariableScaleDecimal":
        return _OWN_SCALES
    if name == "io.debezium.time.MicroDuration":
        return _MICRO_DURATIONS
    if name == "io.debezium.time.ZonedTimestamp":
        return Coded(pa.timestamp("us", "UTC"), Leaf(pa.timestamp("us", "UTC")), is_plain=True)
    if kind == "bytes":
        return _BYTES
    if kind == "array":
        item = _coded(spec["items"])
        return Coded(pa.list_(item.stored), shapes.Items(item.shape), item.is_plain)
    if kind == "struct" and spec["fields"]:
        members = {each["field"]: _coded(each) for each in spec["fields"]}
        return Coded(
            pa.struct({name: each.stored for name, each in members.items()}),
            shapes.Record({name: each.shape for name, each in members.items()}),
            all(each.is_plain for each in members.values()),
        )
    plain = _PLAIN_TYPES.get(kind, pa.string())
    return Coded(plain, Leaf(plain), is_plain=True)


@lru_cache(256)
def fields_of(schema_fields: str) -> Mapping[str, Coded] | None:
    """The columns in an envelope's `schema.fields`, or None if it does not describe them."""
    try:
        images = (
            each for each in json.loads(schema_fields) if each["field"] in ("before", "after")
        )
        return {each["field"]: _coded(each) for each in next(images)["fields"]}
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError, StopIteration):
        return None


class ValueReader:
    """Reads again, in one batch's rows, the values that the usual rules may have got wrong."""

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
        self._described: list[tuple[dict[str, Coded], Mask]] = []
        self._is_bare = np.ones(len(images), np.bool_)
        for text, rows in rows_by_value(schemas):
            if (fields := fields_of(text)) is not None:
                chosen = np.zeros(len(images), np.bool_)
                chosen[rows] = True
                folded = {fold(name): coded for name, coded in fields.items()}
                self._described.append((folded | dict(fields), chosen))
                self._is_bare &= ~chosen
        self._is_debeziums = is_debeziums & self._is_bare

    def mended(self, column: Column, field: pa.Field) -> Column:
        for fields, rows in self._described:
            coded = fields.get(field.name) or fields.get(fold(field.name))
            if coded and not coded.is_plain and (coded, field.type) != (_BYTES, pa.string()):
                # A converter with decimal.format=NUMERIC writes numbers under the same schema.
                if coded.stored == pa.string():
                    rows = rows & self._is_quoted(field.name)
                column = self._read_again(column, field, coded, rows)
        if self._is_bare.any():
            column = self._without_schema(column, field)
        if field.type in (pa.string(), pa.binary()):
            reason = (
                f'column "{field.name}": Debezium left out a long value that did not change; '
                "set the table's REPLICA IDENTITY to FULL"
            )
            is_absent = as_mask(pc.equal(column.values, pa.scalar(_UNAVAILABLE).cast(field.type)))
            return column._replace(
                faults=first_fault([column.faults, fault_where(is_absent, reason)])
            )
        return column

    def _without_schema(self, column: Column, field: pa.Field) -> Column:
        kind, item = field.type, field.type
        while pa.types.is_list(item):
            item = item.value_type
        if pa.types.is_binary(item):
            return self._read_again(column, field, _nested(_BYTES, kind), self._is_debeziums)
        if pa.types.is_interval(kind):
            counted = matches(self._text(field.name), r"^-?\d+$") & self._is_bare
            return self._read_again(column, field, _MICRO_DURATIONS, counted)
        if pa.types.is_timestamp(kind) and self._options.timestamp_format == "unix_micros":
            doubts = millis_taken_for_micros(
                Column(only(column.values, self._is_debeziums)), field.name
            )
            return column._replace(faults=first_fault([column.faults, doubts.faults]))
        if not is_number(item) or self._options.debezium_decimals == "string":
            return column
        is_decimal = pa.types.is_decimal(item)
        rows = self._is_bare if is_decimal else self._is_debeziums
        if rows.any() and (column.faults is not None or is_decimal or pa.types.is_floating(item)):
            if is_decimal and column.faults is not None:
                has_scale = rows & matches(self._text(field.name), r'^\{"scale":')
                column = self._read_again(column, field, _OWN_SCALES, has_scale)
                rows = rows & ~has_scale
            return self._maybe_base64(column, field, item, rows & self._is_quoted(field.name))
        return column

    def _maybe_base64(
        self, column: Column, field: pa.Field, item: pa.DataType, rows: Mask
    ) -> Column:
        if not rows.any():
            return column
        is_decimal = pa.types.is_decimal(item)
        if is_decimal and self._options.debezium_decimals == "precise":
            coded = _nested(_decimal(item.scale, item.precision), field.type)
            return self._read_again(column, field, coded, rows)
        text = only(self._text(field.name), rows)
        first = pc.replace_substring_regex(text, r'(?s)^\[[^"]*"([^"]*)".*', r"\1")
        # "1234" is a number, and also the Base64 of -2,658,824.
        raw = from_base64(only(first, matches(first, _NUMBER_OR_BASE64)))
        widest = decimal_type(item.precision if is_decimal else 38, 0)
        doubtful = as_mask(decimals_from_bytes(raw, widest).is_valid())
        if column.faults is not None:
            doubtful |= as_mask(column.faults.is_valid()) & matches(first, _BASE64)
        advice = pa.repeat(_DECIMAL_ADVICE, len(text))
        faults = unreadable(text, doubtful, field.name, field.type, advice)
        return column._replace(faults=first_fault([faults, column.faults]))

    def _read_again(self, column: Column, field: pa.Field, coded: Coded, rows: Mask) -> Column:
        if not rows.any():
            return column
        again = coded.read(only(self._text(field.name), rows), field, self._options.spelling)
        if rows.all():
            return again
        others = None if column.faults is None else only(column.faults, ~rows)
        return Column(
            pc.if_else(rows, again.values, column.values), first_fault([again.faults, others])
        )

    def _text(self, name: str) -> pa.Array:
        return member_texts(self._images, [name], self._declared)[0][0]

    def _is_quoted(self, name: str) -> Mask:
        """Whether the value, or the first in a list, is a string. The images have no spaces."""
        key = re.escape(json.dumps(name, ensure_ascii=False))
        return matches(self._images, rf'(?i)[{{,]{key}:(?:\[|null,)*"')


def _nested(coded: Coded, target: pa.DataType) -> Coded:
    if not pa.types.is_list(target):
        return coded
    item = _nested(coded, target.value_type)
    return Coded(pa.list_(item.stored), shapes.Items(item.shape))
