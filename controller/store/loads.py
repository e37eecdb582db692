"""What `apply` or `serve --pipelines` last did with a pipeline's file."""

import json
from dataclasses import asdict, dataclass, field, replace

import sqlalchemy as sa

from tailrace.controller.store.database import Database
from tailrace.controller.store.schema import pipelines
from tailrace.dataflow.secrets.sealing import seal, unseal
from tailrace.dataflow.secrets.spans import SEALED_REFERENCE


@dataclass(frozen=True)
class Load:
    """What was last done with one file. Stored as JSON in column `loaded`."""

    digest: str = ""
    """Of the file as `serve --pipelines` last loaded it."""
    given: list[str] = field(default_factory=list)
    """The fields of the request that the file set."""
    has_stopped_it: bool = False
    """Only then may it start the pipeline again."""
    folder: str | None = None
    """The id of the folder that it was last applied from, which may prune it."""


def last_load(database: Database, name: str) -> Load | None:
    """Return the last load of a pipeline's file, or None if there is no such pipeline."""
    if not (rows := database.rows(sa.select(pipelines.c.loaded).filter_by(name=name))):
        return None
    load = Load(**json.loads(rows[0].loaded or "{}"))
    return replace(load, digest=unseal(load.digest))


def folders_of_pipelines(database: Database) -> dict[str, str]:
    """Return the id of the folder that each pipeline was last applied from, if it was."""
    query = sa.select(pipelines.c.name, pipelines.c.loaded).where(pipelines.c.loaded.is_not(None))
    found = {row.name: json.loads(row.loaded).get("folder") for row in database.rows(query)}
    return {name: folder for name, folder in found.items() if folder}


def note_load(database: Database, name: str, load: Load) -> None:
    """Store what was last done with a pipeline's file."""
    with database.connect() as connection:
        settings = connection.scalar(sa.select(pipelines.c.settings).filter_by(name=name))
        # The digest would let one test guesses. If its key is lost, the file is loaded again.
        if load.digest.isalnum() and SEALED_REFERENCE.search(settings or ""):
            load = replace(load, digest=seal(load.digest))
        loaded = json.dumps(asdict(load))
        connection.execute(pipelines.update().filter_by(name=name).values(loaded=loaded))


def note_stop_by_user(database: Database, name: str) -> None:
    """Record that a user stopped a pipeline, so that its file does not start it again."""
    if (load := last_load(database, name)) and load.has_stopped_it:
        note_load(database, name, replace(load, has_stopped_it=False))
