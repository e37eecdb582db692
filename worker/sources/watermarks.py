"""How a subtask's splits get their watermarks: from event time, or from the machine's clock."""

import heapq
import math
import time
from collections.abc import Sequence
from typing import Any

from tailrace.connectors import Chunk, Source
from tailrace.dataflow.times import BEGINNING, EARLIEST, END
from tailrace.protos import plan_pb2
from tailrace.protos.checkpoint_pb2 import SplitState, StateSnapshot
from tailrace.protos.control_pb2 import SourceProgress, TableProgress
from tailrace.protos.plan_pb2 import Node, Plan
from tailrace.worker.sources.linger import TICK_SECONDS
from tailrace.worker.sources.splits import LiveSplit
from tailrace.worker.state.store import restored_times

MAX_ROWS_AHEAD = 2_000_000


class WatermarkAlignment:
    """Holds back splits that are too far ahead of the table's slowest, since their rows fill state.

    The lead is counted in rows, because no span of event time suits every table.
    """

    def __init__(self) -> None:
        self._chunks: list[tuple[int, int]] = []  # A heap of watermarks, with row counts.
        self._row_count = 0

    def record(self, watermark_us: int, row_count: int) -> None:
        heapq.heappush(self._chunks, (watermark_us, row_count))
        self._row_count += row_count

    def is_too_far(self, watermark_us: int, slowest_us: int) -> bool:
        while self._chunks and self._chunks[0][0] <= slowest_us:
            self._row_count -= heapq.heappop(self._chunks)[1]
        return watermark_us > slowest_us and self._row_count > MAX_ROWS_AHEAD


class Watermarks:
    """Event time: each split has a watermark of its own, which follows its rows' times."""

    tick_seconds = math.inf
    """How often the watermark moves by itself."""

    def __init__(self, spec: plan_pb2.Source, source: Source[Any]) -> None:
        self.is_per_split = spec.HasField("event_time")
        """False if the table has no event time, or its splits share one watermark."""
        self.table = TableProgress(watermark_us=BEGINNING, idle_floor_us=BEGINNING)
        """What the controller last said of all the table's subtasks."""
        self.idles_at_once = bool(spec.event_time.joined_to) and source.runtime.is_scheduled
        """True of a versioned table in a scheduled run, which would end before it went idle."""
        self._time = spec.event_time
        self._source = source
        self._joined_us = END if self.idles_at_once else BEGINNING
        self._alignment = WatermarkAlignment()

    def adopt(self, split: SplitState) -> SplitState:
        """A split that was assigned to this subtask, as its pool should hold it."""
        return split

    def of(self, split: LiveSplit) -> int:
        return split.watermark_us

    def follow_joined(self, table: TableProgress) -> None:
        """Note the progress of a table that is joined to this versioned one."""
        self._joined_us = max(self._joined_us, table.watermark_us)

    def is_too_far_ahead(self, watermark_us: int) -> bool:
        return self._alignment.is_too_far(watermark_us, self.table.slowest_busy_us)

    def after_chunk(self, split: LiveSplit, chunk: Chunk, count: int, reached_us: int) -> int:
        """A split's own watermark after its `count` records of a chunk, which reached that far."""
        if self._time.is_unordered:
            split.reached_us, reached_us = max(split.reached_us, reached_us), self.of(split)
        if count and self._time.joined_to:
            # A snapshot's rows move no watermark, but the table must not seem empty.
            reached_us = max(reached_us, EARLIEST - 1)
        if chunk.watermark_us is not None:
            delay_us = self._time.delay_us * self._source.gives_watermarks
            reached_us = max(reached_us, chunk.watermark_us - delay_us)
        return self._move_to(reached_us, count)

    def idle_floor_us(self) -> int:
        """Where an idle split may move to, if a poll that starts after this call finds nothing."""
        if self.table.is_empty:
            return BEGINNING
        latest_us = time.time_ns() // 1000 - self._time.idle_timeout_us - self._time.delay_us
        return max(self.table.idle_floor_us, min(self._joined_us, latest_us))

    def tick(self, progress: SourceProgress) -> None:
        """Bring a report up to date with the passing of time."""

    def _move_to(self, watermark_us: int, count: int) -> int:
        if self.is_per_split:
            self._alignment.record(watermark_us, count)
        return watermark_us


class ClockWatermarks(Watermarks):
    """Processing time: the splits share one watermark, so a waiting split holds nothing back."""

    tick_seconds = TICK_SECONDS

    def __init__(self, spec: plan_pb2.Source, source: Source[Any], earliest_us: int) -> None:
        super().__init__(spec, source)
        self.is_per_split = False
        # No row will be stamped with an earlier time, even if the machine's clock goes back.
        self._next_us = earliest_us

    def adopt(self, split: SplitState) -> SplitState:
        """Takes its watermark away, which then plays no part in whose turn it is."""
        if split.HasField("watermark_us"):
            self._next_us = max(self._next_us, split.watermark_us)
        return SplitState(id=split.id, position=split.position, finished=split.finished)

    def of(self, split: LiveSplit) -> int:
        return self._next_us

    def idle_floor_us(self) -> int:
        return BEGINNING

    def tick(self, progress: SourceProgress) -> None:
        """Read the machine's clock, and report it as every split's watermark."""
        tick_us = int(TICK_SECONDS * 1e6)
        self._next_us = max(self._next_us, time.time_ns() // 1000 // tick_us * tick_us)
        progress.highest_us = self._next_us
        for field in ("lowest_unfinished_us", "lowest_active_us", "lowest_busy_us"):
            if progress.HasField(field):
                setattr(progress, field, self._next_us)

    def _move_to(self, watermark_us: int, count: int) -> int:
        self._next_us = watermark_us
        return BEGINNING


def closed_until_us(plan: Plan, source: Node, restored: Sequence[StateSnapshot]) -> int:
    """How far the operators that a source feeds have closed time.

    The end of an earlier run's input closes windows that the clock has yet to reach.
    """
    fed, names = {source.id}, set()
    for node in plan.nodes:
        if any(edge.node in fed for edge in node.inputs):
            fed.add(node.id)
            names.add(node.state.name)
    return restored_times([each for each in restored if each.state_name in names])[0]
