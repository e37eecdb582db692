"""The instructions that the protocol gives to the driver, which does the I/O.

Sends to one worker keep their order. All else may happen in any order, and arbitrarily late.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from tailrace.controller.protocol.records import Backfill, Record, Settings
from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.protos.control_pb2 import Order

Level = Literal["info", "warning", "error"]


@dataclass(frozen=True)
class Claim:
    """The capacity that a pipeline needs. Answered by Reserved whenever the answer changes."""

    serial: int = 0
    slot_count: int = 0
    """For the next attempt, which may reuse the current one's."""
    slot_bytes: int = 0
    occupied: tuple[str, ...] = ()
    """The worker of each slot of the current attempt."""
    occupied_slot_bytes: int = 0
    slots_per_process: int = 1
    """How many of its slots are best run in one interpreter."""
    is_isolated: bool = False
    """Its workers must not share a process with another pipeline's."""


@dataclass(frozen=True)
class Send:
    """Send an order to a worker."""

    worker: str
    order: Order


@dataclass(frozen=True)
class Log:
    """Add a line to the pipeline's log."""

    level: Level
    message: str


@dataclass(frozen=True)
class Save:
    """Store the pipeline's record in the metadata database. Answered by SaveEnded."""

    record: Record


@dataclass(frozen=True)
class BeginAttempt:
    """Fence off earlier attempts, and read the checkpoint to restore.

    Answered by AttemptBegun or BeginFailed.
    """

    serial: int
    settings: Settings


@dataclass(frozen=True)
class AttemptInstruction:
    """An instruction on behalf of one attempt.

    Answered by InstructionFailed if it fails, as it does once its attempt is fenced off.
    """

    attempt: int


@dataclass(frozen=True)
class TakeNumber(AttemptInstruction):
    """Take the next checkpoint number from the metadata database. Answered by Numbered."""


@dataclass(frozen=True)
class WriteManifest(AttemptInstruction):
    """Write a checkpoint's manifest to storage. Answered by ManifestWritten."""

    manifest: Manifest
    storage_url: str | None


@dataclass(frozen=True)
class MarkComplete(AttemptInstruction):
    """Make a checkpoint the latest, which is its commit point. Answered by MarkedComplete."""

    manifest: Manifest
    storage_url: str | None


@dataclass(frozen=True)
class MarkCommitted(AttemptInstruction):
    """Record that the sinks have committed a checkpoint. Answered by MarkedCommitted."""

    checkpoint: int


@dataclass(frozen=True)
class CleanUp:
    """Delete what the newest `keep` checkpoints and the pinned ones do not need. Not answered."""

    keep: int


@dataclass(frozen=True)
class ReadLatest:
    """Read the pipeline's latest checkpoint for its backfill. Answered by BackfillOutcome."""

    is_final: bool
    """Whether the pipeline has halted for the switch."""


@dataclass(frozen=True)
class Switch:
    """Fence off the pipeline's attempts, and add the backfill's state to its latest checkpoint.

    That is done only if the latest is still `checkpoint`. Answered by BackfillOutcome.
    """

    backfill: Backfill
    outgoing: Settings
    checkpoint: int


@dataclass(frozen=True)
class Release:
    """Remove what a backfill that is over has made. Answered by BackfillOutcome."""

    backfill: Backfill
    current: Settings


@dataclass(frozen=True)
class ForBackfill:
    """An instruction on behalf of a backfill. Its outcome comes back within an OfBackfill."""

    backfill: Backfill
    instruction: "Instruction"


Recording = Save | BeginAttempt | AttemptInstruction
Instruction = Claim | Send | Log | CleanUp | Recording | ReadLatest | Switch | Release | ForBackfill


def send_to_all(workers: Iterable[str], order: Order) -> list[Instruction]:
    """Return the instructions that send one order to each of these workers."""
    return [Send(worker, order) for worker in workers]
