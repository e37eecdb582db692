"""What a local run does with the state that it finds: resume, edit, backfill or start over."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from tailrace.connectors.api.history import check_history
from tailrace.controller.checkpoints.state_folder import StateFolder
from tailrace.controller.driver.backfill_effects import BackfillExecutor
from tailrace.controller.edits.assessment import Edit
from tailrace.controller.edits.effects import Rebuild, advice_on, assess, refuse_losses
from tailrace.controller.protocol.backfill import forgotten_history
from tailrace.controller.protocol.records import Backfill, Branch, Outcome, Record, Settings
from tailrace.controller.protocol.stored_plans import has_same_script
from tailrace.controller.store.rows import Checkpoint, StoredPipeline
from tailrace.dataflow.errors import ConflictError


@dataclass(frozen=True)
class RunRequest:
    """What to run locally, where its state is kept, and how to treat the state that is there."""

    name: str
    settings: Settings
    state_dir: Path | None
    """None runs it for a calling program: in a temporary folder, and never to be resumed."""
    workers: int | None = None
    """Worker processes; 0 is one worker inside this process. By default, as the plan needs."""
    fresh: bool = False
    allow_state_loss: bool = False
    keep_state: bool = False
    rebuild: Rebuild = Rebuild.NOTHING
    ports: tuple[int, int] | None = None
    """The HTTP and gRPC ports on which a workflow's consumers find it. By default, none."""


def record_intent(request: RunRequest, folder: StateFolder) -> StoredPipeline:
    """Store what the run is to do, or refuse it. Its controller then pursues that."""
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
    record, earlier = Record(settings), stored.record.backfill
    if latest := stored.latest:
        settings = replace(settings, checkpoint_url=settings.checkpoint_url or latest.url)
        if request.fresh:
            record = Record(replace(settings, branch=Branch(latest.lineage)))
        else:
            record = _resumed(replace(request, settings=settings), latest, folder, stored)
    store = folder.store(stored.id)
    store.take_over()
    if earlier and not (record.backfill and record.backfill.id == earlier.id):
        has_switched = _has_switched(stored)
        ended = replace(earlier, outcome=Outcome.SWITCHED if has_switched else Outcome.CANCELLED)
        # It is stored as over before its files go, or a crash here would resume it without them.
        store.save(replace(stored.record, settings=_current(stored), backfill=ended))
        _executor(folder, stored, earlier).release(ended, _current(stored))
    store.save(record)
    return store.read()


def _has_switched(stored: StoredPipeline) -> bool:
    backfill, latest = stored.record.backfill, stored.latest
    if backfill is None or latest is None:
        return False
    return backfill.outcome is Outcome.SWITCHED or latest.backfill == backfill.id


def _current(stored: StoredPipeline) -> Settings:
    """The version that the state is for. A run may have been killed just after a switch."""
    backfill = stored.record.backfill
    return backfill.settings if backfill and _has_switched(stored) else stored.record.settings


def _resumed(
    request: RunRequest, latest: Checkpoint, folder: StateFolder, stored: StoredPipeline
) -> Record:
    settings, current, earlier = request.settings, _current(stored), stored.record.backfill
    if settings.checkpoint_url != latest.url:
        raise ConflictError(
            f"The pipeline {request.name} keeps its checkpoints in "
            f"{latest.url or 'its state folder'}. Leave out --checkpoint-url to resume from "
            "there, or add --fresh to start over in the new place."
        )
    is_unfinished = earlier and not (earlier.outcome or _has_switched(stored))
    if earlier and is_unfinished and has_same_script(earlier.settings, settings):
        is_rebuild = has_same_script(current, settings)
        if request.rebuild is not Rebuild.NOTHING or not is_rebuild:
            new = replace(settings, plan=earlier.settings.plan, version=earlier.settings.version)
            accepts_gaps = earlier.accepts_gaps or request.allow_state_loss
            resumed = replace(earlier, settings=new, is_paused=False, accepts_gaps=accepts_gaps)
            return _backfilling(current, resumed)
    settings = replace(settings, version=current.version)
    is_started_over = current.branch and current.branch.lineage == latest.lineage
    is_unchanged = has_same_script(current, settings) and not is_started_over
    if is_unchanged and request.rebuild is not Rebuild.EVERYTHING:
        return Record(replace(settings, plan=current.plan))
    edit = assess(
        folder.archive(stored).read(latest),
        settings.plan,
        keep_state=request.keep_state,
        current=current.plan,
        rebuild=request.rebuild,
    )
    _refuse_losses(request, edit)
    settings = replace(settings, plan=edit.plan)
    if edit.backfill is None:
        return Record(settings)
    settings = replace(settings, version=current.version + 1)
    backfill = Backfill(
        secrets.token_hex(4), settings, edit.backfill, request.allow_state_loss, runs_alone=True
    )
    _check_history(request, edit, _executor(folder, stored, backfill))
    return _backfilling(current, backfill)


def _backfilling(current: Settings, backfill: Backfill) -> Record:
    """The old version, which only waits, with the slots that this run was given."""
    return Record(replace(current, parallelism=backfill.settings.parallelism), backfill=backfill)


def _executor(folder: StateFolder, stored: StoredPipeline, backfill: Backfill) -> BackfillExecutor:
    return BackfillExecutor(folder.store(stored.id), folder.archive(stored), backfill)


def _check_history(request: RunRequest, edit: Edit, executor: BackfillExecutor) -> None:
    check, latest = executor.check_of_history()
    with ThreadPoolExecutor(1) as thread:  # A source may run an event loop of its own.
        checked = thread.submit(check_history, check.backfill, check.replayed).result()
    if checked.problems:
        raise ConflictError(f"A backfill could not read {' '.join(checked.problems)}")
    edit.lose_history(
        [*checked.gaps, *filter(None, [forgotten_history(latest, executor.backfill)])]
    )
    _refuse_losses(request, edit)


def _refuse_losses(request: RunRequest, edit: Edit) -> None:
    if not request.allow_state_loss:
        others = (
            "start over with --fresh, run it as another pipeline with --name, or go on without "
            "that state with --allow-state-loss."
        )
        refuse_losses(request.name, edit.losses, advice_on(edit, others))
