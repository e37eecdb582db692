"""Writes rows as the CSV that COPY reads, with Arrow's and DuckDB's kernels."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tailrace.connectors.formats import value_text
from tailrace.connectors.sql.catalog import Binding, ColumnType, Family

_DAY_US = 86_400_000_000
# The years 1 to 9999, which Arrow spells rightly.
_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896
_CSV = pyarrow.csv.WriteOptions(include_header=False, batch_size=4096)


def csv_of(rows: pa.RecordBatch, bindings: Sequence[Binding]) -> memoryview:
    """Text is always quoted, and NULL never is. The session's time zone must be UTC."""
    columns = [
        _for_arrow(values, each.column.type)
        for values, each in zip(rows.columns, bindings, strict=True)
    ]
    if places := [place for place, values in enumerate(columns) if values is None]:
        chosen = rows.select(places)
        expressions = [
            text_sql(value, field.type, bindings[place].column.type)
            for place, (value, field) in zip(
                places, value_text.column_references(chosen.schema), strict=True
            )
        ]
        for place, texts in zip(places, value_text.select(expressions, chosen), strict=True):
            columns[place] = texts
    written = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.record_batch(columns, names=rows.schema.names), written, _CSV)
    return memoryview(written.getvalue()).cast("B")


def _for_arrow(values: pa.Array, target: ColumnType) -> pa.Array | None:
    """The values, if Arrow's CSV writer spells them as this type needs."""
    types, kind, family = pa.types, values.type, target.family
    if types.is_string(kind) or (types.is_integer(kind) and family is not Family.ARRAY):
        return values
    if family in (Family.BOOLEAN, Family.DECIMAL, Family.FLOAT):
        return values
    if family not in (Family.DATE, Family.TIMESTAMP):
        return None
    is_date = types.is_date(kind)
    ticks, per_day = (values.view(pa.int32()), 1) if is_date else (values.view(pa.int64()), _DAY_US)
    low, high = ((each.as_py() or 0) // per_day for each in pc.min_max(ticks).values())
    if low < _FIRST_DAY or high > _LAST_DAY:
        return None
    return values if is_date else values.view(pa.timestamp("us"))


def text_sql(value: str, kind: pa.DataType, target: ColumnType) -> str:
    """DuckDB SQL for the text that PostgreSQL reads as this value."""
    if pa.types.is_string(kind):
        return value
    if target.item:
        item = text_sql("item", kind.value_type, target.item)
        if pa.types.is_list(kind.value_type) and target.item.family is not Family.JSON:
            item = text_sql("item", kind.value_type, target)
        else:
            item = rf"""'"' || replace(replace({item}, '\', '\\'), '"', '\"') || '"'"""
        items = f"list_transform({value}, lambda item: coalesce({item}, 'NULL'))"
        joined = f"concat('{{', list_aggregate({items}, 'string_agg', ','), '}}')"
        return f"CASE WHEN {value} IS NOT NULL THEN {joined} END"
    if target.family is Family.JSON:
        return f"CASE WHEN {value} IS NOT NULL THEN {value_text.json_sql(value, kind)} END"
    if target.family is Family.INTEGER:
        return f"TRY_CAST({value} AS BIGINT)::VARCHAR"
    if target.family is Family.BYTES:
        return rf"'\x' || hex({value})"
    return value_text.text_sql(value, kind)
