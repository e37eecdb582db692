"""What can happen to a pipeline."""

from dataclasses import dataclass

from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.protos.control_pb2 import Deploy, Failure, Job, Report


@dataclass(frozen=True)
class Tick:
    """The clock, in seconds. One comes before every other event, and at each deadline."""

    now: float


@dataclass(frozen=True)
class StartRequested:
    pass


@dataclass(frozen=True)
class StopRequested:
    immediate: bool = False


@dataclass(frozen=True)
class Reserved:
    """The slots that the pipeline now holds."""

    slots: tuple[Deploy.Slot, ...]


@dataclass(frozen=True)
class WorkerLost:
    worker: str
    reason: str


@dataclass(frozen=True)
class SetupFailed:
    """No attempt could begin: a worker did not start, or the checkpoint could not be read."""

    failure: Failure


@dataclass(frozen=True)
class AttemptBegun:
    """Earlier attempts are fenced off, so `restored` stays the latest complete checkpoint."""

    attempt: int
    job: Job
    restored: Manifest | None
    restored_is_committed: bool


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


Event = (
    Tick
    | StartRequested
    | StopRequested
    | Reserved
    | WorkerLost
    | SetupFailed
    | AttemptBegun
    | AttemptEvent
)
