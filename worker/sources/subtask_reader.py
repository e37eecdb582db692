"""Decides which of a subtask's splits are polled when, and pushes their rows into its chain."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from tailrace.connectors import Chunk, NoRows, Source
from tailrace.protos.checkpoint_pb2 import SourceSnapshot, SplitState
from tailrace.protos.control_pb2 import SourceProgress, TableProgress
from tailrace.worker.operators.base import MAX_BATCH_ROWS
from tailrace.worker.rejects.policy import Rejects
from tailrace.worker.sources.chunks import ChunkProcessor
from tailrace.worker.sources.linger import Linger, LingerGrid, Urgency
from tailrace.worker.sources.polling import OpenReaders, RateLimit, Round, Turn
from tailrace.worker.sources.splits import LiveSplit, SplitPool
from tailrace.worker.sources.watermarks import Watermarks
from tailrace.worker.tasks.chain import Chain

# A first look at a split only has to find its watermark.
_FIRST_POLL_RECORDS = 4096
# However little credit there is, few records may pass the filters before the sink.
_FEWEST_RECORDS = 256
# Where records cost less than this, a batch's fixed cost counts, and so batches are larger.
_QUICK_SECONDS_PER_RECORD = 2e-7
_FULL_SECONDS = 0.05
_SHARED_ROUND_SECONDS = 0.25
_STAGGER_SHARE, _LONGEST_STAGGER_SECONDS = 0.25, 0.04
# A split that keeps giving small chunks has a backlog in small pages, or is a live stream whose
# reader never says that it has caught up. A trial linger tells which, and is made ever more seldom.
_SMALL_CHUNK_RECORDS = 4096
_TRIAL_SECONDS, _FIRST_TRIAL_CHUNKS, _MOST_TRIAL_CHUNKS = 0.04, 8, 1024
# The share of a core for looking at the dormant splits. For checkpoints it may be ten times that.
_AWAKENING_LOAD, _SHORTEST_AWAKENING_SECONDS, _LONGEST_AWAKENING_SECONDS = 0.005, 0.1, 30.0
_NEGLIGIBLE_SECONDS = 0.005
# How long a checkpoint waits for gathered records that take several rounds.
_READ_NOW_SECONDS = 0.25


class SubtaskReader:
    """Reads one subtask's splits into its chain, one round of polls at a time."""

    def __init__(
        self,
        chain: Chain,
        source: Source[Any],
        watermarks: Watermarks,
        credit: Callable[[], int | None],
        urgency: Urgency,
    ) -> None:
        """`credit` gives how many more rows the sinks want, if they have a limit."""
        self._spec = spec = chain.head.source
        has_timeout = spec.event_time.HasField("idle_timeout_us")
        self.idle_timeout = spec.event_time.idle_timeout_us / 1e6 if has_timeout else math.inf
        self.last_rows_at = time.monotonic()
        # Tasks that woke at the same moment would hand the GIL to and fro at every kernel call.
        longest = urgency.longest_linger_seconds
        stagger = min(longest * _STAGGER_SHARE, _LONGEST_STAGGER_SECONDS)
        self._offset = chain.task.subtask % 2 * stagger
        self._grid = LingerGrid(longest, self.last_rows_at, self._offset, urgency.allowed_seconds)
        new_linger = partial(Linger, self._grid)
        self.pool = SplitPool(new_linger, bounded=spec.bounded, idle_timeout=self.idle_timeout)
        self._chain = chain
        self._source = source
        self._watermarks = watermarks
        self._credit = credit
        counts = chain.counts_of(spec.table.name)
        self._processor = ChunkProcessor(chain.head, Rejects(spec, chain.rejects, counts), counts)
        self._readers = OpenReaders(source, spec)
        self._rate = RateLimit(spec.rate_limit)
        self._awaken_at = self._may_awaken_at = 0.0
        self._lingering_went_last = False
        self._round_rows = MAX_BATCH_ROWS
        self._splits_per_round = 4
        self.unanswered: set[LiveSplit] = set()
        """The splits whose polls have so far only waited for a server."""

    def add(self, splits: Iterable[SplitState]) -> None:
        for state in splits:
            self.pool.add(self._watermarks.adopt(state))

    def follow(self, table: TableProgress) -> None:
        self._watermarks.table = table
        self._rate.sharers = max(table.busy_subtasks, 1)

    def read(self) -> float:
        """Read one round if any split is ready, and say when to come back."""
        now, meter = time.monotonic(), self._chain.meter
        if now < self._rate.ready_at:
            return self._rate.ready_at
        if self._credit() == 0:
            self.last_rows_at = now  # It is blocked, not quiet.
            meter.set_behind(False)
            return now + _FULL_SECONDS
        if self.pool.has_dormant and now >= self._awaken_at:
            self._awaken(now)
        # Lingering and busy splits alternate, so that neither starves the other.
        self._lingering_went_last = self.pool.next_poll() <= now and not (
            self._lingering_went_last and self._can_read()
        )
        if self._lingering_went_last:
            self._read_round(self.pool.take_lingered(now), has_lingered=True)
        elif self._can_read():
            self._read_busy()
        can_read = self._can_read()
        meter.set_behind(can_read and time.monotonic() >= self._rate.ready_at)
        awaken_at = self._awaken_at if self.pool.has_dormant else math.inf
        return now if can_read else min(self.pool.next_poll(), awaken_at)

    def read_now(self, *, is_last: bool = False) -> None:
        """Read what has gathered in lingering splits: before a stop, even if the sinks are full."""
        now = time.monotonic()
        self._grid.origin = now + self._offset
        if now >= self._rate.ready_at and (is_last or self._credit() != 0):
            if self.pool.has_dormant and (is_last or now >= self._may_awaken_at):
                self._awaken(now)
            lingered = self._poll_lingering(now)
            while (
                time.monotonic() < now + _READ_NOW_SECONDS
                and any(split.is_busy for split in lingered)
                and self._can_read()
                and not (self._spec.rate_limit or self._credit() == 0)
            ):
                self._read_busy()

    def read_all(self) -> None:
        """Read until every split has caught up, whatever the rate limit."""
        self._poll_lingering(time.monotonic())
        while self.pool.lowest_busy_us() is not None:
            self._read_round(iter([self.pool.take_busy()]), has_lingered=False)

    def progress(self) -> SourceProgress:
        """The watermarks of the splits, for the controller."""
        progress = self.pool.progress()
        progress.is_opening = bool(self.unanswered)
        return progress

    def snapshots(self, promised_us: int) -> list[SourceSnapshot]:
        """Every split's position, for a checkpoint. The last part has the watermark."""
        self._readers.save_positions()
        name = self._spec.state_name
        active = [split.state(self._watermarks.of(split)) for split in self.pool.active.values()]
        own = SourceSnapshot(state_name=name, splits=active, watermark_us=promised_us)
        return [*self.pool.pages.snapshots(name), own]

    def close(self) -> None:
        self._readers.close()

    def _can_read(self) -> bool:
        lowest_us = self.pool.lowest_busy_us()
        return lowest_us is not None and not self._watermarks.is_too_far_ahead(lowest_us)

    def _read_busy(self) -> None:
        """Small splits share a round, but only so many that it stays short: a stop waits for it."""
        started, most = time.monotonic(), self._splits_per_round
        turns = itertools.takewhile(lambda _: self._can_read(), range(most))
        count = self._read_round((self.pool.take_busy() for _ in turns), has_lingered=False)
        fitting = count * _SHARED_ROUND_SECONDS / (time.monotonic() - started + 1e-6)
        self._splits_per_round = max(int(min(fitting, 2 * most if count == most else most)), 1)

    def _poll_lingering(self, now: float) -> list[LiveSplit]:
        lingered = self.pool.end_lingers(now)
        while self.pool.next_poll() <= now:
            self._read_round(self.pool.take_lingered(now), has_lingered=True)
        return lingered

    def _awaken(self, now: float) -> None:
        cpu_before = time.thread_time()
        self.pool.awaken(self._source.awakened, now, self._watermarks.idle_floor_us())
        cost, ended = time.thread_time() - cpu_before, time.monotonic()
        pause = min(cost / _AWAKENING_LOAD, _LONGEST_AWAKENING_SECONDS)
        self._may_awaken_at = ended + (pause / 10 if cost > _NEGLIGIBLE_SECONDS else 0)
        self._awaken_at = ended + max(
            pause, self._grid.longest_seconds, _SHORTEST_AWAKENING_SECONDS
        )

    def _read_round(self, splits: Iterator[LiveSplit], *, has_lingered: bool) -> int:
        """Poll these splits until the round is full, and return how many were polled."""
        started, limit = time.monotonic(), self._rate.allowance(self._round_rows)
        floor_us = self._watermarks.idle_floor_us()
        if (credit := self._credit()) is not None:
            limit = min(limit, max(credit, _FEWEST_RECORDS))
        polls = Round(self._readers, self._chain.meter, self._push, limit)
        cpu_before = time.thread_time()
        for split in splits:
            is_first = self._watermarks.is_per_split and not split.has_given_rows
            most = min(limit, _FIRST_POLL_RECORDS) if is_first else limit
            turn = polls.poll(split, most, has_lingered=has_lingered)
            # A busy split that has more may well be the next again.
            if polls.is_full or (turn.outcome is None and not has_lingered):
                break
        polls.finish()
        if polls.record_count:
            self._grid.round_seconds = time.thread_time() - cpu_before
        now = time.monotonic()
        is_quick = now - started < polls.record_count * _QUICK_SECONDS_PER_RECORD
        self._round_rows = MAX_BATCH_ROWS * (2 if is_quick else 1)
        for turn in polls.turns:
            self._reschedule(turn, started, now, limit, floor_us)
        self._rate.spend(polls.record_count, started)
        return len(polls.turns)

    def _push(self, chunk: Chunk, shares: Sequence[tuple[LiveSplit, int]]) -> None:
        before = [(self._watermarks.of(split), count) for split, count in shares]
        reached = [watermark_us for watermark_us, _ in before]
        if chunk.record_count:
            with self._chain.meter.busy():
                rows, reached = self._processor.process_shared(chunk, before)
                self._chain.push(rows)
        for (split, count), reached_us in zip(shares, reached, strict=True):
            self.pool.gave_rows(
                split, self._watermarks.after_chunk(split, chunk, count, reached_us)
            )
        self.last_rows_at = time.monotonic()

    def _reschedule(
        self, turn: Turn, polled_at: float, now: float, limit: int, floor_us: int
    ) -> None:
        """Put a polled split back in the pool: as busy, lingering, dormant or finished."""
        pool, split = self.pool, turn.split
        if turn.record_count or not turn.may_have_more:
            split.has_answered = True
            self.unanswered.discard(split)
        elif not split.has_answered:
            self.unanswered.add(split)
        if turn.outcome is None:
            is_small = 0 < 2 * turn.record_count <= min(limit, 2 * _SMALL_CHUNK_RECORDS)
            split.small_chunks = split.small_chunks + 1 if is_small else 0
            if not self._spec.bounded and _is_time_for_trial(split.small_chunks):
                split.linger.start_over(_TRIAL_SECONDS)
                pool.let_linger(split, now, _TRIAL_SECONDS)
            else:
                pool.keep_busy(split)
            return
        if not turn.may_have_more:
            split.small_chunks = 0
            pool.note_caught_up(split)
        if turn.is_exhausted and turn.outcome is not NoRows.ENDED:
            # One with no rows yet has been silent since the last run.
            if self._watermarks.idles_at_once and not split.has_given_rows:
                split.silent_since = polled_at - 2 * self.idle_timeout
            pool.gave_nothing(split, polled_at, floor_us)
        if turn.outcome is NoRows.CAUGHT_UP:
            pool.let_linger(split, now)
        else:
            finished = turn.outcome is NoRows.ENDED
            pool.set_aside(split, self._watermarks.of(split), finished=finished)


def _is_time_for_trial(small_chunks: int) -> bool:
    is_power_of_two = small_chunks.bit_count() == 1
    return small_chunks >= _FIRST_TRIAL_CHUNKS and (
        is_power_of_two or not small_chunks % _MOST_TRIAL_CHUNKS
    )
