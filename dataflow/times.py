"""Event time is signed microseconds since 1970, UTC."""

import math
from datetime import datetime, timedelta

from tailrace.protos.plan_pb2 import Window

# The watermarks before anything is known, and after the end of input.
BEGINNING = -(2**63)
END = 2**63 - 1

# The lag of a time that the watermark says nothing of, until the end of input.
FOREVER = END

# Usable event times are those of the years 1 to 9999, so window arithmetic cannot overflow.
EARLIEST = -62_135_596_800_000_000
LATEST = 253_402_300_799_999_999

DAY_US = 86_400_000_000

# As the SQL of a source's computed column, the time at which each row is read.
PROCESSING_TIME_SQL = "proctime()"


def held_back(watermark_us: int, lag_us: int) -> int:
    """The watermark of a time that lags the given one."""
    if watermark_us in (BEGINNING, END):
        return watermark_us
    return BEGINNING if lag_us == FOREVER else max(watermark_us - lag_us, BEGINNING)


def format_time(time_us: int) -> str:
    """A time from EARLIEST to LATEST in ISO 8601, with no zone."""
    return (datetime(1970, 1, 1) + timedelta(microseconds=time_us)).isoformat()


def pane_length(window: Window) -> int:
    """The longest span that no window boundary cuts."""
    return math.gcd(window.size_us, window.slide_us)


def is_even(window: Window) -> bool:
    """Whether all its windows have one length."""
    return not (window.size_months or window.time_zone or window.cumulates)
