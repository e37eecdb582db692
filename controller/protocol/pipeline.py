"""A pipeline's state, and what can be read off it."""

import math
from dataclasses import dataclass, field

from tailrace.controller.protocol import coordinator
from tailrace.controller.protocol.execution import Ending, Execution
from tailrace.controller.protocol.instructions import Claim
from tailrace.controller.protocol.records import AT_REST, Intent, Record, Settings, Status
from tailrace.controller.protocol.startup import Startup
from tailrace.protos.control_pb2 import Deploy

STARTUP_TIMEOUT_SECONDS = 600.0
# How long a rescale, or the commit that a stop owes, waits for capacity that is not there.
PATIENCE_SECONDS = 5.0


@dataclass(frozen=True)
class Capacity:
    claim: Claim = field(default_factory=Claim)
    slots: tuple[Deploy.Slot, ...] = ()
    lacking: str | None = None
    lacking_since: float = math.inf


@dataclass(frozen=True)
class Beginning:
    """An attempt whose fence is being set."""

    serial: int
    settings: Settings


@dataclass(frozen=True)
class Saving:
    stored: Record | None
    """None after a failed save, which may or may not have been stored."""
    in_flight: bool = False
    retry_at: float = 0.0


@dataclass(frozen=True)
class Pipeline:
    settings: Settings
    intent: Intent
    saving: Saving
    rest: Status | None = None
    """Stopped, Finished or Failed. Only a command leaves these."""
    passing: Status = Status.SCHEDULING
    """Why the pipeline is between two attempts, when it is."""
    rescale_to: int | None = None
    """Becomes the parallelism once its capacity is ready."""
    restarts: int = 0
    error: str | None = None
    now: float = 0.0
    owes_commit: bool = False
    """The latest checkpoint may be complete with its tickets not yet committed."""
    is_suspended: bool = False
    capacity: Capacity = field(default_factory=Capacity)
    attempt: Beginning | Startup | Execution | None = None
    attempt_since: float = 0.0
    attempts_begun: int = 0
    failures_in_a_row: int = 0
    retry_at: float = 0.0

    @classmethod
    def loaded(cls, record: Record, *, owes_commit: bool) -> "Pipeline":
        """As a controller finds it. Whatever ran before is fenced off by the next attempt."""
        was_waiting = record.status in (Status.CREATED, Status.SCHEDULING)
        return cls(
            record.settings,
            record.intent,
            Saving(record),
            rest=record.status if record.status in AT_REST else None,
            passing=Status.SCHEDULING if was_waiting else Status.RECOVERING,
            rescale_to=record.rescale_to,
            restarts=record.restarts,
            error=record.error,
            owes_commit=owes_commit,
        )

    @property
    def record(self) -> Record:
        return Record(
            self.settings, self.intent, self.status, self.rescale_to, self.restarts, self.error
        )

    @property
    def status(self) -> Status:
        running = self.attempt if isinstance(self.attempt, Execution) else None
        if self.rest is not None:
            return self.rest
        if running and running.ending is Ending.END_OF_INPUT:
            return Status.FINISHING
        if self.intent is not Intent.RUN:
            return Status.STOPPING
        if self.rescale_to is not None:
            return Status.RESCALING
        if running and running.ending is None:
            return Status.RUNNING
        if self.attempt is None and self.capacity.lacking and self.now >= self.retry_at:
            return Status.SCHEDULING
        return self.passing

    @property
    def is_stored(self) -> bool:
        """Whether a new controller would pursue the same as this one."""
        stored = self.saving.stored
        if stored is None or self.saving.in_flight:
            return False
        wanted = (self.settings, self.intent, self.rescale_to)
        return (stored.settings, stored.intent, stored.rescale_to) == wanted

    @property
    def attempt_deadline(self) -> float:
        if isinstance(self.attempt, Execution):
            return self.attempt.deadline
        return math.inf if self.attempt is None else self.attempt_since + STARTUP_TIMEOUT_SECONDS

    @property
    def patience_deadline(self) -> float:
        return self.capacity.lacking_since + PATIENCE_SECONDS

    @property
    def deadline(self) -> float:
        """When a Tick is next needed."""
        waits = (self.retry_at, self.saving.retry_at, self.patience_deadline)
        return min([self.attempt_deadline, *(time for time in waits if time > self.now)])

    @property
    def waiting_for(self) -> str | None:
        attempt, capacity = self.attempt, self.capacity
        if self.rest is not None:
            return None
        if isinstance(attempt, Startup):
            return attempt.phase.value
        if isinstance(attempt, Beginning):
            return "the latest checkpoint to be read"
        if attempt is not None and self.rescale_to is None:
            return coordinator.waiting_for(attempt.checkpoints)
        if self.now < self.retry_at:
            return "the back-off after a failure to pass"
        if not capacity.slots:
            return capacity.lacking or "workers to start"
        return "the metadata database"
