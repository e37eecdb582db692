"""A function on updating rows under a TTL: its results last as long as what they went into."""

import time

import pytest

TTL = "SET state_ttl = '7 days';"
REJECT = "SET on_error = 'reject';"
FUNCTIONS = """
@tailrace.udf
def share(n: int) -> int: return 60 // n

@tailrace.udf
class Flaky:
    def __init__(self): self.calls = 0
    def __call__(self, n: int) -> int:
        self.calls += 1
        return n // (self.calls > 1)
"""


@pytest.fixture
def wait(monkeypatch):
    now_ns = [10**18]
    monkeypatch.setattr(time, "time_ns", lambda: now_ns[0])

    def days_pass(job, days):
        now_ns[0] += days * 86_400 * 10**9
        job.checkpoint()

    return days_pass


@pytest.mark.parametrize("on_error", ["", REJECT])
def test_an_old_row_can_still_be_deleted(start, wait, on_error):
    job = start("SELECT k, share(v) FROM changes", FUNCTIONS, TTL + on_error, parallelism=2)
    assert job.change(("a", 2, 1), ("b", 3, 1)).rows() == [("a", 30), ("b", 20)]
    wait(job, 10)
    assert job.change(("a", 2, -1), ("a", 4, 1)).rows() == [("a", 15), ("b", 20)]


def test_a_live_group_whose_result_stood_still_has_one_row(start, wait):
    job = start("SELECT k, share(max(v)) FROM t GROUP BY k", FUNCTIONS, TTL)
    for _ in range(3):
        assert job.add(("a", 2)).rows() == [("a", 30)]
        wait(job, 5)
    assert job.add(("a", 3)).rows() == [("a", 20)]


def test_an_old_copy_and_a_new_one_are_both_deleted(start, wait):
    job = start("SELECT sum(share(v)) FROM changes", FUNCTIONS, TTL)
    job.change(("a", 2, 1), ("b", 3, 1)).checkpoint()
    wait(job, 10)
    assert job.change(("c", 2, 1)).rows() == [(80,)]
    assert job.change(("a", 2, -1), ("c", 2, -1)).rows() == [(20,)]


def test_the_delete_of_a_rejected_row_retracts_nothing(start, wait):
    job = start("SELECT share(v), flaky(length(k)) FROM changes", FUNCTIONS, TTL + REJECT)
    assert job.change(("a", 2, 1)).rows() == []
    assert job.change(("a", 2, -1), ("b", 0, 1)).rows() == []
    wait(job, 10)
    assert job.change(("b", 0, -1)).rows() == []
    assert len(job.rejects) == 2
