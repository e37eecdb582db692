"""Plans, run as a batch, against DuckDB's answer to the same question."""

import subprocess
import sys
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.batch_plans import run_plan
from support.sql_cases import (
    TABLES,
    as_multiset,
    batch_answer,
    compile_script,
    read_cases,
    table_rows,
)

HERE = Path(__file__).parent
QUERIES = read_cases(HERE / "queries.sql")
EXPRESSIONS = (HERE / "expressions.sql").read_text().splitlines()[1:]


def run(script):
    return run_plan(compile_script(TABLES + script), table_rows())


def sink(columns=""):
    return f"CREATE TABLE out {columns} WITH (connector = 'blackhole');"


@pytest.mark.parametrize("case", QUERIES)
def test_a_query_gives_the_batch_answer(case):
    script, _, batch = case.partition("-- batch")
    expected = as_multiset(batch_answer(batch or script))
    assert expected
    assert as_multiset(run(script)["result"]) == expected


def test_the_engine_gives_the_batch_answers_with_every_query_in_one_script(tmp_path):
    for name, rows in table_rows().items():
        pq.write_table(rows, tmp_path / f"{name}.parquet")
    script, expected = TABLES, {}
    for number, case in enumerate(QUERIES):
        statements, _, batch = case.values[0].partition("-- batch")
        definitions, _, query = statements.rpartition(";")
        answer = expected[number] = batch_answer(batch or statements)
        names = ", ".join(f"c{column}" for column in range(answer.num_columns))
        script += f"""{definitions};
            CREATE TABLE out{number}
            WITH (connector = 'filesystem', path = 'out{number}', format = 'parquet');
            INSERT INTO out{number} ({names}) {query};"""
    (tmp_path / "all.sql").write_text(script)

    command = [sys.executable, "-m", "tailrace.cli", "run", "all.sql", "--parallelism", "2"]
    subprocess.run(command, cwd=tmp_path, check=True)

    for number, answer in expected.items():
        written = pa.concat_tables(map(pq.read_table, tmp_path.glob(f"out{number}/*.parquet")))
        assert as_multiset(written) == as_multiset(answer), QUERIES[number].id


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_an_expression_means_what_it_does_in_duckdb(expression):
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
def test_a_bad_value_is_an_error(query, reason):
    with pytest.raises(duckdb.Error, match=reason):
        run(query)


def test_inserts_are_cast_and_matched_to_the_sinks_columns():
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


def test_a_sink_without_columns_holds_the_values_of_every_insert():
    written = run(
        sink()
        + "INSERT INTO out SELECT v AS N, NULL AS k FROM t; INSERT INTO out SELECT x, k FROM t"
    )["out"]
    expected = batch_answer("SELECT v AS N, NULL AS k FROM t UNION ALL SELECT x, k FROM t")
    assert written.schema == expected.schema
    assert as_multiset(written) == as_multiset(expected)


def test_output_columns_keep_the_users_spelling():
    result = run(
        "SELECT K, k, t.k AS k_1, tumble(INTERVAL 1 DAY) AS w, w.end, COUNT(\n *), "
        'sum(v) AS `a "b` FROM t GROUP BY ALL'
    )["result"]
    assert result.schema.names == ["K", "k_2", "k_1", "w", "end", "COUNT( *)", 'a "b']
    assert [field.name for field in result.schema.field("w").type] == ["start", "end"]


def test_aggregates_have_the_documented_types():
    result = run(
        "SELECT sum(v), sum(u), sum(v::HUGEINT), sum(price), sum(x), avg(v), count_if(flag) "
        "FROM t GROUP BY tumble(INTERVAL 1 DAY)"
    )["result"]
    assert list(map(str, result.schema.types)) == [
        *("int64", "decimal128(38, 0)", "decimal128(38, 0)", "decimal128(38, 2)"),
        *("double", "double", "int64"),
    ]
