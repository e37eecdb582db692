"""Whether the rows that came out are those that went in."""

from collections import Counter
from collections.abc import Iterable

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
