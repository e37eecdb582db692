"""The process scheduler's launchers: which child process each worker runs in."""

import asyncio
import math

from tailrace.controller.protocol.instructions import Claim
from tailrace.controller.scheduling.launchers import Launch, Launcher, Size
from tailrace.controller.scheduling.worker_process import WorkerProcess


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
