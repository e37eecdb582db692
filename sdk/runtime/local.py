"""The local runtime: one pipeline on a controller of its own, with no server.

`tailrace run` uses it on its own event loop. Queries, previews and pipeline tests use it through
`blocking.py`.
"""

import contextlib
import itertools
import json
import logging
import secrets
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from tailrace.connectors.api.registry import forget_sources
from tailrace.controller.checkpoints.resealing import reseal_pipelines
from tailrace.controller.checkpoints.state_folder import (
    DATABASE_FILE,
    ScratchStateFolder,
    StateFolder,
    check_name,
)
from tailrace.controller.controller import Controller
from tailrace.controller.driver.driver import Driver
from tailrace.controller.protocol.instructions import Log
from tailrace.controller.protocol.records import Status
from tailrace.controller.scheduling.dedicated import DedicatedScheduler
from tailrace.controller.scheduling.launchers import Launcher
from tailrace.controller.scheduling.processes import ProcessLauncher
from tailrace.controller.store.rows import Checkpoint, StoredPipeline
from tailrace.dataflow.advice import for_run
from tailrace.dataflow.plan.counts import total_counts
from tailrace.dataflow.storage.folder import scratch_folder
from tailrace.dataflow.text import shorten
from tailrace.protos.checkpoint_pb2 import TableCounts
from tailrace.protos.control_pb2 import Job
from tailrace.protos.plan_pb2 import Plan
from tailrace.runtime.embedded import EmbeddedLauncher, LocalLauncher
from tailrace.runtime.resuming import RunRequest, record_intent

__all__ = ["LocalRuntime", "RunRequest", "plan_with_rows"]

logger = logging.getLogger(__name__)

_MOST_READING_PROCESSES = 8
_REJECTS_SHOWN = 3


@dataclass(frozen=True)
class LocalRuntime:
    """One running pipeline, with its own controller, workers and state folder."""

    driver: Driver
    found: Checkpoint | None
    """The latest checkpoint of earlier runs."""
    is_resumed: bool

    @classmethod
    @contextlib.asynccontextmanager
    async def open(
        cls, request: RunRequest, launcher: Launcher | None = None
    ) -> AsyncIterator[Self]:
        """Start the pipeline, and run it until the block ends. `launcher` overrides `workers`."""
        with _state_folder(request) as folder:
            stored = record_intent(request, folder)
            launcher = launcher or _launcher(request)
            async with _controller(request, folder, stored, launcher) as controller:
                driver = controller.add(stored)
                yield cls(driver, stored.latest, stored.latest is not None and not request.fresh)
            if request.state_dir is None and driver.job:
                _release_sources(driver.job)

    def counts_of_this_run(self, *, committed: bool) -> list[TableCounts]:
        """Return each table's row counts, less those of the runs that this one resumes."""
        progress = self.driver.progress
        if not self.is_resumed and progress.latest == self.found:
            return []
        totals = progress.committed_counts() if committed else progress.counts()
        return total_counts(
            totals, less=self.found.counts if self.found and self.is_resumed else []
        )

    def first_rejects(self) -> list[str]:
        """Return an indented line for each of the first few committed rejects."""
        lines = itertools.islice(self.driver.storage.reject_lines(), _REJECTS_SHOWN)
        rejects = map(json.loads, lines)
        return [shorten(f"  {r['position'] or r['row']}: {r['detail']}") for r in rejects]


def _release_sources(job: Job) -> None:
    """Release what endless sources hold upstream, since no later run will resume them."""
    sources = [node.source for node in job.plan.nodes if node.HasField("source")]
    job = Job.FromString(job.SerializeToString())
    job.is_first_start = True  # Or a source would wait for a server that cannot be reached.
    forget_sources([each.table for each in sources if not each.bounded], job)


def _launcher(request: RunRequest) -> Launcher:
    """Choose where workers run. UDFs and some sources get processes, since they hold the GIL."""
    plan, workers = request.settings.plan, request.workers
    if workers is None and plan.udf_files:
        workers = request.settings.parallelism
    if workers is None and any(node.source.runs_python for node in plan.nodes):
        return LocalLauncher(_MOST_READING_PROCESSES)
    if workers:
        return ProcessLauncher(workers)
    return EmbeddedLauncher(saves_state=not plan.bare_select)


@contextlib.asynccontextmanager
async def _controller(
    request: RunRequest, folder: StateFolder, stored: StoredPipeline, launcher: Launcher
) -> AsyncIterator[Controller]:
    make_scheduler = partial(DedicatedScheduler, launcher)
    echo = _echo if request.state_dir else lambda *_: None  # A program's log is its own.
    if request.ports is None:
        async with Controller(folder, secrets.token_urlsafe(32), make_scheduler, echo) as plain:
            yield plain
        return
    from tailrace.runtime import local_workflows  # gRPC and the web framework are slow to import.

    async with local_workflows.listening(
        folder, request.ports, make_scheduler, echo, stored.id
    ) as listening:
        yield listening


def plan_with_rows(state_dir: Path, name: str) -> Plan:
    """Return a pipeline's plan once it has read rows. Until then, return an empty one."""
    if not (state_dir / DATABASE_FILE).exists():
        return Plan()
    with contextlib.closing(StateFolder(state_dir, create=False)) as folder:
        stored = folder.find(name)
    if stored and stored.latest and any(table.read for table in stored.latest.counts):
        return stored.record.settings.plan
    return Plan()


@contextlib.contextmanager
def _state_folder(request: RunRequest) -> Iterator[StateFolder]:
    with contextlib.ExitStack() as stack:
        kept = None if request.settings.plan.bare_select else request.state_dir
        path = kept or stack.enter_context(scratch_folder())
        if not (kept or request.ports):  # Workflows are kept in the database.
            check_name(request.name)
            yield ScratchStateFolder(path)
            return
        folder = stack.enter_context(contextlib.closing(StateFolder(path, create=True)))
        stack.enter_context(folder.running(request.name))
        if kept:
            reseal_pipelines(folder, request.name)
        yield folder


def _echo(driver: Driver, line: Log) -> None:
    # The caller tells how the run ended.
    if line.level != "info" and driver.state.terminal_status is not Status.FAILED:
        logger.warning("%s", for_run(line.message))
