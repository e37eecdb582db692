"""Compares the rows that came out of a connector with those that went in."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from tailrace.connectors.api.reader import Edits
from tailrace.connectors.testing.rigs import Guarantee, Row

_ROWS_SHOWN = 5


def difference(
    seen: Iterable[Row], required: Iterable[Row], allowed: Iterable[Row], guarantee: Guarantee
) -> str:
    """What is wrong with `seen`, or nothing. It must hold `required`, and may hold `allowed`."""
    counts, least, most = map(_counted, (seen, required, allowed))
    if guarantee is Guarantee.AT_LEAST_ONCE:
        counts, least = Counter(counts.keys()), Counter(least.keys())
    kinds = {
        "missing": list(least - counts),
        "repeated": [row for row in counts - most if row in most],
        "not expected": [row for row in counts if row not in most],
    }
    return "\n".join(
        f"{len(rows)} rows are {kind}, such as {', '.join(rows[:_ROWS_SHOWN])}"
        for kind, rows in kinds.items()
        if rows
    )


def _counted(rows: Iterable[Row]) -> Counter[str]:
    return Counter(repr(dict(sorted(row.items()))) for row in rows)


def with_edits(rows: Sequence[Row], edits: Edits) -> list[Row]:
    """A chunk's row edits, as one dictionary for each record."""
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
