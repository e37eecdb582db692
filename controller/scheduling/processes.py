"""The process scheduler: which child process each worker runs in, and the parent's side of it.

`worker/process/host.py` is the child's side.
"""

import asyncio
import contextlib
import math
import socket
from collections.abc import AsyncIterator

from tailrace.controller.protocol.instructions import Claim
from tailrace.controller.scheduling.launchers import Launch, Launcher, Size
from tailrace.controller.scheduling.worker_service import WorkerService, WorkerStream
from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.network.rpc import FRAME_HEADER, framed
from tailrace.dataflow.process.children import send_socket, start_child
from tailrace.dataflow.process.threads import run_in_own_thread, spawn
from tailrace.dataflow.secrets.keyring import TOKEN_VARIABLE
from tailrace.protos.control_pb2 import Order, WorkerMessage

# The first answer waits for imports, perhaps beside many other processes' imports.
_FIRST_ANSWER_SECONDS, _ANSWER_SECONDS = 30.0, 2.0


_serving: set[asyncio.Task[None]] = set()


class WorkerProcess:
    """A child process that runs workers. It is killed when the last of them is removed."""

    def __init__(self, service: WorkerService, *, is_shareable: bool) -> None:
        self.pipelines: dict[str, str] = {}
        """The pipeline of each worker that is placed here, by the worker's id."""
        self._takes_workers = is_shareable
        self._process, self._connection = start_child(
            "tailrace.worker", service.address, environment={TOKEN_VARIABLE: service.token}
        )
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._connection.fileno(), self._receive)
        self._endings: dict[str, asyncio.Future[str]] = {}
        self._ping(_FIRST_ANSWER_SECONDS)
        self.exited = asyncio.create_task(self._wait())

    @property
    def is_open(self) -> bool:
        """Whether it may be given another worker, as far as is known without asking it."""
        is_silent = not self._answered.is_set() and self._loop.time() >= self._answer_by
        return self._takes_workers and not is_silent

    def add(self, launch: Launch) -> None:
        """Reserve a place for a worker, which counts as load from now on."""
        self.pipelines[launch.worker] = launch.group.pipeline

    def remove(self, launch: Launch) -> None:
        """Give up a worker's place. A worker that still runs ends with its stream."""
        del self.pipelines[launch.worker]
        self._endings.pop(launch.worker, None)
        if not self.pipelines:
            self._takes_workers = False
            self._process.kill()

    async def confirm_open(self) -> bool:
        """Ask the process whether it takes workers. A frozen one does not answer."""
        if self._answered.is_set() and self._takes_workers:
            self._ping(_ANSWER_SECONDS)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(self._answer_by):
                await self._answered.wait()
                return self._takes_workers
        return False

    async def run(self, launch: Launch) -> str:
        """Start a worker that has a place here, and say how it ended."""
        ending = self._endings[launch.worker] = self._loop.create_future()
        with open_socket_stream(launch.service) as stream, contextlib.suppress(OSError):
            self._connection.send(("start", launch.worker, launch.group.size.has_peers))
            send_socket(self._connection, stream)
        await asyncio.wait([ending, self.exited], return_when=asyncio.FIRST_COMPLETED)
        return ending.result() if ending.done() else self.exited.result()

    def _ping(self, seconds: float) -> None:
        self._answered, self._answer_by = asyncio.Event(), self._loop.time() + seconds
        with contextlib.suppress(OSError):  # It has exited, which `exited` tells.
            self._connection.send(("ping",))

    def _receive(self) -> None:
        try:
            message = self._connection.recv()
        except (EOFError, OSError):
            self._disconnect()
            return
        match message:
            case ("pong", takes_workers):
                self._takes_workers &= takes_workers
                self._answered.set()
            case ("ended", worker) if worker in self._endings:
                self._endings[worker].set_result("it stopped")

    def _disconnect(self) -> None:
        self._takes_workers = False
        self._answered.set()
        if not self._connection.closed:
            self._loop.remove_reader(self._connection.fileno())
            self._connection.close()

    async def _wait(self) -> str:
        status = await run_in_own_thread(self._process.wait)
        self._disconnect()
        return f"it exited with status {status}"


def open_socket_stream(service: WorkerService) -> socket.socket:
    """Return the socket over which one worker on this machine may attach, with no token."""
    ours, theirs = socket.socketpair()

    async def serve() -> None:
        reader, writer = await asyncio.open_unix_connection(sock=ours)
        with contextlib.closing(writer), contextlib.suppress(TailraceError, ConnectionError):
            await service.serve(_SocketStream(reader, writer))

    spawn(serve(), _serving)
    return theirs


class _SocketStream(WorkerStream):
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def messages(self) -> AsyncIterator[WorkerMessage]:
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                (size,) = FRAME_HEADER.unpack(await self._reader.readexactly(FRAME_HEADER.size))
                yield WorkerMessage.FromString(await self._reader.readexactly(size))

    async def send(self, order: Order) -> None:
        self._writer.write(framed(order.SerializeToString()))
        await self._writer.drain()


class ProcessLauncher(Launcher):
    """Starts each worker in a child process of its own, in this one's process group."""

    def __init__(self, max_workers: int) -> None:
        """`max_workers` is for one pipeline."""
        self._max_workers = max_workers
        self._processes: list[WorkerProcess] = []

    def divide(self, claim: Claim) -> tuple[int, Size]:
        count = min(claim.slot_count, self._max_workers)
        return count, Size(has_peers=count > 1)

    async def run(self, launch: Launch) -> str:
        process = await self._place(launch)
        try:
            return await process.run(launch)
        finally:
            process.remove(launch)

    async def close(self) -> None:
        await asyncio.gather(*(process.exited for process in self._processes))

    async def _place(self, launch: Launch) -> WorkerProcess:
        process = WorkerProcess(launch.service, is_shareable=launch.group.size.is_shareable)
        process.add(launch)
        self._processes.append(process)
        process.exited.add_done_callback(lambda _: self._processes.remove(process))
        return process


class SharingProcessLauncher(ProcessLauncher):
    """A server's launcher, which saves memory by starting fewer processes.

    A worker takes as many slots as the claim suggests. Once there are `process_limit` processes
    that pipelines may share, a new worker starts in the one that has the fewest.
    """

    def __init__(self, max_workers: int, process_limit: int) -> None:
        super().__init__(max_workers)
        self._process_limit = process_limit

    def divide(self, claim: Claim) -> tuple[int, Size]:
        count = min(math.ceil(claim.slot_count / claim.slots_per_process), self._max_workers)
        return count, Size(has_peers=count > 1, is_shareable=not claim.is_isolated)

    async def _place(self, launch: Launch) -> WorkerProcess:
        while process := self._process_to_share(launch):
            process.add(launch)
            is_confirmed = False
            try:
                is_confirmed = await process.confirm_open()
            finally:
                if not is_confirmed:
                    process.remove(launch)
            if is_confirmed:
                return process
        return await super()._place(launch)

    def _process_to_share(self, launch: Launch) -> WorkerProcess | None:
        candidates = [process for process in self._processes if process.is_open]
        if not launch.group.size.is_shareable or len(candidates) < self._process_limit:
            return None
        # A pipeline has several workers in order to have several interpreters.
        apart = (p for p in candidates if launch.group.pipeline not in p.pipelines.values())
        return min(apart, key=lambda process: len(process.pipelines), default=None)
