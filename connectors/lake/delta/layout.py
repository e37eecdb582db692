"""The features, partition values and file statistics of a Delta table."""

import json
import math
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable

from tailrace.connectors.lake.destination import Incompatible
from tailrace.connectors.lake.layout import TableLayout, plain_value, summarise
from tailrace.connectors.lake.partitions import NULL_FOLDER, PartitionField, outside_the_calendar

# An append owes these nothing, unless a setting or a column that is checked below uses them.
_HARMLESS_FEATURES = {
    *("appendOnly", "changeDataFeed", "checkConstraints", "columnMapping", "deletionVectors"),
    *("domainMetadata", "generatedColumns", "identityColumns", "invariants", "timestampNtz"),
    *("v2Checkpoint", "vacuumProtocolCheck"),
}
_COLUMN_RULES = {
    "delta.generationExpression": "a generated column",
    "delta.identity.start": "an identity column",
    "delta.invariants": "an invariant",
    "CURRENT_DEFAULT": "a default value",
    "__CHAR_VARCHAR_TYPE_STRING": "a limit on the length",
}
_MARKER_EXPIRY = "delta.setTransactionRetentionDuration"
_INDEXED_COLUMNS = 32
_LONGEST_TEXT_BOUND = 32
_EXACT_DIGITS = 15  # Many readers take a JSON number for a double.
_EPOCH = datetime(1970, 1, 1)


class DeltaLayout(TableLayout):
    """The layout of a Delta table. Building one raises Incompatible for unsupported features."""

    files_hold_partition_columns = False

    def __init__(self, table: DeltaTable) -> None:
        for feature in _features_refused(table):
            raise Incompatible(f"it has {feature}, which this sink does not support.")
        metadata = table.metadata()
        self.id = json.dumps([metadata.id, metadata.partition_columns])
        self.schema = pa.schema(table.schema().to_arrow())
        self.partitioning = [PartitionField(name) for name in metadata.partition_columns]

    def refused_values(
        self, field: PartitionField, values: pa.Array
    ) -> tuple[pa.Array, str] | None:
        if pa.types.is_string(values.type):
            return pc.equal(values, ""), "Delta Lake reads an empty partition value as NULL"
        return outside_the_calendar(values) if pa.types.is_temporal(values.type) else None

    def folders(self, key: Sequence[pa.Scalar]) -> list[tuple[str, str]]:
        return [(name, text or NULL_FOLDER) for name, text in self.partition_values(key).items()]

    def describe(self, key: Sequence[pa.Scalar], rows: pa.Table) -> dict[str, Any]:
        nulls, lows, highs = {}, {}, {}
        for field in list(rows.schema)[:_INDEXED_COLUMNS]:
            if pa.types.is_nested(field.type):
                continue
            summary = summarise(rows[field.name], _LONGEST_TEXT_BOUND)
            nulls[field.name] = summary.nulls
            bounds = [_bound(each, field.type) for each in (summary.low, summary.high)]
            if None not in bounds and not summary.nans:
                lows[field.name], highs[field.name] = bounds
        stats = {"numRecords": len(rows), "minValues": lows, "maxValues": highs, "nullCount": nulls}
        return {"partition": self.partition_values(key), "stats": json.dumps(stats)}

    def partition_values(self, key: Sequence[pa.Scalar]) -> dict[str, str | None]:
        """A partition's key as the log spells it."""
        return {
            field.column: _partition_text(value) if value.is_valid else None
            for field, value in zip(self.partitioning, key, strict=True)
        }


def _features_refused(table: DeltaTable) -> Iterator[str]:
    settings = table.metadata().configuration
    if settings.get("delta.columnMapping.mode", "none") != "none":
        yield "column mapping"
    if _MARKER_EXPIRY in settings:
        yield f"the setting {_MARKER_EXPIRY}"
    for key in settings:
        if key.startswith("delta.constraints."):
            yield f"the CHECK constraint '{key.removeprefix('delta.constraints.')}'"
    yield from _column_rules(json.loads(table.schema().to_json()))
    for feature in table.protocol().writer_features or ():
        if feature not in _HARMLESS_FEATURES:
            yield f"the feature {feature}"


def _column_rules(kind: Any) -> Iterator[str]:
    if not isinstance(kind, dict):
        return
    for field in kind.get("fields", ()):
        for key in field["metadata"].keys() & _COLUMN_RULES.keys():
            yield f"{_COLUMN_RULES[key]} in '{field['name']}'"
        yield from _column_rules(field["type"])
    for inner in ("elementType", "keyType", "valueType"):
        yield from _column_rules(kind.get(inner))


def _partition_text(scalar: pa.Scalar) -> str:
    value = plain_value(scalar)
    if pa.types.is_temporal(scalar.type):
        text = _time_text(value, scalar.type)
        return text if text.endswith("Z") else text.replace("T", " ")
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:f}" if isinstance(value, Decimal) else str(value)


def _time_text(count: int, kind: pa.DataType) -> str:
    if pa.types.is_date(kind):
        return (_EPOCH + timedelta(days=count)).date().isoformat()
    moment = _EPOCH + timedelta(microseconds=count)
    return moment.isoformat(timespec="microseconds") + ("Z" if kind.tz else "")


def _bound(value: Any, kind: pa.DataType) -> Any:
    """A column's bound as a JSON value, or None if JSON cannot hold it."""
    if value is None or pa.types.is_boolean(kind):
        return None
    if pa.types.is_temporal(kind):
        try:
            return _time_text(value, kind)
        except OverflowError:
            return None
    if isinstance(value, Decimal):
        return float(value) if len(value.as_tuple().digits) <= _EXACT_DIGITS else None
    return None if isinstance(value, float) and math.isinf(value) else value
