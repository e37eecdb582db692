"""The events that the protocol reacts to: ticks, commands, capacity changes and outcomes."""

from dataclasses import dataclass

from tailrace.controller.protocol.records import Backfill, Branch, Intent, Record, Settings
from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.protos.control_pb2 import Deploy, Failure, Job, Report


@dataclass(frozen=True)
class Tick:
    """The time, in seconds. A tick comes before every other event, and at each deadline."""

    now: float
    wall_time: float = 0.0
    """Seconds since 1970. Unlike `now`, it may jump."""


@dataclass(frozen=True)
class Start:
    """A command to resume a stopped or finished pipeline, or with a `branch` to rewind it."""

    branch: Branch | None = None


@dataclass(frozen=True)
class Stop:
    """A command to stop, in the way that the intent says. Any intent but RUN will do."""

    intent: Intent = Intent.STOP


@dataclass(frozen=True)
class Restart:
    """A command to begin a new attempt, after a last checkpoint unless it is forced."""

    force: bool = False


@dataclass(frozen=True)
class Reconfigure:
    """A command to adopt new settings. It restarts the attempt only if they need that."""

    settings: Settings


@dataclass(frozen=True)
class CheckpointNow:
    """A command to start the next checkpoint without waiting for the interval."""


@dataclass(frozen=True)
class Trigger:
    """A command to start a scheduled run."""


@dataclass(frozen=True)
class Suspend:
    """A command from a controller that is shutting down: halt at a checkpoint, keep the intent."""


@dataclass(frozen=True)
class BeginBackfill:
    """A command to compute a new version beside the running one, and then switch to it."""

    backfill: Backfill


@dataclass(frozen=True)
class CancelBackfill:
    """A command to give up the backfill, and keep the running version."""


Command = (
    Start
    | Stop
    | Restart
    | Reconfigure
    | CheckpointNow
    | Trigger
    | Suspend
    | BeginBackfill
    | CancelBackfill
)


@dataclass(frozen=True)
class Reserved:
    """The scheduler's answer to a Claim: all of its slots, or none."""

    serial: int
    slots: tuple[Deploy.Slot, ...]
    lacking: str | None = None
    """The capacity that is lacking. None if the slots are here or on their way."""


@dataclass(frozen=True)
class LaunchFailed:
    """The scheduler could not start a worker."""

    reason: str


@dataclass(frozen=True)
class WorkerLeaving:
    """A worker wants to shut down, and waits until its tasks have moved elsewhere."""

    worker: str


@dataclass(frozen=True)
class WorkerLost:
    """A worker has died, or has lost its connection."""

    worker: str
    reason: str


@dataclass(frozen=True)
class Faulted:
    """The protocol raised an exception while it handled the previous event."""

    failure: Failure


@dataclass(frozen=True)
class SaveEnded:
    """The outcome of a Save."""

    record: Record
    failure: Failure | None = None


@dataclass(frozen=True)
class Latest:
    """The latest complete checkpoint, with the job that wrote it."""

    job: Job
    manifest: Manifest
    is_committed: bool


@dataclass(frozen=True)
class AttemptBegun:
    """The outcome of a BeginAttempt. Earlier attempts are fenced off, so `latest` is final."""

    serial: int
    attempt: int
    job: Job
    latest: Latest | None
    restored: Manifest | None
    """The latest checkpoint, or after a rewind an earlier one, copied into the new lineage."""
    abandoned: Manifest | None = None
    """The latest checkpoint, if the attempt starts over without it."""


@dataclass(frozen=True)
class BeginFailed:
    """The outcome of a BeginAttempt that failed."""

    serial: int
    failure: Failure


@dataclass(frozen=True)
class AttemptEvent:
    """An event that belongs to one attempt. It is ignored unless that is the current one."""

    attempt: int


@dataclass(frozen=True)
class Reported(AttemptEvent):
    """A report from a worker."""

    worker: str
    report: Report


@dataclass(frozen=True)
class Numbered(AttemptEvent):
    """The outcome of a TakeNumber."""

    checkpoint: int


@dataclass(frozen=True)
class ManifestWritten(AttemptEvent):
    """The outcome of a WriteManifest."""

    checkpoint: int


@dataclass(frozen=True)
class MarkedComplete(AttemptEvent):
    """The outcome of a MarkComplete: the checkpoint has passed its commit point."""

    checkpoint: int


@dataclass(frozen=True)
class MarkedCommitted(AttemptEvent):
    """The outcome of a MarkCommitted."""

    checkpoint: int


@dataclass(frozen=True)
class InstructionFailed(AttemptEvent):
    """The outcome of an AttemptInstruction that failed."""

    failure: Failure


@dataclass(frozen=True)
class BackfillOutcome:
    """The outcome of a ReadLatest, a Switch or a Release."""

    manifest: Manifest | None = None
    """The pipeline's latest checkpoint. After a Switch, None says that it was not made."""
    failure: Failure | None = None


@dataclass(frozen=True)
class OfBackfill:
    """An event that belongs to the backfill with this id, and is ignored once that is over."""

    backfill: str
    event: "Event"


CapacityEvent = Reserved | LaunchFailed | WorkerLeaving | WorkerLost
Outcome = SaveEnded | AttemptBegun | BeginFailed | AttemptEvent | BackfillOutcome
Event = Tick | Command | CapacityEvent | Outcome | Faulted | OfBackfill
