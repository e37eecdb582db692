"""One pipeline with no server: a controller and its workers, for as long as it runs."""

import contextlib
import itertools
import json
import logging
import secrets
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tailrace.controller.checkpoints.resealing import reseal_pipelines
from tailrace.controller.checkpoints.state_folder import DATABASE_FILE, StateFolder
from tailrace.controller.controller import Controller
from tailrace.controller.driver.driver import Driver
from tailrace.controller.edits.effects import assess, describe_losses
from tailrace.controller.protocol.instructions import Log
from tailrace.controller.protocol.records import Branch, Record, Settings, Status
from tailrace.controller.scheduling.dedicated import DedicatedScheduler
from tailrace.controller.scheduling.launchers import Launcher
from tailrace.controller.scheduling.processes import ProcessLauncher
from tailrace.controller.store.rows import Checkpoint, StoredPipeline
from tailrace.dataflow.errors import ConflictError
from tailrace.dataflow.network.rpc import Endpoint
from tailrace.dataflow.network.tokens import server_token
from tailrace.dataflow.plan.counts import total_counts
from tailrace.protos.checkpoint_pb2 import TableCounts
from tailrace.protos.plan_pb2 import Plan
from tailrace.runtime.embedded import EmbeddedLauncher, LocalLauncher
from tailrace.workflows.definition import workflows_of

logger = logging.getLogger(__name__)

_MOST_READING_PROCESSES = 8


@dataclass(frozen=True)
class RunRequest:
    name: str
    settings: Settings
    state_dir: Path
    workers: int | None = None
    """Worker processes; 0 is one worker inside this process. By default, as the plan needs."""
    fresh: bool = False
    allow_state_loss: bool = False
    keep_state: bool = False
    ports: tuple[int, int] = (0, 0)
    """For HTTP and gRPC, where the script has a workflow."""


@dataclass(frozen=True)
class LocalRun:
    driver: Driver
    found: Checkpoint | None
    """The latest checkpoint of earlier runs."""
    is_resumed: bool

    def counts_of_this_run(self, *, committed: bool) -> list[TableCounts]:
        progress = self.driver.progress
        if not self.is_resumed and progress.latest == self.found:
            return []
        totals = progress.committed_counts() if committed else progress.counts()
        return total_counts(
            totals, less=self.found.counts if self.found and self.is_resumed else []
        )

    def first_rejects(self, count: int) -> list[dict[str, str]]:
        lines = self.driver.storage.reject_lines()
        return [json.loads(line) for line in itertools.islice(lines, count)]


@contextlib.asynccontextmanager
async def local_run(request: RunRequest) -> AsyncIterator[LocalRun]:
    """Start a pipeline. It runs while the caller awaits `driver.until_terminal()`."""
    with _state_folder(request) as folder, folder.running(request.name):
        reseal_pipelines(folder, request.name)
        stored = _record_intent(request, folder)
        async with _controller(request, folder, stored, _launcher(request)) as controller:
            is_resumed = stored.latest is not None and not request.fresh
            yield LocalRun(controller.add(stored), stored.latest, is_resumed)


def _launcher(request: RunRequest) -> Launcher:
    """Threads that run Python take turns, so UDFs and some sources get processes."""
    plan, workers = request.settings.plan, request.workers
    if workers is None and plan.udf_files:
        workers = request.settings.parallelism
    if workers is None and any(node.source.runs_python for node in plan.nodes):
        return LocalLauncher(_MOST_READING_PROCESSES)
    return ProcessLauncher(workers) if workers else EmbeddedLauncher()


@contextlib.asynccontextmanager
async def _controller(
    request: RunRequest, folder: StateFolder, stored: StoredPipeline, launcher: Launcher
) -> AsyncIterator[Controller]:
    others = (partial(DedicatedScheduler, launcher), _echo, stored.id)
    if not workflows_of(request.settings.plan):
        async with Controller(folder, Endpoint(), secrets.token_urlsafe(32), *others) as controller:
            yield controller
        return
    from tailrace.runtime import local_workflows  # A web framework is slow to import.

    http, grpc = (Endpoint(port=port) for port in request.ports)
    with local_workflows.naming_the_flags():
        controller = Controller(folder, grpc, server_token(), *others)
    async with controller, local_workflows.answering(controller, http):
        yield controller


def inferred_columns(state_dir: Path, name: str) -> Mapping[str, bytes]:
    """Those that a pipeline has read rows with. Until then, mended input may give others."""
    if not (state_dir / DATABASE_FILE).exists():
        return {}
    with contextlib.closing(StateFolder(state_dir, create=False)) as folder:
        stored = folder.find(name)
    if stored and stored.latest and any(table.read for table in stored.latest.counts):
        return stored.record.settings.plan.inferred
    return {}


@contextlib.contextmanager
def _state_folder(request: RunRequest) -> Iterator[StateFolder]:
    with contextlib.ExitStack() as stack:
        path = request.state_dir
        if request.settings.plan.bare_select:
            path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tailrace-")))
        yield stack.enter_context(contextlib.closing(StateFolder(path, create=True)))


def _record_intent(request: RunRequest, folder: StateFolder) -> StoredPipeline:
    settings, stored = request.settings, folder.find(request.name)
    if settings.plan.bare_select:  # What it printed cannot be taken back, so it cannot recover.
        settings = replace(settings, max_restarts=0, keep_open=False, checkpoint_url=None)
    if stored is None:
        store = folder.store(folder.local_id(request.name))
        return store.create(request.name, Record(settings), is_served=False)
    if stored.is_served:
        raise ConflictError(
            f"The pipeline {request.name} in {folder.path} belongs to a server. "
            "Give this one another --name or --state-dir."
        )
    if (latest := stored.latest) is not None:
        if request.fresh:
            settings = replace(settings, branch=Branch(latest.lineage))
        else:
            settings = replace(settings, plan=_plan_to_resume(request, latest, folder, stored))
        settings = replace(settings, checkpoint_url=settings.checkpoint_url or latest.url)
    store = folder.store(stored.id)
    store.take_over()
    store.save(Record(settings))
    return store.read()


def _plan_to_resume(
    request: RunRequest, latest: Checkpoint, folder: StateFolder, stored: StoredPipeline
) -> Plan:
    if request.settings.checkpoint_url not in (None, latest.url):
        raise ConflictError(
            f"The pipeline {request.name} keeps its checkpoints in "
            f"{latest.url or 'its state folder'}. Leave out --checkpoint-url to resume from "
            "there, or add --fresh to start over in the new place."
        )
    edit = assess(
        folder.archive(stored).read(latest),
        request.settings.plan,
        keep_state=request.keep_state,
        current=stored.record.settings.plan,
    )
    if edit.losses and not request.allow_state_loss:
        raise ConflictError(
            f"{describe_losses(request.name, edit.losses)} Start over with --fresh, run it as "
            "another pipeline with --name, or go on without that state with --allow-state-loss."
        )
    return edit.plan


def _echo(driver: Driver, line: Log) -> None:
    # The caller tells how the run ended.
    if line.level != "info" and driver.state.terminal_status is not Status.FAILED:
        logger.warning("%s", line.message)
