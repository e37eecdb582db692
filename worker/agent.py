"""A worker: one stream to a controller, and the attempts that it is ordered to run."""

import os
import queue
import socket
import sys
import threading
import time
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import grpc

from tailrace.dataflow.errors import RetryableError
from tailrace.dataflow.rpc import GRPC_OPTIONS, HEARTBEAT_SECONDS, bearer
from tailrace.protos.control_pb2 import Heartbeat, Hello, Order, Report, WorkerMessage
from tailrace.protos.control_pb2_grpc import ControllerStub
from tailrace.worker.deployment import Deployment
from tailrace.worker.preparation import settle, survey
from tailrace.worker.supervisor import Supervisor

if TYPE_CHECKING:
    from tailrace.worker.flight import FlightService

_WIND_UP_SECONDS = 5.0
# Kernels release the GIL for a millisecond at a time, and by default wait 5 ms to get it back.
_SWITCH_INTERVAL_SECONDS = 0.0002


@dataclass
class _Attempt:
    supervisor: Supervisor
    deployment: Deployment | None = None


class Worker:
    def __init__(self, worker_id: str, slots: int, flight: "FlightService | None") -> None:
        self._hello = Hello(
            worker=worker_id,
            host=socket.gethostname(),
            pid=os.getpid(),
            slots=slots,
            flight_url=flight.url if flight else "",
        )
        self._flight = flight
        self._outgoing: queue.SimpleQueue[WorkerMessage | None] = queue.SimpleQueue()
        self._attempts: dict[str, _Attempt] = {}
        self._winding_up: list[threading.Thread] = []
        self._detached = threading.Event()

    def serve(self, address: str, token: str) -> None:
        """Obey the controller until it lets go. Raises if the connection is lost instead."""
        sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
        self._outgoing.put(WorkerMessage(hello=self._hello))
        threading.Thread(target=self._beat, name="heartbeat", daemon=True).start()
        with grpc.insecure_channel(address, GRPC_OPTIONS) as channel:
            messages = iter(self._outgoing.get, None)
            credentials = [("authorization", bearer(token))]
            try:
                for order in ControllerStub(channel).Attach(messages, metadata=credentials):
                    self._obey(order)
            except grpc.RpcError as error:
                reason = error.details()
                raise RetryableError(f"Lost the controller at {address}: {reason}") from None
            finally:
                self._detach()

    def _obey(self, order: Order) -> None:
        current = self._attempts.get(order.pipeline)
        if current is None or order.attempt > current.supervisor.attempt:
            if current is not None:
                self._cancel(current)
            current = _Attempt(Supervisor(order.pipeline, order.attempt, self._send))
            self._attempts[order.pipeline] = current
        supervisor = current.supervisor
        if order.attempt == supervisor.attempt and not supervisor.cancelled.is_set():
            supervisor.guard(partial(self._carry_out, current, order))

    def _carry_out(self, attempt: _Attempt, order: Order) -> None:
        supervisor = attempt.supervisor
        match order.WhichOneof("kind"):
            case "settle":
                supervisor.spawn("settle", partial(settle, order.settle, supervisor))
            case "survey":
                supervisor.spawn("survey", partial(survey, order.survey, supervisor))
            case "deploy":
                worker = self._hello.worker
                attempt.deployment = Deployment(order.deploy, worker, self._flight, supervisor)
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

    def _send(self, report: Report) -> None:
        self._outgoing.put(WorkerMessage(report=report))

    def _beat(self) -> None:
        while not self._detached.wait(HEARTBEAT_SECONDS):
            self._outgoing.put(WorkerMessage(heartbeat=Heartbeat()))
            for attempt in list(self._attempts.values()):
                if deployment := attempt.deployment:
                    attempt.supervisor.guard(deployment.report_statistics)

    def _detach(self) -> None:
        self._detached.set()
        self._outgoing.put(None)
        for attempt in self._attempts.values():
            self._cancel(attempt)
        deadline = time.monotonic() + _WIND_UP_SECONDS
        for thread in self._winding_up:
            thread.join(max(deadline - time.monotonic(), 0))
