"""The local runtime for synchronous callers: queries, previews and pipeline tests."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, InvalidStateError
from functools import partial
from typing import TypeVar

from tailrace.controller.driver.driver import Driver
from tailrace.controller.protocol.events import Stop
from tailrace.controller.protocol.records import Intent, Settings, Status
from tailrace.dataflow.failures import failure_of
from tailrace.dataflow.plan.counts import highest_counts
from tailrace.dataflow.text import count_rows
from tailrace.protos.checkpoint_pb2 import TableCounts
from tailrace.runtime.embedded import EmbeddedLauncher
from tailrace.runtime.local import LocalRuntime, RunRequest

Result = TypeVar("Result")

_STOP_SECONDS = 5.0


class BlockingRuntime:
    """A LocalRuntime on a thread and event loop of its own, inside somebody else's program.

    It opens no port, changes no setting of the process, and removes its state when it ends.
    """

    def __init__(
        self,
        name: str,
        settings: Settings,
        on_end: Callable[[], None] | None = None,
        *,
        commits: bool = True,
        restarts: bool = False,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """It runs until `stop`. Given `on_end`, it also ends with its pipeline, and calls that.

        The controller's time limits go by `clock`. For `commits`, see EmbeddedLauncher.
        Its checkpoints hold state only if the caller says that it `restarts` the pipeline.
        """
        self.error: str | None = None
        """Why it failed, once it has ended."""
        self._request = RunRequest(name, settings, state_dir=None)
        self._on_end = on_end
        self._launcher = EmbeddedLauncher(owns_process=False, commits=commits, saves_state=restarts)
        self._new_loop = partial(_Loop, clock)
        self._opened: Future[tuple[Driver, asyncio.AbstractEventLoop]] = Future()
        self._stopped: Future[None] = Future()
        self._committed: list[TableCounts] = []
        self._first_rejects: list[str] = []
        self._thread = threading.Thread(target=self._live, name="tailrace", daemon=True)

    def start(self) -> None:
        self._thread.start()

    @property
    def driver(self) -> Driver:
        """The pipeline's driver, once it has started. Command it only inside `call`."""
        return self._opened.result()[0]

    def call(self, work: Coroutine[None, None, Result]) -> Result:
        """Run a coroutine on the runtime's loop, and wait for its result."""
        if error := self._opened.exception():
            work.close()
            raise error
        return asyncio.run_coroutine_threadsafe(work, self._opened.result()[1]).result()

    def recheck(self) -> None:
        """Have every wait on the driver test its condition again. Thread-safe."""
        driver, loop = self._opened.result()
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(driver.recheck)

    def stop(self) -> None:
        """Begin to stop, with no last checkpoint. Thread-safe."""
        with contextlib.suppress(InvalidStateError):  # It is stopping already.
            self._stopped.set_result(None)

    def join(self, timeout: float | None = None) -> None:
        """Wait for it to end and clean up."""
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(timeout)

    def counts(self) -> list[TableCounts]:
        """Return each table's row counts so far. Thread-safe."""
        return highest_counts([*self._launcher.statistics.counts, *self._committed])

    def left_out(self) -> list[str]:
        """Return lines that say which rows are missing from the results so far. Thread-safe."""
        lines = [
            f"Left out {count_rows(count, kind)} of {table.table}."
            for table in self.counts()
            for kind, count in (
                ("late", table.late),
                ("bad", table.bad_rejected + table.bad_dropped),
            )
            if count
        ]
        return lines + self._first_rejects

    def _live(self) -> None:
        try:
            with asyncio.Runner(loop_factory=self._new_loop) as runner:
                runner.run(self._run())
        except Exception as error:
            self.error = self.error or failure_of(error).message
            if not self._opened.done():
                self._opened.set_exception(error)
        finally:
            if self._on_end:
                self._on_end()

    async def _run(self) -> None:
        async with LocalRuntime.open(self._request, self._launcher) as runtime:
            driver = runtime.driver
            self._opened.set_result((driver, asyncio.get_running_loop()))
            ended = asyncio.create_task(driver.until_terminal())
            if self._on_end:
                ended.add_done_callback(lambda _: self.stop())
            await asyncio.wrap_future(self._stopped)
            if not ended.done():
                driver.notify(Stop(Intent.STOP_IMMEDIATELY))
                await asyncio.wait([ended], timeout=_STOP_SECONDS)
            if driver.state.status is Status.FAILED:
                self.error = driver.state.error
            self._committed = driver.progress.committed_counts()
            self._first_rejects = runtime.first_rejects()


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        super().__init__()

    def time(self) -> float:
        return self._clock()
