"""The thread that reads one subtask's splits, obeys the controller and reports to it."""

import math
import queue
import threading
import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from tailrace.connectors import PushSource, Source, Split
from tailrace.dataflow.times import BEGINNING, END
from tailrace.protos.checkpoint_pb2 import SourceSnapshot
from tailrace.protos.control_pb2 import (
    AddSplits,
    Barrier,
    Begin,
    Cancel,
    ObsoleteSplits,
    ReadNow,
    ReadUpTo,
    Report,
    SourceProgress,
    SplitStatus,
    TableProgress,
    WorkerProgress,
)
from tailrace.worker.exchange import inbox
from tailrace.worker.sources.chunks import Validator
from tailrace.worker.sources.linger import Urgency
from tailrace.worker.sources.replay import ReplayReader
from tailrace.worker.sources.subtask_reader import SubtaskReader
from tailrace.worker.sources.watermarks import ClockWatermarks, Watermarks
from tailrace.worker.tasks.chain import Chain

SourceOrder = (
    AddSplits | ObsoleteSplits | TableProgress | Begin | ReadNow | ReadUpTo | Barrier | Cancel
)

# Working out the progress looks at every lingering split, so it is not done after each small round.
_PROGRESS_SECONDS = 0.005

# Between two reports. The controller answers each to every worker, so more workers report less.
SHORTEST_SECONDS, _SECONDS_PER_WORKER = 0.02, 0.01
# Likewise, for progress that only shows in the status.
_UNHURRIED_SECONDS = 0.75
# Subtasks end their lingers together, so that one report can serve them all.
_BATCHING_SECONDS = 0.05


class ProgressReporter:
    """Sends the progress of all of a worker's source tasks in one message. Thread-safe.

    The rate of these reports does not grow with the number of rows or subtasks. Only a subtask's
    last report, at the end of its input, is sent at once.
    """

    def __init__(self, report: Callable[[Report], None], worker_count: int) -> None:
        self._report = report
        self._shortest_seconds = max(SHORTEST_SECONDS, worker_count * _SECONDS_PER_WORKER)
        self._lock = threading.Lock()
        self._unsent: dict[tuple[str, int], SourceProgress] = {}
        self._sent_at, self._due_at = -math.inf, math.inf

    def offer(self, progress: SourceProgress, *, is_urgent: bool, is_last: bool) -> float:
        """Queue a task's progress, and return when the caller must call `send_if_due`."""
        if is_last:
            due_at = -math.inf
        elif is_urgent:
            due_at = self._sent_at + self._shortest_seconds
        else:
            due_at = max(self._sent_at + _UNHURRIED_SECONDS, time.monotonic() + _BATCHING_SECONDS)
        with self._lock:
            self._unsent[progress.state_name, progress.subtask] = progress
            self._due_at = min(self._due_at, due_at)
            return self._due_at

    def send_if_due(self) -> None:
        with self._lock:  # Reports must leave in order.
            if (now := time.monotonic()) >= self._due_at:
                self._report(Report(progress=WorkerProgress(sources=self._unsent.values())))
                self._unsent, self._sent_at, self._due_at = {}, now, math.inf


class SourceTask:
    """The task at the head of a source's chain: it reads between the controller's orders."""

    def __init__(
        self,
        chain: Chain,
        source: Source[Any],
        orders: "queue.SimpleQueue[SourceOrder]",
        reporter: ProgressReporter,
        urgency: Urgency,
        closed_until_us: int,
        credit: Callable[[], int | None],
        *,
        accepts_gaps: bool = False,
    ) -> None:
        """`credit` gives how many more rows the sinks want, if they have a limit."""
        self._chain = chain
        self._source = source
        self._orders = orders
        self._reporter = reporter
        self._urgency = urgency
        self._spec = spec = chain.head.source
        self._watermarks = (
            ClockWatermarks(spec, source, closed_until_us)
            if spec.event_time.follows_clock
            else Watermarks(spec, source)
        )
        if spec.bad_data == spec.FAIL:
            source.vet = lambda chunk: self._validator.problems_of(chunk)
        source.rest_seconds = urgency.longest_linger_seconds
        reader: Callable[..., SubtaskReader] = SubtaskReader
        if spec.is_replayed:
            reader = partial(ReplayReader, accepts_gaps=accepts_gaps)
        self._reader = reader(chain, source, self._watermarks, credit, urgency)
        self._is_reading = self._table_has_caught_up = self._has_ended = False
        self._saved: list[SourceSnapshot] = []
        self._promised_us = BEGINNING
        self._read_now = 0
        self._has_read_for_barrier = False
        self._reported = SourceProgress()
        self._progress_due_at, self._send_at = 0.0, math.inf

    @cached_property
    def _validator(self) -> Validator:
        return Validator(self._chain.head)

    def run(self) -> None:
        try:
            wake_at = math.inf
            while not isinstance(order := self._next_order(wake_at), Cancel):
                if order is not None:
                    self._obey(order)
                    wake_at = 0.0
                elif self._is_reading:
                    wake_at = min(self._reader.read(), self._report_progress())
                else:
                    self._chain.meter.set_behind(False)
                    wake_at = math.inf
        finally:
            self._reader.close()

    def acknowledge(self) -> None:
        """Tell the source that the latest barrier's checkpoint is complete. Thread-safe."""
        if self._spec.is_replayed or not self._source.wants_acknowledge:
            return
        if splits := [Split(s.id, s.position, s.finished) for p in self._saved for s in p.splits]:
            self._source.acknowledge(splits)

    def close(self) -> None:
        self._source.close()

    def split_statuses(self) -> list[SplitStatus]:
        """The statuses of the splits with the lowest watermarks. Thread-safe."""
        is_timed = self._spec.HasField("event_time")
        return [
            SplitStatus(
                table=self._spec.table.name,
                id=split.id,
                subtask=self._chain.task.subtask,
                watermark_us=self._watermarks.of(split) if is_timed else None,
                activity=split.activity,
            )
            for split in self._reader.pool.slowest()
        ]

    def _next_order(self, wake_at: float) -> SourceOrder | None:
        timeout = None if wake_at == math.inf else min(max(wake_at - time.monotonic(), 0), 60)
        try:
            return self._orders.get(timeout=timeout)
        except queue.Empty:
            return None

    def _obey(self, order: SourceOrder) -> None:
        match order:
            case Begin():
                self._is_reading = True
            case AddSplits():
                for split in order.splits if self._spec.HasField("new_copy") else ():
                    split.position = self._source.position_of_new_copy(
                        split.position, keeps_history=self._spec.new_copy.keeps_history
                    )
                self._reader.add(order.splits)
            case ObsoleteSplits():
                self._reader.pool.drop(set(order.ids))
                if self._chain.task.subtask == 0 and not order.is_reported:
                    self._chain.counts_of(self._spec.table.name).forgotten_splits += len(order.ids)
            case ReadUpTo() if isinstance(self._reader, ReplayReader):
                self._reader.read_up_to(order)
            case TableProgress() if order.state_name != self._spec.state_name:
                self._watermarks.follow_joined(order)
            case TableProgress():
                self._reader.follow(order)
                self._table_has_caught_up = order.has_caught_up
                self._has_ended = order.watermark_us == END
                if not self._has_ended:
                    self._promised_us = order.watermark_us
                # The table's watermark, not this subtask's own: a split may yet be added at it.
                with self._chain.meter.busy():
                    self._chain.advance(order.watermark_us)
            case ReadNow() if self._is_reading and self._needs_read_now:
                self._reader.read_now()
                self._read_now, self._has_read_for_barrier = order.number, True
            case Barrier():
                if self._is_reading:
                    self._read_up_to(order)
                self._is_reading &= not order.halt
                with self._chain.meter.busy():
                    if order.close_windows:
                        self._chain.advance(END)
                    self._saved = self._reader.snapshots(self._promised_us)
                    self._saved[-1].has_ended = self._has_ended or order.close_windows
                    # The table's word comes with the watermark that releases its backlog's results.
                    is_behind = self._reader.pool.is_behind or not self._table_has_caught_up
                    passed = inbox.Barrier(order.checkpoint, is_behind=is_behind)
                    self._chain.checkpoint(passed, self._saved)

    @property
    def _needs_read_now(self) -> bool:
        return self._urgency.gathers and self._urgency.watermark_closes_results

    def _read_up_to(self, barrier: Barrier) -> None:
        """Read what has gathered in lingering splits, or it would wait for the next checkpoint."""
        is_final = barrier.close_windows or (barrier.halt and not self._source.runtime.keeps_state)
        if is_final and isinstance(self._source, PushSource):
            # The records that it has accepted would all be late, or have no later run to read them.
            self._source.stop_accepting()
            self._reader.read_all()
        elif barrier.halt or (self._urgency.gathers and not self._has_read_for_barrier):
            self._reader.read_now(is_last=barrier.halt)
        self._has_read_for_barrier = False

    def _report_progress(self) -> float:
        """Tell the controller of any change, and say when there may be more to tell."""
        is_last = self._spec.bounded and not (self._reader.pool.active or self._spec.is_replayed)
        if (now := time.monotonic()) < self._progress_due_at and not is_last:
            return self._progress_due_at
        progress = self._reader.progress()
        progress.state_name, progress.subtask = self._spec.state_name, self._chain.task.subtask
        if self._needs_read_now:
            progress.read_now = self._read_now
        self._watermarks.tick(progress)
        quiet_at = self._reader.last_rows_at + self._reader.idle_timeout
        progress.quiet = now >= quiet_at
        if progress != self._reported:
            is_urgent = self._is_urgent(progress)
            self._send_at = self._reporter.offer(progress, is_urgent=is_urgent, is_last=is_last)
            self._reported, self._progress_due_at = progress, now + _PROGRESS_SECONDS
        self._reporter.send_if_due()
        if now >= self._send_at:
            self._send_at = math.inf
        tick_at = math.inf if self._urgency.gathers else now + self._watermarks.tick_seconds / 2
        return min(self._send_at, tick_at, math.inf if progress.quiet else quiet_at)

    def _is_urgent(self, progress: SourceProgress) -> bool:
        """Whether the controller, or a result, waits for this report."""
        if (self._spec.bounded or self._spec.is_replayed) or (
            self._urgency.watermark_closes_results and not self._urgency.gathers
        ):
            return True
        is_busy = progress.HasField("lowest_busy_us")
        return is_busy or _without_times(progress) != _without_times(self._reported)


def _without_times(progress: SourceProgress) -> SourceProgress:
    """The same report, with every watermark that it has set to 0."""
    stripped = SourceProgress()
    stripped.CopyFrom(progress)
    for field, _ in progress.ListFields():
        if field.name.endswith("_us"):
            setattr(stripped, field.name, 0)
    return stripped
