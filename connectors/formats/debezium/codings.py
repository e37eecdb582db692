"""Knows how Debezium encodes each type of value, and which encoding an event's schema names."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats.arrays import evaluate, matches, only
from tailrace.connectors.formats.debezium import times
from tailrace.connectors.formats.errors import Column, first_error
from tailrace.connectors.formats.schemas import shapes
from tailrace.connectors.formats.schemas.shapes import Leaf, Shape
from tailrace.connectors.formats.values import ParseOptions, read_values
from tailrace.connectors.formats.values.binary_values import (
    MAX_PRECISION,
    decimal_type,
    decimals_from_bytes,
    join_bytes,
)
from tailrace.connectors.formats.values.logical_times import BY_CONNECT_NAME, Counted

BASE64_TEXT = r"^(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"
HEX_TEXT = r"^(?:[0-9a-f]{2})*$"
TIME, NAIVE, UTC = pa.time64("us"), pa.timestamp("us"), pa.timestamp("us", "UTC")

_UNLIMITED_BITS = 2**31 - 1
_PLAIN_TYPES = {
    "boolean": pa.bool_(),
    **dict.fromkeys(("int8", "int16", "int32", "int64"), pa.int64()),
    **dict.fromkeys(("float", "float32", "double", "float64"), pa.float64()),
}
_WRITTEN_TIMES = {
    f"io.debezium.time.{name}": kind
    for kind, names in (
        (pa.date32(), "IsoDate StructuredDate"),
        (TIME, "IsoTime ZonedTime StructuredTime StructuredZonedTime"),
        (NAIVE, "IsoTimestamp StructuredTimestamp"),
        (UTC, "ZonedTimestamp StructuredZonedTimestamp"),
        (times.INTERVAL, "Interval StructuredDuration"),
    )
    for name in names.split()
}
_DURATION_UNITS_NS = {"io.debezium.time.MicroDuration": 1000, "io.debezium.time.NanoDuration": 1}


class Coded(NamedTuple):
    """The encoding of one field: its JSON is read as `stored`, and then interpreted as `shape`."""

    stored: pa.DataType
    shape: Shape
    is_plain: bool = False
    """Whether it is a number, text or a time that says what it is, and needs no schema."""

    def read(self, text: pa.Array, field: pa.Field, parsing: ParseOptions) -> Column:
        stored = read_values(text, self.stored, field.name, ParseOptions())
        values, errors = self.shape.read(stored.values, field.type, field.name, parsing)
        return Column(values, first_error([stored.errors, errors]))

    def nested_as(self, target: pa.DataType) -> "Coded":
        """The items of as many lists as `target` has."""
        if not pa.types.is_list(target):
            return self
        item = self.nested_as(target.value_type)
        return Coded(pa.list_(item.stored), shapes.Items(item.shape))


@dataclass(frozen=True)
class _ByTarget(Shape):
    """A value that is read in another way for some declared types."""

    usual: Shape
    others: Callable[[pa.DataType], Shape | None]
    inferred: pa.DataType | None = None

    @property
    def plain(self) -> pa.DataType:
        return self.usual.plain if self.inferred is None else self.inferred

    def read(self, stored: pa.Array, target: pa.DataType, name: str, how: ParseOptions) -> Column:
        return (self.others(target) or self.usual).read(stored, target, name, how)


def from_base64(text: pa.Array) -> pa.Array:
    """Decode Base64 text to bytes, with NULL for each value that is not Base64."""
    return evaluate("from_base64(value)", only(text, matches(text, BASE64_TEXT)))


def _from_either_base64(text: pa.Array) -> pa.Array:
    return from_base64(pc.replace_substring(pc.replace_substring(text, "-", "+"), "_", "/"))


def _from_hex(text: pa.Array) -> pa.Array:
    return evaluate("unhex(value)", only(text, matches(text, f"(?i){HEX_TEXT}")))


BASE64 = Coded(pa.string(), Leaf(pa.binary(), _from_either_base64))
HEX = Coded(pa.string(), Leaf(pa.binary(), _from_hex))
TEXT = Coded(pa.string(), Leaf(pa.string()), is_plain=True)


def decimal(scale: int, precision: int = 38) -> Coded:
    """The encoding of a decimal as Base64 bytes at a fixed scale."""
    kind = decimal_type(min(max(precision, scale, 1), MAX_PRECISION), max(scale, 0))

    def read(text: pa.Array) -> pa.Array:
        if scale < 0:
            return shapes.scaled_decimals(from_base64(text), pa.repeat(scale, len(text)))
        return decimals_from_bytes(from_base64(text), kind)

    leaf = Leaf(kind if scale >= 0 else pa.string(), read)
    return Coded(pa.string(), _ByTarget(leaf, lambda _: None, kind if scale < 0 else None))


def _own_scales(stored: pa.Array) -> pa.Array:
    scales, values = stored.flatten()
    return shapes.scaled_decimals(from_base64(values), scales)


OWN_SCALES = Coded(
    pa.struct({"scale": pa.int32(), "value": pa.string()}),
    _ByTarget(Leaf(pa.string(), _own_scales), lambda _: None, pa.decimal128(38, 9)),
)


def bits(length: int = _UNLIMITED_BITS) -> Coded:
    """The encoding of BIT(n) as little-endian bytes, read as a number or as binary digits."""

    def big_endian(text: pa.Array) -> pa.Array:
        return join_bytes(b"\0", pc.binary_reverse(from_base64(text)))

    def digits(text: pa.Array) -> pa.Array:
        significant = evaluate("ltrim(value::BIT::VARCHAR, '0')", big_endian(text))
        return pc.ascii_lpad(significant, 1 if length >= _UNLIMITED_BITS else length, "0")

    whole = pa.decimal128(38, 0)
    others = {pa.binary(): BASE64.shape, pa.string(): Leaf(pa.string(), digits)}
    inferred = pa.int64() if length < 64 else pa.uint64() if length == 64 else pa.string()
    number = Leaf(whole, lambda text: decimals_from_bytes(big_endian(text), whole))
    return Coded(pa.string(), _ByTarget(number, others.get, inferred))


def _duration_leaf(unit_ns: int) -> Leaf:
    def read(counts: pa.Array) -> pa.Array:
        return times.durations(Counted(NAIVE, unit_ns).read(counts).view(pa.int64()))

    return Leaf(times.INTERVAL, read, is_number=True)


def counted(kind: pa.DataType, unit_ns: int) -> Coded:
    """The encoding of a time as a number of units.

    MySQL's TIME may be negative or pass 24 hours, as an INTERVAL can.
    """
    if kind == times.INTERVAL:
        return Coded(pa.int64(), _duration_leaf(unit_ns))
    leaf = shapes.time_leaf(Counted(kind, unit_ns, is_debeziums=True))
    others = {times.INTERVAL: _duration_leaf(unit_ns)} if kind == TIME else {}
    return Coded(pa.int64(), _ByTarget(leaf, others.get))


def written(kind: pa.DataType) -> Coded:
    """The encoding of a time in ISO 8601, or as an object of its parts."""
    read = {TIME: times.times_of_day, times.INTERVAL: times.intervals}.get(kind)
    return Coded(pa.string(), Leaf(kind, read or partial(times.instants, kind=kind)), is_plain=True)


def _coded(spec: Mapping[str, Any]) -> Coded:
    name, kind, parameters = spec.get("name"), spec["type"], spec.get("parameters") or {}
    if name in BY_CONNECT_NAME:
        return counted(BY_CONNECT_NAME[name].kind, BY_CONNECT_NAME[name].unit_ns)
    if name in _DURATION_UNITS_NS:
        return counted(times.INTERVAL, _DURATION_UNITS_NS[name])
    if name in _WRITTEN_TIMES:
        return written(_WRITTEN_TIMES[name])
    if name == "org.apache.kafka.connect.data.Decimal":
        precision = int(parameters.get("connect.decimal.precision", 38))
        return decimal(int(parameters["scale"]), max(precision, 38))
    if name == "io.debezium.data.VariableScaleDecimal":
        return OWN_SCALES
    if name == "io.debezium.data.Bits":
        return bits(int(parameters.get("length", _UNLIMITED_BITS)))
    if kind == "bytes":
        return BASE64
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
def columns_in_schema(schema_fields: str) -> Mapping[str, Coded] | None:
    """The columns in an envelope's `schema.fields`, or None if it does not describe them."""
    try:
        images = (
            each for each in json.loads(schema_fields) if each["field"] in ("before", "after")
        )
        return {each["field"]: _coded(each) for each in next(images)["fields"]}
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError, StopIteration):
        return None
