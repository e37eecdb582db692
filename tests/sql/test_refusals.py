"""Queries that are refused when they are compiled, and those that fail on their rows."""

import re
from pathlib import Path

import pytest

from sql.case_tables import inputs, with_tables
from support.engine import Engine
from support.harnesses.sql_cases import compile_script
from tailrace.compiler import CompileError
from tailrace.dataflow.errors import TailraceError

_TEXT = (Path(__file__).parent / "refusals.txt").read_text()
REFUSALS = re.findall(r"^(\S.*)\n    (.*)$", _TEXT, re.MULTILINE)


@pytest.mark.parametrize(("sql", "phrases"), REFUSALS, ids=[sql for sql, _ in REFUSALS])
def test_a_refusal_is_named_and_located(sql, phrases):
    script = with_tables(sql.replace("»", ""))
    with pytest.raises(CompileError) as raised:
        compile_script(script)
    message, _, _, *advice = str(raised.value).splitlines()
    for phrase in phrases.split(" | "):
        assert phrase in "\n".join([message, *advice])
    assert (raised.value.line, raised.value.column) == (script.count("\n") + 1, sql.index("»") + 1)


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("SELECT (SELECT v FROM other) FROM t", "more than one row"),
        ("SELECT sum(9223372036854775807) FROM changes", "overflows BIGINT"),
        (f"SELECT sum({'9' * 38}::DECIMAL(38, 0)) FROM changes", "overflows DECIMAL"),
        ("SELECT 1 / (count(*) - count(ts)) FROM t GROUP BY k", "Division by zero"),
        ("SELECT 1 FROM t a JOIN other b ON 1 / (a.v - b.v) = 1", "join condition .* failed"),
    ],
)
def test_a_row_that_stays_wrong_fails_the_pipeline(query, reason, tmp_path):
    engine = Engine(compile_script(with_tables(query)), tmp_path)
    with pytest.raises(TailraceError, match=reason):
        for table in engine.tables:
            engine.feed(table, inputs()[table].events)
        engine.end()
