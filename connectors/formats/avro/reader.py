"""Reads Avro records as SQL values: first as the wire types, then by the schema's logical types."""

import io
import itertools
import json
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import require
from tailrace.connectors.formats.arrays import as_mask, only
from tailrace.connectors.formats.avro.encoder import PLAIN_TYPES, default_datum
from tailrace.connectors.formats.avro.schema import AvroType
from tailrace.connectors.formats.errors import Column, error_where, first_error
from tailrace.connectors.formats.schemas import shapes
from tailrace.connectors.formats.schemas.record_reader import (
    ALIASES,
    DEFAULT,
    RecordReader,
    parse_apart,
)
from tailrace.connectors.formats.schemas.shapes import Leaf, Shape
from tailrace.connectors.formats.value_text import as_text
from tailrace.connectors.formats.values import ParseOptions
from tailrace.connectors.formats.values.binary_values import (
    each_row,
    join_bytes,
    octets_of,
    varint,
    varints,
)
from tailrace.connectors.formats.values.logical_times import counted_by

_INTERVAL = pa.month_day_nano_interval()
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
_NOTHING = Leaf(pa.string())
# Read after each datum, so that bytes left over, or taken from beyond its end, are noticed.
_END_MARK = 0x1B5D_93A7_C4E2_68F1
_NOT_AVRO = "not an Avro record of its schema"

_WIRE_TYPES = {
    "boolean": ("boolean", pa.bool_()),
    "float": ("float", pa.float32()),
    "double": ("double", pa.float64()),
    **dict.fromkeys(("int", "long", "enum"), ("long", pa.int64())),
    **dict.fromkeys(("string", "bytes"), ("bytes", pa.binary())),
    "null": ("null", pa.null()),
}


class AvroReader(RecordReader):
    """Reads the records of one Avro schema."""

    def __init__(self, record: AvroType) -> None:
        self.record = record
        self.shape = _record_shape(record)
        self._parser = DatumParser(record)

    def parse(self, messages: pa.Array) -> Column:
        return self._parser.parse(messages)

    def inferred(self) -> pa.Schema:
        """The inferred columns, with each field's default and aliases for older schemas."""
        fields = []
        for spec, kind in zip(self.record.spec["fields"], self.record.inner, strict=True):
            shape, notes = self.shape.members[spec["name"]], {}
            if aliases := _aliases(spec):
                notes[ALIASES] = json.dumps(aliases)
            if spec.get("default") is not None and (datum := default_datum(kind, spec["default"])):
                stored = DatumParser(kind).parse(pa.array([datum])).values
                value = shape.read(stored, shape.plain, spec["name"], ParseOptions()).values
                if not value.null_count:
                    notes[DEFAULT] = as_text(value)[0].as_py()
            fields.append(pa.field(spec["name"], shape.plain, metadata=notes or None))
        return pa.schema(fields)


class BytesReader(AvroReader):
    """Reads a schema of plain `bytes`, which a registry's serializers write with no length."""

    def parse(self, messages: pa.Array) -> Column:
        return super().parse(join_bytes(varints(pc.binary_length(messages)), messages))


def is_only_bytes(record: AvroType) -> bool:
    """Whether the schema was written as `bytes`, and not as a record, which has a name."""
    return "name" not in record.spec and record.inner[0].kind == "bytes"


def _record_shape(record: AvroType) -> shapes.Record:
    members = dict(zip(record.names, map(_shape, record.inner), strict=True))
    aliases = {old: spec["name"] for spec in record.spec["fields"] for old in _aliases(spec)}
    return shapes.Record(members, aliases)


def _aliases(spec: dict[str, object]) -> list[str]:
    written = spec.get("aliases")
    return list(map(str, written)) if isinstance(written, list) else []


def _shape(kind: AvroType) -> Shape:
    logical, size = kind.spec.get("logicalType"), kind.spec.get("size")
    match kind.kind:
        case "null" | "refused":
            return _NOTHING
        case "record" if not kind.inner:
            return Leaf(pa.string(), lambda stored: pc.if_else(stored.is_valid(), "{}", None))
        case "record" if kind.spec.get("connect.name") == "io.debezium.data.VariableScaleDecimal":
            return Leaf(pa.string(), lambda stored: shapes.scaled_decimals(*stored.flatten()[::-1]))
        case "record":
            return _record_shape(kind)
        case "array":
            return shapes.Items(_shape(kind.inner[0]))
        case "map":
            return shapes.Entries(shapes.TEXT, _shape(kind.inner[0]))
        case "union":
            return _shape(kind.optional) if kind.optional else _choice(kind)
        case "enum":
            return Leaf(pa.string(), partial(_symbols, pa.array(kind.spec["symbols"], pa.string())))
        case "int" | "long" if counted := counted_by(kind.spec):
            return shapes.time_leaf(counted)
        case "bytes" | "fixed" if digits := kind.digits:
            return shapes.decimal_leaf(*digits)
        case "fixed" if (logical, size) == ("uuid", 16):
            return Leaf(pa.string(), _uuids)
        case "fixed" if (logical, size) == ("duration", 12):
            return Leaf(_INTERVAL, _durations)
        case "string":
            return shapes.TEXT
    return Leaf(PLAIN_TYPES[kind.kind])


def _choice(union: AvroType) -> Shape:
    places = [place for place, each in enumerate(union.inner) if each.kind != "null"]
    if not places:
        return shapes.Prepared(lambda stored: pa.nulls(len(stored)), _NOTHING)

    def without_null(stored: pa.Array) -> pa.Array:
        members = [pc.struct_field(stored, [place]) for place in places]
        return pa.StructArray.from_arrays(members, list(map(str, places)))

    return shapes.Prepared(without_null, shapes.Choice([_shape(union.inner[n]) for n in places]))


def _symbols(symbols: pa.Array, numbers: pa.Array) -> pa.Array:
    plain = np.asarray(numbers.fill_null(0))
    return symbols.take(only(numbers, (plain >= 0) & (plain < len(symbols))))


def _uuids(stored: pa.Array) -> pa.Array:
    octets = octets_of(stored.fill_null(bytes(16)).cast(pa.binary(16)))
    digits = _HEX_DIGITS[np.stack([octets >> 4, octets & 15], axis=2).reshape(-1, 32)]
    text = each_row(np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)).view(pa.string())
    return only(text, as_mask(stored.is_valid()))


def _durations(stored: pa.Array) -> pa.Array:
    counts = octets_of(stored.fill_null(bytes(12)).cast(pa.binary(12))).view("<u4")
    parts = np.empty(len(stored), [("months", "<i4"), ("days", "<i4"), ("nanoseconds", "<i8")])
    parts["months"], parts["days"] = counts[:, 0], counts[:, 1]
    parts["nanoseconds"] = counts[:, 2].astype(np.int64) * 1_000_000
    values = pa.Array.from_buffers(_INTERVAL, len(stored), [None, pa.py_buffer(parts.tobytes())])
    return only(values, as_mask(stored.is_valid()) & (counts[:, :2] < 2**31).all(axis=1))


def require_avro() -> None:
    """Raise unless the libraries that read Avro are installed."""
    for module in ("fastavro", "pyruhvro"):
        require(module, "avro", "Reading Avro", "format")


class DatumParser:
    """Parses a batch of binary values of one Avro type, and finds those that are broken.

    The libraries are given a schema with the same encoding but no meanings: no logical type, enum,
    map or recursion. pyruhvro is many times as fast as fastavro, but cannot read `fixed`.
    """

    def __init__(self, kind: AvroType) -> None:
        self._is_bounded = kind.holds("refused")
        self._is_native = _is_within_pyruhvro(kind, 0)
        self._numbers: Iterator[int] = itertools.count()
        self._schema, self._type = self._record([self._wire(kind), _WIRE_TYPES["long"]])

    def parse(self, datums: pa.Array) -> Column:
        marked = join_bytes(datums, varint(_END_MARK)).to_numpy(zero_copy_only=False).tolist()
        parse = self._parse_natively if self._is_native else self._parse_each
        parsed, errors = parse_apart(parse, marked, _NOT_AVRO)
        values, marks = parsed.flatten()
        is_whole = as_mask(pc.equal(marks, _END_MARK))
        left_over = error_where(~is_whole, f"{_NOT_AVRO}: it does not end where the record does")
        return Column(only(values, is_whole), first_error([errors, left_over]))

    @cached_property
    def _prepared(self) -> Any:
        if self._is_native:
            return json.dumps(self._schema)
        import fastavro

        return fastavro.parse_schema(self._schema)

    def _parse_natively(self, datums: list[bytes]) -> pa.Array:
        import pyruhvro  # type: ignore[import-untyped]

        if not datums:
            return pa.nulls(0, self._type)
        parsed = pyruhvro.deserialize_array(datums, self._prepared)
        return _as_wire_type(parsed.to_struct_array(), self._type)

    def _parse_each(self, datums: list[bytes]) -> pa.Array:
        import fastavro

        schema = self._prepared
        try:
            rows = [fastavro.schemaless_reader(io.BytesIO(datum), schema) for datum in datums]
        except (EOFError, IndexError, OverflowError, MemoryError):
            limit = ", nests too deep or has an array of empty items" if self._is_bounded else ""
            raise ValueError(f"it is cut short or damaged{limit}") from None
        return pa.array(rows, self._type)

    def _wire(self, kind: AvroType) -> tuple[Any, pa.DataType]:
        if kind.kind in _WIRE_TYPES:
            name, wire_type = _WIRE_TYPES[kind.kind]
            # pyruhvro has no bytes, but hands over those of a string unchecked.
            return "string" if name == "bytes" and self._is_native else name, wire_type
        if kind.kind in ("fixed", "refused"):
            size = kind.spec["size"] if kind.kind == "fixed" else 2**31 - 1
            return {"type": "fixed", "name": self._name(), "size": size}, pa.binary()
        inner = [self._wire(each) for each in kind.inner]
        if kind.kind == "record":
            return self._record(inner or [_WIRE_TYPES["null"]])
        if kind.kind == "union":
            return self._union(kind, inner)
        if kind.kind == "map":
            inner = [self._record([self._wire(AvroType("string")), *inner])]
        return {"type": "array", "items": inner[0][0]}, pa.list_(inner[0][1])

    def _union(
        self, kind: AvroType, branches: list[tuple[Any, pa.DataType]]
    ) -> tuple[Any, pa.DataType]:
        """The wire type of a union. Unless it is an optional value, each branch is a record."""
        if optional := kind.optional:
            return [schema for schema, _ in branches], branches[kind.inner.index(optional)][1]
        schemas = [self._record([each], place)[0] for place, each in enumerate(branches)]
        if self._is_native:
            pairs = zip(kind.inner, schemas, strict=True)
            schemas = ["null" if each.kind == "null" else schema for each, schema in pairs]
        return schemas, self._record(branches)[1]

    def _record(
        self, members: list[tuple[Any, pa.DataType]], first: int = 0
    ) -> tuple[Any, pa.DataType]:
        named = [(f"f{place}", *member) for place, member in enumerate(members, first)]
        fields = [{"name": name, "type": schema} for name, schema, _ in named]
        schema = {"type": "record", "name": self._name(), "fields": fields}
        return schema, pa.struct([(name, wire_type) for name, _, wire_type in named])

    def _name(self) -> str:
        return f"t{next(self._numbers)}"


def _is_within_pyruhvro(kind: AvroType, depth: int) -> bool:
    """Whether pyruhvro can read the type: 128 levels of JSON or branches, null only in a union."""
    nulls = sum(each.kind == "null" for each in kind.inner)
    if kind.kind == "union":
        is_odd = nulls > 1 or not nulls < len(kind.inner) < 128
    else:
        is_odd = nulls > 0 or (kind.kind == "record" and not kind.inner)
    if is_odd or kind.kind in ("fixed", "refused") or depth > 28:
        return False
    return all(_is_within_pyruhvro(each, depth + 1) for each in kind.inner)


def _as_wire_type(values: pa.Array, target: pa.DataType) -> pa.Array:
    if values.type == target:
        return values
    if pa.types.is_list(target):
        items = _as_wire_type(values.values, target.value_type)
        return pa.ListArray.from_arrays(values.offsets, items, target, mask=values.is_null())
    if not pa.types.is_struct(target):
        return values.view(target)
    if pa.types.is_union(values.type):
        codes, mask = np.asarray(values.type_codes), None
        members = [
            pa.nulls(len(values))
            if pa.types.is_null(each.type)
            else only(_as_wire_type(values.field(code).field(0), each.type), codes == code)
            for code, each in enumerate(target)
        ]
    else:
        mask = values.is_null()
        members = [_as_wire_type(values.field(n), each.type) for n, each in enumerate(target)]
    return pa.StructArray.from_arrays(members, fields=list(target), mask=mask)
