"""Reads Avro records as SQL values, applying the schema's logical types and defaults."""

import json
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats.arrays import as_mask, only
from tailrace.connectors.formats.avro.datums import DatumParser
from tailrace.connectors.formats.avro.encoder import PLAIN_TYPES, default_datum
from tailrace.connectors.formats.avro.schema import AvroType
from tailrace.connectors.formats.errors import Column
from tailrace.connectors.formats.schemas import shapes
from tailrace.connectors.formats.schemas.record_reader import ALIASES, DEFAULT, RecordReader
from tailrace.connectors.formats.schemas.shapes import Leaf, Shape
from tailrace.connectors.formats.value_text import as_text
from tailrace.connectors.formats.values.binary_values import (
    each_row,
    join_bytes,
    octets_of,
    varints,
)
from tailrace.connectors.formats.values.logical_times import counted_by
from tailrace.connectors.formats.values.parse_options import ParseOptions

_INTERVAL = pa.month_day_nano_interval()
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
_NOTHING = Leaf(pa.string())


class AvroReader(RecordReader):
    """Reads the records of one Avro schema."""

    def __init__(self, record: AvroType) -> None:
        self.record = record
        self.shape = _record_shape(record)
        self._parser = DatumParser(record)

    def parse(self, messages: pa.Array) -> Column:
        return self._parser.parse(messages)

    def inferred(self) -> pa.Schema:
        """With each field's default and former names, for the records of older schemas."""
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
