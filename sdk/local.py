"""One pipeline with no server: a controller and its workers, for as long as it runs."""

import contextlib
import itertools
import json
import tempfile
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tailrace.controller.controller import Controller
from tailrace.controller.driver import Driver
from tailrace.controller.edits import state_losses
from tailrace.controller.protocol.events import StartRequested
from tailrace.controller.protocol.lifecycle import Settings
from tailrace.controller.recorder import Recorder
from tailrace.controller.rejects import reject_lines
from tailrace.controller.scheduling.launchers import Launcher, ProcessLauncher
from tailrace.controller.state_folder import StateFolder
from tailrace.controller.store.pipelines import CheckpointRecord
from tailrace.dataflow.counts import total_counts
from tailrace.dataflow.errors import TailraceError
from tailrace.protos.checkpoint_pb2 import Manifest, TableCounts
from tailrace.protos.plan_pb2 import Plan


@dataclass(frozen=True)
class RunRequest:
    name: str
    plan: Plan
    settings: Settings
    state_dir: Path
    checkpoint_url: str | None = None
    workers: int | None = None
    """Worker processes; None is one worker inside this process."""
    fresh: bool = False
    allow_state_loss: bool = False


@dataclass(frozen=True)
class LocalRun:
    driver: Driver
    folder: StateFolder
    resumed_from: Manifest | None

    def counts_of_this_run(self, *, committed: bool) -> list[TableCounts]:
        progress = self.driver.progress
        if progress.latest is None:
            return []
        totals = progress.latest.snapshot.counts if committed else progress.counts()
        return total_counts(totals, less=(self.resumed_from or Manifest()).snapshot.counts)

    def first_rejects(self, count: int) -> list[dict[str, str]]:
        latest = self.folder.existing(self.driver.name).latest
        lines = reject_lines(self.folder.archive(self.driver.name), latest) if latest else ()
        return [json.loads(line) for line in itertools.islice(lines, count)]


@contextlib.asynccontextmanager
async def local_run(request: RunRequest) -> AsyncIterator[LocalRun]:
    """Get a pipeline ready. It runs while the caller awaits `driver.run()`."""
    with _state_folder(request) as folder, folder.claim(request.name) as record:
        if request.plan.bare_select:  # What it printed cannot be taken back, so it cannot recover.
            settings = replace(request.settings, max_restarts=0, keep_open=False)
            request = replace(request, settings=settings, checkpoint_url=None)
        archive = folder.archive(request.name)
        url, resumed_from, abandoned = request.checkpoint_url, None, None
        if record.latest and request.fresh:
            url, abandoned = url or record.latest.url, record.latest.lineage
        elif record.latest:
            url, resumed_from = record.latest.url, archive.read(record.latest)
            _check_resumable(request, record.latest, resumed_from)
        recorder = Recorder(folder.store(request.name), archive, request.plan, url, abandoned)
        async with Controller(_launcher(request.workers)) as controller:
            driver = controller.add(request.name, request.settings, recorder)
            driver.notify(StartRequested())
            yield LocalRun(driver, folder, resumed_from)


@contextlib.contextmanager
def _state_folder(request: RunRequest) -> Iterator[StateFolder]:
    with contextlib.ExitStack() as stack:
        path = request.state_dir
        if request.plan.bare_select:
            path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tailrace-")))
        yield stack.enter_context(contextlib.closing(StateFolder(path, create=True)))


def _check_resumable(request: RunRequest, latest: CheckpointRecord, manifest: Manifest) -> None:
    if request.checkpoint_url not in (None, latest.url):
        raise TailraceError(
            f"The pipeline {request.name} keeps its checkpoints in "
            f"{latest.url or 'its state folder'}. Leave out --checkpoint-url to resume from "
            "there, or add --fresh to start over in the new place."
        )
    losses = state_losses(manifest, request.plan)
    if losses and not request.allow_state_loss:
        raise TailraceError(
            f"The SQL of the pipeline {request.name} has changed in a way that loses state. It\n"
            + "".join(f"  - {loss}\n" for loss in losses)
            + "Nothing was changed. Start over with --fresh, run it as another pipeline with "
            "--name, or go on without that state with --allow-state-loss."
        )


def _launcher(workers: int | None) -> Launcher:
    if workers is not None:
        return ProcessLauncher(workers)
    from tailrace.embedded import EmbeddedLauncher  # Worker processes import the worker themselves.

    return EmbeddedLauncher()
