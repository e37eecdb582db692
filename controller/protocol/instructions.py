"""What a decision asks the shell to do. Those that touch storage are carried out in order."""

from collections.abc import Iterable
from dataclasses import dataclass

from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.protos.control_pb2 import Order


@dataclass(frozen=True)
class Reserve:
    """Hold this many slots from now on. Answered by Reserved whenever the holding changes."""

    slot_count: int


@dataclass(frozen=True)
class Send:
    worker: str
    order: Order


@dataclass(frozen=True)
class SaveStatus:
    status: str
    error: str | None


@dataclass(frozen=True)
class BeginAttempt:
    """Answered by AttemptBegun or SetupFailed."""


@dataclass(frozen=True)
class AttemptInstruction:
    """Answered by InstructionFailed if it fails, as it does once its attempt is fenced off."""

    attempt: int


@dataclass(frozen=True)
class TakeNumber(AttemptInstruction):
    """Answered by Numbered."""


@dataclass(frozen=True)
class WriteManifest(AttemptInstruction):
    """Answered by ManifestWritten."""

    manifest: Manifest


@dataclass(frozen=True)
class MarkComplete(AttemptInstruction):
    """The commit point. Answered by MarkedComplete."""

    manifest: Manifest


@dataclass(frozen=True)
class MarkCommitted(AttemptInstruction):
    """No recovery needs to commit this checkpoint again. Answered by MarkedCommitted."""

    checkpoint: int


@dataclass(frozen=True)
class CleanUp:
    """Delete what no kept checkpoint needs. Not answered."""


Instruction = Reserve | Send | SaveStatus | BeginAttempt | AttemptInstruction | CleanUp


def send_to_all(workers: Iterable[str], order: Order) -> list[Instruction]:
    return [Send(worker, order) for worker in workers]
