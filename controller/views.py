"""What users are shown of pipelines and workers, by the REST API and from a state folder."""

import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from tailrace.controller.progress import Progress
from tailrace.controller.protocol.records import Record, Status
from tailrace.controller.scheduling.scheduler import Member
from tailrace.controller.store.rows import Checkpoint, LogEntry
from tailrace.dataflow.times import EARLIEST, LATEST, format_time
from tailrace.protos.checkpoint_pb2 import TableCounts
from tailrace.protos.control_pb2 import SplitStatus

_SPLITS_SHOWN = 100


class LogLine(BaseModel):
    id: int
    time: datetime
    level: str
    message: str

    @classmethod
    def of(cls, entry: LogEntry) -> Self:
        return cls(id=entry.id, time=_moment(entry.time), level=entry.level, message=entry.message)


class PastError(BaseModel):
    time: datetime
    message: str


class Rows(BaseModel):
    """Counted since the pipeline was submitted."""

    rows_read: int
    rows_written: int
    rejects: int = Field(description="Late rows, and bad ones under bad_data = 'reject'.")
    dropped: int = Field(description="Bad rows under bad_data = 'drop'.")


class Table(Rows):
    name: str
    watermark: str | None


class Split(BaseModel):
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
            {"table": split.table, "id": split.id, "subtask": split.subtask}
            | {"activity": SplitStatus.Activity.Name(split.activity).lower()}
            | {"watermark": watermark, "lag_seconds": lag}
        )


class PipelineSummary(Rows):
    name: str
    status: Status
    version: int
    parallelism: int
    restarts: int = Field(description="Recoveries from failures.")
    last_checkpoint: int | None
    error: str | None = Field(description="Why it has failed or is recovering.")
    waiting_for: str | None
    state_bytes: int

    @classmethod
    def of(cls, name: str, record: Record, progress: Progress, waiting_for: str | None) -> Self:
        return cls(
            name=name,
            status=record.status,
            version=record.settings.version,
            parallelism=record.settings.parallelism,
            restarts=record.restarts,
            last_checkpoint=progress.latest.number if progress.latest else None,
            error=record.error,
            waiting_for=waiting_for,
            state_bytes=progress.state_bytes(),
            **_rows(progress.counts()),
            **cls._details(record, progress),
        )

    @staticmethod
    def _details(record: Record, progress: Progress) -> dict[str, Any]:
        return {}


class PipelineStatus(PipelineSummary):
    checkpoint_interval: float = Field(description="In seconds.")
    keep_checkpoints: int
    max_restarts: int
    memory: int = Field(description="Bytes to aim for, and to reserve on a fleet. 0 if not set.")
    query: str
    variables: Mapping[str, str]
    errors: list[PastError] = Field(description="The latest ones, oldest first.")
    tables: list[Table]
    splits: list[Split] = Field(description="Unfinished ones, lowest watermark first.")

    @staticmethod
    def _details(record: Record, progress: Progress) -> dict[str, Any]:
        settings, watermarks = record.settings, progress.watermarks()
        return {
            "checkpoint_interval": settings.checkpoint_interval,
            "keep_checkpoints": settings.keep_checkpoints,
            "max_restarts": settings.max_restarts,
            "memory": settings.memory_bytes,
            "query": settings.query,
            "variables": settings.variables,
            "errors": [PastError(time=_moment(e.time), message=e.message) for e in progress.errors],
            "tables": [
                Table(name=c.table, watermark=_event_time(watermarks.get(c.table)), **_rows([c]))
                for c in progress.counts()
            ],
            "splits": [Split.of(split) for split in progress.splits()[:_SPLITS_SHOWN]],
        }


class KeptCheckpoint(Rows):
    number: int
    completed_at: datetime
    state_bytes: int
    pinned: bool = Field(description="A savepoint, which retention leaves alone.")

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Self:
        return cls(
            number=checkpoint.number,
            completed_at=_moment(checkpoint.completed_at),
            state_bytes=checkpoint.state_bytes,
            pinned=checkpoint.is_pinned,
            **_rows(checkpoint.counts),
        )


class Worker(BaseModel):
    id: str
    host: str
    pid: int
    slots: int
    free_slots: int
    memory_bytes: int
    free_memory_bytes: int
    pipelines: list[str]
    leaving: bool = Field(description="It is handing its work over.")

    @classmethod
    def of(cls, member: Member, names_by_id: Mapping[str, str]) -> Self:
        return cls(
            id=member.hello.worker,
            host=member.hello.host,
            pid=member.hello.pid,
            slots=member.slots,
            free_slots=member.free_slots,
            memory_bytes=member.hello.memory_bytes,
            free_memory_bytes=member.free_memory_bytes,
            pipelines=sorted(names_by_id[each] for each in member.pipelines),
            leaving=member.is_leaving,
        )


def _rows(counts: list[TableCounts]) -> dict[str, int]:
    return {
        "rows_read": sum(table.read for table in counts),
        "rows_written": sum(table.written for table in counts),
        "rejects": sum(table.late + table.bad_rejected for table in counts),
        "dropped": sum(table.bad_dropped for table in counts),
    }


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _event_time(time_us: int | None) -> str | None:
    return format_time(time_us) if time_us is not None and EARLIEST <= time_us <= LATEST else None
