"""What a source's edits mean, one row at a time."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from tailrace.connectors.api.source import Edits
from tailrace.connectors.testing.rigs import Row


def with_edits(rows: Sequence[Row], edits: Edits) -> list[Row]:
    return [
        {
            "before": edits.before[number].as_py(),
            "after": edits.after[number].as_py(),
            "generation": edits.generation,
            "values": {
                k: v for k, v in row.items() if k not in edits.kept or not edits.kept[k][number]
            },
        }
        for number, row in enumerate(rows)
    ]


def edited_table(edits: Iterable[Row]) -> list[Row]:
    """The rows that the results of `with_edits` leave."""
    table: defaultdict[bytes, list[Row]] = defaultdict(list)
    for edit in edits:
        before, after = edit["before"], edit["after"]
        old = table[before].pop()["values"] if before is not None and table[before] else {}
        for name in list(table) if before is None and after is None else [after]:
            table[name] = [row for row in table[name] if row["generation"] == edit["generation"]]
        if after is not None:
            table[after].append({**edit, "values": old | edit["values"]})
    return [row["values"] for rows in table.values() for row in rows]
