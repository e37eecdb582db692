"""The embedded scheduler's worker. It is made here because no controller imports a worker."""

from functools import partial

from tailrace.controller.threads import run_in_own_thread


class EmbeddedLauncher:
    """One worker for each pipeline, in this process. It has no peers, so it opens no port."""

    max_workers = 1

    async def run(self, worker: str, address: str, token: str) -> str:
        from tailrace.worker.agent import Worker  # Slow to import, and other schedulers need none.

        await run_in_own_thread(partial(Worker(worker, None).serve, address, token))
        return "it stopped"
