"""Makes a case of a source, a sink or a lookup table, given how to set it up."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

import tailrace
from cases import events
from cases.case import Case, Side, Work, assert_same_rows, run_script
from trials import NOWHERE
from workload import quote

CHECKED_ROWS = 2_000
KEYS_PER_REQUEST = 10_000

Place = TypeVar("Place")
SetUp = Callable[[int, Path], contextlib.AbstractContextManager[Place]]
"""Given a row count and a scratch folder, it prepares a table, and later cleans up."""


@dataclass(frozen=True)
class Origin:
    """Where rows can be read."""

    options: Mapping[str, object]
    read: Work
    """What the peer does."""
    send: Work = lambda: None
    """Runs beside either reader, if the rows cannot be there beforehand."""


@dataclass(frozen=True)
class Destination:
    """Where rows can be written."""

    options: Mapping[str, object]
    write: Work
    """What the peer does."""
    rows: Callable[[], pa.Table]


def create(name: str, columns: str, options: Mapping[str, object]) -> str:
    listed = ", ".join(f"'{key}' = {quote(value)}" for key, value in options.items())
    return f"CREATE TABLE {name} {columns and f'({columns})'} WITH ({listed});\n"


def side_of(set_up: SetUp[Place], work: Callable[[Place, int, Path], object]) -> Side:
    @contextlib.contextmanager
    def side(count: int, scratch: Path) -> Iterator[Work]:
        with set_up(count, scratch) as place:
            yield partial(work, place, count, scratch)

    return side


def source_case(
    name: str,
    set_up: SetUp[Origin],
    peer: str,
    share: float,
    *,
    columns: str = events.declared(),
    expected: Callable[[int], str] = events.select,
    is_streamed: bool = False,
) -> Case:
    """Reads every row into a blackhole or, if it `is_streamed`, through `tailrace.stream`.

    That needs no end of input, and no worker process whose start would blur the time.
    """

    def batches(origin: Origin, count: int) -> Iterator[pa.RecordBatch]:
        with tailrace.stream(create("t", columns, origin.options) + "SELECT * FROM t") as stream:
            for batch in stream:
                yield batch.drop_columns(["__weight"] * stream.is_updating)
                if (count := count - len(batch)) <= 0 and is_streamed:
                    return

    def ours(origin: Origin, count: int, scratch: Path) -> None:
        with _beside(origin.send):
            if is_streamed:
                assert sum(map(len, batches(origin, count))) == count
            else:
                run_script(create("t", columns, origin.options) + NOWHERE + "FROM t", scratch)

    def theirs(origin: Origin, count: int, scratch: Path) -> None:
        with _beside(origin.send):
            origin.read()

    def check(scratch: Path) -> None:
        with set_up(CHECKED_ROWS, scratch) as origin, _beside(origin.send):
            found = pa.Table.from_batches(list(batches(origin, CHECKED_ROWS)))
        assert_same_rows(found, expected(CHECKED_ROWS))

    return Case(name, side_of(set_up, ours), side_of(set_up, theirs), check, peer, share)


def sink_case(
    name: str,
    set_up: SetUp[Destination],
    peer: str,
    share: float,
    *,
    columns: str = "",
    query: Callable[[int], str] = events.select,
) -> Case:
    """Writes the rows of Parquet files, which a client library is handed ready to send."""

    def ours(destination: Destination, count: int, scratch: Path) -> None:
        script = create("t", columns, destination.options) + f"INSERT INTO t {query(count)}"
        run_script(script, scratch)

    def check(scratch: Path) -> None:
        with set_up(CHECKED_ROWS, scratch) as destination:
            ours(destination, CHECKED_ROWS, scratch)
            assert_same_rows(destination.rows(), query(CHECKED_ROWS))

    theirs = side_of(set_up, lambda destination, *_: destination.write())
    return Case(name, side_of(set_up, ours), theirs, check, peer, share)


def lookup_case(name: str, set_up: SetUp[Origin], peer: str, share: float) -> Case:
    """Looks each row up by its `id`, which runs from 0."""

    def script(origin: Origin, count: int, into: str = "") -> str:
        table = create("t", f"{events.declared()}, PRIMARY KEY (id)", origin.options)
        return (
            f"{table}{into} SELECT t.* FROM ({events.select(count, 'id')}) e JOIN t ON e.id = t.id"
        )

    def ours(origin: Origin, count: int, scratch: Path) -> None:
        run_script(script(origin, count, NOWHERE), scratch)

    def check(scratch: Path) -> None:
        with set_up(CHECKED_ROWS, scratch) as origin:
            found = tailrace.query(script(origin, CHECKED_ROWS))
        assert_same_rows(found, events.select(CHECKED_ROWS))

    theirs = side_of(set_up, lambda origin, *_: origin.read())
    return Case(name, side_of(set_up, ours), theirs, check, peer, share)


def in_pages(count: int, size: int = KEYS_PER_REQUEST) -> Iterator[range]:
    return (range(start, min(start + size, count)) for start in range(0, count, size))


@contextlib.contextmanager
def _beside(work: Work) -> Iterator[None]:
    with ThreadPoolExecutor(1) as thread:
        done = thread.submit(work)
        yield
        done.result()
