"""A worker, which opens a session with each of its controllers and keeps it open."""

import functools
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
from tailrace.dataflow.process.allocator import release_freed_memory
from tailrace.dataflow.process.start_up import end_start_up
from tailrace.protos.control_pb2 import Hello
from tailrace.worker.process.attempts import AttemptRegistry
from tailrace.worker.process.session import ControllerSession
from tailrace.worker.process.slots import SlotTable
from tailrace.worker.process.streams import Connect
from tailrace.worker.tasks.supervisor import PipelineLogHandler

if TYPE_CHECKING:
    from tailrace.worker.exchange.flight import FlightService

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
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
_RELEASE_SECONDS = 30.0


@functools.cache
def _take_over_process() -> None:
    """Make the process-wide settings that suit a worker."""
    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
    end_start_up()
    logging.getLogger().addHandler(PipelineLogHandler(logging.WARNING))
    threading.Thread(target=_release_memory, name="allocator", daemon=True).start()


def _release_memory() -> None:
    while True:
        time.sleep(_RELEASE_SECONDS)
        release_freed_memory()


class Worker:
    """Runs the tasks that controllers order. Without `flight`, it has no peers to exchange with."""

    def __init__(
        self,
        worker_id: str,
        flight: "FlightService | None",
        slots: int = 0,
        memory_bytes: int | None = None,
        *,
        owns_process: bool = True,
    ) -> None:
        """A worker that was started for one pipeline needs no slots: it runs what it is dealt.

        Unless it `owns_process`, it changes no setting of the process.
        """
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
        self._registry = AttemptRegistry()
        self._slots: SlotTable | None = None
        self._refusals: dict[str, TailraceError] = {}
        if owns_process:
            _take_over_process()

    def leave(self) -> None:
        """Have the controllers move this worker's pipelines through a checkpoint, then detach."""
        self._leaving.set()

    def serve(self, link: Link, connect: Connect | None = None) -> None:
        """Obey the controller that started this worker, until it lets go or falls silent.

        The stream is a gRPC call to `link`, unless `connect` opens another.
        """
        try:
            self._session(link).run(connect or _over_grpc(link))
        finally:
            self.leave()  # Wakes the heartbeat's thread, so that it ends now.

    def serve_fleet(
        self,
        addresses: Callable[[], Collection[str]],
        link_to: Callable[[str], Link],
        *,
        is_shared: bool,
    ) -> None:
        """Serve every controller that `addresses` lists, until told to leave or refused by all.

        Unless `is_shared`, it never lists more than one.
        """
        if is_shared:
            self._slots = SlotTable(Resources(self._hello.slots, self._hello.memory_bytes))
        threads: dict[str, threading.Thread] = {}
        while not self._leaving.is_set():
            threads = {address: each for address, each in threads.items() if each.is_alive()}
            for address in set(addresses()) - threads.keys():
                keep = functools.partial(self._keep_attached, address, addresses, link_to)
                threads[address] = threading.Thread(target=keep, name=address, daemon=True)
                threads[address].start()
            refusals = self._refusals.copy()
            if threads and threads.keys() <= refusals.keys():
                raise refusals[min(threads)]
            time.sleep(_POLL_SECONDS)  # A wait would hold the lock that a signal's `leave` needs.
        for thread in threads.values():
            thread.join()

    def _keep_attached(
        self,
        address: str,
        addresses: Callable[[], Collection[str]],
        link_to: Callable[[str], Link],
    ) -> None:
        options = (*_KEEPALIVES, ("grpc.use_local_subchannel_pool", 1))
        told, pause = "", _FIRST_PAUSE_SECONDS
        while not self._leaving.is_set() and address in addresses():
            self._refusals.pop(address, None)
            link = link_to(address)
            session, news = self._session(link), ""
            try:
                session.run(_over_grpc(link, *options))
            except RetryableError as error:
                news = str(error)
            except TailraceError as error:
                self._refusals[address] = error
                news = str(error) if len(addresses()) > 1 else ""
                pause = _LONGEST_PAUSE_SECONDS
            if session.was_accepted:
                told, pause = "", _FIRST_PAUSE_SECONDS
            if news and news != told and not self._leaving.is_set():
                logger.warning("%s. Trying again.", (told := news).removesuffix("."))
            self._leaving.wait(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE_SECONDS)

    def _session(self, link: Link) -> ControllerSession:
        hello = Hello(address=link.address)
        hello.MergeFrom(self._hello)
        return ControllerSession(
            hello, link, self._flight, self._registry, self._slots, self._leaving
        )


def _over_grpc(link: Link, *options: tuple[str, int]) -> Connect:
    from tailrace.worker.process.grpc_stream import connect  # A local worker spares gRPC's memory.

    return functools.partial(connect, link, options)
