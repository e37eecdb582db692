"""What can happen to a pipeline."""

from dataclasses import dataclass

from tailrace.controller.protocol.records import Branch, Intent, Record, Settings
from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.protos.control_pb2 import Deploy, Failure, Job, Report


@dataclass(frozen=True)
class Tick:
    """The clock, in seconds. One comes before every other event, and at each deadline."""

    now: float
    wall_time: float = 0.0
    """Seconds since 1970. Unlike `now`, it may jump."""


@dataclass(frozen=True)
class Start:
    branch: Branch | None = None


@dataclass(frozen=True)
class Stop:
    """A command to stop, in the way that the intent says. Any intent but RUN will do."""

    intent: Intent = Intent.STOP


@dataclass(frozen=True)
class Restart:
    force: bool = False


@dataclass(frozen=True)
class Reconfigure:
    settings: Settings


@dataclass(frozen=True)
class CheckpointNow:
    pass


@dataclass(frozen=True)
class Trigger:
    pass


@dataclass(frozen=True)
class Suspend:
    """The controller is shutting down: halt at a checkpoint, but leave the intent as it is."""


Command = Start | Stop | Restart | Reconfigure | CheckpointNow | Trigger | Suspend


@dataclass(frozen=True)
class Reserved:
    """All the slots of a claim, or none."""

    serial: int
    slots: tuple[Deploy.Slot, ...]
    lacking: str | None = None
    """What there is no room for. None if the slots are here or on their way."""


@dataclass(frozen=True)
class LaunchFailed:
    reason: str


@dataclass(frozen=True)
class WorkerLeaving:
    """It waits until its work has been handed over."""

    worker: str


@dataclass(frozen=True)
class WorkerLost:
    worker: str
    reason: str


@dataclass(frozen=True)
class Faulted:
    """The previous event could not be handled."""

    failure: Failure


@dataclass(frozen=True)
class SaveEnded:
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
    """Earlier attempts are fenced off, so `latest` stays the latest."""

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
    serial: int
    failure: Failure


@dataclass(frozen=True)
class AttemptEvent:
    """Ignored unless its attempt is the current one."""

    attempt: int


@dataclass(frozen=True)
class Reported(AttemptEvent):
    worker: str
    report: Report


@dataclass(frozen=True)
class Numbered(AttemptEvent):
    checkpoint: int


@dataclass(frozen=True)
class ManifestWritten(AttemptEvent):
    checkpoint: int


@dataclass(frozen=True)
class MarkedComplete(AttemptEvent):
    checkpoint: int


@dataclass(frozen=True)
class MarkedCommitted(AttemptEvent):
    checkpoint: int


@dataclass(frozen=True)
class InstructionFailed(AttemptEvent):
    failure: Failure


CapacityEvent = Reserved | LaunchFailed | WorkerLeaving | WorkerLost
Outcome = SaveEnded | AttemptBegun | BeginFailed | AttemptEvent
Event = Tick | Command | CapacityEvent | Outcome | Faulted
