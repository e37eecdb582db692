"""Workers in the controller's process. They are made here, since no controller imports a worker."""

import asyncio
import contextlib
import queue
from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import Self

from tailrace.controller.protocol.instructions import Claim
from tailrace.controller.scheduling.launchers import Launch, Launcher, Size
from tailrace.controller.scheduling.processes import SharingProcessLauncher
from tailrace.controller.scheduling.worker_service import WorkerStream
from tailrace.dataflow.network.rpc import Link
from tailrace.dataflow.process.threads import in_own_thread
from tailrace.protos.control_pb2 import Committed, Order, Report, Statistics, WorkerMessage


class EmbeddedLauncher(Launcher):
    """Starts one worker for each pipeline, in this process. It has no peers, so opens no port."""

    def __init__(
        self, *, owns_process: bool = True, commits: bool = True, saves_state: bool = True
    ) -> None:
        """Unless it `commits`, no source acknowledges anything, and rejects are only counted.

        A pipeline that never has a second attempt needs no worker that `saves_state`.
        """
        self.statistics = Statistics()
        """The last that a worker sent, even if that was after the end of its attempt."""
        self.commits, self.saves_state = commits, saves_state
        self._owns_process = owns_process

    def divide(self, claim: Claim) -> tuple[int, Size]:
        return min(claim.slot_count, 1), Size()

    async def run(self, launch: Launch) -> str:
        # Slow to import, and other schedulers need none.
        from tailrace.worker.process.agent import Worker

        worker = Worker(launch.worker, None, owns_process=self._owns_process)
        service, stream = launch.service, _InProcessStream(self)
        life = in_own_thread(
            partial(worker.serve, Link(service.address, service.token), stream.connect)
        )
        try:
            await service.serve(stream)
        finally:
            stream.cancel()
        await asyncio.wrap_future(life)
        return "it stopped"


class LocalLauncher(SharingProcessLauncher):
    """Starts as many processes as a claim suggests. Where one will do, it is this process."""

    def __init__(self, max_workers: int) -> None:
        super().__init__(max_workers, process_limit=max_workers)

    def divide(self, claim: Claim) -> tuple[int, Size]:
        count, size = super().divide(claim)
        return count, size if count > 1 else Size(has_peers=False, is_embedded=True)

    async def run(self, launch: Launch) -> str:
        if launch.group.size.is_embedded:
            return await EmbeddedLauncher().run(launch)
        return await super().run(launch)


class _InProcessStream(WorkerStream):
    """Both ends of a worker's stream, as two queues.

    A socket would depend on the program's default timeout, its SIGPIPE handler and its forks.
    """

    def __init__(self, launcher: EmbeddedLauncher) -> None:
        self._launcher = launcher
        self._loop = asyncio.get_running_loop()
        self._messages: asyncio.Queue[WorkerMessage | None] = asyncio.Queue()
        self._orders: queue.SimpleQueue[Order | None] = queue.SimpleQueue()

    # The controller's end.

    async def messages(self) -> AsyncIterator[WorkerMessage]:
        while (message := await self._messages.get()) is not None:
            yield message

    async def send(self, order: Order) -> None:
        if order.HasField("barrier"):
            order.barrier.skips_state = not self._launcher.saves_state
        if order.HasField("commit") and not self._launcher.commits:
            done = Committed(checkpoint=order.commit.checkpoint)
            report = Report(pipeline=order.pipeline, attempt=order.attempt, committed=done)
            self._messages.put_nowait(WorkerMessage(report=report))
        else:
            self._orders.put(order)

    # The worker's end.

    @contextlib.contextmanager
    def connect(self, messages: Iterator[WorkerMessage]) -> Iterator[Self]:
        forwarding = in_own_thread(partial(self._forward, messages))
        try:
            yield self
        finally:
            forwarding.result()

    def wait_until_accepted(self) -> bool:
        return True

    def orders(self) -> Iterator[Order]:
        return iter(self._orders.get, None)

    def cancel(self) -> None:
        self._orders.put(None)

    def _forward(self, messages: Iterator[WorkerMessage]) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            for message in messages:
                if message.report.HasField("statistics"):
                    self._launcher.statistics = message.report.statistics
                self._loop.call_soon_threadsafe(self._messages.put_nowait, message)
            self._loop.call_soon_threadsafe(self._messages.put_nowait, None)
