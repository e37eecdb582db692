"""The controller's side of a worker process. `worker/process/host.py` is the other."""

import asyncio
import contextlib

from tailrace.controller.scheduling.launchers import Launch
from tailrace.controller.scheduling.worker_service import WorkerService
from tailrace.dataflow.process.children import send_socket, start_child
from tailrace.dataflow.process.threads import run_in_own_thread
from tailrace.dataflow.secrets.keyring import TOKEN_VARIABLE

# The first answer waits for imports, perhaps beside many other processes' imports.
_FIRST_ANSWER_SECONDS, _ANSWER_SECONDS = 30.0, 2.0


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
        """Reservation a place for a worker, which counts as load from now on."""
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
        with launch.service.open_local_stream() as stream, contextlib.suppress(OSError):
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
