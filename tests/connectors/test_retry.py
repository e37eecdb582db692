import time

import pytest

from tailrace.connectors import Backoff, OutageError, RetryPolicy


def failing(*errors):
    left = list(errors)

    def work():
        if left:
            raise left.pop(0)
        return "done"

    return work


def test_pauses_double_up_to_a_bound_and_start_over_after_a_success():
    warnings = []
    backoff = Backoff(RetryPolicy(first_pause=1, longest_pause=4), warnings.append)
    for _ in range(2):
        for longest in (1, 2, 4, 4):
            assert longest / 2 <= backoff.pause_after(OutageError("Down.")) <= longest
        backoff.reset()
    assert warnings == ["Down. Trying again for up to 30 seconds."] * 2


def test_only_the_named_errors_are_retried_and_the_last_is_raised():
    policy = RetryPolicy(tries=3, first_pause=0, quiet=True)
    assert policy.call(failing(OutageError("1"), OutageError("2"))) == "done"
    with pytest.raises(OutageError, match="3"):
        policy.call(failing(*map(OutageError, "123")))
    with pytest.raises(KeyError):
        policy.call(failing(KeyError()))
    with pytest.raises(KeyError, match="2"):
        policy.call(failing(KeyError(1), KeyError(2)), KeyError, lambda error: error.args == (1,))


def test_the_time_limit_counts_from_the_first_failure(monkeypatch):
    now = [0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    backoff = Backoff(RetryPolicy(seconds=30))
    for now[0] in (100, 129):
        backoff.pause_after(OutageError("Down."))
    for now[0] in (131, 132):
        with pytest.raises(OutageError):
            backoff.pause_after(OutageError("Down."))
