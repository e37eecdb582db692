"""Ways to start workers for a pipeline."""

import os
import signal
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from tailrace.controller.protocol.instructions import Claim
from tailrace.controller.service import WorkerService
from tailrace.controller.threads import run_in_own_thread
from tailrace.dataflow.rpc import TOKEN_VARIABLE


@dataclass(frozen=True)
class Size:
    """What is reserved for one worker. Zero is nothing in particular."""

    slots: int = 0
    memory_bytes: int = 0


@dataclass(frozen=True, eq=False)
class Group:
    """Workers that get their room all together or not at all, and give it up together."""

    pipeline: str
    pipeline_name: str
    count: int
    size: Size


@dataclass(frozen=True)
class Launch:
    worker: str
    group: Group
    service: WorkerService
    report_lack: Callable[[str | None], None]
    """Takes what the worker is waiting for, or None once it is on its way."""


class Launcher(ABC):
    attach_seconds = 120.0
    """For a worker that lacks nothing."""
    explain_seconds = 0.0
    """How long the news of a lost worker waits for `run` to give the cause."""
    starts_in_groups = False

    @abstractmethod
    def divide(self, claim: Claim) -> tuple[int, Size]:
        """How many workers serve a claim, and how large each is."""

    @abstractmethod
    async def run(self, launch: Launch) -> str:
        """Run a worker until it ends, and say how it did. Cancelling this ends the worker."""

    def name_worker(self, pipeline_name: str, number: int) -> str:
        """Other controllers number theirs too, but none of them has this pipeline."""
        return f"{pipeline_name}-worker-{number}"

    def sweep(self, pipeline: str) -> None:
        """Begin to remove the workers that other controllers started for this pipeline."""

    async def close(self) -> None:
        """Every `run` has ended. Wait for what they left to be removed."""


@dataclass(frozen=True)
class ProcessLauncher(Launcher):
    """Workers are child processes, in this one's process group."""

    max_workers: int
    """For one pipeline."""

    def divide(self, claim: Claim) -> tuple[int, Size]:
        return min(claim.slot_count, self.max_workers), Size()

    async def run(self, launch: Launch) -> str:
        service = launch.service
        # -P keeps the user's folder off the import path.
        command = [sys.executable, "-P", "-m", "tailrace.worker", service.address, launch.worker]
        # A terminal's Ctrl-C reaches the whole group, but a graceful stop needs its workers.
        # They inherit this mask, so no signal ends them before they can hand their work over.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
        try:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, env={**os.environ, TOKEN_VARIABLE: service.token}
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        try:
            return f"it exited with status {await run_in_own_thread(process.wait)}"
        finally:
            process.kill()
