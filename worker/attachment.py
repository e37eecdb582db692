"""One connection of a worker to a controller, from its Hello to its end."""

import contextlib
import logging
import math
import queue
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import grpc

from tailrace.dataflow.allocator import release_freed_memory
from tailrace.dataflow.errors import RetryableError, TailraceError
from tailrace.dataflow.room import Room
from tailrace.dataflow.rpc import HEARTBEAT_SECONDS, Link, bearer
from tailrace.protos.control_pb2 import Heartbeat, Hello, Leaving, Order, RoomLedger, WorkerMessage
from tailrace.protos.control_pb2_grpc import ControllerStub
from tailrace.worker.attempts import Attempts, Rivals
from tailrace.worker.bookings import Bookings

if TYPE_CHECKING:
    from tailrace.worker.flight import FlightService

logger = logging.getLogger(__name__)

_RELEASE_SECONDS = 30.0
_HANDOVER_SECONDS = 60.0
# Pulses come no oftener than heartbeats, however short the lease.
_LEAST_PATIENCE_SECONDS = 3 * HEARTBEAT_SECONDS
# A longer beat means that this process was held up, which is no fault of the controller's.
_LONGEST_BEAT_SECONDS = 1.5 * HEARTBEAT_SECONDS
_REFUSALS = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.FAILED_PRECONDITION)


class Attachment:
    def __init__(
        self,
        hello: Hello,
        link: Link,
        flight: "FlightService | None",
        rivals: Rivals,
        bookings: Bookings | None,
        leaving: threading.Event,
    ) -> None:
        """Only a worker that controllers share has `bookings`."""
        self.was_accepted = False
        self._hello = hello
        self._link = link
        self._bookings = bookings
        self._leaving = leaving
        self._outgoing: queue.SimpleQueue[WorkerMessage | None] = queue.SimpleQueue()
        self._attempts = Attempts(
            hello.worker, flight, lambda r: self._send(report=r), rivals, link
        )
        self._detached = threading.Event()
        self._patience_seconds = math.inf
        self._heard_count = 0
        self._is_obeying = False
        self._has_given_up = False

    def run(self, *options: tuple[str, int]) -> None:
        """Obey until the stream ends, then drop all that it ordered."""
        address, token = self._link.address, self._link.token
        try:
            with self._link.channel(*options) as channel, self._session():
                orders = ControllerStub(channel).Attach(
                    iter(self._outgoing.get, None), metadata=[("authorization", bearer(token))]
                )
                threading.Thread(target=self._beat, name="heartbeat", daemon=True).start()
                threading.Thread(target=self._watch, args=[orders], daemon=True).start()
                if "accepted" in dict(orders.initial_metadata() or ()):
                    self.was_accepted = True
                    logger.info("Worker %s is attached to %s.", self._hello.worker, address)
                for order in orders:
                    self._is_obeying = True
                    self._obey(order)
                    self._heard_count += 1
                    self._is_obeying = False
        except grpc.RpcError as error:
            if self._has_given_up:
                silence = f"has been silent for {self._patience_seconds:g} s"
                raise RetryableError(f"The controller at {address} {silence}") from None
            if error.code() in _REFUSALS:
                raise TailraceError(f"{address} refused this worker. {error.details()}") from None
            if error.code() is grpc.StatusCode.ALREADY_EXISTS:
                raise RetryableError(f"Not attaching to {address}. {error.details()}") from None
            raise RetryableError(f"No controller at {address}: {error.details()}") from None

    @contextlib.contextmanager
    def _session(self) -> Iterator[None]:
        if self._bookings:
            self._account = self._bookings.open(self._greet, lambda new: self._send(ledger=new))
        else:
            self._send(hello=self._hello)
        try:
            yield
        finally:
            self._detached.set()
            self._outgoing.put(None)
            self._attempts.cancel_all()
            if self._bookings:
                self._bookings.close(self._account)
            self._attempts.wind_up()

    def _greet(self, ledger: RoomLedger) -> None:
        self._hello.ledger.CopyFrom(ledger)
        self._send(hello=self._hello)

    def _send(self, **kind: Any) -> None:
        self._outgoing.put(WorkerMessage(**kind))

    def _obey(self, order: Order) -> None:
        match order.WhichOneof("kind"):
            case "pulse":
                self._patience_seconds = max(order.pulse.patience_seconds, _LEAST_PATIENCE_SECONDS)
            case "hold" if self._bookings:
                if not order.hold.slots:  # Whatever still runs would do so in another's room.
                    self._attempts.cancel(order.pipeline)
                self._bookings.hold(self._account, order.pipeline, Room.of(order.hold))
            case _:
                self._attempts.obey(order)

    def _beat(self) -> None:
        give_up_at, released_at = None, time.monotonic()
        while not self._detached.wait(HEARTBEAT_SECONDS):
            self._send(heartbeat=Heartbeat())
            self._attempts.report_statistics()
            if time.monotonic() > released_at + _RELEASE_SECONDS:
                release_freed_memory()
                released_at = time.monotonic()
            if give_up_at is None and self._leaving.is_set():
                self._send(leaving=Leaving())
                give_up_at = time.monotonic() + _HANDOVER_SECONDS
            elif give_up_at and (self._attempts.are_over() or time.monotonic() > give_up_at):
                self._outgoing.put(None)

    def _watch(self, call: grpc.RpcContext) -> None:
        """End a call that its controller is too frozen to end."""
        heard_count, silent_seconds, looked_at = 0, 0.0, time.monotonic()
        while not self._detached.wait(HEARTBEAT_SECONDS):
            before, looked_at = looked_at, time.monotonic()
            silent_seconds += min(looked_at - before, _LONGEST_BEAT_SECONDS)
            if self._is_obeying or self._heard_count != heard_count:
                heard_count, silent_seconds = self._heard_count, 0.0
            self._has_given_up = silent_seconds >= self._patience_seconds
            if self._has_given_up or (self._leaving.is_set() and not self.was_accepted):
                call.cancel()
                return
