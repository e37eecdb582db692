"""Reads a source's history for a backfill: each split as far as the pipeline has read it."""

import math
import time
import zlib
from collections.abc import Callable, Iterable
from typing import Any

from tailrace.connectors import NoRows, Reader, Source, Split
from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.times import BEGINNING
from tailrace.protos import plan_pb2
from tailrace.protos.checkpoint_pb2 import SourceSnapshot, SplitState
from tailrace.protos.control_pb2 import ReadUpTo, SourceProgress
from tailrace.worker.sources.linger import Urgency
from tailrace.worker.sources.polling import MAX_BUSY_READERS, OpenReaders, Turn
from tailrace.worker.sources.splits import LiveSplit
from tailrace.worker.sources.subtask_reader import SubtaskReader
from tailrace.worker.sources.watermarks import Watermarks
from tailrace.worker.tasks.chain import Chain

# A reader at its end stays open for the next, which comes soon once all have caught up. A server
# may hang up on one that is not polled for long.
_KEPT_OPEN_SECONDS = 20.0


class _StoppingReaders(OpenReaders):
    """Readers that are told their ends, and stay open when they reach them."""

    def __init__(self, source: Source[Any], spec: plan_pb2.Source) -> None:
        super().__init__(source, spec)
        self.ends: dict[str, SplitState] = {}
        self._told: dict[LiveSplit, SplitState] = {}
        self._waiting_since: dict[LiveSplit, float] = {}

    def close_one(self, split: LiveSplit) -> None:
        self._told.pop(split, None)
        self._waiting_since.pop(split, None)
        super().close_one(split)

    def close_unused(self) -> None:
        before = time.monotonic() - _KEPT_OPEN_SECONDS
        for split in [each for each, since in self._waiting_since.items() if since < before]:
            self.close_one(split)

    def _reader_of(self, split: LiveSplit) -> Reader:
        reader, end = super()._reader_of(split), self.ends[split.id]
        self._waiting_since.pop(split, None)
        if self._told.get(split) is not end:
            self._told[split] = end
            reader.stop_at(Split(end.id, end.position, end.finished))
        return reader

    def _put_away(self, split: LiveSplit) -> None:
        if self.ends[split.id].finished or len(self._waiting_since) >= MAX_BUSY_READERS:
            self.close_one(split)
        else:
            self._busy.discard(split)
            self._waiting_since[split] = time.monotonic()
            split.position = self._open[split].position()


class ReplayReader(SubtaskReader):
    """Reads one subtask's splits up to their ends, where they lie dormant until those move.

    No split goes idle. One that is at its end takes the watermark that the pipeline had there.
    """

    _readers: _StoppingReaders

    def __init__(
        self,
        chain: Chain,
        source: Source[Any],
        watermarks: Watermarks,
        credit: Callable[[], int | None],
        urgency: Urgency,
        *,
        accepts_gaps: bool,
    ) -> None:
        super().__init__(chain, source, watermarks, credit, urgency)
        self._readers = _StoppingReaders(source, self._spec)
        self._accepts_gaps = accepts_gaps
        self._target = ReadUpTo()
        self._behind: set[str] = set()

    def read_up_to(self, order: ReadUpTo) -> None:
        """Move the ends of some splits, whichever subtasks read them."""
        self._target, moved = order, {end.id: end for end in order.ends}
        self._readers.ends |= moved
        floor_us = order.watermark_us if order.HasField("watermark_us") else BEGINNING
        self.pool.awaken(
            lambda dormant: [split.id for split in dormant if split.id in moved],
            time.monotonic(),
            floor_us,
            are_idle=True,
        )
        self._behind = set(self.pool.active)

    def add(self, splits: Iterable[SplitState]) -> None:
        super().add(self._started(split) if split.starts_over else split for split in splits)
        self._behind = set(self.pool.active)

    def progress(self) -> SourceProgress:
        progress = super().progress()
        progress.reached = 0 if self._behind else self._target.target
        return progress

    def snapshots(self, promised_us: int) -> list[SourceSnapshot]:
        self._readers.close_unused()
        return super().snapshots(promised_us)

    def _started(self, split: SplitState) -> SplitState:
        end = self._readers.ends[split.id]
        history = self._source.history_of(Split(end.id, end.position, end.finished))
        if history.missing and not self._accepts_gaps:
            raise TailraceError(
                f"Some history of {self._spec.table.name} is gone. {history.missing} "
                "To go on without it, add --allow-state-loss."
            )
        is_gone = history.start is None
        position = end.position if is_gone else history.start
        return SplitState(
            id=split.id, position=position, watermark_us=split.watermark_us, finished=is_gone
        )

    def _awaken(self, now: float) -> None:
        self._awaken_at = math.inf

    def _reschedule(
        self, turn: Turn, polled_at: float, now: float, limit: int, floor_us: int
    ) -> None:
        split, end = turn.split, self._readers.ends[turn.split.id]
        if turn.outcome is None:
            self.pool.keep_busy(split)
        elif turn.outcome is not NoRows.ENDED:
            self.pool.let_linger(split, now)
        else:
            if self._target.HasField("watermark_us"):
                own_us = end.watermark_us if end.HasField("watermark_us") else BEGINNING
                self.pool.gave_rows(split, max(own_us, self._target.watermark_us))
            split.end_checksum = zlib.crc32(end.position) if end.finished else None
            self._behind.discard(split.id)
            self.pool.note_caught_up(split)
            self.pool.set_aside(split, self._watermarks.of(split), finished=end.finished)
