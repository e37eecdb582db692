"""One subtask's splits: their watermarks, and whose turn it is to be read."""

import heapq
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field

from tailrace.connectors import Split
from tailrace.dataflow.times import BEGINNING
from tailrace.protos.checkpoint_pb2 import SourceSnapshot, SplitState
from tailrace.protos.control_pb2 import SourceProgress, SplitStatus
from tailrace.worker.sources.linger import Linger

_LONGEST_SILENT_SECONDS = 1.0
# However many splits are silent, polling them takes a bounded share of a core.
_SILENT_SECONDS_PER_SPLIT = 0.001
_SPLITS_SHOWN = 100


@dataclass(eq=False, slots=True)
class LiveSplit:
    """An unfinished split, with what its subtask has learnt from polling it."""

    id: str
    position: bytes
    watermark_us: int
    linger: Linger
    silent_since: float | None = None
    """When a poll first found nothing, with no rows since."""
    idle: bool = False
    reached_us: int = BEGINNING
    """In an unordered table, the watermark that it will have once it ends."""
    has_given_rows: bool = False
    has_answered: bool = False
    has_caught_up: bool = False
    is_busy: bool = True
    is_obsolete: bool = False
    small_chunks: int = 0
    """How many small chunks it has given in a row, without catching up."""
    end_checksum: int | None = None

    def state(self, watermark_us: int, *, finished: bool = False) -> SplitState:
        return SplitState(
            id=self.id,
            position=self.position,
            watermark_us=watermark_us,
            finished=finished,
            end_checksum=self.end_checksum,
        )

    @property
    def activity(self) -> SplitStatus.Activity:
        if self.silent_since is None:
            return SplitStatus.READING
        return SplitStatus.IDLE if self.idle else SplitStatus.CAUGHT_UP


class SplitPool:
    """One subtask's splits, each of them busy, lingering, dormant or finished.

    A split is none of these between a `take` and its outcome. Only busy and lingering splits cost
    time in each round, since a watched folder can have very many others.
    """

    def __init__(
        self, new_linger: Callable[[], Linger], *, bounded: bool, idle_timeout: float
    ) -> None:
        self.active: dict[str, LiveSplit] = {}
        """The splits that are neither dormant nor finished."""
        self.pages = SplitPages()
        """The dormant and finished splits."""
        self._new_linger = new_linger
        self._bounded = bounded
        self._idle_timeout = idle_timeout
        self._busy: list[tuple[int, int, LiveSplit]] = []  # A heap by watermark.
        self._lingering: list[tuple[float, int, LiveSplit]] = []  # A heap by next poll.
        self._dormant = _Dormant()
        self._added_count = self._behind_count = 0
        self._highest_us = BEGINNING
        self._turns = itertools.count(1)

    def add(self, state: SplitState) -> None:
        watermark_us = state.watermark_us if state.HasField("watermark_us") else BEGINNING
        self._added_count += 1
        self._highest_us = max(self._highest_us, watermark_us)
        if state.finished:
            self.pages.add(state)
        else:
            self._behind_count += 1
            split = LiveSplit(state.id, state.position, watermark_us, self._new_linger())
            self.active[split.id] = split
            heapq.heappush(self._busy, (watermark_us, next(self._turns), split))

    def drop(self, ids: Collection[str]) -> None:
        """Forget these splits. One that is being read stays until it ends or goes dormant."""
        for name in self.active.keys() & ids:
            self.active[name].is_obsolete = True
        self._dormant.remove(ids)
        self.pages.remove(ids)

    def lowest_busy_us(self) -> int | None:
        return self._busy[0][0] if self._busy else None

    @property
    def is_behind(self) -> bool:
        """Whether some split has rows waiting, or has yet to catch up for the first time."""
        return bool(self._busy or self._behind_count)

    def next_poll(self) -> float:
        """When the first linger ends."""
        return self._lingering[0][0] if self._lingering else math.inf

    def take_busy(self) -> LiveSplit:
        """The split with the lowest watermark, which is an unopened one if there is any."""
        return heapq.heappop(self._busy)[2]

    def take_lingered(self, now: float) -> Iterator[LiveSplit]:
        """One at a time, the splits whose linger has ended."""
        while self.next_poll() <= now:
            yield heapq.heappop(self._lingering)[2]

    def end_lingers(self, now: float) -> list[LiveSplit]:
        """Make every lingering split due now, and return them."""
        self._lingering = sorted(
            (min(due, now), turn, split) for due, turn, split in self._lingering
        )
        return [split for _, _, split in self._lingering]

    def gave_rows(self, split: LiveSplit, watermark_us: int) -> None:
        split.silent_since, split.idle, split.has_given_rows = None, False, True
        self._advance(split, watermark_us)

    def gave_nothing(self, split: LiveSplit, now: float, idle_floor_us: int) -> None:
        """Only a poll makes a split idle or moves an idle one, so a blocked split stays put."""
        if split.silent_since is None:
            split.silent_since = now
        split.idle = now - split.silent_since >= self._idle_timeout
        if split.idle:
            self._advance(split, idle_floor_us)

    def note_caught_up(self, split: LiveSplit) -> None:
        self._behind_count -= not split.has_caught_up
        split.has_caught_up = True

    def keep_busy(self, split: LiveSplit) -> None:
        # Among equals, a file is read to its end, while endless splits take turns.
        turn, split.is_busy = next(self._turns) * (-1 if self._bounded else 1), True
        heapq.heappush(self._busy, (split.watermark_us, turn, split))

    def let_linger(self, split: LiveSplit, now: float, at_least_seconds: float = 0) -> None:
        silence = 0 if split.silent_since is None else now - split.silent_since
        most = max(_LONGEST_SILENT_SECONDS, len(self._lingering) * _SILENT_SECONDS_PER_SPLIT)
        due = max(split.linger.begin(now, silence, most), now + at_least_seconds)
        split.is_busy = False
        heapq.heappush(self._lingering, (due, next(self._turns), split))

    def set_aside(self, split: LiveSplit, watermark_us: int, *, finished: bool) -> None:
        """Put away a split that has finished or is dormant, and whose reader is closed."""
        del self.active[split.id]
        if finished and split.reached_us > watermark_us:
            self._advance(split, watermark_us := split.reached_us)
        split.is_busy = False
        if split.is_obsolete:
            return
        self.pages.add(split.state(watermark_us, finished=finished))
        if not finished:
            self._dormant.add(split)

    @property
    def has_dormant(self) -> bool:
        return bool(self._dormant.splits)

    def awaken(
        self,
        ask: Callable[[Collection[Split]], Collection[str]],
        now: float,
        idle_floor_us: int,
        *,
        are_idle: bool = False,
    ) -> None:
        """Ask which dormant splits have more to read. For the others, that counts as a poll.

        If they `are_idle`, they move up to the floor however briefly they have been silent.
        """
        ids = ask(self._dormant.positions.values())
        self.pages.remove(ids)
        for split in self._dormant.remove(ids):
            self.active[split.id] = split
            heapq.heappush(self._lingering, (now, next(self._turns), split))
        if self._dormant.pass_time(now if are_idle else now - self._idle_timeout, idle_floor_us):
            self._highest_us = max(self._highest_us, idle_floor_us)

    def progress(self) -> SourceProgress:
        busy = [self._busy[0][0]] if self._busy else []
        waiting = [split for _, _, split in self._lingering] + [*self._dormant.lowest.values()]
        return SourceProgress(
            split_count=self._added_count,
            lowest_unfinished_us=min(busy + [s.watermark_us for s in waiting], default=None),
            lowest_active_us=min(
                busy + [s.watermark_us for s in waiting if not s.idle], default=None
            ),
            lowest_busy_us=self.lowest_busy_us(),
            highest_us=self._highest_us,
            has_caught_up=not self._behind_count,
        )

    def slowest(self) -> list[LiveSplit]:
        """The unfinished splits with the lowest watermarks. Thread-safe."""
        return _slowest([*list(self.active.values()), *self._dormant.slowest])

    def _advance(self, split: LiveSplit, watermark_us: int) -> None:
        split.watermark_us = max(split.watermark_us, watermark_us)
        self._highest_us = max(self._highest_us, watermark_us)


class _Dormant:
    """The dormant splits, with a summary that is renewed only when all are looked at."""

    def __init__(self) -> None:
        self.splits: dict[str, LiveSplit] = {}
        self.positions: dict[str, Split] = {}
        self.slowest: list[LiveSplit] = []
        self.lowest: dict[bool, LiveSplit] = {}  # Of the idle ones, and of the others.
        self._silent_since = math.inf  # The earliest of those that are not idle.

    def add(self, split: LiveSplit) -> None:
        self.splits[split.id] = split
        self.positions[split.id] = Split(split.id, split.position)
        self._note([split])
        if len(self.slowest) < _SPLITS_SHOWN:
            self.slowest = [*self.slowest, split]
        elif split.watermark_us < self.slowest[-1].watermark_us:
            self.slowest = _slowest([*self.slowest, split])

    def remove(self, ids: Iterable[str]) -> list[LiveSplit]:
        removed = [self.splits.pop(name) for name in ids if self.positions.pop(name, None)]
        if removed:
            self._summarize()
        return removed

    def pass_time(self, idle_if_silent_at: float, idle_floor_us: int) -> bool:
        """Let splits go idle, and move those on. Returns whether any is idle."""
        lowest_idle = self.lowest.get(True)
        if self._silent_since <= idle_if_silent_at or (
            lowest_idle and lowest_idle.watermark_us < idle_floor_us
        ):
            for split in self.splits.values():
                split.idle = (split.silent_since or 0) <= idle_if_silent_at
                if split.idle and split.watermark_us < idle_floor_us:
                    split.watermark_us = idle_floor_us
            self._summarize()
        return True in self.lowest

    def _summarize(self) -> None:
        self.lowest, self._silent_since = {}, math.inf
        self._note(self.splits.values())
        self.slowest = _slowest(self.splits.values())

    def _note(self, splits: Iterable[LiveSplit]) -> None:
        for split in splits:
            if split.watermark_us < self.lowest.setdefault(split.idle, split).watermark_us:
                self.lowest[split.idle] = split
            if not split.idle:
                self._silent_since = min(self._silent_since, split.silent_since or 0)


def _slowest(splits: Iterable[LiveSplit]) -> list[LiveSplit]:
    return heapq.nsmallest(_SPLITS_SHOWN, splits, key=lambda split: split.watermark_us)


PAGE_SPLITS = 2048


@dataclass(eq=False)
class _Page:
    splits: dict[str, SplitState] = field(default_factory=dict)
    snapshot: SourceSnapshot | None = None


class SplitPages:
    """The finished and dormant splits of one subtask, in pages that seldom change.

    The controller stores a page once, and later checkpoints refer to it while it stays the same.
    Splits join the last page, and a page goes once it is empty.
    """

    def __init__(self) -> None:
        self._pages: list[_Page] = []
        self._page_of: dict[str, _Page] = {}

    def add(self, split: SplitState) -> None:
        if not self._pages or len(self._pages[-1].splits) >= PAGE_SPLITS:
            self._pages.append(_Page())
        page = self._page_of[split.id] = self._pages[-1]
        page.splits[split.id], page.snapshot = split, None

    def remove(self, ids: Iterable[str]) -> None:
        for name in ids:
            if page := self._page_of.pop(name, None):
                del page.splits[name]
                page.snapshot = None
        self._pages = [page for page in self._pages if page.splits]

    def snapshots(self, state_name: str) -> list[SourceSnapshot]:
        """One snapshot for each page. They are cached, so the caller must not change them."""
        for page in self._pages:
            if page.snapshot is None:
                page.snapshot = SourceSnapshot(state_name=state_name, splits=page.splits.values())
        return [page.snapshot for page in self._pages if page.snapshot]
