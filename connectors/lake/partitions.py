"""Parses `partitioning.fields`, groups rows by partition, and names the partitions' folders."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import OptionError

OPTION = "partitioning.fields"
IDENTITY = "identity"
NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"

_CALL = re.compile(r"(\w+)\s*\((.*)\)", re.DOTALL)
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^()]*\))")
TIME_UNITS = ("year", "month", "day", "hour")
_SIZED = ("bucket", "truncate")
# A file name has 255 bytes, and an S3 key 1024. Readers take the values from the table's metadata.
_LONGEST_FOLDER_PART = 100


@dataclass(frozen=True)
class PartitionField:
    """One item of a table's partitioning: a column and a transform, such as day(ts)."""

    column: str
    transform: str = IDENTITY
    size: int | None = None
    """The number of buckets, or the width to truncate to."""

    def __str__(self) -> str:
        if self.transform == IDENTITY:
            return self.column
        size = "" if self.size is None else f"{self.size}, "
        return f"{self.transform}({size}{self.column})"

    def applies_to(self, kind: pa.DataType) -> bool:
        is_exact = pa.types.is_integer(kind) or pa.types.is_decimal(kind)
        is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind)
        match self.transform:
            case "identity":
                is_boolean = pa.types.is_boolean(kind)
                return bool(is_exact or is_text or is_boolean or pa.types.is_temporal(kind))
            case "bucket":
                return bool(is_exact or is_text or pa.types.is_temporal(kind))
            case "truncate":
                return bool(is_exact or is_text)
            case "hour":
                return bool(pa.types.is_timestamp(kind))
            case "year" | "month" | "day":
                return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))
        return self.transform == "void"


def parse_fields(text: str | None, schema: pa.Schema) -> list[PartitionField]:
    """Parse the option `partitioning.fields`, and check it against the table's columns."""
    items = _COMMA_OUTSIDE_BRACKETS.split(text) if text else []
    fields = [_parse_field(item.strip(), schema) for item in items]
    times = [field.column for field in fields if field.transform in TIME_UNITS]
    for field in fields:
        if fields.count(field) > 1 or times.count(field.column) > 1:
            raise OptionError(OPTION, f"The table is partitioned by '{field.column}' twice.")
        if not field.applies_to(schema.field(field.column).type):
            raise OptionError(
                OPTION,
                f"A table cannot be partitioned by {field}, whose column holds "
                f"{schema.field(field.column).type}.",
            )
    return fields


def _parse_field(item: str, schema: pa.Schema) -> PartitionField:
    if not (call := _CALL.fullmatch(item)):
        return PartitionField(_column(item, schema))
    transform = call[1].lower().removesuffix("s")  # Spark writes days(ts).
    arguments = [argument.strip() for argument in call[2].split(",")]
    if transform in (IDENTITY, *TIME_UNITS) and len(arguments) == 1:
        return PartitionField(_column(arguments[0], schema), transform)
    if transform in _SIZED and len(arguments) == 2:
        column, size = sorted(arguments, key=str.isdecimal)
        if size.isdecimal() and len(size) < 10 and int(size) > 0:
            return PartitionField(_column(column, schema), transform, int(size))
    raise OptionError(
        OPTION,
        f"'{item}' is not a partition field. Write a column, or for Iceberg year(ts), month(ts), "
        "day(ts), hour(ts), bucket(16, id) or truncate(4, name).",
    )


def _column(written: str, schema: pa.Schema) -> str:
    by_lower: dict[str, str] = {name.lower(): name for name in schema.names}
    if (name := by_lower.get(written.strip('"`').lower())) is None:
        raise OptionError(
            OPTION, f"There is no column '{written}'. The columns are: {', '.join(schema.names)}."
        )
    return name


def outside_the_calendar(values: pa.Array) -> tuple[pa.Array, str]:
    """A mask of the dates or timestamps, such as 'infinity', that name no partition, and why."""
    kind = date if pa.types.is_date(values.type) else datetime
    first, last = (pa.scalar(end, values.type) for end in (kind.min, kind.max))
    is_outside = pc.or_(pc.less(values, first), pc.greater(values, last))
    return is_outside, "a partition value must be in the years 1 to 9999"


def split(rows: pa.Table, keys: Sequence[pa.Array]) -> Iterator[tuple[list[pa.Scalar], pa.Table]]:
    """Group rows by their partition keys. Each group keeps the order of its rows."""
    if not keys:
        yield [], rows
        return
    names = [str(position) for position in range(len(keys))]
    numbered = pa.table([*keys, np.arange(len(rows))], [*names, "row"])
    groups = numbered.group_by(names, use_threads=False).aggregate([("row", "list")])
    gathered, start = rows.take(pc.list_flatten(groups["row_list"])), 0
    for group, count in enumerate(pc.list_value_length(groups["row_list"]).to_pylist()):
        yield [groups[name][group] for name in names], gathered.slice(start, count)
        start += count


def folder_path(folders: Iterable[tuple[str, str]]) -> str:
    """A Hive-style path such as 'day=2024-03-04/', from each folder's name and value."""
    return "".join(f"{_escaped(name)}={_escaped(value)}/" for name, value in folders)


def _escaped(text: str) -> str:
    whole = quote(text[:_LONGEST_FOLDER_PART], safe="")
    return re.sub("%.?$", "", whole[:_LONGEST_FOLDER_PART])
