"""tailrace.query, in the tests' own process."""

import asyncio
import datetime as dt
import importlib.metadata
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import tailrace
from tailrace import RowsLeftOutWarning, TailraceError, UsageError

NOON = dt.datetime(2026, 1, 1, 12)
TRIPS = pa.table(
    {
        "zone": ["a", "b", None, "a"],
        "fare": [1.5, 2.0, 4.0, None],
        "ts": [NOON + dt.timedelta(minutes=m) for m in (0, 70, 130, 10)],
    }
)
HOURLY = """SELECT hour(window_start) AS hour, count(*) AS n
    FROM TABLE(TUMBLE(TABLE trips, DESCRIPTOR(ts), INTERVAL '1' HOUR))
    GROUP BY window_start, window_end ORDER BY 1"""


def rows(table):
    return [tuple(row.values()) for row in table.to_pylist()]


@pytest.mark.parametrize(
    "form",
    [
        lambda table: table,
        lambda table: table.to_batches()[0],
        lambda table: table.to_reader(1),
        lambda table: table.to_pandas(),
        pl.from_arrow,
    ],
    ids=["table", "batch", "reader", "pandas", "polars"],
)
def test_unsorted_rows_give_exact_windows(form):
    assert rows(tailrace.query(HOURLY, {"Trips": form(TRIPS)})) == [(12, 2), (13, 1), (14, 1)]


def test_a_self_join_of_a_reader_and_a_file_equals_duckdb(tmp_path):
    chance = np.random.default_rng(1)
    t = pa.table({"id": np.arange(150_000), "k": chance.integers(0, 50, 150_000).astype(str)})
    t = t.slice(3)
    (tmp_path / "names.csv").write_text("id,name\n" + "".join(f"{n},n{n % 7}\n" for n in range(99)))
    sql = """SELECT a.k, name, count(*) AS n, max(b.id) AS last
        FROM t a JOIN t b ON b.id = a.id + 1 JOIN '${folder}/names.csv' n ON n.id = a.id % 100
        GROUP BY a.k, name ORDER BY n DESC, a.k, name"""
    found = tailrace.query(sql, {"t": t.to_reader()}, variables={"folder": tmp_path}, parallelism=3)
    assert rows(found) == duckdb.sql(sql.replace("${folder}", str(tmp_path))).fetchall()


@pytest.mark.slow
def test_the_types_of_frames_keep_their_values():
    values = {
        "text": ["é", None],
        "kind": ["x", None],
        "items": [["p", None], None],
        "record": [{"a": 1, "b": "q"}, None],
        "wait": [dt.timedelta(seconds=90), None],
        "waits": [[dt.timedelta(seconds=90)], None],
        "zoned": [NOON.replace(tzinfo=dt.timezone(dt.timedelta(hours=2))), None],
        "day": [NOON.date(), None],
        "money": [Decimal("1.25"), None],
        "blob": [b"\xff", None],
        "nothing": [None, None],
    }
    frames = (
        pd.DataFrame(values, index=[7, 3]).astype({"kind": "category"}),
        pl.DataFrame(values).cast({"kind": pl.Categorical}),
    )
    wait = pa.MonthDayNano([0, 0, 90 * 10**9])
    expected = values | {"wait": [wait, None], "waits": [[wait], None]}
    for frame in frames:
        assert tailrace.query("SELECT * FROM t", {"t": frame}).to_pydict() == expected


def test_an_empty_result_has_its_columns():
    found = tailrace.query("SELECT zone, fare FROM t", {"t": TRIPS.slice(0, 0)})
    assert found == TRIPS.select(["zone", "fare"]).slice(0, 0)


@pytest.mark.parametrize("columns", ["", "ts TIMESTAMP,"])
def test_late_rows_are_a_warning_at_the_callers_line(columns):
    table = f"CREATE TABLE trips ({columns} WATERMARK FOR ts AS ts - INTERVAL '5' MINUTE);"
    with pytest.warns(RowsLeftOutWarning, match="1 late row of trips.\n  row 4: ") as caught:
        assert rows(tailrace.query(table + HOURLY, {"trips": TRIPS})) == [(12, 1), (13, 1), (14, 1)]
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.slow
def test_functions_of_the_program_and_of_files(tmp_path):
    rate, built = 0.5, []

    @tailrace.udf(returns=pa.float64())
    def tip(fare: pa.Array) -> pa.Array:
        return pc.multiply(fare, rate)

    @tailrace.udf
    class Shout:
        def __init__(self):
            built.append(self)

        async def __call__(self, zone: str) -> str:
            return zone.upper()

    @tailrace.udf
    def unnamed_and_broken(value): ...

    @tailrace.udaf
    def total(values: list[float]) -> float:
        return sum(values)

    listed = [tmp_path / "more.py", total]
    del total
    listed[0].write_text("import tailrace\n@tailrace.udf\ndef twice(s: str) -> str: return s * 2")
    sql = "SELECT twice(shout(zone)), total(tip(fare)) FROM t WHERE zone > '' GROUP BY 1 ORDER BY 1"
    found = tailrace.query(sql, {"t": TRIPS}, udfs=listed, parallelism=2)
    assert (rows(found), len(built)) == ([("AA", 0.75), ("BB", 1.0)], 1)


@pytest.mark.slow
def test_a_function_that_is_defined_again_replaces_the_earlier():
    earlier = []
    for step in (1, 2):

        @tailrace.udf
        def add(x: int, *, step: int = step) -> int:
            return x + step

        earlier = earlier or add
        assert rows(tailrace.query("SELECT add(1)")) == [(1 + step,)]


def test_a_failing_function_names_its_line_and_the_row():
    @tailrace.udf
    def check(zone: str) -> bool:
        return 1 / (zone != "b") > 0

    with pytest.raises(TailraceError, match=r"(?s)ZeroDivisionError.*test_query.py line.*row 2"):
        tailrace.query("SELECT check(zone) FROM t", {"t": TRIPS})


def test_a_failing_reader_is_no_end_of_input():
    def batches():
        yield TRIPS.to_batches()[0]
        raise OSError("the disk went")

    reader = pa.RecordBatchReader.from_batches(TRIPS.schema, batches())
    with pytest.raises(TailraceError, match=r"Cannot read the table t: .*the disk went"):
        tailrace.query("SELECT count(*) FROM t", {"t": reader})


@pytest.mark.slow
def test_bad_values_fail_or_are_left_out_as_the_table_says():
    table, sql = {"t": pa.table({"v": ["1", "x"]})}, "CREATE TABLE t (v INT) {}; SELECT v FROM t"
    with pytest.raises(TailraceError, match='row 2: column "v": cannot read "x"'):
        tailrace.query(sql.format(""), table)
    with pytest.warns(RowsLeftOutWarning, match="1 bad row"):
        assert rows(tailrace.query(sql.format("WITH (bad_data = 'drop')"), table)) == [(1,)]
    with pytest.raises(TailraceError, match="Every row of table t"):
        tailrace.query(sql.format("WITH (bad_data = 'drop')"), {"t": table["t"].slice(1)})


@pytest.mark.parametrize(
    ("sql", "arguments", "message"),
    [
        ("SELECT * FROM trip", {}, "Did you mean 'trips'"),
        ("CREATE TABLE trips (zon TEXT); SELECT * FROM trips", {}, "Did you mean 'zone'"),
        ("CREATE VIEW trips AS SELECT 1; SELECT 1", {}, "already among the tables"),
        ("CREATE TABLE i WITH (connector = 'impulse'); SELECT * FROM i", {}, "tailrace.stream"),
        ("CREATE TABLE b WITH (connector = 'blackhole'); INSERT INTO b SELECT 1", {}, "a SELECT"),
        ("CREATE TABLE p WITH (connector = '_python', key = 'k'); FROM p", {}, "serves only"),
        ("SELECT 1", {"tables": {"t": [1]}}, "The table t is a list"),
        ("SELECT 1", {"tables": pd.DataFrame({"v": [1]})}, "a dictionary by name"),
        ("SELECT 1", {"tables": {"t": pd.DataFrame({"v": [1, "x"]})}}, "column v"),
        ("SELECT 1", {"tables": {"t": TRIPS, "T": TRIPS}}, "letter case"),
        ("FROM t", {"tables": {"t": pd.period_range("2026", "2027").to_frame(False)}}, "periods"),
        ("SELECT 1", {"udfs": [len]}, "@tailrace.udf"),
        ("SELECT 1", {"udfs": ["missing.py"]}, "Cannot read missing.py"),
        ("SELECT 1", {"parallelism": 0}, "parallelism"),
    ],
)
def test_mistakes(sql, arguments, message):
    with pytest.raises(UsageError, match=message):
        tailrace.query(sql, **{"tables": {"trips": TRIPS}} | arguments)


@pytest.mark.slow
def test_it_runs_inside_an_event_loop_and_on_several_threads_at_once():
    def count(length):
        return rows(tailrace.query("SELECT count(*) FROM t", {"t": TRIPS.slice(0, length)}))

    async def cell():
        return count(4)

    assert asyncio.run(cell()) == [(4,)]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(count, range(4))) == [[(n,)] for n in range(4)]


def test_a_notebook_completes_every_public_name():
    assert set(tailrace.__all__) <= set(dir(tailrace))
    assert tailrace.__version__ == importlib.metadata.version("tailrace")


def test_a_path_is_not_taken_for_a_script(tmp_path):
    with pytest.raises(tailrace.UsageError, match="the text of a script"):
        tailrace.query(tmp_path / "job.sql")
