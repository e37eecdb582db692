"""The embedded scheduler's worker. It is made here because no controller imports a worker."""

from functools import partial

from tailrace.controller.threads import run_in_own_thread
from tailrace.worker.agent import Worker


class EmbeddedLauncher:
    """One worker in this process. It has no peers, so it opens no port."""

    def sizes(self, slot_count: int) -> list[int]:
        return [slot_count]

    async def run(self, worker: str, slots: int, address: str, token: str) -> str:
        await run_in_own_thread(partial(Worker(worker, slots, None).serve, address, token))
        return "it stopped"
