"""How a table's data files are partitioned, and the statistics by which readers skip them."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.lake.partitions import PartitionField

_LAST_BEFORE_SURROGATES = 0xD7FF


class TableLayout(ABC):
    """The schema, partitioning and file statistics that one table requires of its writers."""

    id: str
    """Stands for the table and its partitioning, which a commit must find again."""
    schema: pa.Schema
    partitioning: Sequence[PartitionField]
    files_hold_partition_columns: bool

    def transform(self, position: int) -> Callable[[pa.Array], pa.Array]:
        """The function from a column to the values of the partition field at this position."""
        return lambda column: column

    @abstractmethod
    def refused_values(
        self, field: PartitionField, values: pa.Array
    ) -> tuple[pa.Array, str] | None:
        """A mask of the values that a partition field cannot take, and the reason."""

    @abstractmethod
    def folders(self, key: Sequence[pa.Scalar]) -> list[tuple[str, str]]:
        """The name and value of each of a partition's folders, as text."""

    @abstractmethod
    def describe(self, key: Sequence[pa.Scalar], rows: pa.Table) -> dict[str, Any]:
        """A file's partition and statistics, in JSON's types."""


@dataclass(frozen=True)
class Summary:
    """The statistics of one column in one file. A bound that is too tight would hide rows."""

    nulls: int
    nans: int | None = None
    """Counted for floats only. The bounds leave them out."""
    low: Any = None
    high: Any = None
    """None for a bound that is not known. Dates and times are counts of their unit."""


def summarise(column: pa.ChunkedArray, longest_text: int | None) -> Summary:
    """Compute the statistics of a column that is not nested. Text bounds are shortened."""
    kind, nulls = column.type, column.null_count
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        return Summary(nulls)
    low, high = map(plain_value, pc.min_max(column).values())
    if pa.types.is_floating(kind):
        nans = pc.sum(pc.is_nan(column), min_count=0).as_py()
        if nans + nulls == len(column):
            return Summary(nulls, nans)
        return Summary(nulls, nans, low or -0.0, high or 0.0)  # Some readers order the zeros.
    if isinstance(low, str) and longest_text is not None:
        low, high = low[:longest_text], _short_upper_bound(high, longest_text)
    return Summary(nulls, None, low, high)


def plain_value(scalar: pa.Scalar) -> Any:
    """A scalar as a Python value, with times as counts, since Python's end in the year 9999."""
    return scalar.value if pa.types.is_temporal(scalar.type) else scalar.as_py()


def _short_upper_bound(text: str, length: int) -> str | None:
    if len(text) <= length:
        return text
    start = text[:length].rstrip(chr(sys.maxunicode) + chr(_LAST_BEFORE_SURROGATES))
    return start[:-1] + chr(ord(start[-1]) + 1) if start else None
