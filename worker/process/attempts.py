"""The attempts that a worker runs, and the fencing between old and new ones."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from tailrace.dataflow.network.rpc import Link
from tailrace.protos.control_pb2 import Failure, Order, Report
from tailrace.worker.attempt.deployment import Deployment
from tailrace.worker.attempt.enumerator import enumerate_splits
from tailrace.worker.attempt.sink_orders import recommit
from tailrace.worker.tasks.supervisor import Supervisor

if TYPE_CHECKING:
    from tailrace.worker.exchange.flight import FlightService

_WIND_UP_SECONDS = 5.0
_SUPERSEDED = "Another controller has begun a newer attempt."


@dataclass
class _Attempt:
    supervisor: Supervisor
    deployment: Deployment | None = None


@dataclass
class AttemptRegistry:
    """The attempts of all of a worker's controller sessions, and the lock that guards them."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    members: list["Attempts"] = field(default_factory=list)


class Attempts:
    """The attempts that one controller session has ordered, at most one for each pipeline.

    A newer attempt cancels the old one and an older is refused, even from another controller.
    """

    def __init__(
        self,
        worker: str,
        flight: "FlightService | None",
        send: Callable[[Report], None],
        registry: AttemptRegistry,
        controller: Link | None = None,
    ) -> None:
        self._controller = controller
        self._worker = worker
        self._flight = flight
        self._send = send
        self._attempts: dict[str, _Attempt] = {}
        self._winding_up: list[threading.Thread] = []
        self._registry = registry
        with registry.lock:
            registry.members.append(self)

    def obey(self, order: Order) -> None:
        with self._registry.lock:
            current = self._attempts.get(order.pipeline)
            if current is None or order.attempt > current.supervisor.attempt:
                if current is not None:
                    self._cancel(current)
                supervisor = Supervisor(order.pipeline, order.attempt, self._send, self._controller)
                current = _Attempt(supervisor)
                self._attempts[order.pipeline] = current
                self._contend(current)
            supervisor = current.supervisor
            if order.attempt == supervisor.attempt and not supervisor.cancelled.is_set():
                supervisor.guard(partial(self._carry_out, current, order))

    def cancel(self, pipeline: str) -> None:
        with self._registry.lock:
            if attempt := self._attempts.get(pipeline):
                self._cancel(attempt)

    def are_over(self) -> bool:
        return all(each.supervisor.cancelled.is_set() for each in list(self._attempts.values()))

    def report_statistics(self) -> None:
        for attempt in list(self._attempts.values()):
            if deployment := attempt.deployment:
                attempt.supervisor.guard(deployment.report_statistics)

    def cancel_all(self) -> None:
        """Cancel every attempt at the end of the session. No order may follow."""
        with self._registry.lock:
            self._registry.members.remove(self)
            for attempt in self._attempts.values():
                self._cancel(attempt)

    def wind_up(self) -> None:
        """Wait a little for commits to finish and staged files to be removed."""
        deadline = time.monotonic() + _WIND_UP_SECONDS
        for thread in self._winding_up:
            thread.join(max(deadline - time.monotonic(), 0))

    def _contend(self, new: _Attempt) -> None:
        for other in self._registry.members:
            if other is not self and (known := other._attempts.get(new.supervisor.pipeline)):
                is_newer = new.supervisor.attempt > known.supervisor.attempt
                loser, lost = (other, known) if is_newer else (self, new)
                lost.supervisor.report(Report(failure=Failure(message=_SUPERSEDED)))
                loser._cancel(lost)

    def _carry_out(self, attempt: _Attempt, order: Order) -> None:
        supervisor = attempt.supervisor
        match order.WhichOneof("kind"):
            case "recommit":
                supervisor.spawn("recommit", partial(recommit, order.recommit, supervisor))
            case "enumerate_splits":
                supervisor.spawn(
                    "enumerate_splits",
                    partial(enumerate_splits, order.enumerate_splits, supervisor),
                )
            case "deploy":
                attempt.deployment = Deployment(
                    order.deploy, self._worker, self._flight, supervisor
                )
            case "cancel":
                if attempt.deployment is not None:  # A query that is stopped warns by these counts.
                    supervisor.guard(attempt.deployment.report_statistics)
                self._cancel(attempt)
            case _ if attempt.deployment is not None:
                attempt.deployment.obey(order)

    def _cancel(self, attempt: _Attempt) -> None:
        attempt.supervisor.cancelled.set()
        if attempt.deployment is not None:
            unfinished = [thread for thread in self._winding_up if thread.is_alive()]
            self._winding_up = [*unfinished, attempt.deployment.cancel()]
            attempt.deployment = None
