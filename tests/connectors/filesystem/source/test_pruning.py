"""Row groups and partitions that no query wants are passed over, and still count as read."""

from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tailrace
from support.harnesses.sql_cases import compile_script
from tailrace.connectors import NoRows, Split
from tailrace.connectors.api.pruning import row_filter_of
from tailrace.connectors.api.registry import build_source

GROUP_ROWS = 10
HOLES = "".join(f"CREATE TABLE {name} WITH (connector = 'blackhole');" for name in "ab")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two partitions of four row groups each, in the order of every column."""
    made = tmp_path_factory.mktemp("pruned")
    for part in range(2):
        numbers = range(40 * part, 40 * part + 40)
        rows = {
            "n": list(numbers),
            "name": [f"é{n:02}" for n in numbers],
            "price": pa.array([Decimal(n) / 4 for n in numbers], pa.decimal128(9, 2)),
            "day": [date.fromordinal(730_120 + n) for n in numbers],
            "seen": [datetime.fromtimestamp(n, UTC) for n in numbers],
            "x": [float("nan") if n == 5 else float(n) for n in numbers],
            "late": pa.array([n if n >= 70 else None for n in numbers], pa.int64()),
        }
        (place := made / "t" / f"part={part}").mkdir(parents=True)
        pq.write_table(pa.table(rows), place / "rows.parquet", row_group_size=GROUP_ROWS)
    return made


def table(folder, columns=""):
    return f"CREATE TABLE t {columns} WITH (connector = 'filesystem', path = '{folder}/t');"


def rows_given(script, total=80, limit=7):
    """Read as the engine does, with a new reader for each poll. Every record must be counted."""
    (spec,) = (node.source for node in compile_script(script).nodes if node.HasField("source"))
    source, row_count, record_count = build_source(spec.table, "/"), 0, 0
    if spec.HasField("wanted"):
        source.wanted = row_filter_of(spec.wanted, source.table.schema)
    for split in source.splits(None):
        while (
            chunk := (reader := source.open(split, spec.columns, [])).poll(limit)
        ) != NoRows.ENDED:
            row_count, record_count = (
                row_count + len(chunk.batch),
                record_count + chunk.record_count,
            )
            split = Split(split.id, reader.position())
            reader.close()
    assert record_count == total
    return row_count


@pytest.mark.parametrize(
    ("condition", "group_count"),
    [
        ("n = 25", 1),
        ("9 >= n OR n > 69", 2),
        ("n < 10 OR x > 50", 8),
        ("n < 9.5", 8),
        ("name IN ('é15', 'é45') AND x > 0", 2),
        ("price BETWEEN 2.5 AND 5", 2),
        ("day >= DATE '2000-03-01' + 10", 1),
        ("seen < '1970-01-01 01:00:10+01'", 1),
        ("x > 78", 8),
        ("late <> 3", 1),
        ("late IS NULL", 8),
        ("NOT n > 9", 8),
        ("part = 1", 4),
        ("part <> 1 AND n >= 30", 1),
    ],
)
def test_only_the_groups_that_may_match_are_read(folder, condition, group_count):
    query = f"SELECT n FROM t WHERE {condition}"
    assert rows_given(table(folder) + query) == group_count * GROUP_ROWS
    whole = f"FROM (SELECT * FROM '{folder}/t/*/*.parquet' OFFSET 0)"
    expected = duckdb.sql(query.replace("FROM t", whole)).fetchall()
    found = tailrace.query(table(folder) + query)["n"].to_pylist()
    assert sorted(found) == sorted(n for (n,) in expected)


@pytest.mark.parametrize(
    ("columns", "second", "group_count"),
    [
        ("", "SELECT n FROM (SELECT n FROM t WHERE x > 0) WHERE n > 70", 2),
        ("", "SELECT n FROM t", 8),
        ("(WATERMARK FOR seen)", "SELECT n FROM t WHERE n > 70", 8),
        ("(n TEXT)", "SELECT n FROM t WHERE n > '70'", 8),
    ],
    ids=["two filters", "one reads all", "a watermark", "another type"],
)
def test_a_group_is_read_if_anything_depends_on_it(folder, columns, second, group_count):
    inserts = f"INSERT INTO a SELECT n FROM t WHERE n = '5'; INSERT INTO b {second}"
    assert rows_given(table(folder, columns) + HOLES + inserts) == group_count * GROUP_ROWS


@pytest.mark.parametrize(
    ("value", "constant"),
    [
        ("(n / 100)::DECIMAL(9, 2)", "50.5"),
        ("(n / 100)::DECIMAL(18, 3)", "50.5"),
        ("n::UBIGINT + 9223372036854772000", "9223372036854777050"),
        ("epoch_ms(n)::TIMESTAMP_MS", "'1970-01-01 00:00:05.05'"),
        ("make_timestamp(n)", "'1970-01-01 00:00:00.00505'"),
        ("n > 5000", "true"),
    ],
)
def test_the_bounds_of_another_writer_are_read_rightly(tmp_path, value, constant):
    rows = f"SELECT n, {value} AS v FROM range(6144) AS r (n)"
    duckdb.sql(f"COPY ({rows}) TO '{tmp_path}/t' (FORMAT parquet, ROW_GROUP_SIZE 2048)")
    declared = table(tmp_path).replace("path =", "format = 'parquet', path =")
    assert rows_given(f"{declared} SELECT n FROM t WHERE v >= {constant}", 6144, 999) == 2048


@pytest.mark.parametrize(
    "condition",
    ["id = 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::UUID", f"n BETWEEN {2**53 + 1} AND 1e30"],
)
def test_nothing_is_skipped_if_the_column_is_compared_as_another_type(tmp_path, condition):
    (tmp_path / "t").mkdir()
    rows = pa.table({"id": ["A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"], "n": [2**53]})
    pq.write_table(rows, tmp_path / "t" / "rows.parquet")
    assert tailrace.query(f"{table(tmp_path)} FROM t WHERE {condition}") == rows


def test_statistics_come_from_the_footers(folder):
    plan = compile_script(table(folder) + "FROM t")
    statistics = build_source(plan.nodes[0].source.table, "/").statistics()
    assert statistics.row_count == 80
    assert statistics.distinct_counts == {"n": 80, "day": 80, "late": 10}
