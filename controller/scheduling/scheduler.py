"""What every scheduler is to the controller."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from tailrace.controller.protocol.events import CapacityEvent, Reported
from tailrace.controller.protocol.instructions import Claim
from tailrace.controller.scheduling.worker_service import WorkerService
from tailrace.protos.control_pb2 import Deploy, Hello

Notify = Callable[[str, CapacityEvent | Reported], None]
"""A report of attempt 0 belongs to no attempt, and only its warning is logged."""


@dataclass(frozen=True)
class Member:
    """An attached worker, and what is left of it."""

    hello: Hello
    slots: int
    free_slots: int
    free_memory_bytes: int
    pipelines: list[str]
    is_leaving: bool


class Scheduler(ABC):
    """Answers claims. Pipelines are named by their ids."""

    def __init__(self, service: WorkerService, notify: Notify) -> None:
        self._service = service
        self._notify = notify
        self._claims: dict[str, Claim] = {}
        """Oldest first."""

    def adopt(self, pipeline: str, name: str) -> None:
        """The pipeline is now this controller's, and may have been another's."""

    def claim(self, pipeline: str, claim: Claim) -> None:
        self._claims[pipeline] = claim
        if not claim.slot_count and not claim.occupied:
            del self._claims[pipeline]
        self._supply(pipeline)

    @abstractmethod
    def worker_joined(self, hello: Hello) -> str | None:
        """Say why not, if it is not wanted."""

    @abstractmethod
    def worker_leaving(self, worker: str) -> None: ...

    @abstractmethod
    def worker_left(self, worker: str, reason: str) -> None: ...

    @abstractmethod
    def members(self) -> list[Member]: ...

    async def close(self) -> None:
        """Give up every claim, and wait for the workers that were started here to end."""
        for pipeline in list(self._claims):
            self.claim(pipeline, Claim())

    @abstractmethod
    def _supply(self, pipeline: str) -> None:
        """This pipeline's claim has changed."""


def slot_on(hello: Hello) -> Deploy.Slot:
    return Deploy.Slot(worker=hello.worker, flight_url=hello.flight_url, cores=hello.cores)
