"""Looking pipelines up in the metadata database, whoever owns them."""

import contextlib
from dataclasses import replace

from tailrace.controller.store.database import Database
from tailrace.controller.store.pipelines import PipelineStore
from tailrace.controller.store.rows import (
    LogEntry,
    StoredPipeline,
    UnreadableError,
)
from tailrace.controller.store.schema import pipelines


def find_pipelines(database: Database, name: str | None = None) -> list[StoredPipeline]:
    """One that cannot be read is an error only if it is asked for by name."""
    query = pipelines.select() if name is None else pipelines.select().filter_by(name=name)
    with database.connect() as connection:
        rows = connection.execute(query).all()
    found = []
    for row in rows:
        with contextlib.suppress(UnreadableError) if name is None else contextlib.nullcontext():
            found.append(StoredPipeline.of(row))
    return sorted(found, key=lambda stored: stored.name)


def find_replicas(database: Database, replica_set: StoredPipeline) -> dict[str, StoredPipeline]:
    """Those that exist, by id and in the set's order."""
    ids = [each.id for each in replica_set.desired.replicas]
    with database.connect() as connection:
        rows = connection.execute(pipelines.select().where(pipelines.c.id.in_(ids))).all()
    return {row.id: StoredPipeline.of(row) for row in sorted(rows, key=lambda r: ids.index(r.id))}


def find_log(database: Database, stored: StoredPipeline) -> list[LogEntry]:
    """A pipeline's, or a set's own and its replicas' in one."""
    entries = PipelineStore(database, stored.id).log()
    for row in find_replicas(database, stored).values() if stored.desired_state else ():
        lines = PipelineStore(database, row.id).log()
        entries += [replace(line, message=f"{row.name}: {line.message}") for line in lines]
    return sorted(entries, key=lambda entry: entry.id)
