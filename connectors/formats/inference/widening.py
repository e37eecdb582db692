"""Merges the columns that were inferred from several files into those of one table."""

import json
from collections.abc import Iterator, Sequence

import pyarrow as pa

from tailrace.connectors.formats.sampling import SAMPLED
from tailrace.connectors.formats.values.columns import fold
from tailrace.connectors.formats.values.missing_columns import warn_once

MIXED = pa.large_string()
"""Stands for values of several types, until the schemas are merged. No value at all is null."""


def merge_schemas(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """Columns that hold the samples of all these files. What has no one type is marked TEXT."""
    fields = united_fields(schemas)
    if mixed := [field.name for field in fields if field.type == MIXED]:
        warn_once(
            f"No number or time type fits all the sampled values of {', '.join(mixed)} as they are "
            "written, so they are TEXT. Declare the columns to choose a type."
        )
    return pa.schema(map(_as_sampled_column, fields))


def united_fields(groups: Sequence[Sequence[pa.Field]]) -> list[pa.Field]:
    """Each name once, in any letter case, with a type that holds all its values."""
    fields: dict[str, pa.Field] = {field.name: field for field in groups[0]}
    for group in groups[1:]:
        name_by_folded = {fold(name): name for name in fields}
        for field in group:
            name = field.name if field.name in fields else name_by_folded.get(fold(field.name))
            if name is not None:
                fields[name] = fields[name].with_type(_wider(fields[name].type, field.type))
            else:
                fields[field.name] = field
    return list(fields.values())


def _wider(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    def both(kind: type) -> bool:
        return isinstance(one, kind) and isinstance(other, kind)

    if one == other or pa.null() in (one, other):
        return other if pa.types.is_null(one) else one
    if both(pa.StructType):
        return pa.struct(united_fields([list(one), list(other)]))
    if both(pa.MapType):
        return pa.map_(_wider(one.key_type, other.key_type), _wider(one.item_type, other.item_type))
    if both(pa.ListType):
        return pa.list_(_wider(one.value_type, other.value_type))
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        if {one, other} <= {pa.date32(), pa.timestamp("us"), kind}:
            return kind
    if pa.float32() in (one, other):  # Arrow would round integers to it.
        one, other = (pa.float64() if kind == pa.float32() else kind for kind in (one, other))
    try:
        pair = [pa.schema([("value", kind)]) for kind in (one, other)]
        united = pa.unify_schemas(pair, promote_options="permissive").field(0).type
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        return MIXED
    return pa.decimal128(38, min(united.scale, 38)) if pa.types.is_decimal256(united) else united


def _as_sampled_column(field: pa.Field) -> pa.Field:
    untyped = json.dumps(list(_untyped_paths(field.type)))
    metadata = {**(field.metadata or {}), SAMPLED: untyped}
    return field.with_type(_as_sql_type(field.type)).with_metadata(metadata)


def _untyped_paths(kind: pa.DataType) -> Iterator[list[str]]:
    """The items of a list or map have the path of the whole."""
    if pa.types.is_struct(kind):
        yield from ([field.name, *path] for field in kind for path in _untyped_paths(field.type))
    elif pa.types.is_map(kind) or pa.types.is_list(kind):
        yield from _untyped_paths(kind.item_type if pa.types.is_map(kind) else kind.value_type)
    elif kind in (pa.null(), MIXED):
        yield []


def _as_sql_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_as_sql_type(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_as_sql_type(kind.key_type), _as_sql_type(kind.item_type))
    if pa.types.is_list(kind):
        return pa.list_(_as_sql_type(kind.value_type))
    return pa.string() if kind in (pa.null(), MIXED) else kind
