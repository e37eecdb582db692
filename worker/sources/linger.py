"""How long a split that has caught up lingers unpolled, so that its records gather.

Taking a few records through a chain costs as much as taking thousands. So a stream that brings
few is read seldom, and the cost of a pipeline follows its rows and not the clock. The plugin API
calls a linger a "rest".
"""

import math
from dataclasses import dataclass

from tailrace.dataflow.plan.queries import sources_awaited
from tailrace.protos.control_pb2 import Job
from tailrace.protos.plan_pb2 import Source
from tailrace.worker.state.expiry import SWEEPS_PER_TTL

TICK_SECONDS = 0.1
"""How often a processing-time watermark moves."""
# The longest linger where someone waits for the rows, and where they wait for a checkpoint anyway.
# That is just over half the default checkpoint interval, so one ends between two checkpoints.
_PROMPT_SECONDS, _GATHERING_SECONDS = 0.034, 5.1
_SHORTEST_SECONDS = 0.002
# A linger need bring no more than this. A short one may bring a few times as much.
_ENOUGH_RECORDS, _ENOUGH_BYTES = 8192, 4 << 20
_SHORT_SECONDS, _SHORT_FULLNESS = 0.5, 3
# A pipeline that has just started is likely to be watched.
_SHARE_OF_AGE = 1 / 2
# Where someone waits, rounds that take less of the time than this are made twice as often.
_CHEAP_SHARE = 0.04
# Lingers that bring as many records, although one is this much longer, have filled a buffer.
_LEVEL_SPAN, _SMALLEST_BUFFER, _BUFFER_MEMORY_SECONDS = 3.5, 4, 30.0
_LINGERS_PER_PROBE = 12
# A silent split is polled again after this share of its silence.
_SHARE_OF_SILENCE = 0.05


@dataclass(frozen=True)
class Urgency:
    """How promptly a table's rows and watermarks must be passed on."""

    longest_linger_seconds: float
    watermark_closes_results: bool
    allowed_seconds: float | None
    """The connector's own bound on a linger, if it gives one."""

    @property
    def gathers(self) -> bool:
        """Whether lingers are so long that each checkpoint must end them, not to delay output."""
        return self.longest_linger_seconds > _PROMPT_SECONDS


def urgency_of(
    job: Job, source: Source, allowed_seconds: float | None, *, is_awaited: bool
) -> Urgency:
    """Work out a table's urgency from the plan.

    `allowed_seconds` is the connector's bound on a linger. `is_awaited` says that some sink shows
    rows before the commit.
    """
    plan, time = job.plan, source.event_time
    bounds = [_GATHERING_SECONDS, math.inf if allowed_seconds is None else allowed_seconds]
    # The end of a run waits for the last rows, and a rate limit would spread them past a barrier.
    is_ending = source.bounded or job.is_scheduled or job.HasField("backfill")
    if is_awaited or is_ending or source.rate_limit:
        bounds.append(_PROMPT_SECONDS)
    # In these cases the time at which a row is read plays a part in the answer.
    if time.follows_clock:
        bounds.append(TICK_SECONDS)
    if time.HasField("idle_timeout_us"):
        bounds.append(time.idle_timeout_us / 1e6 / 2)
    if ttl_us := plan.shortest_ttl_us or plan.state_ttl_us:
        bounds.append(ttl_us / 1e6 / SWEEPS_PER_TTL)
    return Urgency(
        max(min(bounds), _PROMPT_SECONDS),
        source.state_name in sources_awaited(plan),
        allowed_seconds,
    )


@dataclass
class LingerGrid:
    """What the lingers of one task's splits share, so that they end together."""

    longest_seconds: float
    started_at: float
    origin: float
    """Lingers end a whole number of their lengths after this."""
    allowed_seconds: float | None = None
    """As in `Urgency`. It also bounds the pause of a silent split."""
    round_seconds: float = math.inf
    """The CPU time of the latest round that had rows."""

    def longest_at(self, now: float) -> float:
        if self.longest_seconds > _PROMPT_SECONDS:
            young = max((now - self.started_at) * _SHARE_OF_AGE, _PROMPT_SECONDS)
            return min(self.longest_seconds, young)
        is_cheap = self.round_seconds < self.longest_seconds * _CHEAP_SHARE
        return self.longest_seconds / 2 if is_cheap else self.longest_seconds


class Linger:
    """One split's linger, which doubles until it brings a full batch or is the longest."""

    def __init__(self, grid: LingerGrid) -> None:
        self._grid = grid
        self._buffer = _BufferWatch(grid.started_at) if grid.allowed_seconds is None else None
        self._seconds = _SHORTEST_SECONDS
        self._began_at = grid.started_at
        self._record_count = self._byte_count = 0

    def add(self, record_count: int, byte_count: int) -> None:
        self._record_count += record_count
        self._byte_count += byte_count

    def start_over(self, seconds: float) -> None:
        """Forget how long earlier lingers were. The next is about this long."""
        self._seconds = seconds / 2

    def begin(self, now: float, silent_seconds: float = 0, most_silent_seconds: float = 0) -> float:
        """Start to linger, as the split has caught up. Returns when to poll it again."""
        longest, origin = self._grid.longest_seconds, self._grid.origin
        seconds = min(2 * self._seconds, self._enough_seconds(now), self._grid.longest_at(now))
        if self._buffer:
            seconds = min(seconds, self._buffer.bound(now, self._record_count, self._seconds))
        waited, self._began_at = now - self._began_at, now
        self._record_count = self._byte_count = 0
        # The longest, or its half, its quarter and so on: such lingers can end together.
        halvings = math.floor(math.log2(max(seconds, _SHORTEST_SECONDS) / longest) + 1e-9)
        self._seconds = length = math.ldexp(longest, halvings)
        backoff = min(silent_seconds * _SHARE_OF_SILENCE, most_silent_seconds)
        pause = max(length, min(backoff, self._grid.allowed_seconds or math.inf))
        if self._buffer and self._buffer.wants_probe and length > _PROMPT_SECONDS:
            return now + min(length, waited) / 4.5
        return origin + (now + pause - origin) // length * length

    def _enough_seconds(self, now: float) -> float:
        """How long a full batch takes to gather, at the rate of the linger that has ended."""
        fullness = max(self._record_count / _ENOUGH_RECORDS, self._byte_count / _ENOUGH_BYTES)
        if not fullness:
            return math.inf
        seconds = min(now - self._began_at, self._grid.longest_seconds) / fullness
        return max(seconds, min(seconds * _SHORT_FULLNESS, _SHORT_SECONDS))


class _BufferWatch:
    """Notices a source that seems to catch up, while records pile up behind its small buffer.

    Such a source gives as many records after a long linger as after a short one. Where lingers no
    longer grow, a probe supplies the short one: after a surge, and now and then besides.
    """

    def __init__(self, started_at: float) -> None:
        self.wants_probe = False
        self._records_at = started_at
        self._level = 0
        """The number of records that the latest lingers have all brought."""
        self._shortest = self._longest = 0.0
        self._limited_until = -math.inf
        self._was_full = False
        self._probed_level = self._lingers_to_probe = 0

    def bound(self, now: float, count: int, ended_seconds: float) -> float:
        """The longest that the next linger may be, given the records that the last one brought."""
        self.wants_probe = False
        if now < self._limited_until and count <= 1.2 * self._level:
            is_full = count >= 0.8 * self._level
            was_full, self._was_full = self._was_full, is_full
            self._records_at = now if count else self._records_at
            if is_full and was_full:
                return ended_seconds / 2
            return math.inf if 0 < count < 0.4 * self._level else ended_seconds
        self._limited_until = -math.inf
        return self._compare(now, count) if count else math.inf

    def _compare(self, now: float, count: int) -> float:
        waited, self._records_at = now - self._records_at, now
        if not 0.9 * self._level <= count <= 1.1 * self._level:
            self._level, self._shortest, self._longest = count, waited, waited
        self._shortest, self._longest = min(self._shortest, waited), max(self._longest, waited)
        if count < _SMALLEST_BUFFER:
            return math.inf
        if self._longest >= _LEVEL_SPAN * self._shortest:
            self._limited_until, self._was_full = now + _BUFFER_MEMORY_SECONDS, True
            self._probed_level, shortest = 0, self._shortest
            self._shortest, self._longest = math.inf, 0.0
            return shortest / 2
        self._lingers_to_probe -= 1
        if count > 1.25 * self._probed_level or self._lingers_to_probe <= 0:
            self.wants_probe = True
            self._probed_level, self._lingers_to_probe = count, _LINGERS_PER_PROBE
        return math.inf
