"""The features, partition values and manifest entries of an Iceberg table."""

import json
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg import manifest
from pyiceberg.conversions import from_bytes, to_bytes
from pyiceberg.io.pyarrow import MetricModeTypes, compute_statistics_plan, schema_to_pyarrow
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.typedef import Record

from tailrace.connectors.lake.destination import DataFile, Incompatible
from tailrace.connectors.lake.layout import TableLayout, plain_value, summarise
from tailrace.connectors.lake.partitions import (
    IDENTITY,
    TIME_UNITS,
    PartitionField,
    outside_the_calendar,
)

_COUNTS = ("value_counts", "null_value_counts", "nan_value_counts")
_BOUNDS = ("lower_bounds", "upper_bounds")


class IcebergLayout(TableLayout):
    """The layout of an Iceberg table, under its current schema and partition spec."""

    files_hold_partition_columns = True

    def __init__(self, metadata: TableMetadata) -> None:
        check_features(metadata)
        self._schema, self._spec = schema, spec = metadata.schema(), metadata.spec()
        self._metrics = compute_statistics_plan(schema, metadata.properties)
        self._ids = {column.name: column.field_id for column in schema.fields}
        self._partition_types = _partition_types(metadata, spec)
        self.id = json.dumps([str(metadata.table_uuid), spec.spec_id])
        self.schema = schema_to_pyarrow(schema)
        self.partitioning = []
        for field in spec.fields:
            transform, _, size = str(field.transform).rstrip("]").partition("[")
            column = schema.find_column_name(field.source_id) or field.name
            self.partitioning.append(PartitionField(column, transform, int(size) if size else None))

    def transform(self, position: int) -> Callable[[pa.Array], pa.Array]:
        field = self._spec.fields[position]
        return field.transform.pyarrow_transform(self._schema.find_type(field.source_id))

    def refused_values(
        self, field: PartitionField, values: pa.Array
    ) -> tuple[pa.Array, str] | None:
        if field.transform == "truncate" and field.size and values.type != pa.large_string():
            is_too_low = pc.less(values, _lowest_multiple(field.size, values.type))
            return is_too_low, f"{field} would be less than the column's type can hold"
        has_date = pa.types.is_date(values.type) or pa.types.is_timestamp(values.type)
        is_by_date = has_date and field.transform in (IDENTITY, *TIME_UNITS)
        return outside_the_calendar(values) if is_by_date else None

    def folders(self, key: Sequence[pa.Scalar]) -> list[tuple[str, str]]:
        type_of = self._schema.find_type
        return [
            (field.name, field.transform.to_human_string(type_of(field.source_id), value))
            for field, value in zip(self._spec.fields, map(plain_value, key), strict=True)
        ]

    def describe(self, key: Sequence[pa.Scalar], rows: pa.Table) -> dict[str, Any]:
        details: dict[str, Any] = {name: {} for name in (*_COUNTS, *_BOUNDS)}
        for name in rows.column_names:
            metrics = self._metrics.get(field_id := self._ids[name])
            if metrics is None or metrics.mode.type is MetricModeTypes.NONE:
                continue
            summary = summarise(rows[name], metrics.mode.length)
            found = dict(zip(_COUNTS, (len(rows), summary.nulls, summary.nans), strict=True))
            if metrics.mode.type is not MetricModeTypes.COUNTS:
                for bound, value in zip(_BOUNDS, (summary.low, summary.high), strict=True):
                    found[bound] = _to_hex(metrics.iceberg_type, value)
            for statistic, value in found.items():
                if value is not None:
                    details[statistic][field_id] = value
        partition = map(_to_hex, self._partition_types, map(plain_value, key))
        return details | {"partition": list(partition)}


def check_features(metadata: TableMetadata) -> None:
    """Raise Incompatible if the table has a format version or a feature that the sink lacks."""
    if metadata.format_version > 2:
        raise Incompatible(
            f"it has format version {metadata.format_version}, and this sink writes 1 or 2."
        )
    if "encryption.key-id" in metadata.properties:
        raise Incompatible("it has encryption, which this sink does not support.")


def manifest_entry(file: DataFile, location: str, metadata: TableMetadata) -> manifest.DataFile:
    """The entry of a data file in a manifest, from what `IcebergLayout.describe` recorded."""
    details, kinds = file.details, _partition_types(metadata, metadata.spec())
    partition = [
        None if value is None else from_bytes(kind, bytes.fromhex(value))
        for kind, value in zip(kinds, details["partition"], strict=True)
    ]
    statistics: dict[str, Any] = {  # JSON has made text of the field ids.
        **{name: {int(k): count for k, count in details[name].items()} for name in _COUNTS},
        **{name: {int(k): bytes.fromhex(v) for k, v in details[name].items()} for name in _BOUNDS},
    }
    return manifest.DataFile.from_args(
        content=manifest.DataFileContent.DATA,
        file_path=location,
        file_format=manifest.FileFormat.PARQUET,
        partition=Record(*partition),
        record_count=file.rows,
        file_size_in_bytes=file.size,
        **statistics,
    )


def _lowest_multiple(width: int, kind: pa.DataType) -> pa.Scalar:
    if pa.types.is_integer(kind):
        return pa.scalar(-(2 ** (kind.bit_width - 1) // width) * width, kind)
    return pa.scalar(Decimal(f"-{(10**kind.precision - 1) // width * width}e{-kind.scale}"), kind)


def _partition_types(metadata: TableMetadata, spec: PartitionSpec) -> list[Any]:
    return [field.field_type for field in spec.partition_type(metadata.schema()).fields]


def _to_hex(kind: Any, value: Any) -> Any:
    return None if value is None else to_bytes(kind, value).hex()
