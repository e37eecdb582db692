"""What becomes of a row whose expression or function fails."""

import json
from unittest import mock

import pytest

from support.harnesses.udfs import plan_of
from tailrace.dataflow.errors import RowError
from tailrace.dataflow.kernels import duck

REJECT = "SET on_error = 'reject';"
FUNCTIONS = """
@tailrace.udf
def share(n: int) -> int: return 60 // n
@tailrace.udf(returns=pa.int64())
def batch_share(n): return pc.divide(60, n)
@tailrace.udf
async def async_share(n: int) -> int: return 60 // n
"""
each_way_to_fail = pytest.mark.parametrize(
    "share",
    [
        "60 / {}",
        "CASE WHEN {0} = 0 THEN error('by zero') ELSE 60 / {0} END",
        "60 / ({} + floor(random())::INT)",
        *(f"{name}({{}})" for name in ("share", "batch_share", "async_share")),
    ],
)


def rejected(job):
    assert all(r["reason"] == "bad_data" and "zero" in r["detail"] for r in job.rejects)
    return [json.loads(each["row"]) for each in job.rejects]


@each_way_to_fail
def test_only_failing_rows_that_reach_the_expression_are_rejected(start, share):
    value = share.format("v")
    query = f"SELECT k, CASE WHEN k <> 'skip' THEN {value} END FROM t WHERE k <> 'out'"
    rows = [("out", 0), ("a", 0), ("b", 2), ("skip", 0), ("c", 0), ("d", None), ("e", 3)]
    job = start(query, FUNCTIONS, REJECT).add(*rows).add(("f", 0))
    assert job.rows() == [("b", 30), ("d", None), ("e", 20), ("skip", None)]
    assert [row["k"] for row in rejected(job)] == ["a", "c", "f"]
    assert {(each["table"], each["position"]) for each in job.rejects} == {("t", "t row")}
    with pytest.raises(RowError, match=r'zero.*\n  The row: table t, at t row: {"k":"a"'):
        start(query, FUNCTIONS).add(*rows)


@each_way_to_fail
def test_a_record_that_fails_twice_is_one_reject(start, share):
    branch = f"SELECT v FROM t WHERE v <> 7 AND {share.format('v')} > 1"
    job = start(f"{branch} UNION ALL {branch}", FUNCTIONS, REJECT).add(("a", 0), ("b", 1))
    assert (job.rows(), len(rejected(job))) == ([(1,), (1,)], 1)


@each_way_to_fail
@pytest.mark.parametrize("before", ["", REJECT])
def test_a_row_that_exists_only_between_barriers_leaves_no_trace(start, share, before):
    job = start(f"SELECT k, {share.format('sum(v)')} FROM t GROUP BY k", FUNCTIONS, before, 2)
    for v in (0, 1, -1, 2):
        job.add(("a", v), ("b", 1)).flush()
    assert (job.rows(), job.rejects) == ([("a", 30), ("b", 15)], [])


@each_way_to_fail
def test_an_updating_row_is_rejected_once_and_its_retraction_leaves_no_trace(start, share):
    query = f"SELECT k, {share.format('sum(v)')} FROM t GROUP BY k"
    job = start(query, FUNCTIONS, REJECT).add(("a", 0), ("b", 1))
    assert job.rows() == [("b", 60)]
    for v in (1, -1):
        job.add(("a", v)).flush()
    assert job.rows() == [("b", 60)]
    job.replace(plan_of(query, FUNCTIONS), parallelism=2)
    assert job.add(("a", 2), ("b", 2)).rows() == [("a", 30), ("b", 20)]
    assert [row["k"] for row in rejected(job)] == ["a"]
    with pytest.raises(RowError, match=r'zero.*\n  The row: .*"k":"a"'):
        job.add(("a", -2)).checkpoint()


@each_way_to_fail
def test_the_delete_of_a_rejected_change_is_no_reject(start, share):
    job = start(f"SELECT {share.format('v')} FROM changes", FUNCTIONS, REJECT)
    assert job.change(("a", 0, 1), ("b", 1, 1)).rows() == [(60,)]
    assert job.change(("a", 0, -1), ("b", 1, -1)).rows() == []
    assert len(rejected(job)) == 1


def test_a_rejected_copy_of_a_row_is_not_retracted(start):
    source = """
    attempts = []
    @tailrace.udf
    def flaky(n: int) -> int:
        attempts.append(n)
        return n // (len(attempts) - 1)
    """
    job = start("SELECT flaky(v) FROM changes", source, REJECT)
    assert job.change(("a", 5, 1)).rows() == []
    assert job.change(("a", 5, 1)).rows() == [(5,)]
    assert job.change(("a", 5, -1), ("a", 5, -1)).rows() == []


def test_a_windows_result_is_rejected_by_its_values(start):
    query = "SELECT k, share(sum(v)) FROM t GROUP BY k, tumble(INTERVAL '1 minute')"
    job = start(query, FUNCTIONS, REJECT).add(("a", 1), ("a", -1), ("b", 2))
    assert job.final_rows() == [("b", 30)]
    assert [row["k"] for row in rejected(job)] == ["a"]


def test_a_pair_that_fails_a_joins_condition_is_rejected(start):
    query = "SELECT a.v, b.v AS w FROM t a JOIN t b ON a.k = b.k AND 6 / (a.v + b.v) > 0"
    job = start(query, "", REJECT).add(("a", 0), ("a", 1))
    assert (job.rows(), rejected(job)) == ([(0, 1), (1, 0), (1, 1)], [{"c0": 0, "c1": 0}])
    with pytest.raises(RowError, match=r"join condition.*zero"):
        start(query).add(("a", 0), ("a", 1)).checkpoint()


@pytest.mark.parametrize("value", ["60 / v", "coalesce(nullif(v, 0), error('zero'))"])
def test_many_failing_rows_take_few_calls(start, value):
    job = start(f"SELECT {value} FROM t", "", REJECT)
    with mock.patch.object(duck, "query", wraps=duck.query) as query:
        job.add(*(("a", v % 2) for v in range(4000)))
    assert (len(job.rows()), len(job.rejects)) == (2000, 2000)
    assert query.call_count < 30


def test_settings_reach_the_plan():
    plan = plan_of("SELECT DISTINCT v FROM t", before=f"{REJECT} SET state_ttl = '2 seconds';")
    assert (plan.rejects_failed_rows, plan.shortest_ttl_us) == (True, 2_000_000)
