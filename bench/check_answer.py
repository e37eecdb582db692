"""`python check_answer.py QUERY EVENTS RESULTS` compares a sink's files with DuckDB's answer."""

import sys
import tempfile
from pathlib import Path

import duckdb

from workload import TABLES, Query, load_queries, quote


def differences(query: Query, events: Path, results: Path) -> list[tuple[object, ...]]:
    """Some wrong rows, each with how many times too often (or too seldom) the results hold it."""
    for name in query.tables:
        columns = TABLES[name].format(text="TEXT", timestamp="TIMESTAMP").split(", ")
        types = dict(column.split() for column in columns)
        files = quote(events / name / "*.json")
        duckdb.sql(f"CREATE OR REPLACE VIEW {name} AS FROM read_ndjson({files}, columns = {types})")
    duckdb.sql(f"CREATE OR REPLACE VIEW expected AS {query.batch_sql}")
    return duckdb.execute(f"""
        SELECT * EXCLUDE (weight), sum(weight) AS surplus
        FROM (SELECT *, -1 AS weight FROM expected UNION ALL BY NAME {_weighted_rows(results)})
        GROUP BY ALL HAVING surplus <> 0 LIMIT 10
    """).fetchall()


def _weighted_rows(results: Path) -> str:
    if any(results.glob("*.parquet")):
        return f"SELECT *, 1 AS weight FROM {quote(results / '*.parquet')}"
    if not any(results.glob("*.json")):
        return "SELECT *, 1 AS weight FROM expected WHERE false"
    row = str(duckdb.sql("SELECT expected FROM expected").types[0])
    sides = {"before": row, "after": row}
    changes = f"read_ndjson({quote(results / '*.json')}, columns = {sides})"
    return f"""(
        SELECT unnest(side), weight
        FROM (SELECT unnest([before, after]) AS side, unnest([-1, 1]) AS weight FROM {changes})
        WHERE side IS NOT NULL
    )"""


def main(name: str, events: str, results: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        duckdb.sql(f"SET temp_directory = {quote(Path(scratch))}; SET enable_progress_bar = false")
        if wrong := differences(load_queries()[name], Path(events), Path(results)):
            heading = f"{name} differs from DuckDB. Rows, each followed by its surplus:"
            sys.exit("\n".join([heading, *map(str, wrong)]))


if __name__ == "__main__":
    main(*sys.argv[1:])
