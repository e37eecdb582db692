"""`query` and `stream` on tables in memory, and Python functions of each kind."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

import tailrace
from cases import events
from cases.case import Case, Side, Work, assert_same_rows, duck
from cases.tables import CHECKED_ROWS, in_pages

_CONCURRENCY = 100
_FILTER = "SELECT id, name, amount * 2 AS doubled FROM t WHERE quantity > 100"
_AGGREGATE = "SELECT label, count(*) AS sales, sum(amount) AS total FROM t GROUP BY label"


def suffix(name: str) -> str:
    return name.rpartition("-")[2]


def halved(value: pa.Array) -> pa.Array:
    return pc.divide(value, 2.0)


async def awaited_suffix(name: str) -> str:
    await asyncio.sleep(0)
    return suffix(name)


def spread(quantities: list[int]) -> int:
    return max(quantities) - min(quantities)


_UDFS = (
    tailrace.udf(suffix),
    tailrace.udf(returns=pa.float64())(halved),
    tailrace.udf(concurrency=_CONCURRENCY)(awaited_suffix),
    tailrace.udaf(spread),
)


def cases() -> Iterator[Case]:
    yield _case("query: filter", _FILTER, 1 / 2)
    yield _case("query: aggregate", _AGGREGATE, 1 / 2)
    yield _case("stream: filter", _FILTER, 1 / 2, ours=_streamed, theirs=_streamed_by_duckdb)
    yield _case("query: three rows, with start-up", _FILTER, 0, whole_rows=3)
    yield _case("udf: row", "SELECT suffix(name) FROM t", 1 / 8)
    yield _case("udf: batch", "SELECT halved(value) FROM t", 1)
    yield _case(
        *("udf: async", "SELECT awaited_suffix(name) FROM t", 1 / 80),
        batch_sql="SELECT suffix(name) FROM t",
        theirs=_gathered,
        peer="asyncio",
    )
    for keys, key in (("few", "label"), ("many", "id // 10")):
        sql = f"SELECT {key} AS key, spread({{}}) FROM t GROUP BY key"
        name, batch_sql = f"udf: aggregate, {keys} keys", sql.format("list(quantity)")
        yield _case(name, sql.format("quantity"), 1 / 4, batch_sql=batch_sql)


@cache
def _with_functions() -> duckdb.DuckDBPyConnection:
    duck().create_function("suffix", suffix, ["VARCHAR"], "VARCHAR")
    duck().create_function("halved", halved, ["DOUBLE"], "DOUBLE", type="arrow")
    duck().create_function("spread", spread, ["INT[]"], "BIGINT")
    return duck()


def _queried(sql: str, rows: pa.Table) -> pa.Table:
    return tailrace.query(sql, {"t": rows}, udfs=[f for f in _UDFS if f" {f.__name__}(" in sql])


def _streamed(sql: str, rows: pa.Table) -> pa.Table:
    return pa.Table.from_batches(list(tailrace.stream(sql, {"t": rows})))


def _queried_by_duckdb(sql: str, rows: pa.Table) -> object:
    return duck().sql(sql).to_arrow_table()


def _streamed_by_duckdb(sql: str, rows: pa.Table) -> object:
    return list(duck().sql(sql).to_arrow_reader(65_536))


def _gathered(sql: str, rows: pa.Table) -> object:
    async def call_all(names: list[str]) -> None:
        for page in in_pages(len(names), _CONCURRENCY):
            await asyncio.gather(*(awaited_suffix(names[n]) for n in page))

    return asyncio.run(call_all(rows["name"].to_pylist()))


def _case(
    name: str,
    sql: str,
    share: float,
    *,
    batch_sql: str = "",
    ours: Callable[[str, pa.Table], pa.Table] = _queried,
    theirs: Callable[[str, pa.Table], object] = _queried_by_duckdb,
    peer: str = "DuckDB",
    whole_rows: int | None = None,
) -> Case:
    @contextlib.contextmanager
    def table(count: int) -> Iterator[pa.Table]:
        _with_functions().register("t", rows := events.table(count))
        yield rows
        duck().unregister("t")

    def side(run: Callable[[str, pa.Table], object], query: str) -> Side:
        @contextlib.contextmanager
        def prepared(count: int, scratch: Path) -> Iterator[Work]:
            with table(count) as rows:
                yield partial(run, query, rows)

        return prepared

    def check(scratch: Path) -> None:
        with table(CHECKED_ROWS) as rows:
            assert_same_rows(ours(sql, rows), batch_sql or sql)

    sides = side(ours, sql), side(theirs, batch_sql or sql)
    return Case(name, *sides, check, peer, share, whole_rows)
