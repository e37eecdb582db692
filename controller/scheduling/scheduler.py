"""The base class of schedulers."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from tailrace.controller.protocol.events import CapacityEvent, Reported
from tailrace.controller.protocol.instructions import Claim
from tailrace.controller.scheduling.worker_service import Listener, WorkerService
from tailrace.protos.control_pb2 import Deploy, Hello, Report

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


class Scheduler(Listener):
    """Answers pipelines' claims for slots, as workers come and go. It knows pipelines by id."""

    def __init__(self, service: WorkerService, notify: Notify) -> None:
        self._service = service
        self._notify = notify
        self._claims: dict[str, Claim] = {}
        """Oldest first."""

    def adopt(self, pipeline: str, name: str) -> None:
        """Note that a pipeline is now this controller's. It may have been another's."""

    def claim(self, pipeline: str, claim: Claim) -> None:
        self._claims[pipeline] = claim
        if not claim.slot_count and not claim.occupied:
            del self._claims[pipeline]
        self._supply(pipeline)

    def worker_reported(self, worker: str, report: Report) -> None:
        """Pass a worker's report on to its pipeline."""
        self._notify(report.pipeline, Reported(report.attempt, worker, report))

    @abstractmethod
    def members(self) -> list[Member]:
        """List the attached workers."""

    async def close(self) -> None:
        """Give up every claim, and wait for the workers that were started here to end."""
        for pipeline in list(self._claims):
            self.claim(pipeline, Claim())

    @abstractmethod
    def _supply(self, pipeline: str) -> None:
        """Answer a pipeline's claim, which has changed."""


def slot_on(hello: Hello) -> Deploy.Slot:
    """Return a slot on the worker that sent this Hello."""
    return Deploy.Slot(worker=hello.worker, flight_url=hello.flight_url, cores=hello.cores)
