"""A worker's connection to its controller."""

import functools
import gc
import logging
import os
import queue
import socket
import sys
import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import grpc

from tailrace.dataflow import machine
from tailrace.dataflow.allocator import release_freed_memory
from tailrace.dataflow.errors import RetryableError, TailraceError
from tailrace.dataflow.rpc import GRPC_OPTIONS, HEARTBEAT_SECONDS, bearer
from tailrace.protos.control_pb2 import Heartbeat, Hello, Leaving, WorkerMessage
from tailrace.protos.control_pb2_grpc import ControllerStub
from tailrace.worker.attempts import Attempts
from tailrace.worker.supervisor import PipelineLogHandler

if TYPE_CHECKING:
    from tailrace.worker.flight import FlightService

logger = logging.getLogger(__name__)

_RELEASE_SECONDS = 30.0
_HANDOVER_SECONDS = 60.0
_REATTACH_SECONDS = 0.5
# Kernels release the GIL for a millisecond at a time, and by default wait 5 ms to get it back.
_SWITCH_INTERVAL_SECONDS = 0.0002
# A frozen or unreachable controller is given up, and its work with it.
_KEEPALIVES = (
    ("grpc.keepalive_time_ms", 5000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
)
_REFUSALS = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.FAILED_PRECONDITION)
_LOG_HANDLER = PipelineLogHandler(logging.WARNING)


@functools.cache
def _tune_interpreter() -> None:
    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
    gc.freeze()  # Or each full collection stops every task for 70 ms, to walk the imported modules.


def _channel(
    address: str, tls: grpc.ChannelCredentials | None, options: Sequence[tuple[str, int]]
) -> grpc.Channel:
    if tls is None:
        return grpc.insecure_channel(address, options)
    return grpc.secure_channel(address, tls, options)


class Worker:
    def __init__(
        self,
        worker_id: str,
        flight: "FlightService | None",
        slots: int = 0,
        memory_bytes: int | None = None,
    ) -> None:
        """A worker that was started for one pipeline needs no slots: it runs what it is dealt."""
        self._hello = Hello(
            worker=worker_id,
            host=socket.gethostname(),
            pid=os.getpid(),
            slots=slots,
            memory_bytes=memory_bytes or machine.memory_bytes(),
            flight_url=flight.url if flight else "",
        )
        self._flight = flight
        self._leaving = threading.Event()
        _tune_interpreter()
        logging.getLogger().addHandler(_LOG_HANDLER)

    def leave(self) -> None:
        """Have the controller move this worker's pipelines through a checkpoint, then detach."""
        self._leaving.set()

    def serve(self, address: str, token: str, tls: grpc.ChannelCredentials | None = None) -> None:
        """Obey the controller that started this worker, until it lets go."""
        with _channel(address, tls, GRPC_OPTIONS) as channel:
            self._attach(channel, address, token)

    def stand(self, address: str, token: str, tls: grpc.ChannelCredentials | None) -> None:
        """Attach again and again, until told to leave or refused."""
        options = (*GRPC_OPTIONS, *_KEEPALIVES, ("grpc.use_local_subchannel_pool", 1))
        told = ""
        while not self._leaving.is_set():
            try:
                with _channel(address, tls, options) as channel:
                    self._attach(channel, address, token)
            except RetryableError as error:
                if str(error) != told:
                    logger.warning("%s. Trying again.", told := str(error))
            self._leaving.wait(_REATTACH_SECONDS)

    def _attach(self, channel: grpc.Channel, address: str, token: str) -> None:
        outgoing: queue.SimpleQueue[WorkerMessage | None] = queue.SimpleQueue()
        outgoing.put(WorkerMessage(hello=self._hello))
        worker = self._hello.worker
        attempts = Attempts(worker, self._flight, lambda r: outgoing.put(WorkerMessage(report=r)))
        detached = threading.Event()
        arguments = (outgoing, attempts, detached)
        threading.Thread(target=self._beat, args=arguments, name="heartbeat", daemon=True).start()
        try:
            credentials = [("authorization", bearer(token))]
            orders = ControllerStub(channel).Attach(iter(outgoing.get, None), metadata=credentials)
            if "accepted" in dict(orders.initial_metadata() or ()):
                logger.info("Worker %s is attached to %s.", worker, address)
            for order in orders:
                attempts.obey(order)
        except grpc.RpcError as error:
            if error.code() in _REFUSALS:
                raise TailraceError(f"{address} refused this worker. {error.details()}") from None
            raise RetryableError(f"No controller at {address}: {error.details()}") from None
        finally:
            detached.set()
            outgoing.put(None)
            attempts.cancel_all()

    def _beat(
        self,
        outgoing: "queue.SimpleQueue[WorkerMessage | None]",
        attempts: Attempts,
        detached: threading.Event,
    ) -> None:
        give_up_at, released_at = None, time.monotonic()
        while not detached.wait(HEARTBEAT_SECONDS):
            outgoing.put(WorkerMessage(heartbeat=Heartbeat()))
            attempts.report_statistics()
            if time.monotonic() > released_at + _RELEASE_SECONDS:
                release_freed_memory()
                released_at = time.monotonic()
            if give_up_at is not None and (attempts.are_over() or time.monotonic() > give_up_at):
                outgoing.put(None)
            elif give_up_at is None and self._leaving.is_set():
                outgoing.put(WorkerMessage(leaving=Leaving()))
                give_up_at = time.monotonic() + _HANDOVER_SECONDS
