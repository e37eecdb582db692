"""A pipeline's background work that no decision waits for: its log, and clean-up."""

import asyncio
import logging
import time
from collections import deque

from tailrace.controller.checkpoints.storage import CheckpointStorage
from tailrace.controller.protocol.instructions import Log
from tailrace.controller.store.pipelines import KEPT_LOG_ENTRIES, FencedError, PipelineStore
from tailrace.controller.store.rows import LogEntry
from tailrace.dataflow.failures import failure_of
from tailrace.dataflow.process.threads import run_in_own_thread

logger = logging.getLogger(__name__)

_LOG_ENTRY_CHARACTERS = 10_000


class Housekeeping:
    """Writes a pipeline's log and deletes its old checkpoints, in the background.

    One job of each kind runs at a time. What is asked for meanwhile is done once, afterwards.
    """

    def __init__(self, name: str, store: PipelineStore, storage: CheckpointStorage) -> None:
        self._name = name
        self._store = store
        self._storage = storage
        self._unwritten: deque[LogEntry] = deque(maxlen=KEPT_LOG_ENTRIES)
        self._keep: int | None = None
        self._logging: asyncio.Task[None] | None = None
        self._cleaning: asyncio.Task[None] | None = None

    def log(self, line: Log) -> LogEntry:
        entry = LogEntry(time.time(), line.level, line.message[:_LOG_ENTRY_CHARACTERS])
        self._unwritten.append(entry)
        if self._logging is None or self._logging.done():
            self._logging = asyncio.create_task(self._write_log())
        return entry

    def clean_up(self, keep: int) -> None:
        self._keep = keep
        if self._cleaning is None or self._cleaning.done():
            self._cleaning = asyncio.create_task(self._clean_up())

    async def flush_log(self, timeout: float) -> None:
        await _wait(self._logging, timeout)

    async def finish(self, timeout: float) -> None:
        await _wait(self._cleaning, timeout)
        await self.flush_log(timeout)

    async def _write_log(self) -> None:
        while self._unwritten:
            entries = list(self._unwritten)
            self._unwritten.clear()
            try:
                await run_in_own_thread(self._store.append_log, entries)
            except Exception as error:
                reason = failure_of(error).message
                logger.warning("The log of %s misses lines. %s", self._name, reason)

    async def _clean_up(self) -> None:
        while (keep := self._keep) is not None:
            self._keep = None
            try:
                await run_in_own_thread(self._storage.clean_up, keep)
            except FencedError:
                return  # The pipeline has been deleted.
            except Exception as error:
                reason = failure_of(error).message
                message = f"Old checkpoints of {self._name} are kept for now. {reason}"
                logger.warning("%s", message)
                self.log(Log("warning", message))


async def _wait(task: asyncio.Task[None] | None, timeout: float) -> None:
    if task is not None:
        await asyncio.wait([task], timeout=timeout)
