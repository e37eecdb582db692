"""Launchers, which start and end the workers of a DedicatedScheduler."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

from tailrace.controller.protocol.instructions import Claim
from tailrace.controller.scheduling.worker_service import WorkerService
from tailrace.dataflow.network.rpc import host_and_port

# With the prefix and the suffix, a name stays within a DNS label's 63 characters.
_NAME_LENGTH = 32


@dataclass(frozen=True)
class Size:
    """What is reserved for one worker. Zero is nothing in particular."""

    slots: int = 0
    memory_bytes: int = 0
    has_peers: bool = True
    """Whether it gets a port on which to exchange rows with other workers."""
    is_shareable: bool = False
    """Whether other pipelines' workers may run in its process."""
    is_embedded: bool = False
    """Whether it runs in the controller's process, where the launcher has that choice."""

    def suits(self, wanted: "Size") -> bool:
        """Whether a worker of this size can stand in for one of the wanted size."""
        return wanted in (self, replace(self, has_peers=False))


@dataclass(frozen=True, eq=False)
class Group:
    """Workers whose resources are reserved all together or not at all, and released together."""

    pipeline: str
    pipeline_name: str
    count: int
    size: Size


@dataclass(frozen=True)
class Launch:
    """A request to start one worker."""

    worker: str
    group: Group
    service: WorkerService
    report_lack: Callable[[str | None], None]
    """Takes what the worker is waiting for, or None once it is on its way."""


class Launcher(ABC):
    """Starts workers in one kind of place: this process, child processes, pods or Ray actors."""

    attach_seconds = 120.0
    """For a worker that lacks nothing."""
    explain_seconds = 0.0
    """How long the news of a lost worker waits for `run` to give the cause."""
    starts_in_groups = False

    @abstractmethod
    def divide(self, claim: Claim) -> tuple[int, Size]:
        """How many workers serve a claim, and how large each is."""

    @abstractmethod
    async def run(self, launch: Launch) -> str:
        """Run a worker until it ends, and say how it did. Cancelling this ends the worker."""

    def name_worker(self, pipeline_name: str, number: int) -> str:
        """Name a worker. No other controller has this pipeline, so a number is unique enough."""
        return f"{pipeline_name}-worker-{number}"

    def sweep(self, pipeline: str) -> None:
        """Begin to remove the workers that other controllers started for this pipeline."""

    async def close(self) -> None:
        """Wait for what the workers left to be removed. Every `run` has ended."""


@dataclass(frozen=True)
class RemoteOptions:
    """How workers on other machines reach this controller, and the most slots of each."""

    host: str
    """Where workers reach this controller."""
    uses_tls: bool
    worker_slots: int

    def address_for(self, launch: Launch) -> str:
        return host_and_port(self.host, launch.service.port)


class RemoteLauncher(Launcher):
    """The base of launchers whose workers are on other machines, and attach over gRPC."""

    explain_seconds = 3.0

    def __init__(self, options: RemoteOptions) -> None:
        self._options = options
        self._life = secrets.token_hex(4)
        """Tells this process's workers from any other's, even one with the same address."""

    def divide(self, claim: Claim) -> tuple[int, Size]:
        count = -(-claim.slot_count // self._options.worker_slots)
        slots = -(-claim.slot_count // max(count, 1))
        return count, Size(slots, slots * claim.slot_bytes)

    def name_worker(self, pipeline_name: str, number: int) -> str:
        words = re.findall("[a-z0-9]+", pipeline_name.lower()[:_NAME_LENGTH])
        return "-".join(["tailrace", *words, self._life, str(number)])
