"""A plan that keeps no state, run inside a program that is not ours.

The driver and the tasks are those of any pipeline. They meet by plain calls, so that the program
gets no port, no gRPC thread, and none of the settings that a worker gives its own process.
"""

import asyncio
import contextlib
import itertools
import json
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import cast

from tailrace.connectors.api.registry import forget_sources
from tailrace.controller.checkpoints.state_folder import StateFolder
from tailrace.controller.driver.driver import Driver
from tailrace.controller.driver.effects import EffectExecutor
from tailrace.controller.protocol.events import Reported, Reserved, Stop
from tailrace.controller.protocol.instructions import Claim
from tailrace.controller.protocol.records import Intent, Record, Settings, Status
from tailrace.controller.scheduling.scheduler import Member, Scheduler
from tailrace.controller.scheduling.worker_service import WorkerService
from tailrace.dataflow.failures import failure_of
from tailrace.dataflow.plan.counts import highest_counts
from tailrace.dataflow.process.machine import core_count
from tailrace.dataflow.text import count_rows, shorten
from tailrace.protos.checkpoint_pb2 import TableCounts
from tailrace.protos.control_pb2 import Committed, Deploy, Hello, Job, Order, Report
from tailrace.worker.process.attempts import AttemptRegistry, Attempts

_NAME = _WORKER = "query"
_STATISTICS_SECONDS = 0.5
_CHORE_SECONDS = 5.0
_REJECTS_SHOWN = 3
# Alembic keeps the migration that it is running in a global.
_migrating = threading.Lock()


class GuestRun:
    """Runs on a thread of its own, from `start` until the input ends, a failure or `stop`."""

    def __init__(
        self,
        settings: Settings,
        on_end: Callable[[], None],
        *,
        commits: bool = True,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """Unless it `commits`, no source acknowledges anything, and rejects are only counted.

        The driver's time limits go by `clock`.
        """
        self.error: str | None = None
        self.counts: list[TableCounts] = []
        self._first_rejects: list[dict[str, str]] = []
        self._settings, self._on_end, self._commits = settings, on_end, commits
        self._new_loop = partial(_Loop, clock)
        self._is_stopping = False
        self._wake: Callable[[], object] = lambda: None
        self._thread = threading.Thread(target=self._live, name="tailrace", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._is_stopping = True
        with contextlib.suppress(RuntimeError):  # Its loop has closed.
            self._wake()

    def join(self, timeout: float) -> None:
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(timeout)

    def left_out(self) -> list[str]:
        """Lines that say which rows are missing from the results so far."""
        lines = [
            f"Left out {count_rows(count, kind)} of {table.table}."
            for table in self.counts
            for kind, count in (
                ("late", table.late),
                ("bad", table.bad_rejected + table.bad_dropped),
            )
            if count
        ]
        shown = (f"  {r['position'] or r['row']}: {r['detail']}" for r in self._first_rejects)
        return [*lines, *map(shorten, shown)]

    def _live(self) -> None:
        try:
            with _state_folder() as folder, asyncio.Runner(loop_factory=self._new_loop) as runner:
                runner.run(self._run(folder))
        except Exception as error:
            self.error = self.error or failure_of(error).message
        finally:
            self._on_end()

    async def _run(self, folder: StateFolder) -> None:
        link = _Link(folder, self._settings, commits=self._commits)
        driver, woken = link.driver, asyncio.Event()
        self._wake = partial(asyncio.get_running_loop().call_soon_threadsafe, woken.set)
        driver.begin()
        resting = asyncio.create_task(driver.until_terminal())
        resting.add_done_callback(lambda _: woken.set())
        try:
            while not (resting.done() or self._is_stopping):
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(woken.wait(), _STATISTICS_SECONDS)
                self.counts = highest_counts([*self.counts, *await link.counts()])
            if not resting.done():
                driver.notify(Stop(Intent.STOP_IMMEDIATELY))
                await asyncio.wait([resting], timeout=_CHORE_SECONDS)
            if driver.state.status is Status.FAILED:
                self.error = driver.state.error
        finally:
            await link.close()
        lines = itertools.islice(driver.storage.reject_lines(), _REJECTS_SHOWN)
        self._first_rejects = [json.loads(line) for line in lines]


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        super().__init__()

    def time(self) -> float:
        return self._clock()


@contextlib.contextmanager
def _state_folder() -> Iterator[StateFolder]:
    # A TemporaryDirectory would be removed at exit, before a run that is still open is stopped.
    path = tempfile.mkdtemp(prefix="tailrace-")
    try:
        with _migrating:
            folder = StateFolder(Path(path), create=True)
        with contextlib.closing(folder):
            yield folder
    finally:
        shutil.rmtree(path, ignore_errors=True)


class _Link(Scheduler):
    """To its driver, both the scheduler and the port. Its one worker has every slot."""

    def __init__(self, folder: StateFolder, settings: Settings, *, commits: bool) -> None:
        port = cast(WorkerService, self)  # A driver only sends.
        super().__init__(port, lambda _, event: self.driver.notify(event))
        store = folder.store(folder.local_id(_NAME))
        stored = store.create(_NAME, Record(settings), is_served=False)
        recorder = EffectExecutor(store, folder.archive(stored))
        self.driver: Driver = Driver(stored, recorder, self, port, lambda *_: None)
        self._commits = commits
        self._loop = asyncio.get_running_loop()
        self._attempts = Attempts(_WORKER, None, self._report, AttemptRegistry())
        self._job: Job | None = None

    def send(self, worker: str, order: Order) -> None:
        if order.HasField("enumerate_splits"):
            self._job = order.enumerate_splits.job
        if order.HasField("commit") and not self._commits:
            done = Committed(checkpoint=order.commit.checkpoint)
            self._report(Report(attempt=order.attempt, committed=done))
        else:
            self._attempts.obey(order)

    async def counts(self) -> list[TableCounts]:
        self._attempts.report_statistics()
        await asyncio.sleep(0)  # The report reaches the driver,
        await asyncio.sleep(0)  # which handles it in the loop's next turn.
        return self.driver.progress.counts()

    async def close(self) -> None:
        self.driver.close()
        self._attempts.cancel_all()
        await self.driver.housekeeping.finish(_CHORE_SECONDS)
        self._attempts.wind_up()
        if job := self._job:
            sources = [node.source for node in job.plan.nodes if node.HasField("source")]
            forget_sources([each.table for each in sources if not each.bounded], job)

    def worker_joined(self, hello: Hello) -> str | None:
        return "It has its one worker."

    def worker_leaving(self, worker: str) -> None:
        """Its worker stays to the end."""

    def worker_left(self, worker: str, reason: str) -> None:
        """Its worker stays to the end."""

    def members(self) -> list[Member]:
        return []

    def _supply(self, pipeline: str) -> None:
        claim = self._claims.get(pipeline, Claim())
        slots = (Deploy.Slot(worker=_WORKER, cores=core_count()),) * claim.slot_count
        self._notify(pipeline, Reserved(claim.serial, slots))

    def _report(self, report: Report) -> None:
        event = Reported(report.attempt, _WORKER, report)
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self.driver.notify, event)
