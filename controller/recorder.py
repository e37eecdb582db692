"""Carries out the instructions that touch the metadata database or checkpoint storage."""

import logging
import secrets

from tailrace.controller.archive import Archive
from tailrace.controller.protocol import events, instructions
from tailrace.controller.store.pipelines import CheckpointRecord, PipelineStore
from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.failures import failure_of
from tailrace.protos.control_pb2 import Job
from tailrace.protos.plan_pb2 import Plan

logger = logging.getLogger(__name__)

Recording = instructions.SaveStatus | instructions.BeginAttempt | instructions.AttemptInstruction


class Recorder:
    """Its methods block, and never raise: a failure comes back as an event."""

    def __init__(
        self,
        store: PipelineStore,
        archive: Archive,
        plan: Plan,
        checkpoint_url: str | None,
        abandoned_lineage: str | None,
    ) -> None:
        """`abandoned_lineage` is the one that a fresh start leaves behind."""
        self._store = store
        self._archive = archive
        self._plan = plan
        self._checkpoint_url = checkpoint_url
        self._abandoned_lineage = abandoned_lineage

    def carry_out(self, instruction: Recording) -> events.Event | None:
        try:
            return self._try(instruction)
        except Exception as error:
            failure = failure_of(error)
        match instruction:
            case instructions.AttemptInstruction(attempt):
                return events.InstructionFailed(attempt, failure)
            case instructions.BeginAttempt():
                return events.SetupFailed(failure)
        logger.info("The status was not saved. %s", failure.message)
        return None

    def clean_up(self) -> None:
        try:
            self._archive.clean_up()
        except TailraceError as error:
            logger.warning("Old checkpoint files were left in place. %s", error)

    def _try(self, instruction: Recording) -> events.Event | None:
        match instruction:
            case instructions.SaveStatus(status, error):
                self._store.save_status(status, error)
            case instructions.BeginAttempt():
                return self._begin_attempt()
            case instructions.TakeNumber(attempt):
                return events.Numbered(attempt, self._store.take_number(attempt))
            case instructions.WriteManifest(attempt, manifest):
                self._archive.write(self._checkpoint_url, manifest)
                return events.ManifestWritten(attempt, manifest.checkpoint)
            case instructions.MarkComplete(attempt, manifest):
                number, url = manifest.checkpoint, self._checkpoint_url
                self._store.mark_complete(CheckpointRecord(number, url, manifest.lineage, attempt))
                return events.MarkedComplete(attempt, number)
            case instructions.MarkCommitted(attempt, checkpoint):
                self._store.mark_committed(attempt, checkpoint)
                return events.MarkedCommitted(attempt, checkpoint)
        return None

    def _begin_attempt(self) -> events.AttemptBegun:
        record = self._store.begin_attempt()
        restored = None
        if record.latest and record.latest.lineage != self._abandoned_lineage:
            restored = self._archive.read(record.latest)
        lineage = restored.lineage if restored else secrets.token_hex(6)
        url = self._archive.lineage_folder(self._checkpoint_url, lineage).url
        job = Job(plan=self._plan, owner=record.owner, lineage=lineage, url=url)
        return events.AttemptBegun(record.attempt, job, restored, record.latest_is_committed)
