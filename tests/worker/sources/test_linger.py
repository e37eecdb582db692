import itertools
import math

import pytest

from tailrace.protos.control_pb2 import Job
from tailrace.protos.plan_pb2 import Source
from tailrace.worker.sources.linger import Linger, LingerGrid, urgency_of

START = 1000.0


def follow(arrived, seconds, buffer=math.inf, refill=0, is_known=False):
    """For each poll of a stream, its time, the records that it took and those that it left."""
    linger, now, taken, polls = (
        Linger(LingerGrid(5.1, START, 0, math.inf if is_known else None)),
        START,
        0,
        [],
    )
    ready_at = now
    while now < START + seconds:
        waiting = int(arrived(now - START)) - taken
        taken += (count := min(waiting, buffer) if now >= ready_at else 0)
        ready_at = now + refill if count else ready_at
        polls.append((now - START, count, waiting - count))
        linger.add(count, 100 * count)
        now = linger.begin(now + 0.003)
    return polls


def later(polls, seconds):
    return [poll for poll in polls if poll[0] > seconds]


@pytest.mark.parametrize("rate", [0, 1, 100, 1000])
@pytest.mark.parametrize("lump_seconds", [0.001, 0.1, 1, 3])
@pytest.mark.parametrize("is_known", [False, True])
def test_a_trickle_is_polled_every_few_seconds_however_it_arrives(rate, lump_seconds, is_known):
    polls = follow(lambda time: time // lump_seconds * lump_seconds * rate, 140, is_known=is_known)
    assert 120 / 5.1 - 1 <= len(later(polls, 20)) <= 120 / 3.5


@pytest.mark.parametrize("rate", [5000, 200_000])
def test_a_fast_stream_is_polled_when_it_has_a_batch(rate):
    counts = sorted(count for _, count, _ in later(follow(lambda time: time * rate, 60), 20))
    assert counts[len(counts) // 4] > 3000 and counts[-1] < 25_000


@pytest.mark.parametrize("buffer", [100, 1000, 5000])
@pytest.mark.parametrize("earlier_rate", [0, 10])
def test_a_source_with_a_small_buffer_is_not_left_behind(buffer, earlier_rate):
    def arrived(time):
        return time * earlier_rate + max(time - 60, 0) * 5000

    polls = later(follow(arrived, 200, buffer), 75)
    assert max(left for _, _, left in polls) < 5 * 5000, "the records of five seconds"


@pytest.mark.parametrize(("buffer", "refill"), [(10, 0.001), (31, 0.001), (500, 0.05), (500, 0.4)])
def test_a_backlog_behind_a_small_buffer_is_read_nearly_as_it_refills(buffer, refill):
    polls = follow(lambda time: 1e9, 300, buffer, refill)
    assert sum(count for _, count, _ in polls) / 300 > 0.55 * buffer / max(refill, 0.01)


def test_a_new_pipeline_is_polled_often():
    times = [time for time, _, _ in follow(lambda time: 0, 4)]
    assert all(after <= 1.5 * before + 0.04 for before, after in itertools.pairwise(times))


def test_the_lingers_of_two_splits_end_together():
    slow, fast = (follow(lambda time, r=rate: time * r, 100, is_known=True) for rate in (1, 10_000))
    ends = {round(time, 6) for time, _, _ in fast}
    assert {round(time, 6) for time, _, _ in later(slow, 20)} <= ends


@pytest.mark.parametrize(
    ("source", "ttl_us", "allowed", "is_awaited", "longest"),
    [
        (Source(), 0, math.inf, False, 5.1),
        (Source(), 0, math.inf, True, 0.034),
        (Source(), 0, 0.5, False, 0.5),
        (Source(), 2_000_000, math.inf, False, 0.5),
        (Source(rate_limit=5), 0, None, False, 0.034),
        (Source(bounded=True), 0, math.inf, False, 0.034),
        (Source(event_time={"follows_clock": True}), 0, math.inf, False, 0.1),
        (Source(event_time={"idle_timeout_us": 2_000_000}), 0, math.inf, False, 1),
    ],
)
def test_a_linger_is_short_wherever_it_could_be_noticed(
    source, ttl_us, allowed, is_awaited, longest
):
    urgency = urgency_of(
        Job(plan={"shortest_ttl_us": ttl_us}), source, allowed, is_awaited=is_awaited
    )
    assert urgency.longest_linger_seconds == longest
