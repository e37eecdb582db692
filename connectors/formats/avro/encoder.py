"""Encodes Arrow batches as Avro, a column at a time. A record is its fields' bytes end to end."""

import os
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import OptionError
from tailrace.connectors.formats.arrays import as_mask, bytes_of, spread
from tailrace.connectors.formats.avro.schema import AvroType, derive_schema, parse_schema
from tailrace.connectors.formats.encoders import Encoder, Piece, rows_per_slice
from tailrace.connectors.formats.schemas import fitting
from tailrace.connectors.formats.values.binary_values import (
    decimal_type,
    decimals_to_bytes,
    each_row,
    join_bytes,
    octets_of,
    varint,
    varints,
)
from tailrace.connectors.formats.values.logical_times import counted_by

MAGIC = b"Obj\x01"
SYNC_BYTES = 16
_BLOCK_BYTES = 1 << 20

PLAIN_TYPES = {
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
    "bytes": pa.binary(),
    "fixed": pa.binary(),
}


class AvroEncoder(Encoder):
    """Writes an Avro container file of deflated blocks, with a schema derived from the columns."""

    def __init__(self, schema: pa.Schema) -> None:
        super().__init__(schema)
        self._text = derive_schema(schema)
        self._record = parse_schema(self._text)
        self._sync = os.urandom(SYNC_BYTES)

    @classmethod
    def check(cls, schema: pa.Schema) -> None:
        derive_schema(schema)

    def begin(self) -> bytes:
        return container_header(self._text, "deflate", self._sync)

    def encode(self, batch: pa.RecordBatch) -> Iterator[Piece]:
        step = rows_per_slice(batch)
        for start in range(0, batch.num_rows, step):
            records = datums(batch.slice(start, step), self._record)
            blocks = np.cumsum(pc.binary_length(records)) // _BLOCK_BYTES
            for rows in np.split(np.arange(len(records)), np.flatnonzero(np.diff(blocks)) + 1):
                data = zlib.compress(bytes_of(records.slice(rows[0], len(rows))).data, 1, -15)
                yield varint(len(rows)) + _sized(data) + self._sync


def container_header(schema_text: str, codec: str, sync: bytes) -> bytes:
    """The header of an Avro container file with this schema, codec and sync marker."""
    entries = ("avro.codec", codec, "avro.schema", schema_text)
    return MAGIC + varint(2) + b"".join(_sized(each.encode()) for each in entries) + b"\0" + sync


def datums(rows: pa.RecordBatch, record: AvroType) -> pa.Array:
    """Encode each row as a bare Avro record. Columns that cannot fit raise, even with no rows."""
    return _encode(fitting.as_structs(rows), record, "")


def _encode(values: pa.Array, kind: AvroType, name: str) -> pa.Array:
    if kind.kind == "union":
        return _unions(values, kind, name)
    if kind.kind in ("null", "refused"):
        if len(values) > (values.null_count if kind.kind == "null" else 0):
            raise fitting.bad_value(name, "has a value where the schema allows none")
        return pa.repeat(b"", len(values))
    if values.null_count:
        raise fitting.bad_value(name, "is NULL, which its field does not allow")
    if kind.kind == "record":
        return _records(values, kind, name)
    if kind.kind in ("array", "map"):
        return _blocks(values, kind, name)
    if kind.kind == "enum":
        return varints(fitting.symbol_numbers(values, kind.spec["symbols"], name))
    return _scalars(values, kind, name)


def _scalars(values: pa.Array, kind: AvroType, name: str) -> pa.Array:
    counted = counted_by(kind.spec) if kind.kind in ("int", "long") else None
    if kind.digits:
        decimals = fitting.fit(values, decimal_type(*kind.digits), name)
        size = kind.spec["size"] if kind.kind == "fixed" else None
        if size is not None and 10 ** kind.digits[0] > 2 ** (8 * size - 1):
            raise fitting.bad_type(name, values.type, "a decimal too long for its size")
        values = decimals_to_bytes(decimals, size)
    elif counted and not pa.types.is_integer(values.type):
        values = counted.counts(fitting.fit(values, counted.kind, name))
        if values.null_count:
            raise fitting.bad_value(name, "is too far from 1970 to count in nanoseconds")
    values = fitting.fit(values, PLAIN_TYPES[kind.kind], name)
    if kind.kind in ("int", "long"):
        return varints(values)
    if kind.kind in ("string", "bytes"):
        return join_bytes(varints(pc.binary_length(values)), values.view(pa.binary()))
    if kind.kind == "fixed":
        if (np.asarray(pc.binary_length(values)) != kind.spec["size"]).any():
            raise fitting.bad_value(name, f"is not {kind.spec['size']} bytes long")
        return values
    return each_row(octets_of(values.cast(pa.uint8()) if kind.kind == "boolean" else values))


def _records(values: pa.Array, kind: AvroType, name: str) -> pa.Array:
    members = fitting.members_by_field(values, kind.names, name)
    parts: list[pa.Array | bytes] = []
    for spec, inner in zip(kind.spec["fields"], kind.inner, strict=True):
        path = fitting.below(name, spec["name"])
        if spec["name"] in members:
            parts.append(_encode(members[spec["name"]], inner, path))
        elif (default := default_datum(inner, spec.get("default"))) is not None:
            parts.append(default)
        else:
            raise OptionError(
                "format", f'The table has no column for the field "{path}", which has no default.'
            )
    return join_bytes(*parts)


def _blocks(values: pa.Array, kind: AvroType, name: str) -> pa.Array:
    items, bounds = fitting.items_of(values, name, is_map=kind.kind == "map")
    if kind.kind == "map":
        keys, items = items.flatten()
        keys = _encode(keys, AvroType("string"), f"{name} key")
        items = join_bytes(keys, _encode(items, kind.inner[0], f"{name}[]"))
    else:
        items = _encode(items, kind.inner[0], f"{name}[]")
    joined = pc.binary_join(pa.ListArray.from_arrays(bounds.astype(np.int32), items), b"")
    counts = np.diff(bounds)
    return join_bytes(varints(counts), joined, pc.if_else(counts > 0, b"\0", b""))


def _unions(values: pa.Array, kind: AvroType, name: str) -> pa.Array:
    """Values go to the branch of their own type, or else to the first that can take it."""
    kinds = [branch.kind for branch in kind.inner]
    if values.null_count and "null" not in kinds:
        raise fitting.bad_value(name, "is NULL, which its field does not allow")

    def rank(number: int) -> tuple[bool, bool, bool]:
        branch = kinds[number]
        return branch == "null", PLAIN_TYPES.get(branch) != values.type, branch == "string"

    refusals, present = [], values.drop_null()
    for number in sorted(range(len(kinds)), key=rank)[: max(len(kinds) - ("null" in kinds), 1)]:
        try:
            encoded = join_bytes(varint(number), _encode(present, kind.inner[number], name))
        except OptionError as refusal:
            refusals.append(refusal)
            continue
        if not values.null_count:
            return encoded
        rows = np.flatnonzero(as_mask(values.is_valid()))
        return spread(encoded, rows, len(values)).fill_null(varint(kinds.index("null")))
    raise refusals[0]


def default_datum(kind: AvroType, value: Any) -> bytes | None:
    """The bytes of a default as a schema writes it, or None if it is not of this type."""

    def joined(*parts: bytes | None) -> bytes | None:
        return None if None in parts else b"".join(filter(None, parts))

    match kind.kind, value:
        case "union", _:
            tried = (joined(varint(n), default_datum(b, value)) for n, b in enumerate(kind.inner))
            return next(filter(None, tried), None)
        case ("null", None) | ("boolean", bool()):
            return b"" if value is None else bytes([value])
        case "int" | "long", int():
            return varint(value)
        case "float" | "double", int() | float():
            return struct.pack("<f" if kind.kind == "float" else "<d", value)
        case "enum", str() if value in kind.spec["symbols"]:
            return varint(kind.spec["symbols"].index(value))
        case "string", str():
            return _sized(value.encode(errors="replace"))
        # Avro writes a byte as the character of that number, so a higher one is no byte.
        case "bytes", str() if max(value, default="") <= "\xff":
            return _sized(value.encode("latin-1"))
        case "fixed", str() if len(value) == kind.spec["size"] and max(value, default="") <= "\xff":
            return value.encode("latin-1")
        case ("array", list()) | ("map", dict()) if not value:
            return b"\0"
        case "array", list():
            items = (default_datum(kind.inner[0], item) for item in value)
            return joined(varint(len(value)), *items, b"\0")
        case "map", dict():
            pairs = (
                joined(_sized(k.encode()), default_datum(kind.inner[0], value[k])) for k in value
            )
            return joined(varint(len(value)), *pairs, b"\0")
        case "record", dict():
            given = (value.get(each["name"], each.get("default")) for each in kind.spec["fields"])
            return joined(*map(default_datum, kind.inner, given))
    return None


def _sized(data: bytes) -> bytes:
    return varint(len(data)) + data
