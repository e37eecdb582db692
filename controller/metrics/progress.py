"""What a pipeline has done, for people and the autoscaler. The protocol does not depend on it."""

import math
import time
from collections import defaultdict, deque

from tailrace.controller.metrics.load import Readings, StepLoad, readings_of, step_loads
from tailrace.controller.metrics.trends import Gauges, Trend
from tailrace.controller.protocol import coordinator
from tailrace.controller.protocol.events import AttemptBegun, Event, Reported
from tailrace.controller.protocol.execution import Execution
from tailrace.controller.protocol.pipeline import Pipeline
from tailrace.controller.protocol.records import RowTotals, Status
from tailrace.controller.store.rows import Checkpoint, LogEntry
from tailrace.dataflow.network.rpc import REPORT_SECONDS
from tailrace.dataflow.plan.counts import highest_counts, total_counts
from tailrace.dataflow.times import EARLIEST, LATEST, format_time
from tailrace.protos.checkpoint_pb2 import Manifest, TableCounts
from tailrace.protos.control_pb2 import SplitStatus, Statistics
from tailrace.protos.plan_pb2 import Plan

KEPT_ERRORS = 20

# A running pipeline is not said to wait for a step of a checkpoint that is this young.
_SLOW_CHECKPOINT_SECONDS = 1.0
# Steps are shown over the last ten seconds.
_KEPT_READINGS = 1 + round(10 / REPORT_SECONDS)


class Progress:
    """A pipeline's row counts, watermarks and load, from its checkpoints and workers' reports."""

    def __init__(self, latest: Checkpoint | None) -> None:
        self.latest = latest
        """The latest complete checkpoint."""
        self.errors: deque[LogEntry] = deque(maxlen=KEPT_ERRORS)
        self.has_final_checkpoint = False
        """Whether the last attempt that read rows completed a checkpoint of them all."""
        self.awaited_by_workflows: str | None = None
        self.trend = Trend()
        self._running: Execution | None = None
        self._by_worker: dict[str, Statistics] = {}
        self._readings: dict[str, deque[Readings]] = defaultdict(
            lambda: deque([{}], _KEPT_READINGS)
        )

    def completed(self, manifest: Manifest, url: str | None) -> None:
        if self.latest is None or self.latest.number < manifest.checkpoint:
            self.latest = Checkpoint.of(manifest, url, time.time())

    def observe(self, event: Event, state: Pipeline) -> None:
        if isinstance(event, AttemptBegun) and event.latest:  # Its answer may have been lost.
            self.completed(event.latest.manifest, state.settings.checkpoint_url)
        self._running = state.attempt if isinstance(state.attempt, Execution) else None
        if self._running is not None:
            phase = self._running.checkpoints.phase
            self.has_final_checkpoint = isinstance(phase, coordinator.Committing) and phase.is_final
        match self._running, event:
            case None, _:
                self._by_worker = {}
                self._readings.clear()
            case Execution(attempt=current), Reported(attempt, worker, report) if (
                attempt == current and report.HasField("statistics")
            ):
                self._by_worker[worker] = report.statistics
                self._readings[worker].append(readings_of(report.statistics.tasks))

    def committed_counts(self) -> list[TableCounts]:
        return self.latest.counts if self.latest else []

    def counts(self) -> list[TableCounts]:
        """Rows by table since the last fresh start, with those that no checkpoint covers yet."""
        if self._running is None:
            return self.committed_counts()
        recent = [counts for part in self._by_worker.values() for counts in part.counts]
        reported = total_counts([*self._running.checkpoints.start.snapshot.counts, *recent])
        return highest_counts([*reported, *self.committed_counts()])

    def has_read(self) -> bool:
        return any(counts.read for counts in self.counts())

    def state_bytes(self) -> int:
        if self._by_worker:
            return sum(part.state_bytes for part in self._by_worker.values())
        return self.latest.state_bytes if self.latest else 0

    def watermarks(self) -> dict[str, int]:
        """The watermark of each table that has an event time, while it is being read."""
        return {
            table.spec.table.name: table.progress.watermark_us
            for table in (self._running.tables.values() if self._running else ())
            if table.spec.HasField("event_time")
        }

    def event_times(self) -> dict[str, float]:
        """In seconds, the watermarks that stand for a time and not for its beginning or end."""
        marks = self.watermarks().items()
        return {name: time_us / 1e6 for name, time_us in marks if EARLIEST <= time_us <= LATEST}

    def readings(self) -> Readings:
        """The latest reading of each task."""
        return {key: task for kept in self._readings.values() for key, task in kept[-1].items()}

    def steps(self) -> list[StepLoad]:
        """The load of each chain over the last ten seconds. Empty unless it is running."""
        if self._running is None:
            return []
        oldest = {key: task for kept in self._readings.values() for key, task in kept[0].items()}
        return step_loads(self._running.checkpoints.start.plan, oldest, self.readings())

    def running_plan(self) -> Plan | None:
        return self._running.checkpoints.start.plan if self._running else None

    def sample(self, now: float) -> None:
        """Add a point to the trend."""
        steps = self.steps()
        gauges = Gauges(
            busy=max((step.busiest for step in steps), default=math.nan),
            back_pressured=max((step.back_pressured for step in steps), default=math.nan),
            watermark_lag_seconds=now - min(self.event_times().values(), default=math.nan),
            state_bytes=self.state_bytes(),
        )
        self.trend.sample(now, RowTotals.of(self.counts()), gauges)

    def splits(self) -> list[SplitStatus]:
        """The unfinished splits, those with the lowest watermarks first."""
        splits = [split for part in self._by_worker.values() for split in part.splits]
        return sorted(splits, key=lambda s: (not s.HasField("watermark_us"), s.watermark_us, s.id))

    def obstacle(self, state: Pipeline, now: float) -> str | None:
        """What holds up the pipeline's next status or checkpoint. `now` is its own clock."""
        awaited = state.waiting_for
        if self._running is None or state.rescale_to is not None:
            return awaited
        checkpoints = self._running.checkpoints
        phase_seconds = now - (checkpoints.phase_deadline - coordinator.TIMEOUT_SECONDS)
        if state.status is Status.RUNNING and phase_seconds < _SLOW_CHECKPOINT_SECONDS:
            return self.awaited_by_workflows
        tasks = [task for part in self._by_worker.values() for task in part.unsaved_tasks]
        if tasks and isinstance(checkpoints.phase, coordinator.Collecting):
            return f"{awaited}, held up by {', '.join(tasks[:3])}{', ...' * (len(tasks) > 3)}"
        return awaited or self.awaited_by_workflows

    def slowest_split(self) -> str | None:
        split = next(iter(self.splits()), None)
        if split is None or not split.HasField("watermark_us"):
            return None
        is_a_time = EARLIEST <= split.watermark_us <= LATEST
        where = f" at {format_time(split.watermark_us)}" if is_a_time else ""
        return f"split {split.id} of table {split.table}, which holds the watermark{where}"
