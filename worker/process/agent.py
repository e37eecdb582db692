"""A worker, and how it keeps attached to its controllers."""

import functools
import gc
import logging
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from tailrace.dataflow.errors import RetryableError, TailraceError
from tailrace.dataflow.network.rpc import Link
from tailrace.dataflow.plan.placement import Resources
from tailrace.dataflow.process import machine
from tailrace.protos.control_pb2 import Hello
from tailrace.worker.process.attempts import AttemptRegistry
from tailrace.worker.process.session import ControllerSession
from tailrace.worker.process.slots import SlotTable
from tailrace.worker.process.streams import Connect, SocketStream
from tailrace.worker.tasks.supervisor import PipelineLogHandler

if TYPE_CHECKING:
    import grpc

    from tailrace.worker.exchange.flight import FlightService

logger = logging.getLogger(__name__)

_LOOK_SECONDS = 0.1
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.2, 2.0
# Kernels release the GIL for a millisecond at a time, and by default wait 5 ms to get it back.
_SWITCH_INTERVAL_SECONDS = 0.0002
# A frozen or unreachable controller is given up, and its work with it.
_KEEPALIVES = (
    ("grpc.keepalive_time_ms", 5000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
)
_LOG_HANDLER = PipelineLogHandler(logging.WARNING)


@functools.cache
def _tune_interpreter() -> None:
    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
    gc.freeze()  # Or each full collection stops every task for 70 ms, to walk the imported modules.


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
            cores=machine.core_count(),
            memory_bytes=memory_bytes or machine.memory_bytes(),
            flight_url=flight.url if flight else "",
        )
        self._flight = flight
        self._leaving = threading.Event()
        self._rivals = AttemptRegistry()
        self._bookings: SlotTable | None = None
        self._refusals: dict[str, TailraceError] = {}
        _tune_interpreter()
        logging.getLogger().addHandler(_LOG_HANDLER)

    def leave(self) -> None:
        """Have the controllers move this worker's pipelines through a checkpoint, then detach."""
        self._leaving.set()

    def serve(self, address: str, token: str, tls: "grpc.ChannelCredentials | None" = None) -> None:
        """Obey the controller that started this worker, until it lets go or falls silent."""
        link = Link(address, token, tls)
        self._attachment(link).run(_over_grpc(link))

    def serve_locally(self, connection: socket.socket, link: Link) -> None:
        """Like `serve`, over a socket from the controller. Only workflows use `link`."""
        self._attachment(link).run(SocketStream(connection).connect)

    def stand(
        self,
        addresses: Callable[[], Collection[str]],
        token: str,
        tls: "grpc.ChannelCredentials | None",
        *,
        is_shared: bool,
    ) -> None:
        """Serve every controller that `addresses` lists, until told to leave or refused by all.

        Unless `is_shared`, it never lists more than one.
        """
        if is_shared:
            self._bookings = SlotTable(Resources(self._hello.slots, self._hello.memory_bytes))
        threads: dict[str, threading.Thread] = {}
        while not self._leaving.is_set():
            threads = {address: each for address, each in threads.items() if each.is_alive()}
            for address in set(addresses()) - threads.keys():
                keep = functools.partial(self._keep_attached, address, addresses, token, tls)
                threads[address] = threading.Thread(target=keep, name=address, daemon=True)
                threads[address].start()
            refusals = self._refusals.copy()
            if threads and threads.keys() <= refusals.keys():
                raise refusals[min(threads)]
            time.sleep(_LOOK_SECONDS)  # A wait would hold the lock that a signal's `leave` needs.
        for thread in threads.values():
            thread.join()

    def _keep_attached(
        self,
        address: str,
        addresses: Callable[[], Collection[str]],
        token: str,
        tls: "grpc.ChannelCredentials | None",
    ) -> None:
        options = (*_KEEPALIVES, ("grpc.use_local_subchannel_pool", 1))
        told, pause = "", _FIRST_PAUSE_SECONDS
        while not self._leaving.is_set() and address in addresses():
            self._refusals.pop(address, None)
            link = Link(address, token, tls)
            attachment, news = self._attachment(link), ""
            try:
                attachment.run(_over_grpc(link, *options))
            except RetryableError as error:
                news = str(error)
            except TailraceError as error:
                self._refusals[address] = error
                news = str(error) if len(addresses()) > 1 else ""
                pause = _LONGEST_PAUSE_SECONDS
            if attachment.was_accepted:
                told, pause = "", _FIRST_PAUSE_SECONDS
            if news and news != told and not self._leaving.is_set():
                logger.warning("%s. Trying again.", (told := news).removesuffix("."))
            self._leaving.wait(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE_SECONDS)

    def _attachment(self, link: Link) -> ControllerSession:
        hello = Hello(address=link.address)
        hello.MergeFrom(self._hello)
        return ControllerSession(
            hello, link, self._flight, self._rivals, self._bookings, self._leaving
        )


def _over_grpc(link: Link, *options: tuple[str, int]) -> Connect:
    from tailrace.worker.process.grpc_stream import connect  # A local worker spares gRPC's memory.

    return functools.partial(connect, link, options)
