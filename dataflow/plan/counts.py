"""Adding up rows read, rejected and written."""

from collections.abc import Iterable

from tailrace.protos.checkpoint_pb2 import TableCounts


def total_counts(
    added: Iterable[TableCounts], less: Iterable[TableCounts] = ()
) -> list[TableCounts]:
    """Add up counts, and subtract `less`, for each table by name. No count goes below zero."""
    totals: dict[str, TableCounts] = {}
    for sign, parts in ((1, added), (-1, less)):
        for part in parts:
            total = totals.setdefault(part.table, TableCounts(table=part.table))
            for field, count in part.ListFields():
                if field.name != "table":
                    setattr(total, field.name, max(getattr(total, field.name) + sign * count, 0))
    return [totals[table] for table in sorted(totals)]


def highest_counts(parts: Iterable[TableCounts]) -> list[TableCounts]:
    """Take the highest of each table's counts, out of readings from different times."""
    highest: dict[str, TableCounts] = {}
    for part in parts:
        best = highest.setdefault(part.table, TableCounts(table=part.table))
        for field, count in part.ListFields():
            setattr(best, field.name, max(getattr(best, field.name), count))
    return [highest[table] for table in sorted(highest)]
