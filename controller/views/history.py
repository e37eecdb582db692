"""A pipeline's past: its log, versions, runs and checkpoints."""

from datetime import datetime
from typing import Self

from pydantic import BaseModel, Field

from tailrace.controller.protocol.records import Cause, Result, RowTotals, Run
from tailrace.controller.store.pipelines import PipelineStore
from tailrace.controller.store.rows import Checkpoint, LogEntry, StoredPipeline, Version
from tailrace.controller.views.status import (
    Definition,
    Rows,
    StatusSnapshot,
    definition_of,
    rows_of,
)


class LogLine(BaseModel):
    """A line of a pipeline's log."""

    id: int
    time: datetime
    level: str
    message: str

    @classmethod
    def of(cls, entry: LogEntry) -> Self:
        return cls.model_validate(vars(entry))


class VersionView(Definition):
    """One version of a pipeline: its script and settings."""

    version: int
    current: bool
    origin: str | None = Field(description="Such as 'submit', 'update' or 'rollback to 2'.")
    created_at: datetime | None
    last_checkpoint: int | None = Field(description="Pinned when it was replaced, if still kept.")

    @classmethod
    def all(cls, stored: StoredPipeline, store: PipelineStore) -> list[Self]:
        current = stored.record.settings
        earlier = [v for v in store.earlier_versions() if v.settings.version < current.version]
        kept = {checkpoint.number for checkpoint in store.checkpoints()}
        views = []
        for version in [*earlier, Version(current)]:
            pinned = version.last_checkpoint if version.last_checkpoint in kept else None
            own = {"current": version.settings is current, "last_checkpoint": pinned}
            views.append(cls.model_validate(definition_of(version.settings) | own))
        return views


class RunView(Rows):
    """A scheduled run. Its rows are those that it committed, or so far if it is running."""

    id: int
    cause: Cause
    version: int
    result: Result
    started_at: datetime | None = None
    ended_at: datetime | None = Field(None, description="If interrupted, its last checkpoint.")
    restarts: int = 0
    error: str | None = None

    @classmethod
    def of(cls, run: Run) -> Self:
        return cls.model_validate(vars(run) | run.rows._asdict())

    @classmethod
    def current(cls, snapshot: StatusSnapshot) -> list[Self]:
        """The latest run, and the one that has been asked for."""
        record, runs = snapshot.record, snapshot.record.runs
        run = runs.run
        if runs.open_run:
            totals = RowTotals.of(snapshot.progress.counts())
            run = runs.open_run.so_far(totals, record.restarts, record.error)
        views = [cls.of(run)] if run else []
        if runs.asked:
            queued = {"id": runs.next_id, "cause": runs.asked, "result": Result.QUEUED}
            queued |= {"version": record.settings.version, **RowTotals()._asdict()}
            views.append(cls.model_validate(queued))
        return views

    @classmethod
    def all(cls, snapshot: StatusSnapshot, store: PipelineStore) -> list[Self]:
        views = {
            view.id: view for view in [*cls.current(snapshot), *map(cls.of, store.ended_runs())]
        }
        return [views[number] for number in sorted(views)]


class KeptCheckpoint(Rows):
    """A checkpoint that a pipeline can start from."""

    number: int
    completed_at: datetime
    state_bytes: int
    pinned: bool = Field(description="A savepoint, which retention leaves alone.")

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Self:
        own = {"pinned": checkpoint.is_pinned, **rows_of(checkpoint.counts)}
        return cls.model_validate(vars(checkpoint) | own)


class ReplicaCheckpoint(BaseModel):
    """The checkpoint that a savepoint pinned in one replica."""

    name: str
    number: int


class SetSavepoint(BaseModel):
    """A savepoint of a replica set: one checkpoint of each replica."""

    replicas: list[ReplicaCheckpoint]
