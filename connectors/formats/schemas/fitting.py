"""Fits a sink's columns to the fields of a schema that it did not choose."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Indices, OptionError, TailraceError
from tailrace.connectors.formats.errors import type_name
from tailrace.connectors.formats.value_text import as_text
from tailrace.connectors.formats.values import ParseOptions, fold, is_number
from tailrace.connectors.formats.values.casts import convert
from tailrace.dataflow.text import suggest


def bad_type(name: str, kind: pa.DataType, wanted: str) -> OptionError:
    """The error for a column whose type cannot fit its field."""
    return OptionError(
        "format",
        f'The column "{name}" is {type_name(kind)}, but the schema has {wanted} there. '
        "Cast it in the query.",
    )


def bad_value(name: str, problem: str) -> TailraceError:
    """The error for a row whose value does not fit its field."""
    return TailraceError(f'A row does not fit the schema: column "{name}" {problem}.')


def fit(values: pa.Array, target: pa.DataType, name: str) -> pa.Array:
    """Convert values to a field's type. A type that can never fit raises even with no values."""
    if values.type == target:
        return values
    if pa.types.is_string(target) and not pa.types.is_binary(values.type):
        return as_text(values)
    is_text = pa.string() in (values.type, target)
    if not (is_text or _family(values.type) == _family(target)):
        raise bad_type(name, values.type, type_name(target))
    fitted, errors = convert(values, target, name, ParseOptions())
    if errors is not None and errors.null_count < len(errors):
        raise TailraceError(f"A row does not fit the schema: {errors.drop_null()[0]}.")
    if pa.types.is_integer(values.type) and pa.types.is_floating(target):
        is_same = pc.equal(convert(fitted, values.type, name, ParseOptions()).values, values)
        if is_same.true_count < len(values) - values.null_count:
            raise bad_value(name, f"has a whole number that a {type_name(target)} would round")
    return fitted


def symbol_numbers(values: pa.Array, symbols: Sequence[str], name: str) -> pa.Array:
    """Each value's place among an enum's symbols."""
    text = fit(values, pa.string(), name)
    places = pc.index_in(text, pa.array(symbols, pa.string()))
    if places.null_count > text.null_count:
        unknown = text.filter(places.is_null()).drop_null()[0].as_py()[:80]
        raise bad_value(name, f"is '{unknown}', which is not one of {', '.join(symbols)}")
    return places


def members_by_field(values: pa.Array, fields: Sequence[str], name: str) -> Mapping[str, pa.Array]:
    """A struct's members, under the schema's names. None is left out."""
    if not pa.types.is_struct(values.type):
        raise bad_type(name, values.type, "a record")
    by_folded, found = {fold(field): field for field in fields}, {}
    for member, child in zip(values.type, values.flatten(), strict=True):
        field = member.name if member.name in fields else by_folded.get(fold(member.name))
        if field is None or field in found:
            raise OptionError(
                "format",
                f'The schema has no field for the column "{below(name, member.name)}". '
                + suggest(member.name, fields, "fields"),
            )
        found[field] = child
    return found


def items_of(values: pa.Array, name: str, *, is_map: bool) -> tuple[pa.Array, Indices]:
    """All the items of lists, or the entries of maps, and where each one's start and end."""
    if not (pa.types.is_map if is_map else pa.types.is_list)(values.type):
        raise bad_type(name, values.type, "a map" if is_map else "an array")
    lists = values.cast(pa.list_(values.type.field(0))) if is_map else values
    lengths = np.asarray(pc.list_value_length(lists).fill_null(0))
    return lists.flatten(), np.append(0, np.cumsum(lengths))


def as_structs(rows: pa.RecordBatch) -> pa.Array:
    """Each row as a struct of its columns."""
    return pa.StructArray.from_arrays(rows.columns, rows.schema.names)


def below(name: str, member: str) -> str:
    """The dotted path of a member of `name`, for messages."""
    return f"{name}.{member}" if name else member


def _family(kind: pa.DataType) -> object:
    if is_number(kind):
        return "number"
    return "instant" if pa.types.is_timestamp(kind) or pa.types.is_date(kind) else kind.id
