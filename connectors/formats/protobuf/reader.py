"""Reads the fields of Protobuf messages as SQL values."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import DecodeError

from tailrace.connectors.formats.arrays import as_mask
from tailrace.connectors.formats.errors import Column, FormatError
from tailrace.connectors.formats.protobuf.types import KNOWN, WRAPPERS
from tailrace.connectors.formats.protobuf.wire import Wire, WireField
from tailrace.connectors.formats.schemas import shapes
from tailrace.connectors.formats.schemas.record_reader import RecordReader, parse_apart
from tailrace.connectors.formats.schemas.shapes import Leaf, Shape


class ProtobufReader(RecordReader):
    """Reads Protobuf messages of one type."""

    def __init__(self, message: Descriptor) -> None:
        if not message.fields:
            raise FormatError(f"the message {message.full_name} has no fields")
        self._wire = Wire(message)
        self._reason = f"not a Protobuf {message.name}"
        self.shape = _record(self._wire.fields, self._wire.type)
        self._in_use = set(self.shape.members)

    def check(self, table: pa.Schema, *, needs_all: bool) -> None:
        super().check(table, needs_all=needs_all)
        # What is wrong with a field that is no column's does not make a message bad.
        self._in_use = set(filter(None, map(self.find, table)))

    def parse(self, messages: pa.Array) -> Column:
        listed = messages.to_numpy(zero_copy_only=False).tolist()
        return parse_apart(partial(self._wire.parse, self._in_use), listed, self._reason)


def _record(fields: Sequence[WireField], stored: pa.DataType) -> shapes.Record:
    pairs = zip(fields, stored, strict=True)
    return shapes.Record(
        {wire.field.name: _field(wire, each.type) for wire, each in pairs},
        {wire.field.json_name: wire.field.name for wire in fields},
    )


def _field(wire: WireField, stored: pa.DataType) -> Shape:
    if wire.is_map:
        pairs = zip(wire.members or (), stored.value_type, strict=True)
        return shapes.Entries(*(_filled(member, each.type) for member, each in pairs))
    if wire.is_repeated:
        return shapes.Items(_value(wire, stored.value_type))
    if wire.field.has_presence and not wire.field.has_default_value:
        return _value(wire, stored)
    return _filled(wire, stored)


def _filled(wire: WireField, stored: pa.DataType) -> Shape:
    """A scalar that is absent has its default, as the wire does not carry that."""
    if wire.field.message_type:
        return _value(wire, stored)
    default = pa.scalar(wire.field.default_value, stored)
    return shapes.Defaulted(default, _value(wire, stored))


def _value(wire: WireField, stored: pa.DataType) -> Shape:
    field, message = wire.field, wire.field.message_type
    if field.enum_type:
        values = field.enum_type.values
        numbers = pa.array([each.number for each in values], pa.int32())
        names = pa.array([each.name for each in values], pa.string())
        return Leaf(pa.string(), partial(_enum_names, numbers, names), is_number=True)
    if not message:
        return shapes.TEXT if field.type == FieldDescriptor.TYPE_STRING else Leaf(stored)
    if wire.members is None:
        return Leaf(pa.string(), partial(_as_json, message))
    if known := KNOWN.get(message.full_name):
        return Leaf(known.kind, known.join)
    if message.full_name in WRAPPERS:
        default = pa.scalar(wire.members[0].field.default_value, stored[0].type)
        return shapes.Prepared(
            partial(_unwrapped, default), _value(wire.members[0], stored[0].type)
        )
    return _record(wire.members, stored)


def _unwrapped(default: pa.Scalar, wrappers: pa.Array) -> pa.Array:
    return pc.if_else(wrappers.is_valid(), wrappers.field(0).fill_null(default), None)


def _enum_names(numbers: pa.Array, names: pa.Array, stored: pa.Array) -> pa.Array:
    """A number that the schema does not name stays a number, as in Protobuf's JSON."""
    return pc.coalesce(names.take(pc.index_in(stored, numbers)), stored.cast(pa.string()))


def _as_json(message: Descriptor, stored: pa.Array) -> pa.Array:
    """For messages of any depth, which no column type describes. The library bounds the depth."""
    from google.protobuf import json_format, message_factory

    kind: Any = message_factory.GetMessageClass(message)

    def text(data: bytes | None) -> str | None:
        try:
            found = json_format.MessageToDict(
                kind.FromString(data),
                always_print_fields_with_no_presence=True,
                preserving_proto_field_name=True,
            )
        except (DecodeError, json_format.Error, TypeError, ValueError, RecursionError):
            return None
        return json.dumps(found, ensure_ascii=False, separators=(",", ":"), sort_keys=True)

    present = as_mask(stored.is_valid())
    texts = pa.array(map(text, stored.drop_null().to_pylist()), pa.string())
    return pc.replace_with_mask(pa.nulls(len(stored), pa.string()), present, texts)
