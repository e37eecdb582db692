"""Chooses a type for sampled text, and widens the types from several files into one.

A type is chosen only if the decoder reads the whole sample as that type.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats.arrays import Mask, matches
from tailrace.connectors.formats.errors import FormatError
from tailrace.connectors.formats.sampling import INFERRED, SAMPLED
from tailrace.connectors.formats.values import fold, read_scalars, warn_once
from tailrace.connectors.formats.values.parse_options import MICROSECONDS_PER_UNIT, ParseOptions

NUMBERS = (pa.int64(), pa.decimal128(38, 0), pa.float64())
_TIMES = (pa.date32(), pa.timestamp("us"), pa.time64("us"))
MAX_COLUMNS = 2000
_VALUES_JUDGED = 1000
_CODE = r"^[+-]?0\d+$|^\+\d+$"
_IP_ADDRESS = r"^\d{1,3}(?:\.\d{1,3}){3}$"


def inferred_schema(names: Sequence[str], types: Sequence[pa.DataType]) -> pa.Schema:
    """A schema of columns that are marked as inferred. Raises if there are too many."""
    if len(names) > MAX_COLUMNS:
        raise FormatError(f"it has more than {MAX_COLUMNS} columns; declare the ones to read")
    pairs = zip(names, types, strict=True)
    return pa.schema([pa.field(name, kind, metadata={INFERRED: b""}) for name, kind in pairs])


def text_type(text: pa.Array, parsing: ParseOptions) -> pa.DataType:
    """The type of values that carry none, as in CSV."""
    if not len(text):
        return pa.null()
    # Codes, telephone numbers and IP addresses are not quantities.
    if matches(text, _CODE).any() or matches(text, _IP_ADDRESS).all():
        return pa.string()
    if matches(text, "(?i)^(?:true|false)$").all():
        return pa.bool_()
    if matches(text, r"^[+-]?\d{39,}$").any():
        return pa.string()
    if matches(text, r"^[+-]?\d+$").all():
        return first_fit(text, NUMBERS, parsing)
    # A value in doubt, like 1,234, still makes a number: reading it then names the option to set.
    for separator in parsing.decimal_separator or ".,":
        certain = replace(parsing, decimal_separator=separator)
        if fits(text, pa.float64(), certain) and not matches(text, r"\d[ ']\d+$").all():
            grouped = not matches(text, rf"[{separator}a-zA-Z]").any()
            doubtful = matches(text, r"^[+-]?\d+(?:[.,]\d{3})?$").all()
            return pa.int64() if grouped and not doubtful else fraction_type(text, certain)
    return time_type(text, parsing)


def marking_mixed(kind: pa.DataType, text: pa.Array) -> pa.DataType:
    """MIXED for TEXT of which half is numbers or times, which would not sort as such."""
    if kind != pa.string() or matches(text, _CODE).any() or matches(text, _IP_ADDRESS).all():
        return kind
    some = text[:_VALUES_JUDGED]
    is_typed = matches(some, r"^[-+\p{Sc}]*\s?\d[\d.,]*(?:[eE][-+]?\d+)?\s?[%\p{Sc}]?$")
    is_typed = is_typed | unsortable_times(some)
    return MIXED if 2 * is_typed.sum() >= len(some) else kind


def unsortable_times(text: pa.Array) -> Mask:
    """A mask of the values that look like dates whose year does not come first."""
    return matches(text, r"^\d\d?[-/. ](?:\d\d?|[A-Za-z]{3})[-/. ](?:\d\d|\d{4})(?:$|[ T])")


def time_type(text: pa.Array, parsing: ParseOptions) -> pa.DataType:
    """The date or time type that fits all the text, or else TEXT."""
    if parsing.timestamp_format in MICROSECONDS_PER_UNIT:  # Nothing says which numbers are times.
        parsing = replace(parsing, timestamp_format=None)
    candidates = _TIMES[1:] if matches(text, r"\d:\d\d").any() else _TIMES
    for day_first in (True, False):
        found = first_fit(text, candidates, replace(parsing, day_first=day_first))
        if found != pa.string():
            return found
    return pa.string()


def fraction_type(text: pa.Array, parsing: ParseOptions) -> pa.DataType:
    """DOUBLE, unless that would round a whole number among them."""
    wholes = text.filter(matches(text, r"^[+-]?\d{16,38}$")).cast(NUMBERS[1])
    if not pc.any(pc.greater(pc.abs(wholes), pa.scalar(2**53, NUMBERS[1]))).as_py():
        return pa.float64()
    is_too_fine = matches(text, r"[.,]\d{19}|[eE]-").any()
    return pa.string() if is_too_fine else first_fit(text, [pa.decimal128(38, 18)], parsing)


def first_fit(text: pa.Array, types: Sequence[pa.DataType], parsing: ParseOptions) -> pa.DataType:
    """The first of these types that fits all the text, or else TEXT."""
    return next((kind for kind in types if fits(text, kind, parsing)), pa.string())


def fits(text: pa.Array, kind: pa.DataType, parsing: ParseOptions) -> bool:
    """Whether all the text can be read as this type."""
    parts = (text.slice(0, 4), text)  # Most wrong types fail at once.
    return all(read_scalars(part, kind, "", parsing).errors is None for part in parts)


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
