"""When to rescale a pipeline, and to what. Samples go in and decisions come out, with no I/O."""

import math
from collections import deque
from dataclasses import dataclass

from tailrace.controller.autoscaling.strain import TARGET, Sample, Strain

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
    strain: Strain | None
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
        self._on_trial: _Request | None = None
        self._last_strain: Strain | None = None
        self._no_capacity_for: int | None = None
        self._shrunk_at: float | None = None
        self._calm = _BackOff(window, _CALM)
        self._no_gain = _BackOff(window, _AFTER_NO_GAIN)
        self._no_capacity_up = _BackOff(window, _AFTER_NO_CAPACITY)
        self._no_capacity_down = _BackOff(window, _AFTER_NO_CAPACITY)

    def decide(self, sample: Sample) -> Decision | None:
        now, current = sample.time, sample.parallelism
        self._learn_outcome(now, current)
        strain = self._measure(sample)
        if not self._least <= current <= self._most:
            nearest = min(max(current, self._least), self._most)
            reason = f"its range is {self._least} to {self._most}"
            return self._ask(now, _Request(current, nearest, None), reason)
        if strain is None:
            return None
        self._enough.append(_Enough(now, self._enough_for(strain)))
        _forget(self._enough, now - self._calm.seconds)
        return (
            self._judge_trial(now, strain) or self._grow(now, strain) or self._shrink(now, strain)
        )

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
            if request.strain is not None:
                self._on_trial, self._last_strain = request, request.strain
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
        """Fewer subtasks may not fit either, since each then needs more memory."""
        return self._no_capacity_up if request.after > request.before else self._no_capacity_down

    def _measure(self, sample: Sample) -> Strain | None:
        """None until a whole window has followed the attempt's warm-up."""
        if sample.attempt != self._attempt:
            self._attempt, self._warm_at = sample.attempt, sample.time + _WARM_UP * self._window
            self._samples.clear()
            self._enough.clear()
        if sample.time < self._warm_at:
            return None
        samples, start = self._samples, sample.time - self._window
        samples.append(sample)
        _forget(samples, start)
        return Strain(samples) if samples[0].time <= start else None

    def _enough_for(self, strain: Strain) -> int:
        fewer = () if strain.is_strained else range(self._least, strain.parallelism)
        fitting = (n for n in fewer if strain.would_be_calm_at(n) or self._has_carried(strain, n))
        return next(fitting, strain.parallelism)

    def _has_carried(self, strain: Strain, parallelism: int) -> bool:
        """Batches shrink with the load and cost more for each row, so busy time overstates it."""
        if (full := self._last_strain) is None:
            return False
        carried = full.rows_per_second * min(parallelism / full.parallelism, 1)
        return strain.rows_per_second <= TARGET / 2 * carried

    def _judge_trial(self, now: float, strain: Strain) -> Decision | None:
        trial, self._on_trial = self._on_trial, None
        if trial is None or trial.strain is None or trial.after != strain.parallelism:
            return None
        expected = min(_WORTHWHILE_GAIN, (trial.after / trial.before - 1) / 2)
        if not strain.is_strained or strain.capacity >= trial.strain.capacity * (1 + expected):
            self._no_gain.reset()
            return None
        reason = (
            f"more subtasks did not help: {trial.before} read "
            f"{trial.strain.rows_per_second:,.0f} rows a second and {trial.after} read "
            f"{strain.rows_per_second:,.0f}, while {strain.describe()}. "
            f"It will not try more for {self._no_gain.seconds:,g} s"
        )
        self._no_gain.begin(now)
        return self._ask(now, _Request(trial.after, trial.before, None), reason)

    def _grow(self, now: float, strain: Strain) -> Decision | None:
        current = strain.parallelism
        # One that reads nothing is stuck, and could not take the checkpoint that a rescale needs.
        if not (strain.is_strained and strain.rows_per_second) or now < self._no_gain.until:
            return None
        if strain.ends_within(_CATCH_UP * self._window):
            return None
        wanted = min(strain.more(), self._most)
        if self._no_capacity_for is not None:
            wanted = min(wanted, max((current + self._no_capacity_for) // 2, current + 1))
        if wanted <= current:
            return None
        return self._ask(now, _Request(current, wanted, strain), strain.describe())

    def _shrink(self, now: float, strain: Strain) -> Decision | None:
        wanted = max(enough.parallelism for enough in self._enough)
        start = now - self._calm.seconds
        if wanted >= strain.parallelism or self._enough[0].time > start:
            return None
        # The window in which the load fell would otherwise cost a rescale of its own.
        if all(e.parallelism < wanted for e in self._enough if e.time > start + self._window):
            return None
        self._shrunk_at = now
        reason = f"{wanted} would have done for {self._calm.seconds:,g} s, and {strain.describe()}"
        return self._ask(now, _Request(strain.parallelism, wanted, None), reason)

    def _ask(self, now: float, request: _Request, reason: str) -> Decision | None:
        if now < self._no_capacity(request).until:
            return None
        self._request = request
        return Decision(request.after, reason)


def _forget(entries: deque[Sample] | deque[_Enough], start: float) -> None:
    """Keep one from before the start, which shows that the rest cover all the time since."""
    while len(entries) > 1 and entries[1].time <= start:
        entries.popleft()
