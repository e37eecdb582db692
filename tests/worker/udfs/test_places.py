"""Wherever a function is called, the answer is that of the same expression in SQL."""

import re

import pytest

from tailrace.dataflow.errors import RowError

FUNCTIONS = """
@tailrace.udf
def share(n: int) -> int: return int(60 / n)

@tailrace.udf(returns=pa.int64())
def batch_share(n): return pc.divide(60, n)

@tailrace.udf
def twice(n: int) -> int: return 2 * n

@tailrace.udaf
def total(values: list[int]) -> int: return sum(values)
"""
IN_SQL = {"share": "(60 / ", "batch_share": "(60 / ", "twice": "(2 * ", "total": "(sum"}
ROWS = [("a", 0, 1), ("a", 2, 2), ("b", 3, 3), ("b", None, 4), (None, 6, 70), ("c", 0, 71)]
QUERIES = [
    "SELECT CASE WHEN v <> 0 THEN share(v) ELSE -1 END FROM t",
    "SELECT CASE WHEN v = 0 THEN 0 WHEN share(v) > 20 THEN twice(v) ELSE batch_share(v) END FROM t",
    "SELECT CASE v WHEN 0 THEN 0 ELSE batch_share(v) END FROM t",
    "SELECT CASE WHEN v <> 0 THEN twice(60 / v) END FROM t",
    "SELECT if(v = 0, 1, share(v)) + if(v <> 0, share(v), 1) FROM t",
    "SELECT coalesce(CASE WHEN v = 0 THEN 7 END, share(v), twice(4)) FROM t",
    "SELECT nvl(CASE WHEN v = 0 THEN 7 END, share(v)) FROM t",
    "SELECT v FROM t WHERE v BETWEEN 1 AND 9 AND share(v) > 10",
    "SELECT v FROM t WHERE v = 0 OR (k <> 'END' AND share(v) BETWEEN 1 AND 20)",
    "SELECT CASE WHEN v = 0 OR share(v) > 20 THEN 'x(' END FROM t",
    "SELECT CAST(k = 'a' AND twice(v) > 0 AS INT) FROM t",
    "SELECT {'p': k = 'a' OR twice(v) > 6, 'q': [twice(v)][1]} FROM t",
    "SELECT share(twice(v) + 1), twice(twice(v)) AS x, x + 1 FROM t",
    "SELECT share(v) AS s FROM t WHERE v <> 0 AND s > 10",
    "SELECT share(v) FROM (SELECT * FROM t WHERE v <> 0) WHERE share(v) > 10",
    "SELECT k FROM (SELECT k, share(v) FROM t)",
    "SELECT count(*) FROM t WHERE twice(1) = 2",
    "SELECT twice(v) AS key, count(*) FROM t GROUP BY twice(v) HAVING twice(count(*)) > 2",
    "SELECT k, sum(share(v)) FILTER (WHERE v <> 0), list(twice(v) ORDER BY ts) FROM t GROUP BY k",
    "SELECT DISTINCT twice(v) FROM t ORDER BY 1 LIMIT 2",
    "SELECT sum(twice(v)) OVER (PARTITION BY twice(length(k)) ORDER BY twice(v)) FROM t",
    "SELECT twice(row_number() OVER (ORDER BY ts)) FROM t",
    "SELECT a.v, b.v AS w FROM t a LEFT JOIN t b ON twice(a.v) = b.v AND twice(b.v) > 0",
    "SELECT a.v, b.v AS w FROM t a, t b WHERE a.k = b.k AND twice(a.v + b.v) > 3",
    "SELECT v, v IN (SELECT twice(v) FROM t WHERE twice(v) > 0) FROM t WHERE twice(v) < 99",
    "SELECT v FROM t a WHERE NOT EXISTS (SELECT 1 FROM t WHERE twice(v) = a.v)",
    "SELECT v FROM t WHERE twice(v) NOT IN (SELECT v FROM t WHERE v > 0)",
    "SELECT v FROM t WHERE twice(v) > ANY (SELECT v + 1 FROM t)",
    "SELECT twice(v), total(v), sum(twice(coalesce(v, 1))) FROM t GROUP BY ROLLUP (twice(v))",
    "SELECT k, total(twice(v)) FROM t WHERE twice(v) < 9 GROUP BY k, session(INTERVAL '1 minute')",
    "SELECT total(twice(v)) FROM t GROUP BY cumulate(INTERVAL '1 minute', INTERVAL '3 minutes')",
    "SELECT twice(v) FROM t UNION ALL SELECT twice(count(*)) FROM t",
    "SELECT twice(x) FROM t, UNNEST([twice(v), 1]) u(x)",
    "SELECT list_transform([twice(v)], lambda x: x + 1) FROM t",
    "SELECT twice(21), twice(NULL)",
    "SELECT k, total(v), total(DISTINCT v), total(share(v)) FILTER (WHERE v > 0) FROM t GROUP BY k",
    "SELECT total(v) FROM t WHERE v > 99",
    "SELECT total(twice(v)), twice(total(v)) FROM t GROUP BY tumble(INTERVAL '1 minute')",
    "SELECT total(DISTINCT v) FROM t GROUP BY k, hop(INTERVAL '30 seconds', INTERVAL '1 minute')",
    "SELECT total(v) OVER (ORDER BY ts ROWS 1 PRECEDING) FROM t",
]


def in_sql(query):
    """Each function becomes a DuckDB expression with the same value."""
    while call := re.search(rf"\b({'|'.join(IN_SQL)})\(", query):
        depth, end = 1, call.end()
        while depth:
            depth, end = depth + {"(": 1, ")": -1}.get(query[end], 0), end + 1
        written = f"{IN_SQL[call[1]]}{query[call.end() - 1 : end]})"
        query = (
            query[: call.start()] + (written[1:-1] if call[1] == "total" else written) + query[end:]
        )
    return query


@pytest.mark.parametrize("query", QUERIES)
def test_the_answer_is_that_of_plain_sql(start, query):
    answers = []
    for job in (start(query, FUNCTIONS, parallelism=2), start(in_sql(query))):
        for half in (ROWS[:3], ROWS[3:]) if job.tables else ():
            job.add(*half).checkpoint()
        answers.append(job.final_rows())
    assert answers[0] == answers[1] != []


def test_a_row_that_reaches_a_call_fails(start):
    with pytest.raises(RowError, match=r"ZeroDivisionError.*udfs.py line 3(.|\n)*\"k\":\"a\""):
        start("SELECT CASE WHEN k = 'a' THEN share(v) END FROM t", FUNCTIONS).add(*ROWS)


COUNTER = """
@tailrace.udf
class Number:
    def __init__(self): self.calls = 0
    def __call__(self, n: int) -> int:
        self.calls += 1
        return self.calls
"""


def test_a_call_that_is_written_again_is_made_once(start):
    job = start("SELECT number(v) AS n, n + number(v) FROM t WHERE n > 0", COUNTER + "# again")
    assert job.add(("a", 5), ("a", None), ("a", 5)).rows() == [(1, 2), (2, 4)]


def test_a_volatile_condition_chooses_once(start):
    query = """SELECT CASE WHEN random() < 0.5 THEN twice(v) ELSE twice(v + 0) END,
      coalesce(CASE WHEN random() < 0.5 THEN 2 END, twice(v)) FROM t"""
    assert set(start(query, FUNCTIONS).add(*[("a", 1)] * 200).rows()) == {(2, 2)}


def test_a_computed_column_may_call_a_function(start):
    table = "CREATE TABLE c (v BIGINT, w AS twice(v)) WITH (connector='filesystem', path='c.json');"
    assert start("SELECT w FROM c", FUNCTIONS, table).add(("a", 4), table="c").rows() == [(8,)]


def test_a_function_hides_others_of_its_name(start):
    source = """
    @tailrace.udf
    def reverse(text: str) -> str: return "ours"
    @tailrace.udf
    def mean(n: int) -> int: return -n
    @tailrace.udf(name="split_index")
    def anything(n: int) -> int: return n + 1
    """
    job = start("SELECT REVERSE(k), mean(v), split_index(v) FROM t", source)
    assert job.add(("ab", 1)).rows() == [("ours", -1, 2)]


def test_a_retraction_repeats_its_rows_result_after_the_file_has_changed(start):
    query = "SELECT n, count(*) FROM (SELECT number(sum(v)) n FROM t GROUP BY k) GROUP BY n"
    job = start(query, COUNTER)
    assert job.add(("a", 1)).rows() == [(1, 1)]
    edited = start(query, COUNTER.replace("= 0", "= 100")).plan
    assert [node.state.name for node in edited.nodes] == [n.state.name for n in job.plan.nodes]
    job.replace(edited, parallelism=3)
    assert job.add(("a", 1)).rows() == [(101, 1)]
