"""Polls the readers of a subtask's splits in rounds, within the table's rate limit."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tailrace.connectors import Chunk, NoRows, Reader, Source, Split, Undecoded
from tailrace.connectors.api.reader import fetch
from tailrace.protos import plan_pb2
from tailrace.worker.sources.splits import LiveSplit
from tailrace.worker.tasks.meter import Meter

MAX_BUSY_READERS = 64

Polled = Chunk | Undecoded[Any] | NoRows

_ROUND_SECONDS = 0.05


class OpenReaders:
    """A subtask's readers. Each opens at its first poll, and only so many busy ones stay open."""

    def __init__(self, source: Source[Any], spec: plan_pb2.Source) -> None:
        self._source = source
        self._columns = list(spec.columns)
        self._metadata = [column.key for column in spec.metadata]
        self._open: dict[LiveSplit, Reader] = {}
        self._busy: set[LiveSplit] = set()

    def poll(self, split: LiveSplit, max_records: int) -> Polled:
        if len(self._busy) > MAX_BUSY_READERS:
            self.close_one(max(self._busy - {split}, key=lambda other: other.watermark_us))
        polled = fetch(self._reader_of(split), max_records)
        if polled is NoRows.ENDED or polled is NoRows.DORMANT:
            self._put_away(split)
        elif polled is NoRows.CAUGHT_UP or polled.caught_up:
            self._busy.discard(split)
        else:
            self._busy.add(split)
        return polled

    def save_positions(self) -> None:
        for split, reader in self._open.items():
            split.position = reader.position()

    def close_one(self, split: LiveSplit) -> None:
        self._busy.discard(split)
        if (reader := self._open.pop(split, None)) is not None:
            split.position = reader.position()
            reader.close()

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def _reader_of(self, split: LiveSplit) -> Reader:
        if split not in self._open:
            start = Split(split.id, split.position)
            self._open[split] = self._source.open(start, self._columns, self._metadata)
        return self._open[split]

    def _put_away(self, split: LiveSplit) -> None:
        self.close_one(split)


_FULL_BYTES = 8 << 20
# Orders wait while a round polls.
_LONGEST_POLLING_SECONDS = 0.05
# A poll that brings this share of the one before has found only what came in between.
_DRAINED_SHARE = 1 / 5


@dataclass(eq=False)
class Turn:
    """What the polls of one split gave in a round."""

    split: LiveSplit
    outcome: NoRows | None = None
    """None if the split has more to give."""
    is_exhausted: bool = False
    """Whether its last poll found nothing at all."""
    may_have_more: bool = False
    """Whether it lingers although older records may be waiting."""
    record_count: int = 0
    parts: list[Undecoded[Any]] = field(default_factory=list)


Push = Callable[[Chunk, Sequence[tuple[LiveSplit, int]]], None]
"""Takes a chunk, and the splits that it is from with their numbers of its records, in order."""


class Round:
    """One round of polls. It gathers up to `max_records` from any splits, and decodes them once."""

    def __init__(self, readers: OpenReaders, meter: Meter, push: Push, max_records: int) -> None:
        self.turns: list[Turn] = []
        self.record_count = 0
        self._readers = readers
        self._meter = meter
        self._push = push
        self._max_records = max_records
        self._byte_count = 0
        self._decode: Callable[..., Chunk] | None = None
        self._undecoded: list[Turn] = []
        self._deadline = time.monotonic() + _LONGEST_POLLING_SECONDS

    @property
    def is_full(self) -> bool:
        """Half full counts, since the records left over would be a batch of their own."""
        is_much = 2 * self.record_count > self._max_records or self._byte_count >= _FULL_BYTES
        return is_much or time.monotonic() > self._deadline

    def poll(self, split: LiveSplit, max_records: int, *, has_lingered: bool) -> Turn:
        """Poll a split for as long as it has more, and that is worth adding to this round."""
        self.turns.append(turn := Turn(split))
        while True:
            count_before = turn.record_count
            limit = min(max_records - count_before, self._max_records - self.record_count)
            started = time.monotonic()
            polled = self._readers.poll(split, limit)
            if isinstance(polled, NoRows):
                turn.outcome, turn.is_exhausted, turn.may_have_more = polled, True, False
                return turn
            if count := polled.record_count:
                self._meter.was_busy_since(started)
            self._take(turn, polled)
            # A reader need not say that it has caught up, and may find a few more at every poll.
            if polled.caught_up or (has_lingered and 0 < count <= count_before * _DRAINED_SHARE):
                turn.outcome = NoRows.CAUGHT_UP
                turn.may_have_more |= not polled.caught_up
                return turn
            if not count or self.is_full or 2 * turn.record_count > max_records:
                return turn
            if isinstance(polled, Chunk) and (count_before or not has_lingered):
                return turn

    def finish(self) -> None:
        """Decode what has been gathered, and pass it on."""
        turns, self._undecoded = self._undecoded, []
        if not turns:
            return
        parts = [part for turn in turns for part in turn.parts]
        with self._meter.busy():
            chunk = parts[0].decode([each.part for each in parts])
        counts = iter(chunk.part_counts or [each.record_count for each in parts])
        shares = [(turn.split, sum(next(counts) for _ in turn.parts)) for turn in turns]
        for turn in turns:
            turn.parts.clear()
        self._push(chunk, shares)

    def _take(self, turn: Turn, polled: Chunk | Undecoded[Any]) -> None:
        if isinstance(polled, Chunk):
            if turn.parts:
                self.finish()
            turn.may_have_more, byte_count = polled.awaits_upstream, polled.batch.nbytes
            self._push(polled, [(turn.split, polled.record_count)])
        else:
            if polled.decode != self._decode:
                self.finish()
            if not turn.parts:
                self._undecoded.append(turn)
            turn.parts.append(polled)
            turn.may_have_more, byte_count, self._decode = False, polled.byte_count, polled.decode
        turn.record_count += polled.record_count
        turn.split.linger.add(polled.record_count, byte_count)
        self.record_count += polled.record_count
        self._byte_count += byte_count


class RateLimit:
    """One subtask's share of a table's `rate_limit`."""

    def __init__(self, rows_per_second: float) -> None:
        self._rate = rows_per_second
        self.sharers = 1
        self.ready_at = 0.0

    def allowance(self, most: int) -> int:
        """How many rows the next round may read, up to `most`."""
        if not self._rate:
            return most
        return max(1, int(min(self._rate / self.sharers * _ROUND_SECONDS, most)))

    def spend(self, row_count: int, now: float) -> None:
        if self._rate:
            # Time not used is kept for one round only, so a pause is not followed by a burst.
            start = max(self.ready_at, now - _ROUND_SECONDS)
            self.ready_at = start + row_count * self.sharers / self._rate
