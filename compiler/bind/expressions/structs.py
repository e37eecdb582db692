"""Casts between structs whose members have different names.

DuckDB matches members by name and Flink by position. With no name in common, only position is left.
"""

import pyarrow as pa

from tailrace.compiler.errors import SqlError
from tailrace.compiler.scalars import LAMBDA_PREFIX, Scalar, combine
from tailrace.dataflow.kernels.duck import quote_text

_ITEM = f"{LAMBDA_PREFIX}item"


def named_like(value: Scalar, target: pa.DataType, at: int) -> Scalar:
    """Rename a value's struct members to those of `target`, where only position can match them."""
    sql, kind = _renamed(value.operand, value.type, target, at)
    return value if sql == value.operand else combine(sql, kind, value)


def _renamed(
    sql: str, source: pa.DataType, target: pa.DataType, at: int
) -> tuple[str, pa.DataType]:
    if pa.types.is_list(source) and pa.types.is_list(target):
        item, kind = _renamed(_ITEM, source.value_type, target.value_type, at)
        if item != _ITEM:
            return f"list_transform({sql}, lambda {_ITEM}: {item})", pa.list_(kind)
    elif pa.types.is_map(source) and pa.types.is_map(target):
        item, kind = _renamed(_ITEM, source.item_type, target.item_type, at)
        if item != _ITEM:
            values = f"list_transform(map_values({sql}), lambda {_ITEM}: {item})"
            return f"map(map_keys({sql}), {values})", pa.map_(source.key_type, kind)
    elif pa.types.is_struct(source) and pa.types.is_struct(target) and len(source) == len(target):
        return _renamed_members(sql, source, target, at)
    return sql, source


def _renamed_members(
    sql: str, source: pa.StructType, target: pa.StructType, at: int
) -> tuple[str, pa.DataType]:
    by_name = {member.name.lower(): member for member in source}
    shared = [by_name[each.name.lower()] for each in target if each.name.lower() in by_name]
    if 0 < len(shared) < len(target):
        raise SqlError(
            "Only some members of these structs have the same names, so they could be matched "
            "by name or by position.",
            at,
            "Build the struct with the names that it needs, as in {'a': s.x, 'b': s.y}.",
        )
    members, fields, is_changed = [], [], not shared
    for old, new in zip(shared or source, target, strict=True):
        taken = f"struct_extract({sql}, {quote_text(old.name)})"
        member, kind = _renamed(taken, old.type, new.type, at)
        members.append(f"{quote_text(new.name)}: {member}")
        fields.append((new.name, kind))
        is_changed |= member != taken
    if not is_changed:
        return sql, source
    return f"CASE WHEN {sql} IS NOT NULL THEN {{{', '.join(members)}}} END", pa.struct(fields)
