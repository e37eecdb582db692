from datetime import UTC, datetime
from itertools import pairwise

import pytest

from tailrace.controller.protocol.schedules import parse

BERLIN, NEW_YORK = "Europe/Berlin", "America/New_York"
# In Berlin, 02:00 becomes 03:00 at the first, and 03:00 becomes 02:00 at the second.
SPRING, AUTUMN = "2025-03-30 01:00", "2025-10-26 01:00"


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def firings(text, zone, start, count):
    """Each is worked out as a controller does, just after the one before."""
    schedule = parse(text, zone)
    times = [schedule.first(start)]
    while len(times) < count:
        times.append(schedule.following(times[-1], times[-1] + 0.001))
    return times


@pytest.mark.parametrize(
    ("text", "zone", "start", "expected"),
    [
        ("30 2 * * *", BERLIN, "2025-03-29", ["03-29 01:30", "03-30 01:00", "03-31 00:30"]),
        ("30 2 * * *", BERLIN, "2025-10-25", ["10-25 00:30", "10-26 00:30", "10-27 01:30"]),
        ("0,30 2 * * *", BERLIN, "2025-03-30", ["03-30 01:00", "03-31 00:00", "03-31 00:30"]),
        ("30 1 * * *", NEW_YORK, "2025-11-02", ["11-02 05:30", "11-03 06:30"]),
        ("@daily", "America/Santiago", "2025-09-06", ["09-06 04:00", "09-07 04:00", "09-08 03:00"]),
        ("CRON_TZ=Asia/Kathmandu @hourly", BERLIN, "2025-01-01", ["01-01 00:15", "01-01 01:15"]),
        ("*/20 5 0 * * *", None, "2025-01-01", ["01-01 00:05", "01-01 00:05:20", "01-01 00:05:40"]),
        ("15 30 2 * * *", BERLIN, "2025-10-26", ["10-26 00:30:15", "10-27 01:30:15"]),
        ("15 30 2 * * *", BERLIN, "2025-03-30", ["03-30 01:00:15", "03-31 00:30:15"]),
        ("0 0 L * *", None, "2025-02-01", ["02-28 00:00", "03-31 00:00"]),
    ],
)
def test_a_time_of_day_fires_once_a_day_whatever_the_clocks_do(text, zone, start, expected):
    assert firings(text, zone, at(start), len(expected)) == [at(f"2025-{t}") for t in expected]


@pytest.mark.parametrize("change", [SPRING, AUTUMN])
@pytest.mark.parametrize(
    ("text", "seconds"),
    [("* * * * *", 60), ("*/15 * * * *", 900), ("@hourly", 3600), ("*/30 * * * * *", 30)],
)
def test_a_frequent_schedule_keeps_its_pace_through_a_change_of_the_clocks(text, seconds, change):
    times = firings(text, BERLIN, at(change) - 7200, 4 * 3600 // seconds)
    assert {later - earlier for earlier, later in pairwise(times)} == {seconds}


def test_a_time_of_day_does_not_come_again_in_the_repeated_hour():
    schedule = parse("30 2 * * *", BERLIN)
    times = {schedule.first(at(AUTUMN) + 60 * minute) for minute in range(-30, 90)}
    assert times == {at("2025-10-27 01:30")}


def test_missed_firings_collapse_and_an_interval_keeps_its_step():
    assert parse("every:10s").following(100, 157) == 160
    assert parse("*/10 * * * * *").following(100, 157) == 160
    assert parse("manual").first(100) is None


def test_an_interval_that_is_exactly_due_moves_on():
    schedule, due = parse("every:100ms"), at("2025-01-01")
    for steps in range(50):
        assert schedule.following(due, due + steps * 0.1) > due + steps * 0.1


@pytest.mark.parametrize("text", ["60 * * * * *", "* * * * * * *", "* * * *", "0 0 0 31 4 *"])
def test_an_expression_that_cannot_fire_is_refused(text):
    with pytest.raises(ValueError, match="not a usable cron expression"):
        parse(text)
