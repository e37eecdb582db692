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
    moment,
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
        return cls(id=entry.id, time=moment(entry.time), level=entry.level, message=entry.message)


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
        return [
            cls(
                version=settings.version,
                current=settings is current,
                origin=settings.origin,
                created_at=None if settings.created_at is None else moment(settings.created_at),
                last_checkpoint=pinned if pinned in kept else None,
                parallelism=settings.parallelism,
                schedule=settings.schedule,
                **definition_of(settings),
            )
            for settings, pinned in (
                (each.settings, each.last_checkpoint) for each in [*earlier, Version(current)]
            )
        ]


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
        return cls(
            id=run.id,
            cause=run.cause,
            version=run.version,
            result=run.result,
            started_at=moment(run.started_at),
            ended_at=None if run.ended_at is None else moment(run.ended_at),
            restarts=run.restarts,
            error=run.error,
            **run.rows._asdict(),
        )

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
        return cls(
            number=checkpoint.number,
            completed_at=moment(checkpoint.completed_at),
            state_bytes=checkpoint.state_bytes,
            pinned=checkpoint.is_pinned,
            **rows_of(checkpoint.counts),
        )


class ReplicaCheckpoint(BaseModel):
    """The checkpoint that a savepoint pinned in one replica."""

    name: str
    number: int


class SetSavepoint(BaseModel):
    """A savepoint of a replica set: one checkpoint of each replica."""

    replicas: list[ReplicaCheckpoint]
