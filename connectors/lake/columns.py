"""Maps a sink's columns to those of a lake table, refusing any type that would change a value."""

from collections.abc import Callable, Iterable

import pyarrow as pa

from tailrace.connectors import OptionError
from tailrace.connectors.lake.destination import Incompatible, NewColumns

StoredType = Callable[[pa.DataType], "pa.DataType | None"]
"""A format's type for one that is not nested, or None if it has none."""

_SIGNED = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
}
_SAME_AS = {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}


def stored_schema(schema: pa.Schema, stored_type: StoredType, format_name: str) -> pa.Schema:
    """The schema with which a new table is created. Raises for a type that the format lacks."""

    def stored(kind: pa.DataType, column: str) -> pa.DataType:
        if pa.types.is_map(kind):
            return pa.map_(stored(kind.key_type, column), stored(kind.item_type, column))
        if pa.types.is_list(kind):
            return pa.list_(stored(kind.value_type, column))
        if pa.types.is_struct(kind):
            return pa.struct([(member.name, stored(member.type, column)) for member in kind])
        is_interval = pa.types.is_interval(kind)
        if is_interval or (found := stored_type(_SIGNED.get(kind, kind))) is None:
            raise OptionError(
                "connector",
                f"{format_name} has no type for the {'INTERVAL' if is_interval else 'TIME'} in "
                f"the column '{column}'. Cast it to TEXT, or to a number.",
            )
        return found

    return pa.schema([field.with_type(stored(field.type, field.name)) for field in schema])


def new_columns_for(stored: pa.Schema, table: pa.Schema) -> NewColumns:
    """The columns and struct members of `stored` that the table lacks."""
    added: dict[tuple[str, ...], pa.Field] = {}

    def members(ours: Iterable[pa.Field], theirs: Iterable[pa.Field], *path: str) -> list[pa.Field]:
        left = {field.name.lower(): field for field in ours}
        kept = [
            merged(left.pop(each.name.lower(), each), each, *path, each.name) for each in theirs
        ]
        added.update({(*path, field.name): field for field in left.values()})
        return [*kept, *left.values()]

    def merged(ours: pa.Field, theirs: pa.Field, *path: str) -> pa.Field:
        """Maps are left alone: deltalake cannot read one whose values have gained a member."""
        given, kind = ours.type, theirs.type
        if pa.types.is_struct(given) and pa.types.is_struct(kind):
            kind = pa.struct(members(given, kind, *path))
        elif pa.types.is_list(given) and (pa.types.is_list(kind) or pa.types.is_large_list(kind)):
            kind = pa.list_(merged(given.value_field, kind.value_field, *path, "element"))
        return theirs.with_type(kind)

    return NewColumns(pa.schema(members(stored, table)), added)


def matching_columns(given: pa.Schema, table: pa.Schema) -> dict[str, pa.Field]:
    """The table's column for each of the sink's, in the table's order.

    Raises Incompatible if a type does not fit, or if the table requires a column that the sink
    lacks.
    """
    ours = {field.name.lower(): field for field in given}
    matched = {}
    for theirs in table:
        if (field := ours.pop(theirs.name.lower(), None)) is None:
            if not theirs.nullable:
                raise Incompatible(
                    f"it requires the column '{theirs.name}', which this sink lacks."
                )
        else:
            _check_holds(theirs.type, field.type, theirs.name)
            matched[field.name] = theirs
    return matched


def _check_holds(theirs: pa.DataType, ours: pa.DataType, path: str) -> None:
    if pa.types.is_map(ours) and pa.types.is_map(theirs):
        _check_holds(theirs.key_type, ours.key_type, f"{path}.key")
        _check_member(theirs.item_field, ours.item_type, f"{path}.value")
    elif pa.types.is_list(ours) and (pa.types.is_list(theirs) or pa.types.is_large_list(theirs)):
        _check_member(theirs.value_field, ours.value_type, f"{path}.element")
    elif pa.types.is_struct(ours) and pa.types.is_struct(theirs):
        given = {member.name: member.type for member in ours}
        for member in theirs:
            _check_member(member, given.pop(member.name, None), f"{path}.{member.name}")
        for name in given:
            raise Incompatible(f"its column '{path}' has no member '{name}'.")
    elif not _holds(theirs := _SAME_AS.get(theirs, theirs), ours):
        raise Incompatible(
            f"its column '{path}' is of type {theirs}, which cannot hold every {ours}. "
            "Cast the column in the query."
        )


def _check_member(theirs: pa.Field, ours: pa.DataType | None, path: str) -> None:
    if not theirs.nullable:
        raise Incompatible(
            f"it has NOT NULL inside a column, at '{path}', which this sink cannot check."
        )
    if ours is not None:
        _check_holds(theirs.type, ours, path)


def _holds(theirs: pa.DataType, ours: pa.DataType) -> bool:
    if pa.types.is_timestamp(ours):  # The engine's TIMESTAMP is in UTC.
        return bool(pa.types.is_timestamp(theirs) and theirs.unit == ours.unit)
    if pa.types.is_integer(ours) and pa.types.is_signed_integer(theirs):
        return bool(theirs.bit_width >= _SIGNED.get(ours, ours).bit_width and ours != pa.uint64())
    if pa.types.is_integer(ours):
        bits = ours.bit_width - pa.types.is_signed_integer(ours)
        ours = pa.decimal128(len(str(2**bits)), 0)
    if pa.types.is_decimal(ours) and pa.types.is_decimal(theirs):
        has_digits = theirs.precision - theirs.scale >= ours.precision - ours.scale
        return bool(has_digits and theirs.scale >= ours.scale)
    return bool(theirs == ours or (ours, theirs) == (pa.float32(), pa.float64()))
