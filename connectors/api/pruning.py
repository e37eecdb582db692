"""What a source and the optimiser tell each other: which rows are wanted, and how many exist."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from tailrace.protos import plan_pb2

Bounds = tuple[Any, Any]
"""The least and the greatest of some values that are not NULL. Both are None if there are none."""

_MAY_HOLD: dict[str, Callable[[Any, Any, Any], bool]] = {
    "=": lambda least, most, value: least <= value <= most,
    "<>": lambda least, most, value: not least == most == value,
    "<": lambda least, _, value: least < value,
    "<=": lambda least, _, value: least <= value,
    ">": lambda _, most, value: most > value,
    ">=": lambda _, most, value: most >= value,
}


@dataclass(frozen=True)
class Statistics:
    """Estimates by which the optimiser orders joins. No result depends on them."""

    row_count: int | None = None
    distinct_counts: Mapping[str, int] = field(default_factory=dict)
    """For some columns, about how many different values each has at most."""


@dataclass(frozen=True)
class RowFilter:
    """A comparison of a column with a constant, or else all or any of some other filters."""

    column: str = ""
    operator: str = ""
    """One of =, <>, <, <=, > and >=. NULL meets none of them."""
    value: Any = None
    """As Arrow gives a value of the column's type to Python. It is never a float."""
    all_of: tuple["RowFilter", ...] = ()
    any_of: tuple["RowFilter", ...] = ()

    def may_hold(self, bounds_of: Callable[[str], Bounds | None]) -> bool:
        """Whether some row may meet it, given each column's bounds, or None for unknown ones."""
        if self.any_of:
            return any(each.may_hold(bounds_of) for each in self.any_of)
        if self.all_of:
            return all(each.may_hold(bounds_of) for each in self.all_of)
        if (bounds := bounds_of(self.column)) is None:
            return True
        return bounds[0] is not None and _MAY_HOLD[self.operator](*bounds, self.value)


def row_filter_of(stored: plan_pb2.RowFilter, schema: pa.Schema) -> RowFilter:
    """Read a plan's filter on a table with these columns."""
    if stored.column:
        value = pa.scalar(stored.value).cast(schema.field(stored.column).type).as_py()
        return RowFilter(stored.column, stored.operator, value)
    return RowFilter(
        all_of=tuple(row_filter_of(each, schema) for each in stored.all_of),
        any_of=tuple(row_filter_of(each, schema) for each in stored.any_of),
    )
