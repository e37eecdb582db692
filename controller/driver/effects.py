"""Carries out the instructions that touch the metadata database or checkpoint storage."""

import contextlib
import errno
import secrets
import time

from tailrace.controller.checkpoints.storage import CheckpointStorage
from tailrace.controller.edits.rewinding import superseding
from tailrace.controller.protocol import events, instructions
from tailrace.controller.protocol.records import Settings
from tailrace.controller.store.pipelines import PipelineStore, SupersededError
from tailrace.controller.store.rows import Checkpoint, StoredPipeline
from tailrace.dataflow.errors import DamagedCheckpointError, TailraceError
from tailrace.dataflow.failures import failure_of
from tailrace.dataflow.secrets.sealing import with_secrets_of
from tailrace.dataflow.storage import paths
from tailrace.protos.control_pb2 import Failure, Job
from tailrace.protos.plan_pb2 import Plan


class EffectExecutor:
    """Carries out one pipeline's instructions on the database and on checkpoint storage."""

    def __init__(self, store: PipelineStore, storage: CheckpointStorage) -> None:
        self.store = store
        self.storage = storage
        self.is_superseded = False
        self._newest_serial = 0

    def carry_out(self, instruction: instructions.Recording) -> events.Event:
        """Carry out an instruction and return its outcome, even a failure, as an event. Blocks."""
        try:
            return self._try(instruction)
        except Exception as error:
            self.is_superseded |= isinstance(error, SupersededError)
            failure = failure_of(error)
            # Checkpoints often share the database's disk, and a server waits for that to clear.
            is_full = getattr(error.__cause__, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
            if is_full and self.store.waits_for_resources:
                failure.kind = Failure.RETRYABLE
        match instruction:
            case instructions.Save(record):
                return events.SaveEnded(record, failure)
            case instructions.BeginAttempt(serial):
                return events.BeginFailed(serial, failure)
        return events.InstructionFailed(instruction.attempt, failure)

    def _try(self, instruction: instructions.Recording) -> events.Event:
        match instruction:
            case instructions.Save(record):
                self.store.save(record)
                return events.SaveEnded(record)
            case instructions.BeginAttempt(serial, settings):
                self._newest_serial = max(self._newest_serial, serial)
                stored = self.store.begin_attempt(lambda: serial >= self._newest_serial)
                return self.begin_attempt(serial, stored, settings)
            case instructions.TakeNumber(attempt):
                return events.Numbered(attempt, self.store.take_number(attempt))
            case instructions.WriteManifest(attempt, manifest, url):
                self.storage.write(url, manifest)
                return events.ManifestWritten(attempt, manifest.checkpoint)
            case instructions.MarkComplete(attempt, manifest, url):
                self.store.mark_complete(Checkpoint.of(manifest, url, time.time()))
                return events.MarkedComplete(attempt, manifest.checkpoint)
            case instructions.MarkCommitted(attempt, checkpoint):
                self.store.mark_committed(attempt, checkpoint)
                return events.MarkedCommitted(attempt, checkpoint)
        raise TypeError(instruction)

    def begin_attempt(
        self, serial: int, stored: StoredPipeline, settings: Settings
    ) -> events.AttemptBegun:
        branch, checkpoint, url = settings.branch, stored.latest, settings.checkpoint_url
        self.storage.make_private(url)
        job = self._job(stored, settings.plan, secrets.token_hex(6), url)
        latest = restored = abandoned = None
        if checkpoint and (branch is None or branch.lineage != checkpoint.lineage):
            latest = self._latest(stored, checkpoint, settings.plan)
            restored, job.lineage = latest.manifest, checkpoint.lineage
        elif checkpoint and branch and branch.from_checkpoint is not None:
            earlier = self._kept(branch.from_checkpoint)
            try:
                restored = with_secrets_of(settings.plan, self.storage.read(earlier))
                self.storage.copy_state(earlier, url, job.lineage)
            except DamagedCheckpointError:
                self._kept(earlier.number)  # Retention may have taken it just now.
                raise
            try:
                latest = self._latest(stored, checkpoint, settings.plan)
            except DamagedCheckpointError:
                latest = None  # The reason to rewind, perhaps. What it owes is written again.
            else:
                source = paths.state(self.storage.folder_in(checkpoint.url), checkpoint.lineage)
                target = paths.state(self.storage.folder_in(url), job.lineage)
                restored = superseding(restored, latest.manifest, source, target)
        elif checkpoint:
            with contextlib.suppress(TailraceError):  # Damage may be the reason to start over.
                abandoned = self.storage.read(checkpoint)
        return events.AttemptBegun(serial, stored.attempt, job, latest, restored, abandoned)

    def _latest(self, stored: StoredPipeline, checkpoint: Checkpoint, plan: Plan) -> events.Latest:
        manifest = with_secrets_of(plan, self.storage.read(checkpoint))
        job = self._job(stored, manifest.plan, manifest.lineage, checkpoint.url)
        return events.Latest(job, manifest, stored.latest_is_committed)

    def _job(self, stored: StoredPipeline, plan: Plan, lineage: str, url: str | None) -> Job:
        folder_url = self.storage.folder_in(url).url
        return Job(name=stored.name, plan=plan, owner=stored.id, lineage=lineage, url=folder_url)

    def _kept(self, number: int) -> Checkpoint:
        for checkpoint in self.store.checkpoints():
            if checkpoint.number == number:
                return checkpoint
        raise TailraceError(f"Checkpoint {number} is no longer kept.")
