"""Results on standard output, as JSON or for people."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any


def print_json(value: object) -> None:
    """Print a value as indented JSON."""
    print(json.dumps(value, indent=2))


def printable(text: str) -> str:
    """Escape control characters. Messages hold users' data, which must not drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def print_table(
    rows: Iterable[Mapping[str, Any]], columns: Sequence[str], indent: str = ""
) -> None:
    """Print these columns of the rows, aligned under their headings."""
    lines = [[heading(column).upper() for column in columns]]
    lines += [[shown(column, row[column]).partition("\n")[0] for column in columns] for row in rows]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    for line in lines:
        print(indent + "  ".join(map(str.ljust, line, widths)).rstrip())


def heading(column: str) -> str:
    """Return a field's name as words, without its unit."""
    return column.removesuffix("_bytes").removesuffix("_seconds").replace("_", " ")


def shown(column: str, value: Any) -> str:
    """Format a field's value for people. The field's name says what kind it is."""
    if value is None or value == []:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return printable(", ".join(value))
    if column.endswith("_bytes"):
        return f"{value / 1e9:,.1f} GB" if value >= 1e9 else f"{value / 1e6:,.1f} MB"
    if column in ("lag_seconds", "checkpoint_interval"):
        return f"{value:,.10g} s"
    if column == "time" or column.endswith("_at"):
        return f"{datetime.fromisoformat(value).astimezone():%Y-%m-%d %H:%M:%S}"
    if column.startswith("rows_") or column in ("rejects", "dropped"):
        return f"{round(value):,}"
    if column in ("busy", "busiest", "back_pressured", "behind"):
        return f"{value:.0%}"
    return printable(str(value))


def print_list(rows: Sequence[Mapping[str, Any]], columns: tuple[str, ...], as_json: bool) -> None:
    """Print rows as a table, or whole as JSON."""
    if as_json:
        print_json(rows)
    else:
        print_table(rows, columns)
