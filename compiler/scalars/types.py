"""The types that a column can have: those that pass between DuckDB and Arrow unchanged."""

from functools import cache

import duckdb
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from tailrace.dataflow.kernels import duck

TIMESTAMP = pa.timestamp("us")
TIMESTAMPTZ = pa.timestamp("us", "UTC")
WIDE_INTEGER = pa.decimal128(38, 0)

_KEPT = {
    *("boolean", "tinyint", "smallint", "integer", "bigint", "float", "double", "decimal"),
    *("utinyint", "usmallint", "uinteger", "ubigint", "blob", "date", "time", "interval"),
    *("timestamp", "timestamp with time zone"),
}
_STORED_AS = {
    **dict.fromkeys(("varchar", "uuid", "enum"), "VARCHAR"),  # JSON's id is varchar too.
    **dict.fromkeys(("timestamp_s", "timestamp_ms", "timestamp_ns"), "TIMESTAMP"),
    **dict.fromkeys(("hugeint", "uhugeint"), "DECIMAL(38,0)"),
    "timestamptz_ns": "TIMESTAMP WITH TIME ZONE",
    "time_ns": "TIME",
    "null": "INTEGER",
}


class UnsupportedType(Exception):
    """A type that no column can have. The argument is its name."""


def column_type(computed: DuckDBPyType) -> pa.DataType:
    """The type of a column that holds what DuckDB computes."""
    return _arrow_type(_stored_name(computed))


def _stored_name(computed: DuckDBPyType) -> str:
    if computed.id in _KEPT:
        return str(computed)
    if computed.id in _STORED_AS:
        return _STORED_AS[computed.id]
    if computed.id not in ("list", "array", "map", "struct", "tuple"):
        raise UnsupportedType(str(computed))
    members = [
        (name or f"element{number}", _stored_name(member))
        for number, (name, member) in enumerate(computed.children, start=1)
        if isinstance(member, DuckDBPyType)
    ]
    if not members:
        raise UnsupportedType(str(computed))
    if computed.id in ("list", "array"):
        return f"{members[0][1]}[]"
    if computed.id == "map":
        return f"MAP({members[0][1]}, {members[1][1]})"
    return f"STRUCT({', '.join(f'{duck.quote_name(name)} {kind}' for name, kind in members)})"


@cache
def _arrow_type(name: str) -> pa.DataType:
    return duck.connection().sql(f"SELECT CAST(NULL AS {name})").to_arrow_table().schema[0].type


@cache
def sql_name(arrow_type: pa.DataType) -> str:
    """DuckDB's name for a column type."""
    return duck.type_name(arrow_type)


def inferred_type(arrow_type: pa.DataType) -> pa.DataType:
    """The column type nearest to one that a connector reports."""
    if pa.types.is_null(arrow_type):
        return pa.string()
    try:
        return column_type(duck.connection().sqltype(sql_name(arrow_type)))
    except duckdb.Error:
        raise UnsupportedType(str(arrow_type)) from None


def common_type(types: list[pa.DataType]) -> pa.DataType:
    """The type of a UNION ALL of these. Raises duckdb.Error if they have none."""
    distinct = [kind for kind in dict.fromkeys(types) if not pa.types.is_null(kind)]
    if len(distinct) <= 1:
        return distinct[0] if distinct else pa.null()
    branches = (f"SELECT CAST(NULL AS {sql_name(kind)})" for kind in distinct)
    return column_type(duck.connection().sql(" UNION ALL ".join(branches)).types[0])


def is_time(arrow_type: pa.DataType) -> bool:
    """Whether a type is TIMESTAMP, TIMESTAMPTZ or DATE, which a window can be on."""
    return arrow_type in (TIMESTAMP, TIMESTAMPTZ, pa.date32())


@cache
def can_cast(source: pa.DataType, target: str) -> bool:
    """Whether some value of `source` can be cast. DuckDB says so only once it meets a value."""
    try:
        duck.query(
            f"SELECT CAST(value AS {target}) FROM input",
            pa.table({"value": pa.array([_sample(source)], source)}),
        )
    except duckdb.Error as error:
        return not isinstance(
            error, duckdb.BinderException | duckdb.TypeMismatchException
        ) and "Unimplemented type for cast" not in str(error)
    return True


def _sample(arrow_type: pa.DataType) -> object:
    if pa.types.is_list(arrow_type):
        return [_sample(arrow_type.value_type)]
    if pa.types.is_map(arrow_type):
        return [(_sample(arrow_type.key_type), _sample(arrow_type.item_type))]
    if pa.types.is_struct(arrow_type):
        return {member.name: _sample(member.type) for member in arrow_type}
    others = {
        pa.null(): None,
        pa.bool_(): False,
        pa.string(): "0",
        pa.binary(): b"0",
        pa.month_day_nano_interval(): (0, 0, 0),
    }
    return others.get(arrow_type, 0)


def with_zones(arrow_type: pa.DataType) -> pa.DataType:
    """The same type with TIMESTAMPTZ for every TIMESTAMP in it."""
    if pa.types.is_list(arrow_type):
        return pa.list_(with_zones(arrow_type.value_type))
    if pa.types.is_map(arrow_type):
        return pa.map_(with_zones(arrow_type.key_type), with_zones(arrow_type.item_type))
    if pa.types.is_struct(arrow_type):
        return pa.struct([member.with_type(with_zones(member.type)) for member in arrow_type])
    return TIMESTAMPTZ if arrow_type == TIMESTAMP else arrow_type


def may_hold_text(arrow_type: pa.DataType) -> bool:
    """Whether a type is TEXT, or is nested and so may contain text."""
    return bool(arrow_type == pa.string() or pa.types.is_nested(arrow_type))


def list_of(item: pa.DataType) -> pa.DataType:
    """The list type of `item`, as DuckDB spells it in Arrow."""
    return inferred_type(pa.list_(item))
