"""A bare SELECT over bounded input shows only its final rows, in order."""

import pytest

from sql.case_tables import final_rows, inputs, with_tables
from sql.comparison import rows_of
from sql.trial import batch_answer
from support.engine import Engine
from support.harnesses.sql_cases import compile_script


@pytest.mark.parametrize(
    "query",
    [
        "SELECT k, v FROM t ORDER BY v DESC NULLS FIRST, k",
        "SELECT k FROM changes GROUP BY k ORDER BY sum(v), k",
        "SELECT v FROM changes EXCEPT ALL SELECT v FROM keyed ORDER BY 1 DESC LIMIT 9 OFFSET 2",
        "SELECT tags, count(*) FROM keyed GROUP BY ALL ORDER BY ALL",
        "SELECT count(*), max(v) FROM nothing",
    ],
)
def test_the_rows_come_in_the_order_asked_for(query, tmp_path):
    engine = Engine(compile_script(with_tables(query)), tmp_path, parallelism=3)
    for table in engine.tables:
        for start in range(0, len(inputs()[table]), 30):
            engine.feed(table, inputs()[table].events.slice(start, 30))
            engine.flush()
    engine.end()
    printed = [row for batch in engine.committed["result"] for row in rows_of(batch)]
    assert printed == rows_of(batch_answer(query, final_rows()))
