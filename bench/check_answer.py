"""`python check_answer.py QUERY EVENTS RESULTS` compares Parquet files with DuckDB's answer."""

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
        duckdb.sql(f"CREATE VIEW {name} AS FROM read_ndjson({files}, columns = {types})")
    duckdb.sql(f"CREATE VIEW expected AS {query.batch_sql}")
    actual = quote(results / "*.parquet") if results.exists() else "expected WHERE false"
    return duckdb.execute(f"""
        SELECT * EXCLUDE (weight), sum(weight) AS surplus
        FROM (
            SELECT *, -1 AS weight FROM expected
            UNION ALL BY NAME SELECT *, 1 AS weight FROM {actual}
        )
        GROUP BY ALL HAVING surplus <> 0 LIMIT 10
    """).fetchall()


def main(name: str, events: str, results: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        duckdb.sql(f"SET temp_directory = {quote(Path(scratch))}; SET enable_progress_bar = false")
        if wrong := differences(load_queries()[name], Path(events), Path(results)):
            heading = f"{name} differs from DuckDB. Rows, each followed by its surplus:"
            sys.exit("\n".join([heading, *map(str, wrong)]))


if __name__ == "__main__":
    main(*sys.argv[1:])
