"""Writes values of any Arrow type as text, as JSON or as CSV fields, with generated DuckDB SQL.

DuckDB's own `to_json` will not do for sinks: it writes NaN bare, times without a T and small
decimals through a double.
"""

import json
from collections.abc import Iterable, Sequence

import pyarrow as pa

from tailrace.dataflow.kernels import duck


def column_references(schema: pa.Schema) -> list[tuple[str, pa.Field]]:
    """How SQL given to `select` names each column. Real names may be empty or differ by case."""
    return [(f"c{index}", field) for index, field in enumerate(schema)]


def select(expressions: Sequence[str], batch: pa.RecordBatch) -> list[pa.Array]:
    """Evaluate SQL expressions over a batch, with columns named by `column_references`."""
    renamed = batch.rename_columns([name for name, _ in column_references(batch.schema)])
    outputs = ", ".join(f"{sql} AS r{index}" for index, sql in enumerate(expressions))
    columns: list[pa.Array] = duck.map_rows(f"SELECT {outputs} FROM input", renamed).columns
    return columns


def as_text(values: pa.Array) -> pa.Array:
    """Values of any type as plain text, for a key or a header. Nested ones are JSON."""
    return select([text_sql("c0", values.type)], pa.record_batch([values], names=["c0"]))[0]


def from_text(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    """The plain values that `as_text` would write so, or NULL. It may read other spellings too."""
    if texts.type == kind:
        return texts
    cast = f"TRY_CAST(c0 AS {duck.type_name(kind)})"
    return select([cast], pa.record_batch([texts], names=["c0"]))[0].cast(kind)


def json_objects(rows: pa.RecordBatch) -> pa.Array:
    """Each row as the text of a JSON object, as sinks write it."""
    return select([json_object_sql(column_references(rows.schema))], rows)[0]


def reject_json(rows: pa.RecordBatch, *, ascii_keys: bool = False) -> pa.Array:
    """Each row as rejects and error messages show it: a JSON object of DuckDB's own values."""
    if not rows.num_columns:
        return pa.repeat("{}", rows.num_rows)
    members = [
        (field.name, f"coalesce(to_json({value})::VARCHAR, 'null')")
        for value, field in column_references(rows.schema)
    ]
    return select([_object_sql(members, ascii_keys=ascii_keys)], rows)[0]


def text_sql(value: str, kind: pa.DataType) -> str:
    """The value as plain text, with NULL as NULL. Nested values are JSON."""
    if _is_container(kind):
        return f"CASE WHEN {value} IS NOT NULL THEN {_container_sql(value, kind)} END"
    if pa.types.is_float64(kind):  # Twice as fast as a cast, and says NaN and Infinity.
        return f"to_json({value})::VARCHAR"
    if pa.types.is_floating(kind):  # to_json would make 0.1 into 0.10000000149011612.
        special = f"to_json({value})::VARCHAR"
        return f"CASE WHEN isfinite({value}) THEN {value}::VARCHAR ELSE {special} END"
    if pa.types.is_decimal(kind) and kind.precision == kind.scale:  # DuckDB writes .5
        return f"replace({value}::VARCHAR, '.', '0.')"
    if pa.types.is_timestamp(kind):
        return _timestamp_sql(value, kind)
    return f"{value}::VARCHAR"


def json_sql(value: str, kind: pa.DataType) -> str:
    """The value as JSON text, which is never NULL."""
    text = text_sql(value, kind)
    if pa.types.is_floating(kind):
        text = f"CASE WHEN isfinite({value}) THEN {text} ELSE '\"' || {text} || '\"' END"
    elif pa.types.is_temporal(kind):
        text = f"'\"' || {text} || '\"'"
    elif not (_is_bare(kind) or _is_container(kind)):
        text = f"to_json({text})::VARCHAR"
    return f"coalesce({text}, 'null')"


def json_object_sql(members: Iterable[tuple[str, pa.Field]], ending: str = "") -> str:
    """SQL for a JSON object of these values, followed by `ending`."""
    return _object_sql([(each.name, json_sql(value, each.type)) for value, each in members], ending)


def _object_sql(members: list[tuple[str, str]], ending: str = "", ascii_keys: bool = False) -> str:
    """Each member is a name, and SQL for its value's JSON."""
    parts = ["'{'"]
    for index, (name, value) in enumerate(members):
        key = json.dumps(name, ensure_ascii=ascii_keys)
        parts += [duck.quote_text(f"{',' if index else ''}{key}:"), value]
    parts.append(duck.quote_text("}" + ending))
    return f"concat({', '.join(parts)})"


def csv_sql(value: str, kind: pa.DataType, delimiter: str = ",") -> str:
    """The value as an RFC 4180 field. Empty text is quoted, to tell it from NULL."""
    text = text_sql(value, kind)
    is_plain = _is_bare(kind) or pa.types.is_floating(kind) or pa.types.is_temporal(kind)
    if is_plain and delimiter in ",;|\t":
        return text
    quoted = f"""'"' || replace({text}, '"', '""') || '"'"""
    if _is_container(kind):
        return quoted
    special = rf"""'["\x{ord(delimiter):02x}\r\n]'"""
    needs_quotes = f"{text} = '' OR regexp_matches({text}, {special})"
    return f"CASE WHEN {needs_quotes} THEN {quoted} ELSE {text} END"


def _is_bare(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_decimal(kind) or pa.types.is_boolean(kind))


def _is_container(kind: pa.DataType) -> bool:
    return bool(pa.types.is_nested(kind) and not pa.types.is_union(kind))


def _timestamp_sql(value: str, kind: pa.DataType) -> str:
    # By way of microseconds, as DuckDB's time zone code is many times slower.
    utc = f"make_timestamp(epoch_us({value}))" if kind.tz else value
    iso = f"replace({utc}::VARCHAR, ' ', 'T')" + (" || 'Z'" if kind.tz else "")
    # Infinities and years BC keep DuckDB's spelling, which it reads back.
    ordinary = f"isfinite({value}) AND {utc}::DATE >= DATE '0001-01-01'"
    return f"CASE WHEN {ordinary} THEN {iso} ELSE {value}::VARCHAR END"


def _container_sql(value: str, kind: pa.DataType) -> str:
    if pa.types.is_struct(kind):
        members = [(f"struct_extract_at({value}, {n})", field) for n, field in enumerate(kind, 1)]
        return json_object_sql(members)
    if pa.types.is_map(kind):
        key = text_sql("struct_extract_at(item, 1)", kind.key_type)
        item = json_sql("struct_extract_at(item, 2)", kind.item_type)
        return _joined_sql(f"map_entries({value})", f"concat(to_json({key}), ':', {item})", "{}")
    return _joined_sql(value, json_sql("item", kind.value_type), "[]")


def _joined_sql(items: str, item_sql: str, brackets: str) -> str:
    texts = f"list_transform({items}, lambda item: {item_sql})"
    return f"concat('{brackets[0]}', list_aggregate({texts}, 'string_agg', ','), '{brackets[1]}')"
