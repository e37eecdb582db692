"""Encodes Arrow batches as Protobuf, and derives a .proto file from a table's columns."""

import itertools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.descriptor import Descriptor, FieldDescriptor

from tailrace.connectors import OptionError
from tailrace.connectors.formats.arrays import as_mask, only
from tailrace.connectors.formats.avro.schema import check_field_name
from tailrace.connectors.formats.errors import FormatError, type_name
from tailrace.connectors.formats.protobuf.types import DECIMAL, KNOWN, WRAPPERS
from tailrace.connectors.formats.protobuf.wire import Wire, WireField
from tailrace.connectors.formats.schemas import fitting


class ProtobufEncoder:
    """Encodes rows as Protobuf messages of one type."""

    def __init__(self, message: Descriptor) -> None:
        if not message.fields:
            raise FormatError(f"the message {message.full_name} has no fields")
        self._wire = Wire(message)

    def encode(self, rows: pa.RecordBatch) -> pa.Array:
        """Encode each row. Columns that cannot fit raise OptionError, even with no rows."""
        wire = self._wire
        return wire.serialize(_records(fitting.as_structs(rows), wire.fields, wire.type, ""))


def _records(
    values: pa.Array, fields: Sequence[WireField], stored: pa.DataType, name: str
) -> pa.Array:
    members = fitting.members_by_field(values, [wire.field.name for wire in fields], name)
    arrays, chosen = [], dict[str, Any]()
    for wire, each in zip(fields, stored, strict=True):
        field, path = wire.field, fitting.below(name, wire.field.name)
        member = members.get(field.name)
        if wire.is_required and member is None:
            raise OptionError("format", f'The table has no column for the required "{path}".')
        if member is None:
            arrays.append(_absent(each.type, len(values)))
            continue
        # Such a field would be read as zero, or as empty text.
        is_lost = wire.is_required or not (field.has_presence or wire.is_repeated)
        if is_lost and member.null_count > values.null_count:
            raise fitting.bad_value(path, "is NULL, but its field is not optional")
        if group := field.containing_oneof:
            taken, present = chosen.get(group.name, False), as_mask(member.is_valid())
            if (taken & present).any():
                raise fitting.bad_value(
                    path, f"has a value beside another of the oneof {group.name}"
                )
            chosen[group.name] = taken | present
        arrays.append((_repeated if wire.is_repeated else _values)(member, wire, each.type, path))
    return _structs(arrays, stored, values)


def _repeated(values: pa.Array, wire: WireField, stored: pa.DataType, name: str) -> pa.Array:
    items, bounds = fitting.items_of(values, name, is_map=wire.is_map)
    inner, path = stored.value_type, f"{name}[]"
    if (items.flatten()[1] if wire.is_map else items).null_count:
        raise fitting.bad_value(path, "is NULL, which Protobuf does not allow")
    if wire.is_map:
        parts = zip(items.flatten(), wire.members or (), inner, strict=True)
        items = _structs(
            [_values(part, w, each.type, path) for part, w, each in parts], inner, items
        )
    else:
        items = _values(items, wire, inner, path)
    return pa.ListArray.from_arrays(bounds.astype(np.int32), items, stored)


def _values(values: pa.Array, wire: WireField, stored: pa.DataType, name: str) -> pa.Array:
    field, message = wire.field, wire.field.message_type
    if field.enum_type and not pa.types.is_integer(values.type):
        names, numbers = zip(*((v.name, v.number) for v in field.enum_type.values), strict=True)
        return pa.array(numbers, stored).take(fitting.symbol_numbers(values, names, name))
    if field.type == FieldDescriptor.TYPE_STRING:
        return fitting.fit(values, pa.string(), name).view(stored)
    if not message:
        return fitting.fit(values, stored, name)
    if wire.members is None:
        return _from_json(fitting.fit(values, pa.string(), name), message, name)
    if message.full_name in WRAPPERS:
        return _structs([_values(values, wire.members[0], stored[0].type, name)], stored, values)
    if not (known := KNOWN.get(message.full_name)):
        return _records(values, wire.members, stored, name)
    if message.full_name != DECIMAL:
        values = fitting.fit(values, known.kind, name)
    elif not pa.types.is_decimal(values.type):
        raise fitting.bad_type(name, values.type, "a DECIMAL")
    present = as_mask(values.is_valid())
    parts = [only(part, present) for part in known.split(values)]
    if parts[0].null_count > values.null_count:
        raise fitting.bad_value(name, f"has a value that a {message.full_name} cannot hold")
    return _structs(
        [p.cast(each.type) for p, each in zip(parts, stored, strict=True)], stored, values
    )


def _structs(members: Sequence[pa.Array], stored: pa.DataType, values: pa.Array) -> pa.Array:
    return pa.StructArray.from_arrays(members, fields=list(stored), mask=values.is_null())


def _absent(stored: pa.DataType, length: int) -> pa.Array:
    if pa.types.is_list(stored):
        items = _absent(stored.value_type, 0)
        return pa.ListArray.from_arrays(np.zeros(length + 1, np.int32), items, stored)
    if pa.types.is_struct(stored):
        return _structs([_absent(each.type, length) for each in stored], stored, pa.nulls(length))
    return pa.nulls(length, stored)


def _from_json(texts: pa.Array, message: Descriptor, name: str) -> pa.Array:
    from google.protobuf import json_format, message_factory

    kind: Any = message_factory.GetMessageClass(message)
    try:
        found = [
            json_format.ParseDict(json.loads(text), kind()).SerializeToString()
            for text in texts.drop_null().to_pylist()
        ]
    except (json_format.Error, TypeError, ValueError, RecursionError) as error:
        raise fitting.bad_value(
            name, f"is not the JSON of a {message.full_name}: {error}"
        ) from None
    nothing = pa.nulls(len(texts), pa.binary())
    return pc.replace_with_mask(nothing, texts.is_valid(), pa.array(found, pa.binary()))


DERIVED_NAME = "Record"
_PLAIN = {
    pa.bool_(): "bool",
    **dict.fromkeys((pa.int8(), pa.int16(), pa.int32()), "int32"),
    **dict.fromkeys((pa.uint8(), pa.uint16(), pa.uint32()), "uint32"),
    pa.int64(): "int64",
    pa.uint64(): "uint64",
    pa.float32(): "float",
    pa.float64(): "double",
    pa.string(): "string",
    pa.binary(): "bytes",
    pa.timestamp("us"): "google.protobuf.Timestamp",
    **{known.kind: name for name, known in KNOWN.items() if name != DECIMAL},
}
_FILES = {
    "google.protobuf.Timestamp": "google/protobuf/timestamp.proto",
    "google.protobuf.Duration": "google/protobuf/duration.proto",
    "google.type.Date": "google/type/date.proto",
    "google.type.TimeOfDay": "google/type/timeofday.proto",
}


def derive_proto(
    columns: pa.Schema, message_name: str | None, earlier: Sequence[Descriptor] = ()
) -> str:
    """A .proto file for the columns, in which a decimal is its text.

    A field keeps the number that it has in the `earlier` versions of the message, the latest
    first. New ones get numbers that none of those has used, in the order of the columns.
    """
    package, _, name = (message_name or DERIVED_NAME).strip(".").rpartition(".")
    for part in (*filter(None, package.split(".")), name):
        check_field_name(part, "Protobuf")
    body = _message(name, pa.struct(columns), "", earlier)
    imports = [f'import "{file}";' for kind, file in _FILES.items() if f".{kind}" in body]
    heading = ['syntax = "proto3";', *[f"package {package};"] * bool(package), *imports]
    return "\n".join([*heading, body, ""])


def _numbered(record: pa.DataType, earlier: Sequence[Descriptor]) -> dict[int, pa.Field]:
    numbers: dict[str, int] = {}
    meanings: dict[int, str] = {}
    for field in (field for message in earlier for field in message.fields):
        # A number that has had several meanings keeps its latest.
        if meanings.setdefault(field.number, field.name.lower()) == field.name.lower():
            numbers.setdefault(field.name.lower(), field.number)
    unused = itertools.count(max(meanings, default=0) + 1)
    found = {numbers.pop(member.name.lower(), 0) or next(unused): member for member in record}
    return dict(sorted(found.items()))


def _inner(earlier: Sequence[Descriptor], number: int) -> list[Descriptor]:
    """The earlier versions of the message that a field holds, itself or as a map's values."""
    fields = (message.fields_by_number.get(number) for message in earlier)
    found = [field.message_type for field in fields if field and field.message_type]
    held = [m.fields_by_number[2].message_type if m.GetOptions().map_entry else m for m in found]
    return [message for message in held if message]


def _message(name: str, record: pa.DataType, column: str, earlier: Sequence[Descriptor]) -> str:
    lines = []
    for number, member in _numbered(record, earlier).items():
        check_field_name(member.name, "Protobuf")
        kind, label = member.type, "optional {}" if member.nullable else "{}"
        if pa.types.is_map(kind):
            key = _PLAIN.get(kind.key_type, "string")
            is_key = key == "bool" or "int" in key
            kind, label = kind.item_type, f"map<{key if is_key else 'string'}, {{}}>"
        elif pa.types.is_list(kind):
            kind, label = kind.value_type, "repeated {}"
        if pa.types.is_struct(kind):
            written = f"Field{number}Type"
            lines.append(_message(written, kind, column or member.name, _inner(earlier, number)))
        elif kind in _PLAIN or pa.types.is_decimal(kind):
            written = _PLAIN.get(kind, "string")
            written = f".{written}" if written in _FILES else written
        else:
            raise OptionError(
                "format",
                f"Protobuf cannot hold the {type_name(member.type)} in the column "
                f'"{column or member.name}". Put the inner one in a struct, or cast it to TEXT.',
            )
        lines.append(f"{label.format(written)} {member.name} = {number};")
    return "\n".join([f"message {name} {{", *lines, "}"])
