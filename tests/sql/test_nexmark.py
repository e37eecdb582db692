"""The Nexmark queries that the benchmark leaves out or respells, on the `nexmark` source."""

from collections import Counter

import duckdb
import pytest

from support.workspace import open_workspace

TABLES = """
CREATE TABLE bid WITH (connector = 'nexmark', kind = 'bid', event_count = '5000');
CREATE TABLE side (key BIGINT, value TEXT) WITH (connector = 'filesystem', path = 'side.csv');
"""
FUNCTIONS = """
import tailrace

@tailrace.udf
def count_char(text: str, letter: str) -> int:
    return text.count(letter)
"""
Q14 = """
    SELECT auction, bidder, 0.908 * price AS price,
           CASE WHEN HOUR(date_time) BETWEEN 8 AND 18 THEN 'day' ELSE 'night' END AS time_of_day,
           date_time, extra, count_char(extra, 'c') AS c_count
    FROM bid WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000
"""
QUERIES = {
    "bids": "SELECT * FROM bid",
    "q10": """
        SELECT auction, bidder, price, date_time, extra,
               DATE_FORMAT(date_time, 'yyyy-MM-dd') AS dt, DATE_FORMAT(date_time, 'HH:mm') AS hm
        FROM bid
    """,
    "q12": """
        SELECT bidder, count(*) AS bids, window_start, window_end
        FROM TABLE(TUMBLE(
          TABLE (SELECT *, PROCTIME() AS pt FROM bid), DESCRIPTOR(pt), INTERVAL '10' SECOND))
        GROUP BY bidder, window_start, window_end
    """,
    "q13": """
        SELECT b.auction, b.bidder, b.price, b.date_time, s.value
        FROM (SELECT *, PROCTIME() AS pt FROM bid) b
        JOIN side FOR SYSTEM_TIME AS OF b.pt AS s ON mod(b.auction, 100) = s.key
    """,
    "q14": Q14,
    "lookup_then_window": """
        SELECT s.value, count(*) AS bids
        FROM bid LEFT JOIN side FOR SYSTEM_TIME AS OF PROCTIME() AS s ON mod(auction, 100) = s.key
        GROUP BY s.value, TUMBLE(PROCTIME(), INTERVAL '10' SECOND)
    """,
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """A database with a view of each query's output."""
    with open_workspace(tmp_path_factory.mktemp("nexmark")) as workspace, duckdb.connect() as db:
        script = TABLES
        for name, query in QUERIES.items():
            options = f"connector = 'filesystem', path = '{name}', format = 'parquet'"
            partitions = ""
            if name == "q10":
                partitions = "PARTITIONED BY (dt, hm)"
                options += ", 'sink.rolling-policy.rollover-interval' = '1min'"
            script += f"CREATE TABLE {name} {partitions} WITH ({options}) AS {query};"
        workspace.write("job.sql", script)
        workspace.write("udfs.py", FUNCTIONS)
        workspace.write("side.csv", "key,value\n" + "".join(f"{n},v{n}\n" for n in range(50)))
        workspace.run("--udf", "udfs.py", "--parallelism", 2, "--workers", 1)
        for name in QUERIES:
            files = "dt=*/hm=*/*.parquet" if name == "q10" else "*.parquet"
            db.execute(f"CREATE VIEW {name} AS FROM '{workspace / name / files}'")
        db.execute(f"""
            CREATE VIEW bid AS FROM bids;
            CREATE VIEW side AS FROM '{workspace / "side.csv"}';
            CREATE MACRO count_char(text, letter) AS len(string_split(text, letter)) - 1
        """)
        yield db


@pytest.mark.slow
@pytest.mark.parametrize(
    ("held", "batch"),
    [
        (
            "FROM q10",
            """SELECT auction, bidder, price, date_time, extra,
               date_time::DATE, strftime(date_time, '%H:%M') FROM bid""",
        ),
        # Which windows the clock gave is chance, but each bid is in one.
        (
            """SELECT bidder, sum(bids) FROM q12
               WHERE epoch(window_end) - epoch(window_start) = 10 GROUP BY ALL""",
            "SELECT bidder, count(*) FROM bid GROUP BY ALL",
        ),
        (
            "FROM q13",
            """SELECT auction, bidder, price, date_time, value
               FROM bid JOIN side ON auction % 100 = key""",
        ),
        ("FROM q14", Q14),
        (
            "SELECT value, sum(bids) FROM lookup_then_window GROUP BY ALL",
            "SELECT value, count(*) FROM bid LEFT JOIN side ON auction % 100 = key GROUP BY ALL",
        ),
    ],
    ids=list(QUERIES)[1:],
)
def test_a_query_gives_the_batch_answer(results, held, batch):
    ours, theirs = (Counter(results.sql(query).fetchall()) for query in (held, batch))
    assert ours == theirs != Counter()
