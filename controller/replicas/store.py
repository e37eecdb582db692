"""What is stored of a replica set: its row, its replicas' rows, its log and its rejects.

The row is in the table of pipelines, so that they share one space of names. No controller owns it.
Its `owner` column is a revision instead: each change must know it, and draws a new one.
"""

import contextlib
import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain

import sqlalchemy as sa

from tailrace.controller.checkpoints.state_folder import StateFolder
from tailrace.controller.checkpoints.storage import json_lines_in
from tailrace.controller.protocol.records import Settings
from tailrace.controller.protocol.replicas import DesiredState
from tailrace.controller.store.database import Database
from tailrace.controller.store.pipelines import PipelineStore, SupersededError
from tailrace.controller.store.rows import (
    LogEntry,
    StoredPipeline,
    Version,
    settings_columns,
    to_json,
)
from tailrace.controller.store.schema import pipelines
from tailrace.dataflow.errors import RetryableError
from tailrace.dataflow.storage import paths
from tailrace.dataflow.storage.folder import Folder

_PATIENCE_SECONDS = 30.0

Change = Callable[[StoredPipeline], tuple[Settings, DesiredState]]


def revisions_of_sets(database: Database) -> dict[str, str]:
    """Return each set's revision, by its id. This is cheap enough to poll."""
    query = sa.select(pipelines.c.id, pipelines.c.owner).where(pipelines.c.wish.is_not(None))
    return {row.id: row.owner for row in database.rows(query)}


def change_set(database: Database, set_id: str, change: Change) -> StoredPipeline:
    """Change a set by compare-and-set. Raises FencedError if the set is deleted.

    `change` is called again if another change came first.
    """
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        before = PipelineStore(database, set_id).read()
        outgoing, (settings, desired) = before.record.settings, change(before)
        if (settings, desired) == (outgoing, before.desired_state):
            return before
        values = {"owner": secrets.token_hex(8), "wish": to_json(desired)}
        if settings != outgoing:
            values |= settings_columns(settings)
        store = PipelineStore(database, set_id, before.owner)
        with contextlib.suppress(SupersededError):
            if settings.version != outgoing.version:
                store.keep_version(Version(outgoing))
            update = pipelines.update().filter_by(id=set_id, owner=before.owner)
            if database.execute(update.values(values)):
                return store.read()
    raise RetryableError("Other changes to the replica set keep coming first. Try again.")


def find_replicas(database: Database, replica_set: StoredPipeline) -> dict[str, StoredPipeline]:
    """Return the rows of a set's replicas that exist, by id and in the set's order."""
    ids = [each.id for each in replica_set.desired.replicas]
    rows = database.rows(pipelines.select().where(pipelines.c.id.in_(ids)))
    return {row.id: StoredPipeline.of(row) for row in sorted(rows, key=lambda r: ids.index(r.id))}


def find_log(database: Database, stored: StoredPipeline) -> list[LogEntry]:
    """Return a pipeline's log, or a set's own merged with those of its replicas."""
    entries = PipelineStore(database, stored.id).log()
    for row in find_replicas(database, stored).values() if stored.desired_state else ():
        lines = PipelineStore(database, row.id).log()
        entries += [replace(line, message=f"{row.name}: {line.message}") for line in lines]
    return sorted(entries, key=lambda entry: entry.id)


def keep_rejects(folder: StateFolder, replica_set: StoredPipeline, replica_id: str) -> None:
    """Copy the rejects of a replica that is about to be deleted to its set's folder."""
    lines = folder.archive(folder.store(replica_id).read()).reject_lines()
    if (first := next(lines, None)) is not None:
        _kept_rejects(folder, replica_set).write(f"{replica_id}.json", chain([first], lines))


def reject_lines(folder: StateFolder, stored: StoredPipeline) -> Iterator[bytes]:
    """Yield the committed rejects of a pipeline or a replica set, as JSON lines."""
    if stored.desired_state is None:
        yield from folder.archive(stored).reject_lines()
        return
    present = find_replicas(folder.database, stored)
    yield from json_lines_in(_kept_rejects(folder, stored), except_stems=present)
    for replica in present.values():
        yield from folder.archive(replica).reject_lines()


def _kept_rejects(folder: StateFolder, replica_set: StoredPipeline) -> Folder:
    url = replica_set.record.settings.checkpoint_url
    return paths.rejects(folder.archive(replica_set).folder_in(url))
