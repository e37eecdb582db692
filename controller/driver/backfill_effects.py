"""Carries out a backfill's instructions: its own attempts' and those that touch the pipeline."""

import hashlib
import json
import time
from collections.abc import Iterator
from dataclasses import replace

from tailrace.controller.checkpoints.storage import CheckpointStorage, json_lines_in
from tailrace.controller.driver.effects import EffectExecutor
from tailrace.controller.edits.switching import switched
from tailrace.controller.protocol import events
from tailrace.controller.protocol.instructions import (
    Instruction,
    ReadLatest,
    Recording,
    Release,
    Switch,
)
from tailrace.controller.protocol.records import Backfill, Outcome, Settings
from tailrace.controller.store.backfills import BackfillStore
from tailrace.controller.store.pipelines import PipelineStore, SupersededError
from tailrace.controller.store.rows import Checkpoint, StoredPipeline, Version
from tailrace.dataflow.errors import DamagedCheckpointError, TailraceError
from tailrace.dataflow.failures import failure_of
from tailrace.dataflow.storage import paths
from tailrace.dataflow.storage.folder import Folder
from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.protos.control_pb2 import CheckEdit, Job
from tailrace.protos.plan_pb2 import Plan


class BackfillExecutor(EffectExecutor):
    """The executor of one backfill, which has a fence and a folder within its pipeline's."""

    def __init__(
        self, store: PipelineStore, storage: CheckpointStorage, backfill: Backfill
    ) -> None:
        """`store` and `storage` are the pipeline's."""
        own = BackfillStore(store, backfill.id)

        def folder_in(url: str | None) -> Folder:
            return paths.backfill(storage.folder_in(url), backfill.id)

        super().__init__(own, CheckpointStorage(own, folder_in))
        self.backfill = backfill
        self._pipeline_store, self._pipeline_storage = store, storage

    def carry_out(self, instruction: Instruction) -> events.Event:
        if not isinstance(instruction, ReadLatest | Switch | Release):
            assert isinstance(instruction, Recording)
            return super().carry_out(instruction)
        try:
            match instruction:
                case ReadLatest():
                    return events.BackfillOutcome(self._read_latest(self._pipeline_store.read()))
                case Switch():
                    return events.BackfillOutcome(self.switch(instruction))
                case Release():
                    self.release(instruction.backfill, instruction.current)
                    return events.BackfillOutcome()
        except Exception as error:
            self.is_superseded |= isinstance(error, SupersededError)
            return events.BackfillOutcome(failure=failure_of(error))

    def switch(self, switch: Switch) -> Manifest | None:
        """Store the checkpoint with both states. None if the backfill is not at the latest."""
        store, storage = self._pipeline_store, self._pipeline_storage
        stored = store.begin_attempt()
        latest, checkpoint, own = self._read_latest(stored), stored.latest, self.store.read().latest
        assert checkpoint is not None
        if checkpoint.backfill == self.backfill.id:  # The answer to an earlier try was lost.
            return latest
        if checkpoint.number != switch.checkpoint or own is None:
            return None
        backfilled, number = self.storage.read(own), store.take_number(stored.attempt)
        self._adopt_files(backfilled, own, checkpoint, f"{number:012d}-{stored.attempt}")
        manifest = switched(latest, backfilled, self.backfill.id)
        manifest.checkpoint, manifest.attempt = number, stored.attempt
        storage.write(checkpoint.url, manifest)
        store.pin_for_update(checkpoint.number, switch.backfill.settings.version)
        store.keep_version(Version(switch.outgoing, checkpoint.number))
        both = Checkpoint.of(manifest, checkpoint.url, time.time())
        store.mark_complete(
            replace(both, backfill=self.backfill.id), is_committed=stored.latest_is_committed
        )
        return manifest

    def release(self, backfill: Backfill, current: Settings) -> None:
        """Keep the rejects of a backfill that has switched, and remove all else that it made."""
        stored, url = self._pipeline_store.read(), current.checkpoint_url
        if backfill.outcome is Outcome.SWITCHED:
            self._keep_new_rejects(stored, url)
        self._forget_sources(stored, backfill, current)
        self.storage.folder_in(url).delete_all()

    def _forget_sources(
        self, stored: StoredPipeline, backfill: Backfill, current: Settings
    ) -> None:
        """Release what it holds upstream, but for the new tables that the pipeline now reads."""
        from tailrace.connectors.api.registry import forget_sources  # With Arrow.

        kept = {node.source.table.name.lower() for node in current.plan.nodes}
        sources = [node.source for node in backfill.plan.nodes if node.HasField("source")]
        tables = [s.table for s in sources if s.is_replayed or s.table.name.lower() not in kept]
        forget_sources(tables, self._job_outside_attempts(stored))

    def check_of_history(self) -> tuple[CheckEdit, Manifest]:
        """The question whether the sources have their history, and the checkpoint it is about."""
        stored = self._pipeline_store.read()
        latest = self._read_latest(stored)
        replayed = {n.source.state_name for n in self.backfill.plan.nodes if n.source.is_replayed}
        parts = [part for part in latest.snapshot.sources if part.state_name in replayed]
        return CheckEdit(backfill=self._job_outside_attempts(stored), replayed=parts), latest

    def _job_outside_attempts(self, stored: StoredPipeline) -> Job:
        job = self._job(stored, self.backfill.plan, "", stored.record.settings.checkpoint_url)
        job.is_first_start = True  # Or a source would wait for a server that cannot be reached.
        return job

    def _job(self, stored: StoredPipeline, plan: Plan, lineage: str, url: str | None) -> Job:
        job = super()._job(stored, plan, lineage, url)
        job.backfill.id, job.backfill.accepts_gaps = self.backfill.id, self.backfill.accepts_gaps
        job.backfill.pipeline_url = self._pipeline_storage.folder_in(url).url
        return job

    def _read_latest(self, stored: StoredPipeline) -> Manifest:
        if stored.latest is None:
            raise TailraceError("The pipeline has no checkpoint yet.")
        try:
            return self._pipeline_storage.read(stored.latest)
        except DamagedCheckpointError:
            if (later := self._pipeline_store.read()).latest == stored.latest:
                raise
        return self._read_latest(later)  # The pipeline has run on, and cleaned that one up.

    def _adopt_files(
        self, backfilled: Manifest, own: Checkpoint, latest: Checkpoint, prefix: str
    ) -> None:
        """Put the backfill's state in the pipeline's lineage, under names that clean-up spares."""
        source = paths.state(self.storage.folder_in(own.url), own.lineage)
        target = paths.state(self._pipeline_storage.folder_in(latest.url), latest.lineage)
        runs = [run for each in backfilled.snapshot.states for run in each.runs]
        for name in sorted({run.file for run in runs}):
            if not source.copy(name, target, f"{prefix}-{name}"):
                raise DamagedCheckpointError(source.url_of(name), "it is missing")
        for run in runs:
            run.file = f"{prefix}-{run.file}"

    def _keep_new_rejects(self, stored: StoredPipeline, url: str | None) -> None:
        """Add to the pipeline's rejects those that only the new version makes."""
        own = paths.rejects(self.storage.folder_in(url))
        if not own.names():
            return
        from tailrace.connectors import Scope
        from tailrace.connectors.support.part_names import published_name

        target = paths.rejects(self._pipeline_storage.folder_in(url))
        known = set(map(_identity, json_lines_in(target)))

        def new_lines() -> Iterator[bytes]:
            return (line for line in json_lines_in(own) if _identity(line) not in known)

        assert stored.latest is not None
        scope = Scope(stored.id, stored.latest.lineage, stored.attempt)
        name = published_name(scope, stored.latest.number, int(self.backfill.id, 16), "json")
        if next(new_lines(), None):
            target.write(name, new_lines())


def _identity(line: bytes) -> bytes:
    """What tells a reject from others, whichever version made it."""
    reject = json.loads(line)
    place = (reject["table"], reject["position"]) if reject["position"] else ()
    return hashlib.blake2b(
        repr((reject["reason"], place, reject["row"])).encode(), digest_size=16
    ).digest()
