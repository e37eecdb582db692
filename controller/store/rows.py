"""What the metadata database's rows mean. Their JSON only ever gains fields, with defaults."""

import json
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from google.protobuf.json_format import ParseDict

from tailrace.controller.protocol.records import Branch, Intent, Record, Settings, Status
from tailrace.protos.checkpoint_pb2 import Manifest, TableCounts
from tailrace.protos.plan_pb2 import Plan


@dataclass(frozen=True)
class Checkpoint:
    number: int
    url: str | None
    """The checkpoint storage that it is in, or None for the state folder's."""
    lineage: str
    attempt: int
    completed_at: float = field(default=0.0, compare=False)
    state_bytes: int = field(default=0, compare=False)
    tables: list[dict[str, Any]] = field(default_factory=list, compare=False)
    is_pinned: bool = field(default=False, compare=False)

    @classmethod
    def of(cls, manifest: Manifest, url: str | None, now: float) -> "Checkpoint":
        snapshot = manifest.snapshot
        runs = {(r.file, r.offset): r.length for part in snapshot.states for r in part.runs}
        tables = [{f.name: value for f, value in counts.ListFields()} for counts in snapshot.counts]
        identity = (manifest.checkpoint, url, manifest.lineage, manifest.attempt)
        return cls(*identity, now, sum(runs.values()), tables)

    @property
    def counts(self) -> list[TableCounts]:
        return [ParseDict(table, TableCounts()) for table in self.tables]

    def to_json(self) -> str:
        return json.dumps({k: v for k, v in asdict(self).items() if k != "is_pinned"})

    @classmethod
    def from_json(cls, details: str, *, is_pinned: bool = False) -> "Checkpoint":
        return cls(**json.loads(details), is_pinned=is_pinned)


@dataclass(frozen=True)
class StoredPipeline:
    id: str
    name: str
    is_served: bool
    record: Record
    attempt: int
    next_checkpoint: int
    latest: Checkpoint | None
    latest_is_committed: bool
    owner: str

    @property
    def owes_commit(self) -> bool:
        return self.latest is not None and not self.latest_is_committed

    @classmethod
    def of(cls, row: Any) -> "StoredPipeline":
        values = json.loads(row.settings)
        branch = values.pop("branch")
        settings = Settings(Plan.FromString(row.plan), **values, branch=branch and Branch(**branch))
        status, intent = Status(row.status), Intent(row.intent)
        return cls(
            row.id,
            row.name,
            row.is_served,
            Record(settings, intent, status, row.rescale_to, row.restarts, row.error),
            row.attempt,
            row.next_checkpoint,
            Checkpoint.from_json(row.latest_details) if row.latest_details else None,
            row.latest_is_committed,
            row.owner,
        )


@dataclass(frozen=True)
class LogEntry:
    time: float
    level: str
    message: str
    id: int = 0


def columns_of(record: Record) -> dict[str, Any]:
    settings = record.settings
    values = {each.name: getattr(settings, each.name) for each in fields(settings)}
    plan = values.pop("plan")
    return {
        "intent": record.intent.value,
        "settings": json.dumps(values, default=asdict),
        "plan": plan.SerializeToString(),
        "rescale_to": record.rescale_to,
        "status": record.status.value,
        "restarts": record.restarts,
        "error": record.error and storable(record.error),
    }


def storable(text: str) -> str:
    """PostgreSQL's text cannot hold NUL."""
    return text.replace("\0", "\\x00")
