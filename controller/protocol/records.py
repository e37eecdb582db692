"""The part of a pipeline's state that outlives its controller."""

import enum
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

from tailrace.dataflow.errors import UsageError
from tailrace.protos.checkpoint_pb2 import TableCounts
from tailrace.protos.plan_pb2 import Plan


class Status(enum.StrEnum):
    """A pipeline's status, as users see it."""

    CREATED = "Created"
    SCHEDULING = "Scheduling"
    RUNNING = "Running"
    WAITING = "Waiting"
    RESCALING = "Rescaling"
    RESTARTING = "Restarting"
    RECOVERING = "Recovering"
    STOPPING = "Stopping"
    STOPPED = "Stopped"
    FINISHING = "Finishing"
    FINISHED = "Finished"
    FAILED = "Failed"


TERMINAL_STATUSES = frozenset({Status.STOPPED, Status.FINISHED, Status.FAILED})


class Intent(enum.StrEnum):
    """What the user wants of a pipeline or a replica set. The values are stored.

    A replica set keeps whichever it was given. A pipeline keeps only RUN, STOP or DRAIN: it acts on
    any other at once, and then keeps STOP.
    """

    RUN = "run"
    STOP = "stop"
    """Stop after a last checkpoint. Windows stay open."""
    DRAIN = "drain"
    """Close every window, then stop after a last checkpoint."""
    STOP_IMMEDIATELY = "stop at once"
    """Stop with no last checkpoint."""
    DELETE = "delete"
    """Like STOP, but even a failed pipeline first finishes its pending commit."""
    FORCE_DELETE = "delete at once"
    """Like STOP_IMMEDIATELY, and a pending commit is given up."""


@dataclass(frozen=True)
class Branch:
    """A request to start a new lineage: from an earlier checkpoint, or from nothing.

    `lineage` is the one to leave. The request lapses once the latest checkpoint is in another, so
    no crash can make it happen twice.
    """

    lineage: str
    from_checkpoint: int | None = None
    """None starts from nothing."""


@dataclass(frozen=True)
class Settings:
    """One version of a pipeline: its plan, its script and how to run it. Stored as JSON."""

    plan: Plan
    query: str = ""
    variables: Mapping[str, str] = field(default_factory=dict)
    includes: Mapping[str, str] = field(default_factory=dict)
    """The text of each included file, by its path from the script's folder."""
    version: int = 1
    parallelism: int = 1
    memory_bytes: int = 0
    checkpoint_interval: float = 10.0
    checkpoint_url: str | None = None
    """None is the state folder's own storage, wherever that folder is moved."""
    keep_checkpoints: int = 3
    max_restarts: int = 10
    keep_open: bool = False
    overwrite: bool = False
    branch: Branch | None = None
    autoscale: str | None = None
    """The least and the most parallelism, as '2:8'."""
    autoscale_window: float = 60.0
    schedule: str | None = None
    timezone: str | None = None
    origin: str | None = None
    """What made this version, such as 'update'."""
    created_at: float | None = None
    is_sealed: bool = field(default=True, compare=False)
    """False if an earlier release stored it, whose `query` and `variables` spell out secrets."""

    @property
    def parallelism_range(self) -> tuple[int, int]:
        """The lowest and highest parallelism of a pipeline that autoscales."""
        assert self.autoscale is not None
        least, most = map(int, self.autoscale.split(":"))
        return least, most

    def with_changes(self, changes: Mapping[str, Any]) -> "Settings":
        """Apply changes, and keep the parallelism within the autoscaling range."""
        new = replace(self, **changes)
        if new.autoscale is None:
            return new
        least, most = new.parallelism_range
        parallelism = min(max(new.parallelism, least), most)
        if changes.get("parallelism", parallelism) != parallelism:
            raise UsageError(
                f"A parallelism of {new.parallelism} is outside --autoscale {new.autoscale}. "
                "Widen that range, or give --autoscale off."
            )
        return replace(new, parallelism=parallelism)

    def differences(self, other: "Settings") -> list[str]:
        """Return the names of the settings that differ."""
        return [f.name for f in fields(self) if getattr(self, f.name) != getattr(other, f.name)]


class Outcome(enum.StrEnum):
    """How a backfill has ended. The values are stored."""

    SWITCHED = "switched"
    CANCELLED = "cancelled"
    FAILED = "failed"


@dataclass(frozen=True)
class Backfill:
    """A version that is computed from the sources' history before it takes over."""

    id: str
    settings: Settings
    plan: Plan
    """The part of the version's plan that is computed."""
    accepts_gaps: bool = False
    """Whether it goes on where a source has lost some of its history."""
    runs_alone: bool = False
    """Whether the old version stays halted meanwhile, as under `tailrace run`."""
    lineage: str | None = None
    """The pipeline's, once it has been read. A rewind goes back past what has been backfilled."""
    is_paused: bool = False
    """Whether the pipeline has been told to stop since."""
    outcome: Outcome | None = None
    """Set until what it held has been released."""


class RowTotals(NamedTuple):
    """Row counts, summed over a pipeline's tables."""

    rows_read: int = 0
    rows_written: int = 0
    rejects: int = 0
    dropped: int = 0

    @classmethod
    def of(cls, counts: Iterable[TableCounts]) -> "RowTotals":
        tables = [(t.read, t.written, t.late + t.bad_rejected, t.bad_dropped) for t in counts]
        return cls(*map(sum, zip(*tables, strict=True)))

    def since(self, before: "RowTotals") -> "RowTotals":
        return RowTotals(*(max(now - then, 0) for now, then in zip(self, before, strict=True)))

    def plus(self, more: "RowTotals") -> "RowTotals":
        return RowTotals(*map(sum, zip(self, more, strict=True)))


class Cause(enum.StrEnum):
    """Why a scheduled run began."""

    SCHEDULE = "schedule"
    TRIGGER = "trigger"
    RECOVERY = "recovery"
    """The run before it was interrupted, or failed and a user has acted."""
    REWIND = "rewind"
    DRAIN = "drain"
    UPDATE = "update"
    """It was running when it was given a schedule."""


class Result(enum.StrEnum):
    """How a scheduled run has ended, or that it has not yet."""

    QUEUED = "Queued"
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    STOPPED = "Stopped"
    INTERRUPTED = "Interrupted"


@dataclass(frozen=True)
class Run:
    """One scheduled run. It can span several attempts."""

    id: int
    cause: Cause
    version: int
    started_at: float
    before: RowTotals
    """The pipeline's totals when it began, or at a rewind. `rows` then has what came before."""
    restarts_before: int
    result: Result = Result.RUNNING
    ended_at: float | None = None
    rows: RowTotals = field(default_factory=RowTotals)
    restarts: int = 0
    error: str | None = None

    def so_far(self, totals: RowTotals, restarts: int, error: str | None) -> "Run":
        """Return the run with its counts up to date, given the pipeline's totals and restarts."""
        restarts -= self.restarts_before
        rows = self.rows.plus(totals.since(self.before))
        return replace(self, rows=rows, restarts=restarts, error=error)

    def closed(
        self, result: Result, time: float, totals: RowTotals, restarts: int, error: str | None
    ) -> "Run":
        run = self.so_far(totals, restarts, error)
        return replace(run, result=result, ended_at=max(time, self.started_at))


@dataclass(frozen=True)
class ScheduleState:
    """A scheduled pipeline's runs. Times are seconds since 1970."""

    run: Run | None = None
    """The open run, or else the last one."""
    next_at: float | None = None
    """It stays in the past until a run opens, so that missed firings collapse into one."""
    asked: Cause | None = None
    """Why another run is wanted, whatever the schedule says."""
    counted: RowTotals | None = None
    """The totals when the last run ended. A checkpoint may complete unknown to its run."""
    lineage: str | None = None
    """The lineage whose totals `counted` and the open run's `before` are."""

    @property
    def open_run(self) -> Run | None:
        return self.run if self.run and self.run.result is Result.RUNNING else None

    @property
    def next_id(self) -> int:
        return self.run.id + 1 if self.run else 1


@dataclass(frozen=True)
class Record:
    """What the metadata database stores of a pipeline's state."""

    settings: Settings
    intent: Intent = Intent.RUN
    status: Status = Status.CREATED
    rescale_to: int | None = None
    restarts: int = 0
    error: str | None = None
    runs: ScheduleState = field(default_factory=ScheduleState)
    backfill: Backfill | None = None
