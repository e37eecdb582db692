"""What a pipeline has done, for people to look at. No decision depends on it."""

from tailrace.controller.protocol.events import AttemptBegun, Event, Reported
from tailrace.controller.protocol.execution import Execution
from tailrace.controller.protocol.lifecycle import Pipeline
from tailrace.dataflow.counts import total_counts
from tailrace.protos.checkpoint_pb2 import Manifest, TableCounts
from tailrace.protos.control_pb2 import Statistics


class Progress:
    def __init__(self) -> None:
        self.latest: Manifest | None = None
        """The latest complete checkpoint."""
        self.watermarks: dict[str, int] = {}
        self._attempt_start = Manifest()
        self._by_worker: dict[str, Statistics] = {}

    def observe(self, event: Event, state: Pipeline) -> None:
        if isinstance(event, AttemptBegun):
            self.latest = event.restored
            self._attempt_start = event.restored or Manifest()
            self._by_worker = {}
        if not isinstance(attempt := state.attempt, Execution):
            return
        self.latest = attempt.checkpoints.latest
        self.watermarks = {
            table.spec.table.name: table.progress.watermark_us for table in attempt.tables.values()
        }
        match event:
            case Reported(attempt.attempt, worker, report) if report.HasField("statistics"):
                self._by_worker[worker] = report.statistics

    def counts(self) -> list[TableCounts]:
        """Since the lineage began, with rows that no checkpoint covers yet."""
        recent = [counts for part in self._by_worker.values() for counts in part.counts]
        return total_counts([*self._attempt_start.snapshot.counts, *recent])

    def state_bytes(self) -> int:
        return sum(part.state_bytes for part in self._by_worker.values())
