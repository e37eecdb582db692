"""Ways to start workers for a pipeline."""

import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from typing import Protocol

from tailrace.controller.threads import run_in_own_thread
from tailrace.dataflow.rpc import TOKEN_VARIABLE


class Launcher(Protocol):
    @property
    def max_workers(self) -> int:
        """For one pipeline."""

    async def run(self, worker: str, address: str, token: str) -> str:
        """Run a worker until it ends, and say how it did. Cancelling this ends the worker."""


@dataclass(frozen=True)
class ProcessLauncher:
    """Workers are child processes, in this one's process group."""

    max_workers: int

    async def run(self, worker: str, address: str, token: str) -> str:
        # -P keeps the user's folder off the import path.
        command = [sys.executable, "-P", "-m", "tailrace.worker", address, worker]
        # A terminal's Ctrl-C reaches the whole group, but a graceful stop needs its workers.
        # They inherit this mask, so no signal ends them before they can hand their work over.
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
