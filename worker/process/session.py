"""One connection of a worker to a controller, from its Hello to its end."""

import contextlib
import logging
import math
import queue
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tailrace.dataflow.errors import RetryableError
from tailrace.dataflow.network.rpc import HEARTBEAT_SECONDS, REPORT_SECONDS, Link
from tailrace.dataflow.plan.placement import Resources
from tailrace.protos.control_pb2 import (
    Heartbeat,
    Hello,
    Leaving,
    Order,
    ReservationTable,
    WorkerMessage,
)
from tailrace.worker.process.attempts import AttemptRegistry, Attempts
from tailrace.worker.process.slots import SlotTable
from tailrace.worker.process.streams import Connect, Stream

if TYPE_CHECKING:
    from tailrace.worker.exchange.flight import FlightService

logger = logging.getLogger(__name__)

_HANDOVER_SECONDS = 60.0
# A new attempt reports at every heartbeat for this long, so that its status fills in soon.
_STARTING_SECONDS = 3.0
# Pulses come no oftener than heartbeats, however short the lease.
_LEAST_PATIENCE_SECONDS = 3 * HEARTBEAT_SECONDS
# A longer beat means that this process was held up, which is no fault of the controller's.
_LONGEST_BEAT_SECONDS = 1.5 * HEARTBEAT_SECONDS


class ControllerSession:
    """A worker's side of one stream: it obeys orders, and sends reports and heartbeats."""

    def __init__(
        self,
        hello: Hello,
        link: Link,
        flight: "FlightService | None",
        registry: AttemptRegistry,
        slots: SlotTable | None,
        leaving: threading.Event,
    ) -> None:
        """Only a worker that several controllers share has `slots` to reserve."""
        self.was_accepted = False
        self._hello = hello
        self._link = link
        self._slots = slots
        self._leaving = leaving
        self._outgoing: queue.SimpleQueue[WorkerMessage | None] = queue.SimpleQueue()
        self._attempts = Attempts(
            hello.worker, flight, lambda r: self._send(report=r), registry, link
        )
        self._detached = threading.Event()
        self._patience_seconds = math.inf
        self._heard_count = 0
        self._sent_count = 0
        self._started_at = time.monotonic()
        self._is_obeying = False
        self._has_given_up = False
        self._stream: Stream

    def run(self, connect: Connect) -> None:
        """Obey until the stream ends, then drop all that it ordered."""
        address = self._link.address
        try:
            with connect(iter(self._outgoing.get, None)) as self._stream, self._greeted():
                threading.Thread(target=self._beat, name="heartbeat", daemon=True).start()
                self.was_accepted = self._stream.wait_until_accepted()
                if self.was_accepted:
                    logger.info("Worker %s is attached to %s.", self._hello.worker, address)
                for order in self._stream.orders():
                    self._is_obeying = True
                    self._obey(order)
                    self._heard_count += 1
                    self._is_obeying = False
        except RetryableError:
            if not self._has_given_up:
                raise
        if self._has_given_up:
            silence = f"has been silent for {self._patience_seconds:g} s"
            raise RetryableError(f"The controller at {address} {silence}")

    @contextlib.contextmanager
    def _greeted(self) -> Iterator[None]:
        if self._slots:
            self._tenant = self._slots.open(self._greet, lambda new: self._send(reservations=new))
        else:
            self._send(hello=self._hello)
        try:
            yield
        finally:
            self._detached.set()
            self._outgoing.put(None)
            self._attempts.cancel_all()
            if self._slots:
                self._slots.close(self._tenant)
            self._attempts.wind_up()

    def _greet(self, table: ReservationTable) -> None:
        self._hello.reservations.CopyFrom(table)
        self._send(hello=self._hello)

    def _send(self, **kind: Any) -> None:
        self._sent_count += 1
        self._outgoing.put(WorkerMessage(**kind))

    def _obey(self, order: Order) -> None:
        match order.WhichOneof("kind"):
            case "pulse":
                is_first = self._patience_seconds == math.inf
                self._patience_seconds = max(order.pulse.patience_seconds, _LEAST_PATIENCE_SECONDS)
                if is_first:
                    threading.Thread(target=self._watch, name="patience", daemon=True).start()
            case "reserve" if self._slots:
                if not order.reserve.slots:  # Or it would run on in another pipeline's slots.
                    self._attempts.cancel(order.pipeline)
                self._slots.reserve(self._tenant, order.pipeline, Resources.of(order.reserve))
            case kind:
                if kind == "deploy":
                    self._started_at = time.monotonic()
                self._attempts.obey(order)

    def _beat(self) -> None:
        while not (self._leaving.wait(self._pause_seconds()) or self._detached.is_set()):
            self._report()
        self._hand_over()

    def _pause_seconds(self) -> float:
        is_starting = time.monotonic() < self._started_at + _STARTING_SECONDS
        return HEARTBEAT_SECONDS if is_starting else REPORT_SECONDS

    def _report(self) -> None:
        """Any message shows the controller that this worker lives, so statistics will do."""
        sent_count = self._sent_count
        self._attempts.report_statistics()
        if self._sent_count == sent_count:
            self._send(heartbeat=Heartbeat())

    def _hand_over(self) -> None:
        self._send(leaving=Leaving())
        give_up_at = time.monotonic() + _HANDOVER_SECONDS
        while not self._detached.wait(HEARTBEAT_SECONDS):
            self._report()
            if not self.was_accepted:
                self._stream.cancel()
            elif self._attempts.are_over() or time.monotonic() > give_up_at:
                self._outgoing.put(None)

    def _watch(self) -> None:
        """End a stream that its controller is too frozen to end."""
        heard_count, silent_seconds, looked_at = 0, 0.0, time.monotonic()
        while not self._detached.wait(HEARTBEAT_SECONDS):
            before, looked_at = looked_at, time.monotonic()
            silent_seconds += min(looked_at - before, _LONGEST_BEAT_SECONDS)
            if self._is_obeying or self._heard_count != heard_count:
                heard_count, silent_seconds = self._heard_count, 0.0
            self._has_given_up = silent_seconds >= self._patience_seconds
            if self._has_given_up:
                self._stream.cancel()
                return
