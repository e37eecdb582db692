"""How long a split that has caught up is left alone, so that its records gather.

Taking a few records through a chain costs as much as taking thousands. So a stream that brings
few is read seldom, and the cost of a pipeline follows its rows and not the clock.
"""

import math
from dataclasses import dataclass

from tailrace.dataflow.plans import sources_awaited
from tailrace.protos.plan_pb2 import Plan, Source
from tailrace.worker.operators.base import MAX_BATCH_ROWS
from tailrace.worker.sources.processing_clock import TICK_SECONDS
from tailrace.worker.state.expiry import SWEEPS_PER_TTL

# The longest rest where someone waits for the rows, and where they wait for a checkpoint anyway.
_PROMPT_SECONDS, _GATHERING_SECONDS = 0.02, 1.0
_SHORTEST_SECONDS = 0.002
# A rest need bring no more than this.
_ENOUGH_RECORDS, _ENOUGH_BYTES = MAX_BATCH_ROWS // 2, 8 << 20
# A pipeline that has just started is likely to be watched.
_SHARE_OF_AGE = 1 / 8
# Fewer records than this say nothing of a buffer.
_SMALLEST_BUFFER = 32
_RESTS_PER_PROBE = 4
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


class Rest:
    """One split's rest, which doubles until it brings a full batch or is the longest.

    A source with a small buffer gives the same number of records after any rest, while more pile
    up behind it. So every few rests are cut in half, and if that brings as many, they get shorter.
    """

    def __init__(self, longest_seconds: float, started_at: float) -> None:
        self._longest = longest_seconds
        self._started_at = started_at
        self._seconds = _SHORTEST_SECONDS
        self._caught_up_at = -math.inf
        self._record_count = self._byte_count = 0
        self._earlier = (math.inf, 0)

    def add(self, record_count: int, byte_count: int) -> None:
        self._record_count += record_count
        self._byte_count += byte_count

    def begin(self, now: float, silent_seconds: float = 0, most_silent_seconds: float = 0) -> float:
        """The split has caught up. Returns when to poll it again."""
        self._seconds, count = self._next_seconds(now), self._record_count
        self._caught_up_at, self._record_count, self._byte_count = now, 0, 0
        # Rests end on a grid that all splits share, so that their records are decoded together.
        step = math.ldexp(self._longest, math.floor(math.log2(self._seconds / self._longest)))
        backoff = min(silent_seconds * _SHARE_OF_SILENCE, most_silent_seconds)
        if backoff > step:
            return math.floor((now + backoff) / step) * step
        if count >= _SMALLEST_BUFFER and now // step % _RESTS_PER_PROBE == 0:
            step /= 2
        return (now // step + 1) * step

    def _next_seconds(self, now: float) -> float:
        waited, count = now - self._caught_up_at, self._record_count
        (earlier_waited, earlier_count), self._earlier = self._earlier, (waited, count)
        seconds = 2 * self._seconds
        fullness = max(count / _ENOUGH_RECORDS, self._byte_count / _ENOUGH_BYTES)
        if fullness:
            seconds = min(seconds, max(min(waited, self._longest), self._seconds) / fullness)
        fewer, more = sorted((count, earlier_count))
        shorter, longer = sorted((waited, earlier_waited))
        if fewer >= max(0.9 * more, _SMALLEST_BUFFER) and longer > 1.5 * shorter:
            seconds = min(seconds, shorter / 2)
        longest = min(self._longest, max((now - self._started_at) * _SHARE_OF_AGE, _PROMPT_SECONDS))
        return min(max(seconds, _SHORTEST_SECONDS), longest)
