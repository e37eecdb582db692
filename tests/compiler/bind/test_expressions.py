"""Expressions, casts and names, against DuckDB's answer to the same question."""

from pathlib import Path

import pyarrow as pa
import pytest

from support.engine import Engine
from support.harnesses.sql_cases import (
    TABLES,
    as_multiset,
    batch_answer,
    compile_script,
    table_rows,
)
from tailrace.dataflow.errors import RowError

EXPRESSIONS = (Path(__file__).parent / "expressions.sql").read_text().splitlines()[1:]


@pytest.fixture
def run(tmp_path):
    def written_by(script):
        engine = Engine(compile_script(TABLES + script), tmp_path)
        for name in engine.tables:
            (rows,) = table_rows()[name].to_batches()
            engine.feed(name, rows)
        engine.end()
        return {
            name: pa.Table.from_batches(rows) for name, rows in engine.committed.items() if rows
        }

    return written_by


def sink(columns=""):
    return f"CREATE TABLE out {columns} WITH (connector = 'blackhole');"


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_an_expression_means_what_it_does_in_duckdb(expression, run):
    query = f"SELECT {expression} AS value FROM t"
    result, expected = run(query)["result"], batch_answer(query)
    assert result.schema.types == expected.schema.types
    assert result.to_pylist() == expected.to_pylist()


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("SELECT 1 / (v - v) FROM t", "Division by zero"),
        ("SELECT x / 0 FROM t", "Division by zero"),
        ("SELECT big * big FROM t", "Overflow"),
        (
            "SELECT sum(9223372036854775807) FROM t GROUP BY tumble(INTERVAL 1 DAY)",
            "overflows BIGINT",
        ),
        ("SELECT try(n) FROM (SELECT k::INT AS n FROM t)", "Could not convert"),
        (sink("(k TEXT NOT NULL)") + "INSERT INTO out SELECT k FROM t", "'k' is NOT NULL"),
        (sink("(n INT)") + "INSERT INTO out SELECT big FROM t", "out of range"),
    ],
)
def test_a_bad_value_is_an_error(query, reason, run):
    with pytest.raises(RowError, match=reason):
        run(query)


def test_inserts_are_cast_and_matched_to_the_sinks_columns(run):
    written = run(
        sink("(n DOUBLE NOT NULL, label TEXT, seen TIMESTAMP(3))")
        + "INSERT INTO out SELECT v, v, stamp FROM t WHERE v > 0;"
        + "INSERT INTO OUT (Seen, n) (SELECT day, 1 FROM other)"
    )["out"]
    expected = batch_answer(
        "SELECT v::DOUBLE AS n, v::TEXT AS label, stamp::TIMESTAMPTZ::TIMESTAMP AS seen "
        "FROM t WHERE v > 0 UNION ALL SELECT 1, NULL, day FROM other"
    )
    assert written.schema == expected.schema.set(0, expected.schema[0].with_nullable(False))
    assert as_multiset(written) == as_multiset(expected)


def test_a_sink_without_columns_holds_the_values_of_every_insert(run):
    written = run(
        sink()
        + "INSERT INTO out SELECT v AS N, NULL AS k FROM t; INSERT INTO out SELECT x, k FROM t"
    )["out"]
    expected = batch_answer("SELECT v AS N, NULL AS k FROM t UNION ALL SELECT x, k FROM t")
    assert written.schema == expected.schema
    assert as_multiset(written) == as_multiset(expected)


def test_output_columns_keep_the_users_spelling(run):
    result = run(
        "SELECT K, k, t.k AS k_1, tumble(INTERVAL 1 DAY) AS w, w.end, COUNT(\n *), "
        'sum(v) AS `a "b` FROM t GROUP BY ALL'
    )["result"]
    assert result.schema.names == ["K", "k_2", "k_1", "w", "end", "COUNT( *)", 'a "b']
    assert [field.name for field in result.schema.field("w").type] == ["start", "end"]


def test_aggregates_have_the_documented_types(run):
    result = run(
        "SELECT sum(v), sum(u), sum(v::HUGEINT), sum(price), sum(x), avg(v), count_if(flag) "
        "FROM t GROUP BY tumble(INTERVAL 1 DAY)"
    )["result"]
    assert list(map(str, result.schema.types)) == [
        *("int64", "decimal128(38, 0)", "decimal128(38, 0)", "decimal128(38, 2)"),
        *("double", "double", "int64"),
    ]
