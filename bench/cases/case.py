"""What a case of the wide benchmark is, and the ways to run both of its sides."""

import contextlib
import io
import signal
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import duckdb
import pyarrow as pa

from tailrace.cli.main import app
from workload import PARALLELISM

Work = Callable[[], object]
Side = Callable[[int, Path], contextlib.AbstractContextManager[Work]]
"""Given a row count and a scratch folder, it sets up, gives the work to time, and cleans up."""


@dataclass(frozen=True)
class Case:
    """One job, as Tailrace does it and as a peer does."""

    name: str
    ours: Side
    theirs: Side
    check: Callable[[Path], None]
    """Raises AssertionError unless Tailrace's result is right. It is given a scratch folder."""
    peer: str = "DuckDB"
    share: float = 1
    """How many of the benchmark's rows it takes, if all would be too slow for either side."""
    whole_rows: int | None = None
    """If it is given, the case takes this many rows, and its times include start-up."""


class NotInstalledError(Exception):
    """A case's server is missing, so the case is left out."""


def run_script(script: str, scratch: Path, *flags: object) -> None:
    """Do what `tailrace run` does, in this process, so that its imports are paid for only once."""
    (scratch / "job.sql").write_text(script)
    words = ["run", scratch / "job.sql", "--state-dir", scratch / "state"]
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    with contextlib.redirect_stderr(said := io.StringIO()):
        arguments = map(str, [*words, "--parallelism", PARALLELISM, *flags])
        status = app(list(arguments), standalone_mode=False)
    for number, handler in handlers.items():
        signal.signal(number, handler)
    if status or "Finished" not in said.getvalue():
        raise SystemExit(said.getvalue())


@cache
def duck() -> duckdb.DuckDBPyConnection:
    """DuckDB with as many threads as Tailrace has subtasks, and the same meaning of `/`."""
    config = {"threads": PARALLELISM, "preserve_insertion_order": False, "integer_division": True}
    return duckdb.connect(config=config).execute("SET enable_progress_bar = false")


def compute(sql: str) -> None:
    """Have DuckDB compute every row of a query and keep none, as a blackhole does."""
    duck().execute(f"EXPLAIN ANALYZE {sql}")


def assert_same_rows(found: pa.Table, sql: str, *, may_be_empty: bool = False) -> None:
    """Compare rows with a query's, in any order. Doubles may differ in their last digits."""
    expected = duck().sql(sql).to_arrow_table()
    assert expected.num_rows or may_be_empty, "The query gives no rows, so it checks nothing."
    assert len(found) == len(expected), f"Tailrace gives {len(found)} rows, not {len(expected)}."
    found = found.rename_columns(expected.column_names).cast(expected.schema)
    columns = ", ".join(
        f"#{place}::FLOAT" if pa.types.is_floating(kind) else f"#{place}"
        for place, kind in enumerate(expected.schema.types, start=1)
    )
    ours, theirs = (duck().from_arrow(each).select(columns) for each in (found, expected))
    for one, other in zip(*(each.order("ALL").fetchall() for each in (ours, theirs)), strict=True):
        assert all(map(_is_close, one, other)), f"Tailrace gives {one}, and DuckDB {other}."


def _is_close(one: object, other: object) -> bool:
    if isinstance(one, float) and isinstance(other, float):
        return abs(one - other) <= 1e-6 * max(abs(other), 1) or str(one) == str(other)
    return one == other
