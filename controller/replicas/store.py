"""A replica set's row in the metadata database, and finding its replicas' rows.

The row is in the table of pipelines, so that they share one space of names. No controller owns it.
Its `owner` column is a revision instead: each change must know it, and draws a new one.
"""

import contextlib
import secrets
import time
from collections.abc import Callable
from dataclasses import replace

import sqlalchemy as sa

from tailrace.controller.protocol.records import Settings
from tailrace.controller.protocol.replicas import DesiredState
from tailrace.controller.store.database import Database
from tailrace.controller.store.pipelines import PipelineStore, SupersededError
from tailrace.controller.store.rows import (
    LogEntry,
    StoredPipeline,
    Version,
    desired_state_json,
    settings_columns,
)
from tailrace.controller.store.schema import pipelines
from tailrace.dataflow.errors import RetryableError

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
        values = {"owner": secrets.token_hex(8), "wish": desired_state_json(desired)}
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
