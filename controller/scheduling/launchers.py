"""Ways to start workers for a pipeline."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

from tailrace.controller.protocol.instructions import Claim
from tailrace.controller.scheduling.worker_service import WorkerService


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
    """Workers that get their room all together or not at all, and give it up together."""

    pipeline: str
    pipeline_name: str
    count: int
    size: Size


@dataclass(frozen=True)
class Launch:
    worker: str
    group: Group
    service: WorkerService
    report_lack: Callable[[str | None], None]
    """Takes what the worker is waiting for, or None once it is on its way."""


class Launcher(ABC):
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
        """Other controllers number theirs too, but none of them has this pipeline."""
        return f"{pipeline_name}-worker-{number}"

    def sweep(self, pipeline: str) -> None:
        """Begin to remove the workers that other controllers started for this pipeline."""

    async def close(self) -> None:
        """Every `run` has ended. Wait for what they left to be removed."""
