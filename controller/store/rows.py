"""The metadata database's rows as objects. Their JSON only ever gains fields, with defaults."""

import base64
import json
from dataclasses import asdict, dataclass, field, fields
from functools import cache, cached_property
from types import SimpleNamespace
from typing import Any, TypeVar, cast

from google.protobuf.json_format import ParseDict
from google.protobuf.message import DecodeError
from pydantic import ConfigDict, TypeAdapter

from tailrace.controller.protocol.pipeline import Pipeline
from tailrace.controller.protocol.records import (
    Backfill,
    Branch,
    Intent,
    Outcome,
    Record,
    RowTotals,
    Run,
    ScheduleState,
    Settings,
    Status,
)
from tailrace.controller.protocol.replicas import DesiredState
from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.plan.state_specs import add_missing_specs
from tailrace.dataflow.secrets.sealing import sealed, unsealed
from tailrace.dataflow.secrets.spans import masked_option
from tailrace.dataflow.text import storable
from tailrace.protos.checkpoint_pb2 import Manifest, TableCounts
from tailrace.protos.plan_pb2 import Plan

Stored = TypeVar("Stored")


class UnreadableError(TailraceError):
    """A pipeline's row cannot be decoded, perhaps because a newer release wrote it."""

    def __init__(self, name: str, cause: Exception) -> None:
        reason = str(cause).partition("\n")[0]
        super().__init__(
            f"The pipeline {name} cannot be read from the metadata database ({reason}). "
            "A newer Tailrace may have stored it."
        )
        self.name = name


@dataclass(frozen=True)
class Checkpoint:
    """A complete checkpoint, as the metadata database lists it."""

    number: int
    url: str | None
    """The checkpoint storage that it is in, or None for the state folder's."""
    lineage: str
    attempt: int
    completed_at: float = field(default=0.0, compare=False)
    state_bytes: int = field(default=0, compare=False)
    tables: list[dict[str, Any]] = field(default_factory=list, compare=False)
    is_pinned: bool = field(default=False, compare=False)
    backfill: str | None = field(default=None, compare=False)
    """The id of the backfill whose switch made it."""

    @classmethod
    def of(cls, manifest: Manifest, url: str | None, now: float) -> "Checkpoint":
        snapshot = manifest.snapshot
        runs = {(r.file, r.offset): r.length for part in snapshot.states for r in part.runs}
        tables = [{f.name: value for f, value in counts.ListFields()} for counts in snapshot.counts]
        identity = (manifest.checkpoint, url, manifest.lineage, manifest.attempt)
        return cls(*identity, now, sum(runs.values()), tables)

    @cached_property
    def counts(self) -> list[TableCounts]:
        return [ParseDict(table, TableCounts()) for table in self.tables]

    def to_json(self) -> str:
        return json.dumps({k: v for k, v in asdict(self).items() if k != "is_pinned"})

    @classmethod
    def from_json(cls, details: str, *, is_pinned: bool = False) -> "Checkpoint":
        checkpoint = cls(**json.loads(details), is_pinned=is_pinned)
        for counts in (each for each in checkpoint.tables if "://" in each.get("table", "")):
            counts["table"] = masked_option("", counts["table"])  # Earlier releases did not.
        return checkpoint


@dataclass(frozen=True)
class BackfillFence:
    """A backfill's counterparts of its pipeline's fence and latest checkpoint."""

    id: str
    attempt: int = 0
    next_checkpoint: int = 0
    latest: Checkpoint | None = None
    latest_is_committed: bool = False

    def to_json(self) -> str:
        return json.dumps(vars(self) | {"latest": self.latest and self.latest.to_json()})

    @classmethod
    def from_json(cls, text: str) -> "BackfillFence":
        values = json.loads(text)
        return cls(
            **values | {"latest": values["latest"] and Checkpoint.from_json(values["latest"])}
        )


@dataclass(frozen=True)
class StoredPipeline:
    """A row of the table `pipelines`: a pipeline, a replica or a replica set."""

    id: str
    name: str
    is_served: bool
    record: Record
    attempt: int
    next_checkpoint: int
    latest: Checkpoint | None
    latest_is_committed: bool
    owner: str
    controller: str | None = None
    desired_state: DesiredState | None = None
    """None unless it is a replica set."""
    backfill_fence: BackfillFence | None = None
    """That of its latest backfill, which may be over."""

    @property
    def desired(self) -> DesiredState:
        """The desired state of a row that is known to be a replica set's."""
        assert self.desired_state is not None
        return self.desired_state

    @property
    def has_pending_commit(self) -> bool:
        return self.latest is not None and not self.latest_is_committed

    def loaded(self) -> Pipeline:
        latest = self.latest
        return Pipeline.loaded(
            self.record,
            has_pending_commit=self.has_pending_commit,
            totals=RowTotals.of(latest.counts if latest else ()),
            checkpointed_at=latest.completed_at if latest else 0.0,
            lineage=latest.lineage if latest else None,
            switched_by=latest.backfill if latest else None,
        )

    @classmethod
    def of(cls, row: Any) -> "StoredPipeline":
        try:
            return cls._decoded(row)
        except (ValueError, TypeError, LookupError, DecodeError) as error:
            raise UnreadableError(row.name, error) from None

    @classmethod
    def _decoded(cls, row: Any) -> "StoredPipeline":
        settings, status, intent = settings_of(row), Status(row.status), Intent(row.intent)
        schedule = from_json(ScheduleState, row.agenda) if row.agenda else ScheduleState()
        observed = (status, row.rescale_to, row.restarts, row.error, schedule)
        return cls(
            row.id,
            row.name,
            row.is_served,
            Record(settings, intent, *observed, row.backfill and _backfill_of(row.backfill)),
            row.attempt,
            row.next_checkpoint,
            Checkpoint.from_json(row.latest_details) if row.latest_details else None,
            row.latest_is_committed,
            row.owner,
            row.controller,
            from_json(DesiredState, row.wish) if row.wish else None,
            BackfillFence.from_json(row.backfill_fence) if row.backfill_fence else None,
        )


@dataclass(frozen=True)
class Version:
    """An earlier version of a pipeline."""

    settings: Settings
    last_checkpoint: int | None = None
    """The one that was pinned when the next version replaced it."""


@dataclass(frozen=True)
class LogEntry:
    """A line of a pipeline's log."""

    time: float
    level: str
    message: str
    id: int = 0


def columns_of(record: Record) -> dict[str, Any]:
    """Encode a record as the values of its columns in `pipelines`."""
    return settings_columns(record.settings) | {
        "intent": record.intent.value,
        "rescale_to": record.rescale_to,
        "status": record.status.value,
        "restarts": record.restarts,
        "error": record.error and storable(record.error),
        "agenda": to_json(record.runs),
        "backfill": record.backfill and _backfill_json(record.backfill),
    }


def _backfill_json(backfill: Backfill) -> str:
    columns = settings_columns(backfill.settings)
    plans = {"version_plan": columns["plan"], "plan": sealed(backfill.plan).SerializeToString()}
    encoded = {name: base64.b64encode(plan).decode() for name, plan in plans.items()}
    return json.dumps(vars(backfill) | {"settings": columns["settings"]} | encoded)


def _backfill_of(text: str) -> Backfill:
    values = json.loads(text)
    version_plan, plan = (base64.b64decode(values.pop(name)) for name in ("version_plan", "plan"))
    values["settings"] = settings_of(
        SimpleNamespace(settings=values["settings"], plan=version_plan)
    )
    values["outcome"] = values["outcome"] and Outcome(values["outcome"])
    return Backfill(**values, plan=unsealed(Plan.FromString(plan)))


def settings_columns(settings: Settings) -> dict[str, Any]:
    """Encode settings as the columns `settings` and `plan`, with the plan's secrets sealed."""
    values = {each.name: getattr(settings, each.name) for each in fields(settings)}
    plan = sealed(values.pop("plan"))
    return {"settings": json.dumps(values, default=asdict), "plan": plan.SerializeToString()}


def settings_of(row: Any) -> Settings:
    """Decode the columns `settings` and `plan` of a row."""
    values = {"is_sealed": False} | json.loads(row.settings)
    branch = values.pop("branch")
    plan = add_missing_specs(unsealed(Plan.FromString(row.plan)))
    return Settings(plan, **values, branch=branch and Branch(**branch))


def to_json(value: Run | ScheduleState | DesiredState) -> str:
    """Encode a record for a JSON column."""
    return json.dumps(asdict(value))


def from_json(kind: type[Stored], text: str) -> Stored:
    """Decode a JSON column. Raises ValueError for an unknown field, which is a newer release's."""
    return cast(Stored, _adapter(cast(type, kind)).validate_python(json.loads(text)))


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    # pydantic takes a config for a union, but not for a bare dataclass.
    return TypeAdapter(kind | None, config=ConfigDict(extra="forbid"))
