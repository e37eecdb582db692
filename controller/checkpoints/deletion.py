"""Deleting a pipeline: the checks that no rows are lost, and the removal of what it leaves."""

import contextlib
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tailrace.controller.checkpoints.state_folder import StateFolder
from tailrace.controller.checkpoints.storage import CheckpointStorage
from tailrace.controller.protocol.records import Settings
from tailrace.controller.store.pipelines import PipelineStore
from tailrace.controller.store.rows import Checkpoint
from tailrace.dataflow.errors import ConflictError, DamagedCheckpointError, TailraceError
from tailrace.dataflow.failures import failure_of
from tailrace.dataflow.storage import paths
from tailrace.dataflow.storage.folder import Folder
from tailrace.protos.control_pb2 import Job
from tailrace.protos.plan_pb2 import Plan, Source

# Connectors bring Arrow with them, so a server imports them only once it deletes a pipeline.
if TYPE_CHECKING:
    from tailrace.connectors import PushSource

logger = logging.getLogger(__name__)


def remove_leftovers(
    name: str,
    owner: str,
    settings: Settings,
    storage: CheckpointStorage,
    kept: Sequence[Checkpoint],
) -> None:
    """Remove a deleted pipeline's checkpoints, and what its connectors hold. Logs failures."""
    from tailrace.connectors.api.registry import forget_sinks, forget_sources

    try:
        url = storage.folder_in(settings.checkpoint_url).url
        job = Job(plan=settings.plan, owner=owner, name=name, url=url)
        forget_sources([n.source.table for n in job.plan.nodes if n.HasField("source")], job)
        job.lineage = kept[-1].lineage if kept else ""
        forget_sinks([n.sink.table for n in job.plan.nodes if n.HasField("sink")], job)
        for place in {settings.checkpoint_url, *(each.url for each in kept)}:
            storage.folder_in(place).delete_all()
    except Exception as error:
        logger.warning("Checkpoints of %s remain. %s", name, failure_of(error).message)


def refuse_held_back_rows(
    name: str, storage: CheckpointStorage, kept: Sequence[Checkpoint]
) -> None:
    """Raise ConflictError if a sink has rows that only a start commits, as in an open file."""
    try:
        tickets = [ticket for last in kept[-1:] for ticket in storage.read(last).snapshot.tickets]
    except TailraceError:
        return  # No start could read it either.
    if sink := next((ticket.sink for ticket in tickets if ticket.deferred), None):
        raise ConflictError(
            f"The last checkpoint of {name} has rows that table {sink} has yet to publish. "
            "Start it and stop it gracefully, or give those rows up with --force."
        )


def push_sources_of(plan: Plan) -> "list[tuple[Source, type[PushSource[Any]]]]":
    """Return the plan's sources that hold the only copy of the events that they acknowledged."""
    from tailrace.connectors import PushSource
    from tailrace.connectors.api.registry import sources_of_kind

    return sources_of_kind(plan, PushSource)  # type: ignore[type-abstract]


def count_unread_events(
    settings: Settings, storage: CheckpointStorage, store: PipelineStore
) -> int:
    """Count the events that push sources acknowledged and the latest checkpoint does not cover."""
    if not (push_sources := push_sources_of(settings.plan)):
        return 0
    latest, parts = store.read().latest, []
    with contextlib.suppress(DamagedCheckpointError):  # A log also knows where it was trimmed.
        parts = list(storage.read(latest).snapshot.sources) if latest else []
    url, count = storage.folder_in(settings.checkpoint_url).url, 0
    for source, kind in push_sources:
        own = [part for part in parts if part.state_name == source.state_name]
        positions = [split.position for part in own for split in part.splits]
        folder = Folder(paths.table_url(url, "source", source.table.name))
        count += kind.count_unread(folder, positions)
    return count


def refuse_unread_events(
    name: str, settings: Settings, storage: CheckpointStorage, store: PipelineStore
) -> None:
    """Raise ConflictError if a push source has acknowledged events that no checkpoint covers."""
    if count := count_unread_events(settings, storage, store):
        raise ConflictError(
            f"The pipeline {name} has yet to process {count:,} of the events that it acknowledged. "
            "Run it until it has, or give them up with --force."
        )


def delete_from_folder(folder: StateFolder, name: str, *, force: bool) -> None:
    """Delete a pipeline of `tailrace run` from its state folder, with no server."""
    folder.existing(name)
    with folder.running(name):
        stored = folder.existing(name)
        if stored.is_served:
            raise ConflictError(f"The pipeline {name} belongs to a server. Leave out --state-dir.")
        if stored.latest and not (stored.latest_is_committed or force):
            raise ConflictError(
                f"The last checkpoint of {name} is not committed to its sinks. "
                "Run it again, or give those rows up with --force."
            )
        store, storage = folder.store(stored.id), folder.archive(stored)
        store.take_over()
        kept = store.checkpoints()
        if not force:
            refuse_held_back_rows(name, storage, kept)
            refuse_unread_events(name, stored.record.settings, storage, store)
        store.delete()
        settings, backfill = stored.record.settings, stored.record.backfill
        if backfill:  # A table that only the new version reads may hold something upstream.
            remove_leftovers(name, stored.id, backfill.settings, storage, kept)
        remove_leftovers(name, stored.id, settings, storage, kept)
