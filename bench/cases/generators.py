"""The sources that make their own rows, beside DuckDB making rows of the same kind."""

import contextlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import tailrace
from cases.case import Case, compute
from cases.tables import CHECKED_ROWS, Origin, create, source_case

_BID_SHARE = 0.92
_BID = """
    hash(i) % 1000 AS auction, hash(i, 1) % 1000 AS bidder, hash(i, 2) % 10000 AS price,
    'channel-' || hash(i, 3) % 10000 AS channel, 'https://example.com/' || hash(i, 4) AS url,
    TIMESTAMP '2025-01-01' + to_microseconds(i * 100) AS date_time,
    repeat('x', 60 + i % 20) AS extra
"""


def cases() -> Iterator[Case]:
    columns = "counter BIGINT"
    yield source_case("read: impulse", _impulse, "DuckDB", 10, columns=columns, expected=_counting)
    case = source_case("read: nexmark", _nexmark, "DuckDB", 1 / 2, columns="")
    yield Case(case.name, case.ours, case.theirs, _check_bids, share=case.share)


def _counting(count: int) -> str:
    return f"FROM range({count})"


@contextlib.contextmanager
def _impulse(count: int, scratch: Path) -> Iterator[Origin]:
    options = {"connector": "impulse", "message_count": count}
    yield Origin(options, partial(compute, _counting(count)))


@contextlib.contextmanager
def _nexmark(count: int, scratch: Path) -> Iterator[Origin]:
    bids = f"SELECT {_BID} FROM range({int(count * _BID_SHARE)}) AS numbers (i)"
    options = {"connector": "nexmark", "kind": "bid", "event_count": count}
    yield Origin(options, partial(compute, bids))


def _check_bids(scratch: Path) -> None:
    """Their values are random, so only their number is known."""
    with _nexmark(CHECKED_ROWS, scratch) as origin:
        found = tailrace.query(create("t", "", origin.options) + "SELECT * FROM t")
    assert len(found) == CHECKED_ROWS * _BID_SHARE, f"There are {len(found)} bids."
