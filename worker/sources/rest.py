"""How long a split that has caught up is left alone, so that its records gather.

Taking a few records through a chain costs as much as taking thousands. So a stream that brings
few is read seldom, and the cost of a pipeline follows its rows and not the clock.
"""

import math
from dataclasses import dataclass

from tailrace.dataflow.plans import sources_awaited
from tailrace.protos.plan_pb2 import Plan, Source
from tailrace.worker.sources.processing_clock import TICK_SECONDS
from tailrace.worker.state.expiry import SWEEPS_PER_TTL

# The longest rest where someone waits for the rows, and where they wait for a checkpoint anyway.
# That is just over half the default checkpoint interval, so one rest ends between two checkpoints.
_PROMPT_SECONDS, _GATHERING_SECONDS = 0.034, 5.1
_SHORTEST_SECONDS = 0.002
# A rest need bring no more than this. A short one may bring a few times as much.
_ENOUGH_RECORDS, _ENOUGH_BYTES = 8192, 4 << 20
_SHORT_SECONDS, _SHORT_FULLNESS = 0.5, 3
# A pipeline that has just started is likely to be watched.
_SHARE_OF_AGE = 1 / 2
# Where someone waits, steps that take less of the time than this are made twice as often.
_CHEAP_SHARE = 0.04
# Fewer records than this say nothing of a buffer.
_SMALLEST_BUFFER = 32
_BUFFER_MEMORY_SECONDS = 10.0
_PROBE_SHARE, _RESTS_PER_PROBE, _SHORTEST_PROBED_SECONDS = 1 / 16, 12, 0.05
# A silent split is polled again after this share of its silence.
_SHARE_OF_SILENCE = 0.05


@dataclass(frozen=True)
class Tempo:
    """How promptly a table's rows and watermarks must be passed on."""

    longest_rest_seconds: float
    has_awaited_watermark: bool
    """Whether some result waits for its watermark."""

    @property
    def gathers(self) -> bool:
        """Whether rests are so long that each checkpoint must end them, not to delay output."""
        return self.longest_rest_seconds > _PROMPT_SECONDS


def tempo_of(plan: Plan, source: Source, allowed_seconds: float, *, is_awaited: bool) -> Tempo:
    """`allowed_seconds` is the connector's bound on a rest. `is_awaited` says that some sink
    shows rows before the commit."""
    time, bounds = source.event_time, [_GATHERING_SECONDS, allowed_seconds]
    if is_awaited or source.bounded:
        bounds.append(_PROMPT_SECONDS)
    # In these cases the time at which a row is read plays a part in the answer.
    if time.follows_clock:
        bounds.append(TICK_SECONDS)
    if time.HasField("idle_timeout_us"):
        bounds.append(time.idle_timeout_us / 1e6 / 2)
    if plan.state_ttl_us:
        bounds.append(plan.state_ttl_us / 1e6 / SWEEPS_PER_TTL)
    return Tempo(max(min(bounds), _PROMPT_SECONDS), source.state_name in sources_awaited(plan))


@dataclass
class Schedule:
    """What the rests of one task's splits share, so that they end together."""

    longest_seconds: float
    started_at: float
    origin: float
    """Rests end a whole number of their lengths after this."""
    step_seconds: float = math.inf
    """The CPU time of the latest step that had rows."""

    def longest_at(self, now: float) -> float:
        if self.longest_seconds > _PROMPT_SECONDS:
            young = max((now - self.started_at) * _SHARE_OF_AGE, _PROMPT_SECONDS)
            return min(self.longest_seconds, young)
        is_cheap = self.step_seconds < self.longest_seconds * _CHEAP_SHARE
        return self.longest_seconds / 2 if is_cheap else self.longest_seconds


class Rest:
    """One split's rest, which doubles until it brings a full batch or is the longest.

    A source with a small buffer seems to catch up after any rest, while records pile up behind it.
    So a rest that is unlike the last few is followed by a probe, a far shorter one. If that brings
    far more than its share, rests are halved for as long as they seem to fill the buffer.
    """

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._seconds = _SHORTEST_SECONDS
        self._began_at = schedule.started_at
        self._record_count = self._byte_count = 0
        self._probed_seconds, self._probed_count = 0.0, 0
        self._longest_probed, self._most_probed = 0.0, 0
        self._rests_to_probe = 0
        self._is_probe = False
        self._buffer, self._buffer_found_at = 0, -math.inf

    def add(self, record_count: int, byte_count: int) -> None:
        self._record_count += record_count
        self._byte_count += byte_count

    def begin(self, now: float, silent_seconds: float = 0, most_silent_seconds: float = 0) -> float:
        """The split has caught up. Returns when to poll it again."""
        count, ended = self._record_count, self._seconds
        fullness = max(count / _ENOUGH_RECORDS, self._byte_count / _ENOUGH_BYTES)
        # A checkpoint may have cut the rest short.
        waited, self._began_at = min(now - self._began_at, self._schedule.longest_seconds), now
        self._record_count = self._byte_count = 0
        if self._is_probe:
            self._is_probe = False
            share = max(waited / self._probed_seconds, _PROBE_SHARE)
            if count >= 3 * share * self._probed_count:
                self._set_length(self._probed_seconds * _PROBE_SHARE, now)
                self._buffer, self._buffer_found_at = self._probed_count, now
                self._longest_probed, self._most_probed = 0.0, 0
        elif self._fills_buffer(count, now):
            self._set_length(ended / 2, now)
        else:
            enough = waited / fullness if fullness else math.inf
            enough = max(enough, min(enough * _SHORT_FULLNESS, _SHORT_SECONDS))
            self._set_length(min(2 * ended, enough), now)
            if self._needs_probe(waited, count):
                self._probed_seconds, self._probed_count = waited, count
                self._is_probe = True
                return now + waited * _PROBE_SHARE
        step, origin = self._seconds, self._schedule.origin
        pause = max(step, min(silent_seconds * _SHARE_OF_SILENCE, most_silent_seconds))
        return origin + (now + pause - origin) // step * step

    def _set_length(self, seconds: float, now: float) -> None:
        """The longest, or its half, its quarter and so on: such rests can end together."""
        longest = self._schedule.longest_seconds
        seconds = max(min(seconds, self._schedule.longest_at(now)), _SHORTEST_SECONDS)
        self._seconds = math.ldexp(longest, min(math.floor(math.log2(seconds / longest) + 1e-9), 0))

    def _fills_buffer(self, count: int, now: float) -> bool:
        is_recent = now < self._buffer_found_at + _BUFFER_MEMORY_SECONDS
        return is_recent and 0.8 * self._buffer <= count <= 1.2 * self._buffer

    def _needs_probe(self, seconds: float, count: int) -> bool:
        self._rests_to_probe -= 1
        is_new = seconds > 1.5 * self._longest_probed or count > 1.25 * self._most_probed
        is_telling = count >= _SMALLEST_BUFFER and seconds >= _SHORTEST_PROBED_SECONDS
        if needs_probe := is_telling and (is_new or self._rests_to_probe <= 0):
            # A surge may have begun just before the end of this rest, and show only in the next.
            self._rests_to_probe = 1 if is_new else _RESTS_PER_PROBE
            self._longest_probed = max(seconds, self._longest_probed)
            self._most_probed = max(count, self._most_probed)
        return needs_probe
