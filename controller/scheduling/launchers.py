"""Ways to start workers for a pipeline."""

import os
import signal
import subprocess
import sys
from typing import Protocol

from tailrace.controller.threads import run_in_own_thread
from tailrace.dataflow.rpc import TOKEN_VARIABLE


class Launcher(Protocol):
    def sizes(self, slot_count: int) -> list[int]:
        """The slots of each worker that a pipeline of this parallelism runs on."""

    async def run(self, worker: str, slots: int, address: str, token: str) -> str:
        """Run a worker until it ends, and say how it did. Cancelling this ends the worker."""


class ProcessLauncher:
    """Workers are child processes, in this one's process group."""

    def __init__(self, worker_count: int) -> None:
        self._worker_count = worker_count

    def sizes(self, slot_count: int) -> list[int]:
        count = min(self._worker_count, slot_count)
        return [len(range(index, slot_count, count)) for index in range(count)]

    async def run(self, worker: str, slots: int, address: str, token: str) -> str:
        # -P keeps the user's folder off the import path.
        command = [sys.executable, "-P", "-m", "tailrace.worker", address, worker, str(slots)]
        # A terminal's Ctrl-C reaches the whole group, but a graceful stop needs its workers.
        # They inherit this mask, so they are deaf to it from their first instruction.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
        try:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, env={**os.environ, TOKEN_VARIABLE: token}
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        try:
            return f"it exited with status {await run_in_own_thread(process.wait)}"
        finally:
            process.kill()
