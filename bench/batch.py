"""DuckDB's batch answer. It is a process of its own, whose memory counts against no other.

`batch.py run QUERY EVENTS SCRATCH` works the answer out, and `batch.py check QUERY EVENTS RESULTS`
compares it with a sink's files.
"""

import re
import sys
import tempfile
from pathlib import Path

import duckdb

from workload import PARALLELISM, Query, load_queries, quote


def define_expected(query: Query, events: Path) -> None:
    for name in query.tables:
        columns = re.sub(r"TIMESTAMP\(3\)", "TIMESTAMP", query.workload.tables[name])
        columns = columns.replace("ROW<", "STRUCT(").replace(">", ")")
        duckdb.sql(f"CREATE OR REPLACE TABLE shape ({columns})")
        shape = duckdb.table("shape")
        types = dict(zip(shape.columns, map(str, shape.types), strict=True))
        files = quote(events / name / "*.json")
        duckdb.sql(f"CREATE OR REPLACE VIEW {name} AS FROM read_ndjson({files}, columns = {types})")
    duckdb.sql(f"CREATE OR REPLACE VIEW expected AS {query.batch_sql}")


def differences(query: Query, events: Path, results: Path) -> list[tuple[object, ...]]:
    """Some wrong rows, each with how many times too often (or too seldom) the results hold it."""
    define_expected(query, events)
    return duckdb.execute(f"""
        SELECT * EXCLUDE (weight), sum(weight) AS surplus
        FROM (SELECT *, -1 AS weight FROM expected UNION ALL BY NAME {_weighted_rows(results)})
        GROUP BY ALL HAVING surplus <> 0 LIMIT 10
    """).fetchall()


def _weighted_rows(results: Path) -> str:
    """From Parquet files, or else from Debezium events."""
    if any(results.rglob("*.parquet")):
        files = f"read_parquet({quote(results / '**/*.parquet')}, hive_types_autocast = false)"
        return f"SELECT *, 1 AS weight FROM {files}"
    if not any(results.glob("part-*")):
        return "SELECT *, 1 AS weight FROM expected WHERE false"
    row = str(duckdb.sql("SELECT expected FROM expected").types[0])
    sides = {"before": row, "after": row}
    changes = f"read_ndjson({quote(results / 'part-*')}, columns = {sides})"
    return f"""(
        SELECT unnest(side), weight
        FROM (SELECT unnest([before, after]) AS side, unnest([-1, 1]) AS weight FROM {changes})
        WHERE side IS NOT NULL
    )"""


def main(action: str, name: str, events: str, folder: str) -> None:
    query = load_queries()[name]
    with tempfile.TemporaryDirectory() as scratch:
        duckdb.sql(f"SET temp_directory = {quote(Path(scratch))}; SET enable_progress_bar = false")
        duckdb.sql(f"SET threads = {PARALLELISM}; SET preserve_insertion_order = false")
        if action == "run":
            define_expected(query, Path(events))
            parquet = f"COPY expected TO {quote(Path(folder, 'results.parquet'))}"
            # EXPLAIN ANALYZE computes every row and keeps none, as a blackhole does.
            duckdb.execute(
                parquet if query.workload.writes_parquet else "EXPLAIN ANALYZE FROM expected"
            )
        elif wrong := differences(query, Path(events), Path(folder)):
            heading = f"{name} differs from DuckDB. Rows, each followed by its surplus:"
            sys.exit("\n".join([heading, *map(str, wrong)]))


if __name__ == "__main__":
    main(*sys.argv[1:])
