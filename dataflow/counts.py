"""Adding up rows read, rejected and written."""

from collections.abc import Iterable

from tailrace.protos.checkpoint_pb2 import TableCounts


def total_counts(
    added: Iterable[TableCounts], less: Iterable[TableCounts] = ()
) -> list[TableCounts]:
    """One entry for each table, by name."""
    totals: dict[str, TableCounts] = {}
    for sign, parts in ((1, added), (-1, less)):
        for part in parts:
            total = totals.setdefault(part.table, TableCounts(table=part.table))
            for field, count in part.ListFields():
                if field.name != "table":
                    setattr(total, field.name, getattr(total, field.name) + sign * count)
    return [totals[table] for table in sorted(totals)]
