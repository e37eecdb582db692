"""The autoscaling policy: samples go in and decisions to rescale come out, with no I/O."""

import math
from collections import deque
from dataclasses import dataclass

from tailrace.controller.autoscaling.summary import TARGET, LoadSummary, Sample

# Times, in windows. Each pair is a first wait, which doubles, and the longest.
_WARM_UP = 1
_CATCH_UP = 3
_CALM = (5, 80)
_AFTER_NO_CAPACITY = (2, 32)
_AFTER_NO_GAIN = (15, 960)
# Growing within this many calm spells of shrinking shows that the spell was too short.
_REGRET = 3
# Less than this could be noise.
_WORTHWHILE_GAIN = 0.15


@dataclass(frozen=True)
class Decision:
    """A parallelism to rescale to, and the reason for the log."""

    parallelism: int
    reason: str


@dataclass(frozen=True)
class _Request:
    before: int
    after: int
    load: LoadSummary | None
    """What a scale-up was to relieve."""


@dataclass(frozen=True)
class _Enough:
    """The least parallelism that would have done, in the window up to a time."""

    time: float
    parallelism: int


class _BackOff:
    def __init__(self, window: float, waits: tuple[int, int]) -> None:
        self._first, self._longest = (window * wait for wait in waits)
        self.seconds = self._first
        self.until = -math.inf

    def begin(self, now: float) -> None:
        self.until = now + self.seconds
        self.double()

    def double(self) -> None:
        self.seconds = min(2 * self.seconds, self._longest)

    def reset(self) -> None:
        self.seconds = self._first


class Autoscaler:
    """The autoscaling policy of one pipeline. Give it samples only while that is Running."""

    def __init__(self, least: int, most: int, window: float) -> None:
        self._least, self._most, self._window = least, most, window
        self._attempt: int | None = None
        self._warm_at = math.inf
        self._samples: deque[Sample] = deque()
        self._enough: deque[_Enough] = deque()
        self._request: _Request | None = None
        self._to_verify: _Request | None = None
        self._last_overload: LoadSummary | None = None
        self._no_capacity_for: int | None = None
        self._shrunk_at: float | None = None
        self._calm = _BackOff(window, _CALM)
        self._no_gain = _BackOff(window, _AFTER_NO_GAIN)
        self._no_capacity_up = _BackOff(window, _AFTER_NO_CAPACITY)
        self._no_capacity_down = _BackOff(window, _AFTER_NO_CAPACITY)

    def decide(self, sample: Sample) -> Decision | None:
        """Take the next sample, and return a rescale if one is due."""
        now, current = sample.time, sample.parallelism
        self._learn_outcome(now, current)
        load = self._measure(sample)
        if not self._least <= current <= self._most:
            nearest = min(max(current, self._least), self._most)
            reason = f"its range is {self._least} to {self._most}"
            return self._ask(now, _Request(current, nearest, None), reason)
        if load is None:
            return None
        self._enough.append(_Enough(now, self._enough_for(load)))
        _forget(self._enough, now - self._calm.seconds)
        return self._verify_scale_up(now, load) or self._grow(now, load) or self._shrink(now, load)

    def _learn_outcome(self, now: float, current: int) -> None:
        request, self._request = self._request, None
        if request is None:
            return
        is_up, no_capacity = request.after > request.before, self._no_capacity(request)
        if current == request.before:
            no_capacity.begin(now)
            self._no_capacity_for = request.after if is_up else None
        elif current == request.after:
            if not is_up or current >= (self._no_capacity_for or 0):
                no_capacity.reset()
                self._no_capacity_for = None
            if request.load is not None:
                self._to_verify, self._last_overload = request, request.load
                self._adapt_calm(now)

    def _adapt_calm(self, now: float) -> None:
        if self._shrunk_at is None:
            return
        if now - self._shrunk_at < _REGRET * self._calm.seconds:
            self._calm.double()
        else:
            self._calm.reset()
        self._shrunk_at = None

    def _no_capacity(self, request: _Request) -> _BackOff:
        """The back-off for this direction. A scale-down may not fit either, for memory."""
        return self._no_capacity_up if request.after > request.before else self._no_capacity_down

    def _measure(self, sample: Sample) -> LoadSummary | None:
        """Summarize the last window. None until a whole one has followed the attempt's warm-up."""
        if sample.attempt != self._attempt:
            self._attempt, self._warm_at = sample.attempt, sample.time + _WARM_UP * self._window
            self._samples.clear()
            self._enough.clear()
        if sample.time < self._warm_at:
            return None
        samples, start = self._samples, sample.time - self._window
        samples.append(sample)
        _forget(samples, start)
        return LoadSummary(samples) if samples[0].time <= start else None

    def _enough_for(self, load: LoadSummary) -> int:
        fewer = () if load.is_overloaded else range(self._least, load.parallelism)
        fitting = (n for n in fewer if load.would_be_calm_at(n) or self._has_carried(load, n))
        return next(fitting, load.parallelism)

    def _has_carried(self, load: LoadSummary, parallelism: int) -> bool:
        """Whether this parallelism has handled a far higher rate before.

        Batches shrink with the load and cost more for each row, so busy time overstates a low load.
        """
        if (full := self._last_overload) is None:
            return False
        carried = full.rows_per_second * min(parallelism / full.parallelism, 1)
        return load.rows_per_second <= TARGET / 2 * carried

    def _verify_scale_up(self, now: float, load: LoadSummary) -> Decision | None:
        """Undo the last scale-up if it brought no gain in throughput."""
        tried, self._to_verify = self._to_verify, None
        if tried is None or tried.load is None or tried.after != load.parallelism:
            return None
        expected = min(_WORTHWHILE_GAIN, (tried.after / tried.before - 1) / 2)
        if not load.is_overloaded or load.capacity >= tried.load.capacity * (1 + expected):
            self._no_gain.reset()
            return None
        reason = (
            f"more subtasks did not help: {tried.before} read "
            f"{tried.load.rows_per_second:,.0f} rows a second and {tried.after} read "
            f"{load.rows_per_second:,.0f}, while {load.describe()}. "
            f"It will not try more for {self._no_gain.seconds:,g} s"
        )
        self._no_gain.begin(now)
        return self._ask(now, _Request(tried.after, tried.before, None), reason)

    def _grow(self, now: float, load: LoadSummary) -> Decision | None:
        current = load.parallelism
        # One that reads nothing is stuck, and could not take the checkpoint that a rescale needs.
        if not (load.is_overloaded and load.rows_per_second) or now < self._no_gain.until:
            return None
        if load.ends_within(_CATCH_UP * self._window):
            return None
        wanted = min(load.needed_parallelism(), self._most)
        if self._no_capacity_for is not None:
            wanted = min(wanted, max((current + self._no_capacity_for) // 2, current + 1))
        if wanted <= current:
            return None
        return self._ask(now, _Request(current, wanted, load), load.describe())

    def _shrink(self, now: float, load: LoadSummary) -> Decision | None:
        wanted = max(enough.parallelism for enough in self._enough)
        start = now - self._calm.seconds
        if wanted >= load.parallelism or self._enough[0].time > start:
            return None
        # The window in which the load fell would otherwise cost a rescale of its own.
        if all(e.parallelism < wanted for e in self._enough if e.time > start + self._window):
            return None
        self._shrunk_at = now
        reason = f"{wanted} would have done for {self._calm.seconds:,g} s, and {load.describe()}"
        return self._ask(now, _Request(load.parallelism, wanted, None), reason)

    def _ask(self, now: float, request: _Request, reason: str) -> Decision | None:
        if now < self._no_capacity(request).until:
            return None
        self._request = request
        return Decision(request.after, reason)


def _forget(entries: deque[Sample] | deque[_Enough], start: float) -> None:
    """Drop entries before `start`, but for one, which shows that the rest cover the time since."""
    while len(entries) > 1 and entries[1].time <= start:
        entries.popleft()
