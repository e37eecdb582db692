"""Converts between Protobuf's bytes and Arrow arrays of the wire types.

ptars is given a schema with the same encoding but no meanings: every field is optional or repeated,
and there is no enum, map, text, well-known type or recursion.
"""

from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any

import pyarrow as pa
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.unknown_fields import UnknownFieldSet

from tailrace.connectors.formats.errors import FormatError

_MAX_FIELDS = 20_000
_MAX_NESTING = 24
_FREE_FORM = {f"google.protobuf.{name}" for name in ("Struct", "Value", "ListValue")}
_F = FieldDescriptorProto
_WIRE_TYPES: dict[int, Any] = {_F.TYPE_ENUM: _F.TYPE_INT32, _F.TYPE_STRING: _F.TYPE_BYTES}


@dataclass(frozen=True)
class WireField:
    """One field of a Protobuf message, with the fields inside it."""

    field: Any
    """A FieldDescriptor."""
    members: "tuple[WireField, ...] | None"
    """None for a scalar, and for a message that stays as its bytes."""

    @property
    def is_repeated(self) -> bool:
        return _has_label(self.field, "is_repeated", _F.LABEL_REPEATED)

    @property
    def is_required(self) -> bool:
        return _has_label(self.field, "is_required", _F.LABEL_REQUIRED)

    @property
    def is_map(self) -> bool:
        return bool(self.field.message_type and self.field.message_type.GetOptions().map_entry)


class Wire:
    """Converts the Protobuf messages of one type to Arrow and back."""

    def __init__(self, message: Descriptor) -> None:
        import ptars

        self._file = FileDescriptorProto(name="wire.proto", syntax="proto2")
        self._count = 0
        self.fields = self._define(message, ())
        pool: Any = DescriptorPool()
        pool.Add(self._file)
        root = pool.FindMessageTypeByName("m0")
        self._handler = ptars.HandlerPool([root.file]).get_for_message(root)
        self._class: Any = GetMessageClass(root)
        self.type = pa.struct(self._handler.schema())

    def parse(self, checked: Collection[str], messages: list[bytes]) -> pa.Array:
        """Raise ValueError if one is damaged, or a `checked` field has the wrong wire type."""
        try:
            # ptars follows groups within groups until the stack ends. Google's parser has a limit.
            deque(map(self._class.FromString, messages), 0)
            merged = self._merging_class.FromString(b"".join(messages))
            _check_wire_types(merged, [w for w in self.fields if w.field.name in checked])
            return self._handler.list_to_record_batch(messages).to_struct_array()
        except DecodeError:
            raise ValueError("it is damaged, or nests too deep") from None
        except ValueError as error:
            raise ValueError(str(error).rpartition("message: ")[2]) from None

    @cached_property
    def _merging_class(self) -> Any:
        """With no message repeated, it merges a whole batch into one message for each path."""
        file = FileDescriptorProto()
        file.CopyFrom(self._file)
        for field in (field for message in file.message_type for field in message.field):
            if not field.options.packed and field.type in (_F.TYPE_MESSAGE, _F.TYPE_BYTES):
                field.label = _F.LABEL_OPTIONAL
        pool: Any = DescriptorPool()
        pool.Add(file)
        return GetMessageClass(pool.FindMessageTypeByName("m0"))

    def serialize(self, records: pa.Array) -> pa.Array:
        return self._handler.record_batch_to_array(pa.RecordBatch.from_struct_array(records))

    def _define(self, message: Descriptor, above: tuple[str, ...]) -> tuple[WireField, ...]:
        own = self._file.message_type.add(name=f"m{len(self._file.message_type)}")
        above, found = (*above, message.full_name), []
        self._count += len(message.fields)
        if self._count > _MAX_FIELDS:
            raise FormatError(f"the Protobuf schema has more than {_MAX_FIELDS:,} fields")
        for field in sorted(message.fields, key=lambda each: each.number):  # As ptars orders them.
            if field.type == FieldDescriptor.TYPE_GROUP:
                raise FormatError(f"the field {field.full_name} is a group, which is not supported")
            is_repeated, inner = WireField(field, None).is_repeated, field.message_type
            wire = own.field.add(name=f"f{field.number}", number=field.number)
            wire.label = _F.LABEL_REPEATED if is_repeated else _F.LABEL_OPTIONAL
            wire.type = _F.TYPE_BYTES if inner else _WIRE_TYPES.get(field.type, field.type)
            members = None
            if inner and (inner.GetOptions().map_entry or _has_columns(inner, above)):
                wire.type, wire.type_name = _F.TYPE_MESSAGE, f".m{len(self._file.message_type)}"
                members = self._define(inner, above)
            elif field.is_packed:
                wire.options.packed = True
            found.append(WireField(field, members))
        return tuple(found)


def _check_wire_types(message: Any, fields: Sequence[WireField]) -> None:
    """Google's parser keeps a field with the wrong wire type among the unknown ones."""
    others: Any = UnknownFieldSet(message)
    unknown = set(map(attrgetter("field_number"), others))
    for wire in fields:
        if wire.field.number in unknown:
            raise ValueError(f'its field "{wire.field.name}" has another type than in the schema')
        if wire.members and message.HasField(name := f"f{wire.field.number}"):
            _check_wire_types(getattr(message, name), wire.members)


def _has_columns(message: Descriptor, above: tuple[str, ...]) -> bool:
    is_endless = message.full_name in above or len(above) >= _MAX_NESTING
    return bool(message.fields) and not is_endless and message.full_name not in _FREE_FORM


def _has_label(field: Any, question: str, label: int) -> bool:
    """protobuf 7 has no `label`, and protobuf 5 has nothing else."""
    return bool(getattr(field, question) if hasattr(field, question) else field.label == label)
