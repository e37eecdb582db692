"""Every operator and aggregate, on Parquet files and into a blackhole."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import tailrace
from cases.case import Case, Work, assert_same_rows, compute, duck, run_script
from trials import NOWHERE
from workload import generated, quote, statements

CHECKED_ROWS = 20_000

# The last row of each entity. It stands for a table of changes, whose rows are retracted.
_LATEST = "FROM events QUALIFY row_number() OVER (PARTITION BY entity ORDER BY id DESC) = 1"
_AGGREGATES = {
    "count": "count(*)",
    "integer sum": "sum(quantity), avg(quantity)",
    "decimal sum": "sum(amount), avg(amount)",
    "double sum": "sum(value)",
    "stddev": "sum(value), stddev(value)",
    "corr": "corr(value, quantity)",
    "min and max": "min(value), max(amount)",
    "text max": "max(name)",
    "arg_max": "arg_max(name, id)",
    "last": "last(value ORDER BY id)",
    "bits": "bit_or(quantity), bool_and(is_paid)",
    "filter": "count(*) FILTER (WHERE is_paid), sum(amount) FILTER (WHERE quantity > 500)",
    "count distinct": "count(DISTINCT quantity)",
    "median": "median(value)",
    "quantile": "quantile_disc(quantity, 0.95)",
    "skewness": "skewness(value)",
    "list": "list(id ORDER BY id)",
    "string_agg": "string_agg(label, ',' ORDER BY id)",
}
# A backlog's changes mostly cancel before a checkpoint. These run with many checkpoints, so that
# each entity's row is retracted again and again, which is work that DuckDB does not have.
_RETRACTED = {
    "sums": "SELECT many, count(*), sum(amount), sum(value) FROM latest GROUP BY many",
    "stddev": "SELECT few, stddev(value) FROM latest GROUP BY few",
    "max and median": "SELECT few, max(name), median(value) FROM latest GROUP BY few",
    "join": "SELECT e.id, e.amount, u.country FROM latest e JOIN users u ON e.many = u.id",
    "top": "SELECT few, id FROM latest QUALIFY rank() OVER (PARTITION BY few ORDER BY value) <= 9",
    "over": "SELECT id, lead(value) OVER (PARTITION BY many ORDER BY id) FROM latest",
}


def cases() -> Iterator[Case]:
    for name, aggregates in _AGGREGATES.items():
        for table, kind in (("events", ""), ("latest", ", updating")):
            for key in ("few", "many"):
                sql = f"SELECT {key}, {aggregates} FROM {table} GROUP BY {key}"
                yield sql_case(f"aggregate: {name}, {key} keys{kind}", sql, sql)
    for name, sql in _RETRACTED.items():
        yield sql_case(f"retractions: {name}", sql, sql, "--checkpoint-interval", "200ms")
    batch = statements("cases/operators_batch.sql")
    for name, sql in statements("cases/operators.sql").items():
        yield sql_case(name.replace("__", ": ").replace("_", " "), sql, batch.get(name, sql))


def sql_case(name: str, sql: str, batch_sql: str, *flags: str) -> Case:
    """A query over the tables of wide_data.py, and the same query as DuckDB takes it."""

    @contextlib.contextmanager
    def ours(count: int, scratch: Path) -> Iterator[Work]:
        script = _definitions(sql, count) + NOWHERE + sql
        yield lambda: run_script(script, scratch, *flags)

    @contextlib.contextmanager
    def theirs(count: int, scratch: Path) -> Iterator[Work]:
        define_views(count)
        yield lambda: compute(batch_sql)

    def check(scratch: Path) -> None:
        define_views(CHECKED_ROWS)
        assert_same_rows(tailrace.query(_definitions(sql, CHECKED_ROWS) + sql), batch_sql)

    return Case(name, ours, theirs, check)


def define_views(count: int) -> None:
    """Give DuckDB the tables of wide_data.py."""
    for name in ("events", "users", "rates"):
        files = quote(generated("wide", count) / name / "*.parquet")
        duck().execute(f"CREATE OR REPLACE VIEW {name} AS FROM {files}")
    duck().execute(f"CREATE OR REPLACE VIEW latest AS {_LATEST}")


def _definitions(sql: str, count: int) -> str:
    """Only a query that goes by time gives its tables a watermark, as a user would."""
    watermark = "(WATERMARK FOR ts)" * bool(re.search(r"\bts\b", sql))
    folder = generated("wide", count)
    tables = "".join(
        f"CREATE TABLE {name} {watermark * (name != 'users')} WITH "
        f"(connector = 'filesystem', path = {quote(folder / name)}, format = 'parquet');\n"
        for name in ("events", "users", "rates")
    )
    return f"{tables}CREATE VIEW latest AS SELECT * {_LATEST};\n"
