"""Describes tables and their types from PostgreSQL's catalog.

SQLAlchemy's reflection will not do: it knows nothing of triggers, rules, policies or privileges,
and warns of each extension's type.
"""

from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa

from tailrace.connectors.sql.catalog import (
    Column,
    ColumnType,
    Constraints,
    Family,
    Relation,
    TableName,
)
from tailrace.connectors.sql.database import Row
from tailrace.connectors.support.postgres import MODIFIER_OFFSET, arrow_type, digits_and_scale

Select = Callable[[str, Row], list[Row]]

_RELATION = """
    SELECT c.oid::int8, n.nspname::text, c.relname::text,
        c.relkind IN ('r', 'p') AND NOT c.relhasrules AND NOT c.relrowsecurity,
        c.relkind = 'r' AND c.relhassubclass,
        EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgtype & 7 = 7)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.oid = to_regclass($1) AND c.relkind IN ('r', 'p', 'v', 'm', 'f')
"""
_COLUMNS = """
    SELECT attname::text, atttypid::int8, atttypmod, attnotnull,
        atthasdef OR attidentity <> '' OR typdefault IS NOT NULL,
        attgenerated <> '' OR attidentity = 'a',
        CASE WHEN attidentity = '' AND NOT has_sequence_privilege(serial, 'USAGE, UPDATE')
            THEN serial END,
        attgenerated <> ''
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid,
        LATERAL (
            SELECT min(objid::regclass::text) AS serial FROM pg_depend
            JOIN pg_sequence ON seqrelid = objid AND classid = 'pg_class'::regclass
            WHERE refobjid = attrelid AND refobjsubid = attnum
        ) owned
    WHERE attrelid = $1::int8 AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_UNIQUE_KEYS = """
    SELECT array_agg(attname::text ORDER BY place)
    FROM pg_index, unnest(indkey::int2[]) WITH ORDINALITY listed(number, place), pg_attribute
    WHERE indrelid = $1::int8 AND attrelid = indrelid AND attnum = number AND place <= indnkeyatts
        AND indisunique AND indisvalid AND indimmediate AND indpred IS NULL AND indexprs IS NULL
    GROUP BY indexrelid, indisprimary ORDER BY indisprimary DESC, indexrelid
"""
_CONSTRAINTS = """
    WITH tables AS (
        SELECT $1::regclass::oid AS id UNION SELECT relid::oid FROM pg_partition_tree($1::regclass)
    ), indexed AS (
        SELECT attrelid, attnum, attname::text FROM tables, pg_index, pg_attribute
        WHERE indrelid = id AND attrelid = id AND (indisunique OR indisexclusion)
            AND (attnum = ANY (indkey) OR attnum IN (
                SELECT refobjsubid FROM pg_depend
                WHERE classid = 'pg_class'::regclass AND objid = indexrelid AND refobjid = id))
    ), links AS (SELECT * FROM pg_constraint WHERE contype = 'f')
    SELECT
        ARRAY(SELECT attname FROM indexed UNION
            SELECT input.attname::text FROM indexed
            JOIN pg_attribute computed USING (attrelid, attnum)
            JOIN pg_attrdef ON (adrelid, adnum) = (indexed.attrelid, indexed.attnum)
            JOIN pg_attribute input ON input.attrelid = adrelid
            WHERE computed.attgenerated <> ''
                AND strpos(pg_get_expr(adbin, adrelid), quote_ident(input.attname)) > 0),
        ARRAY(SELECT attname::text FROM tables, links, pg_attribute
            WHERE conrelid = id AND attrelid = id AND attnum = ANY (conkey)),
        ARRAY(SELECT attname::text FROM tables, links, pg_attribute
            WHERE confrelid = id AND attrelid = id AND attnum = ANY (confkey)),
        EXISTS (SELECT FROM links WHERE conrelid = confrelid AND conrelid = $1::regclass),
        NOT EXISTS (SELECT FROM tables, links WHERE confrelid = id AND confdeltype <> 'a')
            AND NOT EXISTS (SELECT FROM tables, pg_trigger WHERE tgrelid = id AND NOT tgisinternal)
"""
_TYPE = """
    SELECT format_type(oid, $2::int4), format_type(oid, -1), typname::text, typcategory::text,
        typbasetype::int8, typtypmod, typelem::int8
    FROM pg_type WHERE oid = $1::int8
"""

_FAMILIES = {
    "bool": Family.BOOLEAN,
    **dict.fromkeys(("int2", "int4", "int8"), Family.INTEGER),
    **dict.fromkeys(("float4", "float8"), Family.FLOAT),
    "numeric": Family.DECIMAL,
    "bytea": Family.BYTES,
    "date": Family.DATE,
    **dict.fromkeys(("time", "timetz"), Family.TIME),
    **dict.fromkeys(("timestamp", "timestamptz"), Family.TIMESTAMP),
    "interval": Family.INTERVAL,
    **dict.fromkeys(("json", "jsonb"), Family.JSON),
}
_CREATED = {
    pa.bool_(): "boolean",
    **dict.fromkeys((pa.int8(), pa.uint8(), pa.int16()), "smallint"),
    **dict.fromkeys((pa.uint16(), pa.int32()), "integer"),
    **dict.fromkeys((pa.uint32(), pa.int64()), "bigint"),
    pa.uint64(): "numeric(20, 0)",
    pa.float32(): "real",
    pa.float64(): "double precision",
    pa.string(): "text",
    pa.binary(): "bytea",
    pa.date32(): "date",
    **{arrow_type(name): name for name in ("time", "timestamp", "timestamptz", "interval")},
}
_INTERVAL_SECONDS = 1 << 28  # In an interval's modifier, unless it stops at a larger field.


def describe(select: Select, name: TableName) -> Relation | None:
    """A table's or view's columns and unique keys, or None if it does not exist."""
    for oid, schema, table, is_plain, has_child_tables, has_row_trigger in select(
        _RELATION, [name.sql]
    ):
        rows = select(_COLUMNS, [oid])
        types = {pair: _column_type(select, *pair) for pair in {tuple(row[1:3]) for row in rows}}
        columns = [
            # A trigger that runs before an insert may fill any column.
            Column(column, types[kind, modifier], not_null and not has_row_trigger, *rest)
            for column, kind, modifier, not_null, *rest in rows
        ]
        keys = [key for (key,) in select(_UNIQUE_KEYS, [oid])]
        return Relation(TableName(schema, table), columns, keys, is_plain, has_child_tables)
    return None


def constraints(select: Select, name: TableName) -> Constraints:
    """Read which of a table's columns are in unique indexes and foreign keys."""
    [(unique, referring, referenced, *flags)] = select(_CONSTRAINTS, [name.sql])
    return Constraints(set(unique), set(referring), set(referenced), *flags)


def _column_type(select: Select, oid: int, modifier: int) -> ColumnType:
    [(sql, base, name, category, domain_of, own_modifier, item_oid)] = select(
        _TYPE, [oid, modifier]
    )
    if domain_of:
        return replace(_column_type(select, domain_of, own_modifier), sql=sql)
    family, inferred = _FAMILIES.get(name, Family.PARSED), arrow_type(name, modifier)
    found = ColumnType(sql, family, inferred, base=base)
    if family in (Family.INTEGER, Family.FLOAT):
        return replace(found, size=inferred.bit_width)
    if family in (Family.TIME, Family.TIMESTAMP, Family.INTERVAL):
        if name == "interval" and modifier >= 0 and not modifier & _INTERVAL_SECONDS:
            family = Family.PARSED
        return replace(found, family=family, scale=min(modifier & 0xFFFF, 6))
    if family is Family.DECIMAL and modifier >= 0:
        digits, scale = digits_and_scale(modifier)
        if (inferred.precision, inferred.scale) != (digits, scale):  # No DECIMAL is equal to it.
            inferred = pa.decimal128(38, min(max(scale, 0), 18))
        return replace(found, inferred=inferred, size=digits, scale=scale)
    if category == "S":
        length = modifier - MODIFIER_OFFSET if modifier >= 0 else None
        return replace(found, family=Family.TEXT, size=length)
    if category == "A":
        item = _column_type(select, item_oid, modifier)
        return replace(found, family=Family.ARRAY, inferred=pa.list_(item.inferred), item=item)
    return found


def type_for(kind: pa.DataType) -> str:
    """The PostgreSQL type of a new column that must hold every value of this Arrow type."""
    if pa.types.is_decimal(kind):
        return f"numeric({kind.precision}, {kind.scale})"
    if pa.types.is_list(kind) and not pa.types.is_nested(kind.value_type):
        return f"{type_for(kind.value_type)}[]"
    return _CREATED.get(kind, "jsonb")
