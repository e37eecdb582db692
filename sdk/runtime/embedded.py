"""Workers in the controller's process. They are made here, since no controller imports a worker."""

import math
from functools import partial

from tailrace.controller.protocol.instructions import Claim
from tailrace.controller.scheduling.launchers import Launch, Launcher, Size
from tailrace.controller.scheduling.processes import ProcessLauncher
from tailrace.dataflow.network.rpc import Link
from tailrace.dataflow.process.threads import run_in_own_thread


class EmbeddedLauncher(Launcher):
    """One worker for each pipeline, in this process. It has no peers, so it opens no port."""

    def divide(self, claim: Claim) -> tuple[int, Size]:
        return min(claim.slot_count, 1), Size()

    async def run(self, launch: Launch) -> str:
        from tailrace.worker.process.agent import (
            Worker,  # Slow to import, and other schedulers need none.
        )

        worker, service = Worker(launch.worker, None), launch.service
        link = Link(service.address, service.token)
        await run_in_own_thread(partial(worker.serve_locally, service.open_local_stream(), link))
        return "it stopped"


class LocalLauncher(ProcessLauncher):
    """The launcher of `tailrace run`. Where one worker will do, it runs in this process."""

    def divide(self, claim: Claim) -> tuple[int, Size]:
        count, size = super().divide(claim)
        count = min(count, math.ceil(claim.slot_count / claim.slots_per_process))
        return count, size if count > 1 else Size(has_peers=False, is_embedded=True)

    async def run(self, launch: Launch) -> str:
        if launch.group.size.is_embedded:
            return await EmbeddedLauncher().run(launch)
        return await super().run(launch)
