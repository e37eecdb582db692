import pytest

from tailrace.worker.sources.polling import RateLimit
from tailrace.worker.sources.watermarks import MAX_ROWS_AHEAD, WatermarkAlignment


@pytest.mark.parametrize("sharers", [1, 4])
@pytest.mark.parametrize("rate", [3, 1000, 5_000_000])
def test_subtasks_together_keep_to_the_rate(rate, sharers):
    limit = RateLimit(rate)
    limit.sharers = sharers
    now, row_count = 100.0, 0
    while now < 200:
        row_count += limit.allowance(65_536)
        limit.spend(limit.allowance(65_536), now)
        now = max(now, limit.ready_at)
    assert row_count * sharers == pytest.approx(rate * 100, rel=0.02)


def test_a_split_far_ahead_waits_until_the_slowest_catches_up():
    alignment = WatermarkAlignment()
    alignment.record(watermark_us=100, row_count=MAX_ROWS_AHEAD)
    assert not alignment.is_too_far(100, slowest_us=0)
    alignment.record(watermark_us=200, row_count=1)
    assert alignment.is_too_far(200, slowest_us=0)
    assert not alignment.is_too_far(0, slowest_us=0), "the slowest split itself never waits"
    assert not alignment.is_too_far(200, slowest_us=100)
