"""A backfill's attempt on one worker. It counts rows up to given ends, and has no sink."""

from simulation.attempt import Attempt
from simulation.lifecycle_checker import BAD_DATA
from simulation.source import positions_in
from tailrace.dataflow.storage import paths
from tailrace.protos import control_pb2 as control
from tailrace.protos.checkpoint_pb2 import SourceSnapshot

_ROWS_PER_STEP = 12


class Replay(Attempt):
    """A simulated attempt of a backfill on one worker."""

    def __init__(self, *identity):
        super().__init__(*identity)
        self._ends, self._target = {}, 0
        self._is_due = False

    def obey(self, order):
        match order.WhichOneof("kind"):
            case "recommit":
                self.report(recommitted=control.Recommitted(checkpoint=order.recommit.checkpoint))
            case "enumerate_splits":
                self.report(enumerated=control.SplitsEnumerated())
            case "read_up_to":
                self._ends |= positions_in([SourceSnapshot(splits=order.read_up_to.ends)])
                self._target = order.read_up_to.target
                self._catch_up_soon()
            case "table_progress":
                self.pipeline.backfill_checker.closes(order.table_progress.watermark_us)
                super().obey(order)
            case _:
                super().obey(order)

    def report(self, **body):
        # Nothing would follow a stale report of progress to put it right.
        super().report(may_repeat="progress" not in body, **body)

    def read_source(self):
        for split, position in self._positions.items():
            self._read(split, max(min(position + _ROWS_PER_STEP, self._ends[split]), position))
        self.pipeline.backfill_checker.reads(self._positions)

    def _folder(self):
        return paths.backfill(super()._folder(), self._order.job.backfill.id)

    def _begin(self):
        self._is_reading = True
        self._catch_up_soon()

    def _catch_up_soon(self):
        if not self._is_reading:
            return
        self._report_progress()
        if not self._is_due and self._is_behind(self._positions):
            self._is_due = True
            seconds = self._worker.world.random.choice([0, 0.1, 0.6]) + self._faults.latency()
            self._worker.after(seconds, self._read_on)

    def _read_on(self):
        self._is_due = False
        if self.is_cancelled or not self._is_reading:
            return
        if self._order.job.backfill.id in self.pipeline.backfill_checker.doomed:
            self.report(failure=control.Failure(kind=control.Failure.FATAL, message=BAD_DATA))
        else:
            self.read_source()
            self._catch_up_soon()

    def _is_behind(self, splits):
        return any(self._positions[split] < self._ends[split] for split in splits)

    def _progress_of(self, subtask):
        progress = super()._progress_of(subtask)
        progress.reached = 0 if self._is_behind(self.subtasks[subtask]) else self._target
        return progress

    def _stage(self, checkpoint, writer):
        pass
