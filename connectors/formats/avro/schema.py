"""Builds Avro schemas as finite trees, from their JSON or from a table's columns."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from tailrace.connectors import OptionError
from tailrace.connectors.formats.errors import FormatError, type_name
from tailrace.connectors.formats.values.binary_values import MAX_PRECISION

MAX_NESTING = 48
_MAX_TYPES = 20_000
_MAX_TYPES_UNROLLED = 500
_RECURSION_DEPTHS = (16, 12, 8, 6, 4, 3, 2, 1)
_PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")


@dataclass(frozen=True)
class AvroType:
    """One node of an Avro schema, with the types inside it."""

    kind: str
    """One of Avro's, or 'refused' for what no record may hold."""
    spec: dict[str, Any] = field(default_factory=dict)
    """As written, for its attributes."""
    inner: tuple["AvroType", ...] = ()
    """A record's fields, a union's branches, or the items of an array or map."""

    @property
    def names(self) -> list[str]:
        return [each["name"] for each in self.spec["fields"]]

    @property
    def digits(self) -> tuple[int, int] | None:
        """A decimal's precision and scale. Avro says to ignore a logical type that is invalid."""
        if self.spec.get("logicalType") != "decimal" or self.kind not in ("bytes", "fixed"):
            return None
        precision, scale = self.spec.get("precision"), self.spec.get("scale", 0)
        if not (isinstance(precision, int) and isinstance(scale, int)):
            return None
        is_valid = 0 <= scale <= min(precision, MAX_PRECISION) and precision > 0
        return (min(precision, MAX_PRECISION), scale) if is_valid else None

    @property
    def optional(self) -> "AvroType | None":
        """The other branch of a union of null and one other type."""
        others = [each for each in self.inner if each.kind != "null"]
        is_pair = self.kind == "union" and len(self.inner) == 2 and len(others) == 1
        return others[0] if is_pair and others[0].kind != "union" else None

    def holds(self, kind: str) -> bool:
        return self.kind == kind or any(each.holds(kind) for each in self.inner)

    @property
    def takes_no_bytes(self) -> bool:
        if self.kind == "record":
            return all(each.takes_no_bytes for each in self.inner)
        return self.kind == "null"


def parse_schema(text: str | bytes, references: Sequence[str] = ()) -> AvroType:
    """Parse a schema's JSON, with recursion unrolled.

    The result is always a record: any other type becomes its field `value`.
    """
    try:
        written = [json.loads(each) for each in (*references, text)]
        for depth in _RECURSION_DEPTHS:
            parser = _Parser(depth)
            try:
                *_, root = (parser.parse(each, "", ()) for each in written)
            except _TooLarge:
                if parser.is_recursive:
                    continue
                break
            if root.kind == "record":
                return root
            return AvroType("record", {"fields": [{"name": "value"}]}, (root,))
    except KeyError as missing:
        raise FormatError(f"the Avro schema is not valid: a type has no {missing}") from None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise FormatError(f"the Avro schema is not valid: {error}") from None
    raise FormatError(
        f"the Avro schema has more than {_MAX_TYPES:,} types, or nests more than {MAX_NESTING} deep"
    )


class _TooLarge(Exception):
    pass


class _Parser:
    def __init__(self, recursion_depth: int) -> None:
        self._recursion_depth = recursion_depth
        self._named: dict[str, tuple[dict[str, Any], str]] = {}
        self._count = 0
        self.is_recursive = False

    def parse(self, spec: Any, namespace: str, above: tuple[str, ...]) -> AvroType:
        self._count += 1
        is_unrolled = self.is_recursive and self._recursion_depth > 1
        most_types = _MAX_TYPES_UNROLLED if is_unrolled else _MAX_TYPES
        if self._count > most_types or len(above) > MAX_NESTING:
            raise _TooLarge
        if isinstance(spec, list):
            branches = tuple(self.parse(each, namespace, (*above, "")) for each in spec)
            return AvroType("union", {}, branches) if branches else AvroType("refused")
        if isinstance(spec, str):
            spec = {"type": spec}
        kind = spec["type"]
        if not isinstance(kind, str):
            return self.parse(kind, namespace, (*above, ""))
        if kind in _PRIMITIVES:
            return AvroType(kind, spec)
        if kind in ("array", "map"):
            item = self.parse(
                spec["items" if kind == "array" else "values"], namespace, (*above, "")
            )
            # Ten bytes could claim any number of them.
            is_free = kind == "array" and item.takes_no_bytes
            return AvroType(kind, spec, (AvroType("refused") if is_free else item,))
        if kind in ("record", "error", "enum", "fixed"):
            return self._define(spec, namespace, above)
        known = self._named.get(f"{namespace}.{kind}") or self._named.get(kind)
        if known is None:
            raise ValueError(f"there is no type '{kind}'")
        return self._define(*known, above)

    def _define(self, spec: dict[str, Any], outer: str, above: tuple[str, ...]) -> AvroType:
        name, namespace = spec["name"], spec.get("namespace", outer)
        name = f"{namespace}.{name}" if namespace and "." not in name else name
        self._named[name] = spec, outer
        if spec["type"] == "enum":
            _check_names(spec["symbols"])
            return AvroType("enum", spec)
        if spec["type"] == "fixed":
            if not (isinstance(spec["size"], int) and 0 < spec["size"] < 2**31):
                raise ValueError(f"{name} has no size")
            return AvroType("fixed", spec)
        self.is_recursive |= name in above
        if above.count(name) >= self._recursion_depth:
            return AvroType("refused")
        _check_names([each["name"] for each in spec["fields"]])
        namespace, above = name.rpartition(".")[0], (*above, name)
        fields = (self.parse(each["type"], namespace, above) for each in spec["fields"])
        return AvroType("record", spec, tuple(fields))


def _check_names(names: list[Any]) -> None:
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ValueError("its fields or symbols do not each have a name of their own")


def derive_schema(columns: pa.Schema, *, in_millis: bool = False) -> str:
    """The JSON of a record with these columns. One that may be NULL is ["null", its type]."""
    record = _derive(pa.struct(columns), "record", "", "millis" if in_millis else "micros")
    return json.dumps(record | {"namespace": "tailrace"}, separators=(",", ":"))


def check_field_name(name: str, format_name: str) -> None:
    """Raise OptionError unless Avro or Protobuf can give a field this name."""
    if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name):
        raise OptionError(
            "format",
            f'{format_name} cannot name a field "{name}": it takes only ASCII letters, digits '
            "and _. Rename the column with AS.",
        )


_PLAIN: dict[pa.DataType, Any] = {
    pa.bool_(): "boolean",
    **dict.fromkeys((pa.int8(), pa.int16(), pa.int32(), pa.uint8(), pa.uint16()), "int"),
    **dict.fromkeys((pa.int64(), pa.uint32()), "long"),
    pa.uint64(): {"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 0},
    pa.float32(): "float",
    pa.float64(): "double",
    pa.string(): "string",
    pa.binary(): "bytes",
    pa.date32(): {"type": "int", "logicalType": "date"},
}


def _derive(kind: pa.DataType, record_name: str, column: str, unit: str) -> Any:
    def inner(member: pa.Field, place: int) -> Any:
        found = _derive(member.type, f"{record_name}_{place}", column or member.name, unit)
        return ["null", found] if member.nullable else found

    types = pa.types
    if kind in _PLAIN:
        return _PLAIN[kind]
    if types.is_decimal(kind):
        digits = {"precision": kind.precision, "scale": kind.scale}
        return {"type": "bytes", "logicalType": "decimal", **digits}
    if types.is_timestamp(kind):  # Few readers know local-timestamp; the attribute is Iceberg's.
        return {"type": "long", "logicalType": f"timestamp-{unit}", "adjust-to-utc": bool(kind.tz)}
    if types.is_time(kind):
        return {"type": "int" if unit == "millis" else "long", "logicalType": f"time-{unit}"}
    if types.is_map(kind):
        return {"type": "map", "values": inner(kind.item_field, 0)}
    if types.is_list(kind):
        return {"type": "array", "items": inner(kind.value_field, 0)}
    if not types.is_struct(kind):
        name = "UNION" if types.is_union(kind) else type_name(kind)
        raise OptionError(
            "format",
            f'Avro cannot hold the {name} in the column "{column}". Cast it to TEXT.',
        )
    fields = []
    for place, member in enumerate(kind):
        check_field_name(member.name, "Avro")
        default = {"default": None} if member.nullable else {}
        fields.append({"name": member.name, "type": inner(member, place), **default})
    return {"type": "record", "name": record_name, "fields": fields}
