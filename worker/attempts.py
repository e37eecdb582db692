"""The attempts that one connection to a controller has ordered this worker to run."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from tailrace.protos.control_pb2 import Order, Report
from tailrace.worker.deployment import Deployment
from tailrace.worker.preparation import settle, survey
from tailrace.worker.supervisor import Supervisor

if TYPE_CHECKING:
    from tailrace.worker.flight import FlightService

_WIND_UP_SECONDS = 5.0


@dataclass
class _Attempt:
    supervisor: Supervisor
    deployment: Deployment | None = None


class Attempts:
    """At most one for each pipeline: a newer attempt ends the old one, and an older is refused."""

    def __init__(
        self, worker: str, flight: "FlightService | None", send: Callable[[Report], None]
    ) -> None:
        self._worker = worker
        self._flight = flight
        self._send = send
        self._attempts: dict[str, _Attempt] = {}
        self._winding_up: list[threading.Thread] = []

    def obey(self, order: Order) -> None:
        current = self._attempts.get(order.pipeline)
        if current is None or order.attempt > current.supervisor.attempt:
            if current is not None:
                self._cancel(current)
            current = _Attempt(Supervisor(order.pipeline, order.attempt, self._send))
            self._attempts[order.pipeline] = current
        supervisor = current.supervisor
        if order.attempt == supervisor.attempt and not supervisor.cancelled.is_set():
            supervisor.guard(partial(self._carry_out, current, order))

    def are_over(self) -> bool:
        return all(each.supervisor.cancelled.is_set() for each in list(self._attempts.values()))

    def report_statistics(self) -> None:
        for attempt in list(self._attempts.values()):
            if deployment := attempt.deployment:
                attempt.supervisor.guard(deployment.report_statistics)

    def cancel_all(self) -> None:
        """Waits a little, for commits to finish and staged files to be removed."""
        for attempt in self._attempts.values():
            self._cancel(attempt)
        deadline = time.monotonic() + _WIND_UP_SECONDS
        for thread in self._winding_up:
            thread.join(max(deadline - time.monotonic(), 0))

    def _carry_out(self, attempt: _Attempt, order: Order) -> None:
        supervisor = attempt.supervisor
        match order.WhichOneof("kind"):
            case "settle":
                supervisor.spawn("settle", partial(settle, order.settle, supervisor))
            case "survey":
                supervisor.spawn("survey", partial(survey, order.survey, supervisor))
            case "deploy":
                attempt.deployment = Deployment(
                    order.deploy, self._worker, self._flight, supervisor
                )
            case "cancel":
                self._cancel(attempt)
            case _ if attempt.deployment is not None:
                attempt.deployment.obey(order)

    def _cancel(self, attempt: _Attempt) -> None:
        attempt.supervisor.cancelled.set()
        if attempt.deployment is not None:
            unfinished = [thread for thread in self._winding_up if thread.is_alive()]
            self._winding_up = [*unfinished, attempt.deployment.cancel()]
            attempt.deployment = None
