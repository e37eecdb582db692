"""Casts columns that already have types, as Parquet's do, to the declared types."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats.arrays import as_mask, evaluate, only, printable, utf8_or_null
from tailrace.connectors.formats.errors import Column, Decoded, assemble, first_error, unreadable
from tailrace.connectors.formats.sampling import SAMPLED, has_mark
from tailrace.connectors.formats.value_text import reject_json
from tailrace.connectors.formats.values.columns import fold, locate
from tailrace.connectors.formats.values.nested import read_values, rebuild_lists, rebuild_maps
from tailrace.connectors.formats.values.parse_options import ParseOptions

_MICROSECONDS_PER_TICK = {"s": 1_000_000, "ms": 1_000, "us": 1}


def decode_rows(stored: pa.RecordBatch, schema: pa.Schema, parsing: ParseOptions) -> Decoded:
    """Cast stored rows to `schema`, whose fields are in their order, and separate the bad ones."""
    columns = [
        _refusing_rounding(convert(values, field.type, field.name, parsing), values, field)
        for values, field in zip(stored.columns, schema, strict=True)
    ]
    return assemble(columns, schema, None, np.ones(stored.num_rows, bool))


def _refusing_rounding(column: Column, stored: pa.Array, field: pa.Field) -> Column:
    """A declared type may round. An inferred one only shows that the sample was too small."""
    types, source, target = pa.types, stored.type, field.type
    is_binary_number = types.is_integer(source) or types.is_floating(source)
    if source == target or not has_mark(field, SAMPLED):
        return column
    if types.is_floating(target) and is_binary_number:
        read, written = column.values.cast(source, safe=False), stored
    elif types.is_decimal(target) and (types.is_decimal(source) or types.is_floating(source)):
        read, written = (_as_text(each).cast(pa.float64()) for each in (column.values, stored))
    else:
        return column
    is_rounded = as_mask(pc.or_(pc.less(read, written), pc.greater(read, written)))
    errors = unreadable(_as_text(stored), is_rounded, field.name, target)
    return Column(column.values, first_error([column.errors, errors]))


def rows_as_text(stored: pa.RecordBatch) -> pa.Array:
    """Stored rows as rejects show them. Values that JSON has no type for are quoted text."""

    def is_json_already(source: pa.DataType) -> bool:
        is_plain = source in (pa.bool_(), pa.float32(), pa.float64())
        return is_plain or pa.types.is_integer(source) or pa.types.is_nested(source)

    columns = [each if is_json_already(each.type) else _as_text(each) for each in stored.columns]
    return reject_json(pa.record_batch(columns, stored.schema.names))


def plain_type(stored: pa.DataType, *, keeps_null: bool = False) -> pa.DataType:
    """The SQL type that holds a stored one. Arrow's null type is TEXT, unless it is kept."""
    types, inner = pa.types, partial(plain_type, keeps_null=keeps_null)
    if keeps_null and types.is_null(stored):
        return stored
    if types.is_dictionary(stored):
        return inner(stored.value_type)
    if types.is_timestamp(stored):
        return pa.timestamp("us", "UTC" if stored.tz else None)
    if types.is_struct(stored):
        return pa.struct([(field.name, inner(field.type)) for field in stored])
    if types.is_map(stored):
        return pa.map_(inner(stored.key_type), inner(stored.item_type))
    if _is_list(stored):
        return pa.list_(inner(stored.value_type))
    if types.is_decimal(stored) and stored.precision <= 38:
        return pa.decimal128(stored.precision, stored.scale)
    if types.is_integer(stored) or stored in (pa.bool_(), pa.float32(), pa.float64()):
        return stored
    for applies, plain in (
        (types.is_float16, pa.float32()),
        (types.is_date, pa.date32()),
        (types.is_time, pa.time64("us")),
        (_is_binary, pa.binary()),
    ):
        if applies(stored):
            return plain
    return pa.string()


def convert(stored: pa.Array, target: pa.DataType, name: str, parsing: ParseOptions) -> Column:
    """Cast one stored column to a declared type, with an error for each value that does not fit."""
    types = pa.types
    if types.is_dictionary(stored.type):
        stored = stored.dictionary_decode()
    source = stored.type
    if source == target:
        return Column(stored)
    if types.is_null(source):
        return Column(pa.nulls(len(stored), target))
    if types.is_struct(source) and types.is_struct(target):
        return _convert_structs(stored, target, name, parsing)
    if types.is_map(source) and types.is_map(target):
        lists = stored.cast(pa.list_(source.field(0)))
        keys, items = lists.flatten().flatten()
        return rebuild_maps(
            lists,
            convert(keys, target.key_type, f"{name} key", parsing),
            convert(items, target.item_type, f"{name}[]", parsing),
            target,
        )
    if _is_list(source) and types.is_list(target):
        items = convert(stored.flatten(), target.value_type, f"{name}[]", parsing)
        return rebuild_lists(stored, items, target)
    values = _convert_directly(stored, target)
    if values is None:
        return _convert_through_text(stored, target, name, parsing)
    if values.null_count == stored.null_count:
        return Column(values)
    bad = as_mask(values.is_null()) & as_mask(stored.is_valid())
    return Column(values, unreadable(_as_text(stored), bad, name, target))


def _convert_structs(
    stored: pa.Array, target: pa.DataType, name: str, parsing: ParseOptions
) -> Column:
    children, names = stored.flatten(), [field.name for field in stored.type]
    held = set(map(fold, names))
    members = [
        convert(children[locate(field.name, names)], field.type, f"{name}.{field.name}", parsing)
        if fold(field.name) in held or not parsing.omits_members
        else Column(pa.nulls(len(stored), field.type))
        for field in target
    ]
    arrays = [member.values for member in members]
    values = pa.StructArray.from_arrays(arrays, fields=list(target), mask=stored.is_null())
    return Column(values, first_error(member.errors for member in members))


def _convert_directly(stored: pa.Array, target: pa.DataType) -> pa.Array | None:
    """The values with NULL for each that does not fit, or None to go through their text."""
    types, source = pa.types, stored.type
    if types.is_timestamp(source) and types.is_timestamp(target):
        ticks = stored.view(pa.int64())
        plain = np.asarray(ticks.fill_null(0))
        if source.unit == "ns":
            return pa.array(plain // 1000, mask=as_mask(ticks.is_null())).view(target)
        factor = _MICROSECONDS_PER_TICK[source.unit]
        limit = (2**63 - 1) // factor
        return pc.multiply(only(ticks, (plain >= -limit) & (plain <= limit)), factor).view(target)
    if types.is_integer(target) and (types.is_integer(source) or types.is_floating(source)):
        plain, limits = np.asarray(stored.fill_null(0)), np.iinfo(str(target))
        fits = (plain >= limits.min) & (plain < limits.max + 1)
        if types.is_floating(source):
            fits &= plain == np.floor(plain)
        return only(stored, fits).cast(target, safe=False)
    widens = types.is_float64(target) and (types.is_integer(source) or types.is_floating(source))
    is_bytes = types.is_binary(target) and (_is_binary(source) or _is_text(source))
    if types.is_decimal(source) and types.is_decimal(target):
        widens = 0 <= target.scale - source.scale <= target.precision - source.precision
    if widens or is_bytes or (types.is_time(source) and types.is_time(target)):
        return stored.cast(target, safe=False)
    if _is_binary(source) and types.is_string(target):
        return utf8_or_null(stored.cast(pa.binary()))
    return None


def _convert_through_text(
    stored: pa.Array, target: pa.DataType, name: str, parsing: ParseOptions
) -> Column:
    if pa.types.is_temporal(stored.type):  # Our own text is ISO 8601, whatever the options say.
        parsing = ParseOptions()
    return read_values(_as_text(stored), target, name, parsing)


def _as_text(stored: pa.Array) -> pa.Array:
    source = stored.type
    if pa.types.is_dictionary(source):
        return _as_text(stored.dictionary_decode())
    if pa.types.is_nested(source):
        return evaluate("to_json(value)::VARCHAR", stored)
    if isinstance(source, pa.BaseExtensionType) or pa.types.is_duration(source):
        return evaluate("value::VARCHAR", stored)
    if _is_binary(source):
        return printable(stored.cast(pa.binary()))
    if pa.types.is_timestamp(source):  # Without its zone, which would need a zone database.
        stored = stored.view(pa.timestamp(source.unit))
    return stored.cast(pa.string())


def _is_list(source: pa.DataType) -> bool:
    return isinstance(source, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _is_binary(source: pa.DataType) -> bool:
    variable = source in (pa.binary(), pa.large_binary(), pa.binary_view())
    return variable or bool(pa.types.is_fixed_size_binary(source))


def _is_text(source: pa.DataType) -> bool:
    return source in (pa.string(), pa.large_string(), pa.string_view())
