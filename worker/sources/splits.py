"""One subtask's splits: their watermarks, and whose turn it is to be read."""

import heapq
import itertools
import math
from dataclasses import dataclass

from tailrace.dataflow.times import BEGINNING
from tailrace.protos.checkpoint_pb2 import SplitState
from tailrace.protos.control_pb2 import SourceProgress, SplitStatus

_FIRST_RETRY_SECONDS = 0.002
# A silent split is polled again after this share of its silence.
_RETRY_BACKOFF = 0.05
_LONGEST_RETRY_SECONDS = 1.0
# However many splits are caught up, polling them takes a bounded share of a core.
_RETRY_SECONDS_PER_SPLIT = 0.001


@dataclass(eq=False)
class LiveSplit:
    id: str
    position: bytes
    watermark_us: int
    finished: bool
    silent_since: float | None = None
    """When a poll first found nothing, with no rows since."""
    idle: bool = False
    has_given_rows: bool = False
    has_caught_up: bool = False

    def state(self, watermark_us: int) -> SplitState:
        return SplitState(
            id=self.id,
            position=self.position,
            watermark_us=watermark_us,
            finished=self.finished,
        )

    @property
    def activity(self) -> SplitStatus.Activity:
        if self.silent_since is None:
            return SplitStatus.READING
        return SplitStatus.IDLE if self.idle else SplitStatus.CAUGHT_UP


class SplitPool:
    """Between a `take` and its outcome, a split is in neither queue."""

    def __init__(self, *, bounded: bool, idle_timeout: float) -> None:
        self.splits: list[LiveSplit] = []
        self._bounded = bounded
        self._idle_timeout = idle_timeout
        self._busy: list[tuple[int, int, LiveSplit]] = []  # A heap by watermark.
        self._caught_up: list[tuple[float, int, LiveSplit]] = []  # A heap by next poll.
        self._highest_us = BEGINNING
        self._turns = itertools.count(1)

    def add(self, state: SplitState) -> None:
        watermark_us = state.watermark_us if state.HasField("watermark_us") else BEGINNING
        split = LiveSplit(state.id, state.position, watermark_us, state.finished)
        self.splits.append(split)
        self._highest_us = max(self._highest_us, watermark_us)
        if not split.finished:
            heapq.heappush(self._busy, (watermark_us, next(self._turns), split))

    def lowest_busy_us(self) -> int | None:
        return self._busy[0][0] if self._busy else None

    def next_retry(self) -> float:
        return self._caught_up[0][0] if self._caught_up else math.inf

    def take_busy(self) -> LiveSplit:
        """The split with the lowest watermark, which is an unopened one if there is any."""
        return heapq.heappop(self._busy)[2]

    def take_caught_up(self) -> LiveSplit:
        return heapq.heappop(self._caught_up)[2]

    def gave_rows(self, split: LiveSplit, watermark_us: int, rest_until: float | None) -> None:
        split.silent_since, split.idle, split.has_given_rows = None, False, True
        self._advance(split, watermark_us)
        if rest_until is not None:
            heapq.heappush(self._caught_up, (rest_until, next(self._turns), split))
            return
        # Among equals, a file is read to its end, while endless splits take turns.
        turn = next(self._turns) * (-1 if self._bounded else 1)
        heapq.heappush(self._busy, (split.watermark_us, turn, split))

    def gave_nothing(self, split: LiveSplit, now: float, idle_floor_us: int) -> None:
        """Only a poll makes a split idle or moves an idle one, so a blocked split stays put."""
        if split.silent_since is None:
            split.silent_since, split.has_caught_up = now, True
        silence = now - split.silent_since
        split.idle = silence >= self._idle_timeout
        if split.idle:
            self._advance(split, idle_floor_us)
        longest = max(_LONGEST_RETRY_SECONDS, len(self._caught_up) * _RETRY_SECONDS_PER_SPLIT)
        retry = now + min(max(silence * _RETRY_BACKOFF, _FIRST_RETRY_SECONDS), longest)
        heapq.heappush(self._caught_up, (retry, next(self._turns), split))

    def progress(self) -> SourceProgress:
        busy = [self._busy[0][0]] if self._busy else []
        waiting = [split for _, _, split in self._caught_up]
        return SourceProgress(
            split_count=len(self.splits),
            lowest_unfinished_us=min(busy + [s.watermark_us for s in waiting], default=None),
            lowest_active_us=min(
                busy + [s.watermark_us for s in waiting if not s.idle], default=None
            ),
            lowest_busy_us=self.lowest_busy_us(),
            highest_us=self._highest_us,
            has_caught_up=all(split.has_caught_up for _, _, split in self._busy)
            and all(split.has_caught_up for split in waiting),
        )

    def slowest(self, count: int) -> list[LiveSplit]:
        """Any thread may ask."""
        unfinished = (split for split in list(self.splits) if not split.finished)
        return heapq.nsmallest(count, unfinished, key=lambda split: split.watermark_us)

    def _advance(self, split: LiveSplit, watermark_us: int) -> None:
        split.watermark_us = max(split.watermark_us, watermark_us)
        self._highest_us = max(self._highest_us, watermark_us)
