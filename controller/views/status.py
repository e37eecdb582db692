"""The models of a pipeline's status."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from tailrace.controller.metrics.backfill import BackfillView
from tailrace.controller.metrics.load import StepLoad
from tailrace.controller.metrics.progress import KEPT_ERRORS, Progress
from tailrace.controller.protocol.records import (
    TERMINAL_STATUSES,
    Record,
    RowTotals,
    Settings,
    Status,
)
from tailrace.controller.store.pipelines import PipelineStore
from tailrace.controller.store.rows import StoredPipeline
from tailrace.dataflow.secrets.spans import masked_option
from tailrace.dataflow.times import EARLIEST, LATEST, format_time
from tailrace.protos.checkpoint_pb2 import TableCounts
from tailrace.protos.control_pb2 import SplitStatus

_SPLITS_SHOWN = 100


@dataclass(frozen=True)
class StatusSnapshot:
    """What a status is made from: a pipeline as its controller has it, or as it is stored."""

    id: str
    name: str
    controller: str | None
    record: Record
    progress: Progress
    waiting_for: str | None = None
    backfill: BackfillView | None = None

    @classmethod
    def of(cls, stored: StoredPipeline, store: PipelineStore | None = None) -> Self:
        """Make a snapshot of a stored row, with its errors if a store is given."""
        progress = Progress(stored.latest)
        progress.errors.extend(store.log("error", KEPT_ERRORS) if store else ())
        fence, backfill = stored.backfill_fence, stored.record.backfill
        own = Progress(fence.latest) if fence and backfill and fence.id == backfill.id else None
        view = BackfillView.of(stored.loaded(), progress, own) if backfill else None
        return cls(stored.id, stored.name, stored.controller, stored.record, progress, None, view)


class PastError(BaseModel):
    """An error from a pipeline's log."""

    time: datetime
    message: str


class Rows(BaseModel):
    """Row counts, since the pipeline was submitted."""

    rows_read: int
    rows_written: int
    rejects: int = Field(description="Late rows, and bad ones under bad_data = 'reject'.")
    dropped: int = Field(description="Bad rows under bad_data = 'drop'.")


class Table(Rows):
    """The row counts and the watermark of a source or a sink."""

    name: str
    watermark: str | None


class Split(BaseModel):
    """A split that a source is reading, such as a file or a partition."""

    table: str
    id: str
    subtask: int
    activity: Literal["reading", "caught_up", "idle"]
    watermark: str | None
    lag_seconds: float | None = Field(description="How far the watermark is behind the clock.")

    @classmethod
    def of(cls, split: SplitStatus) -> Self:
        watermark = _event_time(split.watermark_us if split.HasField("watermark_us") else None)
        lag = round(time.time() - split.watermark_us / 1e6, 3) if watermark else None
        return cls.model_validate(
            {"table": split.table, "id": masked_option("path", split.id), "subtask": split.subtask}
            | {"activity": SplitStatus.Activity.Name(split.activity).lower()}
            | {"watermark": watermark, "lag_seconds": lag}
        )


class PipelineSummary(Rows):
    """A pipeline or a replica set, as it is listed."""

    name: str
    status: Status
    version: int
    parallelism: int
    restarts: int = Field(description="Recoveries from failures.")
    last_checkpoint: int | None
    error: str | None = Field(description="Why it has failed or is recovering.")
    waiting_for: str | None
    state_bytes: int
    controller: str | None = Field(description="The controller that owns it.")
    schedule: str | None
    next_run_at: datetime | None
    backfill: BackfillView | None = Field(None, description="Null unless one is under way.")

    @classmethod
    def of(cls, snapshot: StatusSnapshot) -> Self:
        record, progress = snapshot.record, snapshot.progress
        own = {
            "next_run_at": None if record.status in TERMINAL_STATUSES else record.runs.next_at,
            "last_checkpoint": progress.latest.number if progress.latest else None,
            "state_bytes": progress.state_bytes(),
            **rows_of(progress.counts()),
            **cls._details(record, progress),
        }
        return cls.model_validate(vars(record.settings) | vars(record) | vars(snapshot) | own)

    @staticmethod
    def _details(record: Record, progress: Progress) -> dict[str, Any]:
        return {}


class Definition(BaseModel):
    """The script and settings that make up a version."""

    parallelism: int
    checkpoint_interval: float = Field(description="In seconds.")
    keep_checkpoints: int
    max_restarts: int
    memory: int = Field(description="Bytes to aim for, and to reserve on a fleet. 0 if not set.")
    schedule: str | None
    timezone: str | None
    autoscale: str | None
    autoscale_window: float = Field(description="In seconds.")
    query: str
    variables: Mapping[str, str]
    includes: Mapping[str, str] = Field(description="The text of each included file, by its path.")
    udfs: list[str] = Field(description="The names of its files of Python functions.")


class ReplicaView(Rows):
    """A replica, in the status of its set."""

    name: str
    status: Status
    version: int
    address: str = Field(description="The URL to post to: the first of `addresses`.")
    addresses: dict[str, str] = Field(description="Its URL for each table.")
    leaving: bool = Field(description="It is to be drained and deleted. Post to it no more.")
    parallelism: int
    restarts: int
    last_checkpoint: int | None
    controller: str | None
    error: str | None


class FullStatus(Definition, PipelineSummary):
    """The status of a pipeline, a replica or a replica set."""

    errors: list[PastError] = Field(description="The latest errors, oldest first.")
    tables: list[Table]
    steps: list[StepLoad] = Field(description="Each chain's load over the last ten seconds.")
    splits: list[Split] = Field(description="Unfinished splits, lowest watermark first.")
    addresses: dict[str, str] = Field({}, description="A replica's URL for each table.")
    replicas: list[ReplicaView] | None = Field(None, description="Null unless it is a replica set.")

    @staticmethod
    def _details(record: Record, progress: Progress) -> dict[str, Any]:
        watermarks = progress.watermarks()
        return definition_of(record.settings) | {
            "errors": [vars(entry) for entry in progress.errors],
            "tables": [
                Table(name=c.table, watermark=_event_time(watermarks.get(c.table)), **rows_of([c]))
                for c in progress.counts()
            ],
            "steps": progress.steps(),
            "splits": [Split.of(split) for split in progress.splits()[:_SPLITS_SHOWN]],
        }


def rows_of(counts: list[TableCounts]) -> dict[str, int]:
    """Sum the counts of tables into the fields of Rows."""
    return RowTotals.of(counts)._asdict()


def definition_of(settings: Settings) -> dict[str, Any]:
    """Return a version's settings under the names that a Definition has for them."""
    udfs = [file.name for file in settings.plan.udf_files]
    return vars(settings) | {"memory": settings.memory_bytes, "udfs": udfs}


def _event_time(time_us: int | None) -> str | None:
    return format_time(time_us) if time_us is not None and EARLIEST <= time_us <= LATEST else None
