"""The thread that reads one subtask's splits and drives its chain."""

import math
import queue
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

from tailrace.connectors import NoRows, Source, Split
from tailrace.connectors.custody import Custodian
from tailrace.dataflow.times import BEGINNING, END
from tailrace.protos.checkpoint_pb2 import SourceSnapshot
from tailrace.protos.control_pb2 import (
    AddSplits,
    Barrier,
    Begin,
    Cancel,
    Report,
    SplitStatus,
    TableProgress,
)
from tailrace.worker.chain import Chain
from tailrace.worker.rejects import Rejects
from tailrace.worker.sources.admission import Admission
from tailrace.worker.sources.pacing import Lead, RateLimit
from tailrace.worker.sources.processing_clock import TICK_SECONDS, ProcessingClock
from tailrace.worker.sources.readers import Readers
from tailrace.worker.sources.splits import LiveSplit, SplitPool
from tailrace.worker.sources.vetting import Vetting

SourceOrder = AddSplits | TableProgress | Begin | Barrier | Cancel

_REPORT_SECONDS = 0.02
_SPLITS_SHOWN = 100
# Taking a trickle of records one at a time would keep a core busy.
_REST_SECONDS = 0.01
# A first look at a split only has to find its watermark.
_FIRST_POLL_RECORDS = 4096
# However little room there is, few records may pass the filters before the sink.
_FEWEST_RECORDS = 256
_FULL_SECONDS = 0.05


class SourceTask:
    def __init__(
        self,
        chain: Chain,
        source: Source[Any],
        orders: "queue.SimpleQueue[SourceOrder]",
        report: Callable[[Report], None],
        closed_until_us: int = BEGINNING,
        room: Callable[[], int | None] = lambda: None,
    ) -> None:
        """`room` gives how many more rows the sinks want, if they have a limit."""
        self._room = room
        self._chain = chain
        self._orders = orders
        self._report = report
        self._spec = spec = chain.head.source
        self._is_timed = spec.HasField("event_time")
        self._clock = ProcessingClock(closed_until_us) if spec.event_time.follows_clock else None
        has_timeout = spec.event_time.HasField("idle_timeout_us")
        self._idle_timeout = spec.event_time.idle_timeout_us / 1e6 if has_timeout else math.inf
        counts = chain.counts_of(spec.table.name)
        self._admission = Admission(chain.head, Rejects(spec, chain.rejects(), counts), counts)
        self._source = source
        if spec.bad_data == spec.FAIL:
            source.vet = lambda chunk: self._vetting.problems_of(chunk)
        self._readers = Readers(source, spec)
        self._saved = SourceSnapshot()
        self._pool = SplitPool(bounded=spec.bounded, idle_timeout=self._idle_timeout)
        self._rate = RateLimit(spec.rate_limit)
        self._lead = Lead()
        self._table = TableProgress(watermark_us=BEGINNING, idle_floor_us=BEGINNING)
        self._promised_us = BEGINNING
        self._reading = False
        self._last_rows_at = time.monotonic()
        self._last_report = Report()
        self._report_due_at = 0.0
        self._retried_last = False

    @cached_property
    def _vetting(self) -> Vetting:
        return Vetting(self._chain.head)

    def run(self) -> None:
        try:
            wake_at = math.inf
            while not isinstance(order := self._next_order(wake_at), Cancel):
                if order is not None:
                    with self._chain.meter.busy():
                        self._obey(order)
                    wake_at = 0.0
                elif self._reading:
                    wake_at = min(self._read(), self._report_progress())
                else:
                    self._chain.meter.set_behind(False)
                    wake_at = math.inf
        finally:
            self._readers.close()

    def acknowledge(self) -> None:
        """Any thread may call it, when the checkpoint of the latest barrier is complete."""
        if splits := [Split(s.id, s.position, s.finished) for s in self._saved.splits]:
            self._source.acknowledge(splits)

    def close(self) -> None:
        self._source.close()

    def split_statuses(self) -> list[SplitStatus]:
        """Any thread may ask."""
        return [
            SplitStatus(
                table=self._spec.table.name,
                id=split.id,
                subtask=self._chain.task.subtask,
                watermark_us=self._watermark_of(split) if self._is_timed else None,
                activity=split.activity,
            )
            for split in self._pool.slowest(_SPLITS_SHOWN)
        ]

    def _watermark_of(self, split: LiveSplit) -> int:
        return self._clock.next_us if self._clock else split.watermark_us

    def _next_order(self, wake_at: float) -> SourceOrder | None:
        timeout = None if wake_at == math.inf else min(max(wake_at - time.monotonic(), 0), 60)
        try:
            return self._orders.get(timeout=timeout)
        except queue.Empty:
            return None

    def _obey(self, order: SourceOrder) -> None:
        match order:
            case Begin():
                self._reading = True
            case AddSplits():
                for state in order.splits:
                    self._pool.add(self._clock.take_over(state) if self._clock else state)
            case TableProgress():
                self._table = order
                self._rate.sharers = max(order.busy_subtasks, 1)
                if order.watermark_us != END:
                    self._promised_us = order.watermark_us
                # The table's watermark, not this subtask's own: a split may yet be added at it.
                self._chain.advance(order.watermark_us)
            case Barrier():
                if order.close_windows and self._reading and isinstance(self._source, Custodian):
                    self._read_all_accepted(self._source)
                elif order.halt and self._reading and time.monotonic() >= self._rate.ready_at:
                    self._look_once_more()
                self._reading &= not order.halt
                if order.close_windows:
                    self._chain.advance(END)
                self._readers.save_positions()
                self._saved = SourceSnapshot(
                    state_name=self._spec.state_name,
                    splits=[split.state(self._watermark_of(split)) for split in self._pool.splits],
                    watermark_us=self._promised_us,
                )
                self._chain.checkpoint(order.checkpoint, self._saved)

    def _read(self) -> float:
        """Poll one split if any is ready, and say when to come back."""
        now = time.monotonic()
        if now < self._rate.ready_at:
            return self._rate.ready_at
        if self._room() == 0:
            self._last_rows_at = now  # It is blocked, not quiet.
            self._chain.meter.set_behind(False)
            return now + _FULL_SECONDS
        can_read = self._can_read()
        # Retries and busy splits alternate, so that neither starves the other.
        self._retried_last = self._pool.next_retry() <= now and not (
            can_read and self._retried_last
        )
        if self._retried_last:
            self._poll(self._pool.take_caught_up(), now)
        elif can_read:
            self._poll(self._pool.take_busy(), now)
        else:
            self._chain.meter.set_behind(False)
            return self._pool.next_retry()
        self._chain.meter.set_behind(self._can_read() and time.monotonic() >= self._rate.ready_at)
        return now

    def _can_read(self) -> bool:
        lowest_us = self._pool.lowest_busy_us()
        return lowest_us is not None and not self._lead.is_too_far(
            lowest_us, self._table.slowest_busy_us
        )

    def _look_once_more(self) -> None:
        """A silent split is polled seldom, so what came just before a stop would be left."""
        resting = []
        while self._pool.next_retry() < math.inf:
            resting.append(self._pool.take_caught_up())
        for split in resting:
            self._poll(split, time.monotonic())

    def _read_all_accepted(self, source: Custodian) -> None:
        """Whatever the rate limit: once the windows have closed, they would all be late."""
        source.stop_accepting()
        self._look_once_more()
        while self._pool.lowest_busy_us() is not None:
            self._poll(self._pool.take_busy(), time.monotonic())

    def _poll(self, split: LiveSplit, now: float) -> None:
        limit = self._rate.allowance()
        if (room := self._room()) is not None:
            limit = min(limit, max(room, _FEWEST_RECORDS))
        if self._is_timed and not (self._clock or split.has_given_rows):
            limit = min(limit, _FIRST_POLL_RECORDS)
        polled = self._readers.poll(split, limit)
        if polled is NoRows.ENDED:
            split.finished = True
        elif polled is NoRows.CAUGHT_UP:
            idle_floor_us = BEGINNING if self._clock else self._table.idle_floor_us
            self._pool.gave_nothing(split, now, idle_floor_us)
        else:
            if polled.record_count:
                self._chain.meter.was_busy_since(now)
            with self._chain.meter.busy():
                rows, watermark_us = self._admission.admit(polled, self._watermark_of(split))
                self._chain.push(rows)
            if polled.watermark_us is not None:
                watermark_us = max(watermark_us, polled.watermark_us)
            if self._clock:
                self._clock.next_us = watermark_us
            elif self._is_timed:
                self._lead.record(watermark_us, rows.batch.num_rows)
            split.has_caught_up |= polled.caught_up and not polled.awaits_upstream
            rest_until = time.monotonic() + _REST_SECONDS if polled.caught_up else None
            self._pool.gave_rows(split, BEGINNING if self._clock else watermark_us, rest_until)
            self._rate.spend(polled.record_count, now)
            self._last_rows_at = time.monotonic()

    def _report_progress(self) -> float:
        """Tell the controller of any change, and say when there may be more to tell."""
        now = time.monotonic()
        if now < self._report_due_at:
            return self._report_due_at
        progress = self._pool.progress()
        progress.state_name, progress.subtask = self._spec.state_name, self._chain.task.subtask
        if self._clock:
            self._clock.tick(progress)
        quiet_at = self._last_rows_at + self._idle_timeout
        progress.quiet = now >= quiet_at
        if progress != self._last_report.source_progress:
            self._last_report = Report(source_progress=progress)
            self._report(self._last_report)
            self._report_due_at = now + _REPORT_SECONDS
        if self._clock:
            return now + TICK_SECONDS / 2
        return math.inf if progress.quiet else quiet_at
