"""Encrypts stored secrets anew: those that release 0.1.0 left in clear, or an old key sealed."""

import contextlib
import logging
from dataclasses import replace
from pathlib import Path

import sqlalchemy as sa
from google.protobuf.message import DecodeError

from tailrace.controller.checkpoints.manifests import read_manifest, write_manifest
from tailrace.controller.checkpoints.state_folder import StateFolder
from tailrace.controller.protocol.records import Settings
from tailrace.controller.store.database import Database
from tailrace.controller.store.loads import last_load, note_load
from tailrace.controller.store.pipelines import find_pipelines
from tailrace.controller.store.rows import Checkpoint, StoredPipeline, settings_columns, settings_of
from tailrace.controller.store.schema import checkpoints, pipelines, versions
from tailrace.dataflow.errors import RetryableError, TailraceError
from tailrace.dataflow.failures import failure_of
from tailrace.dataflow.secrets.sealing import reseal, sealed
from tailrace.dataflow.storage import paths
from tailrace.dataflow.storage.folder import make_private
from tailrace.protos.plan_pb2 import Plan

logger = logging.getLogger(__name__)


def reseal_pipelines(folder: StateFolder, name: str | None = None) -> None:
    """Bring one pipeline, or all, under the present key. Safe to repeat after a crash."""
    stale = [each for each in find_pipelines(folder.database, name) if _is_stale(each)]
    for stored in stale:
        try:
            _reseal_pipeline(folder, stored)
        except Exception as error:  # It is tried again at the next start, and holds up no other.
            reason = failure_of(error).message
            logger.error("The secrets of %s could not be sealed. %s", stored.name, reason)
    if stale:
        _erase_free_space(folder.database)


def _is_stale(stored: StoredPipeline) -> bool:
    settings = stored.record.settings
    texts = (settings.query, *settings.variables.values(), *settings.includes.values())
    return not settings.is_sealed or any(reseal(text) != text for text in texts)


def _reseal_pipeline(folder: StateFolder, stored: StoredPipeline) -> None:
    _reseal_manifests(folder, stored)
    _rewrite_checkpoints(folder.database, stored.id)
    load = last_load(folder.database, stored.name)
    _reseal_settings(folder.database, stored.id)
    if load and load.digest:
        note_load(folder.database, stored.name, load)


def _resealed(settings: Settings) -> Settings:
    # The compiler would double a server's memory, so it is loaded only when there is work for it.
    from tailrace.compiler.bind.tables.stored_secrets import mark_secrets
    from tailrace.compiler.syntax.script_secrets import sealed_script

    mark_secrets(plan := Plan.FromString(settings.plan.SerializeToString()))
    script = sealed_script(settings.query, settings.variables, settings.includes)
    return replace(settings, plan=plan, **script._asdict(), is_sealed=True)


def _reseal_manifests(folder: StateFolder, stored: StoredPipeline) -> None:
    from tailrace.compiler.bind.tables.stored_secrets import mark_secrets

    storage, kept = folder.archive(stored), folder.store(stored.id).checkpoints()
    for checkpoint in dict.fromkeys([*kept, *filter(None, [stored.latest])]):
        try:
            if (own := storage.folder_in(checkpoint.url)).is_local:
                make_private(Path(own.path))
            place = paths.manifests(own, checkpoint.lineage)
            manifest = read_manifest(place, checkpoint.number, checkpoint.attempt)
            mark_secrets(manifest)
            if sealed(manifest) != manifest:
                write_manifest(place, manifest)
        except TailraceError as error:
            logger.warning(
                "Checkpoints of %s may keep passwords in clear until they are deleted. %s",
                *(stored.name, error),
            )
            if isinstance(error, RetryableError):  # Each of the others would wait as long.
                break


def _reseal_settings(database: Database, pipeline_id: str) -> None:
    """Rewrite each version, the current one last. A row that changes meanwhile is left alone."""
    for table, key in ((versions, {"pipeline": pipeline_id}), (pipelines, {"id": pipeline_id})):
        for row in database.rows(table.select().filter_by(**key)):
            try:
                settings = settings_of(row)
            except (ValueError, TypeError, LookupError, DecodeError):
                continue  # A newer release stored it.
            values = settings_columns(_resealed(settings))
            update = table.update().filter_by(**key, settings=row.settings, plan=row.plan)
            database.execute(update.values(values))


def _rewrite_checkpoints(database: Database, pipeline_id: str) -> None:
    """Store the details of each checkpoint as this release would."""
    for column, owner in (
        (checkpoints.c.details, checkpoints.c.pipeline),
        (pipelines.c.latest_details, pipelines.c.id),
    ):
        for (details,) in database.rows(sa.select(column).where(owner == pipeline_id)):
            if details and (new := Checkpoint.from_json(details).to_json()) != details:
                update = column.table.update().where(owner == pipeline_id, column == details)
                database.execute(update.values({column: new}))


def _erase_free_space(database: Database) -> None:
    """Drop the earlier content of rows from the database's files, if it is not too busy or full."""
    with contextlib.suppress(TailraceError), database.connect() as connection:
        connection.exec_driver_sql(
            "VACUUM"
            if database.file
            else "VACUUM (FULL, SKIP_LOCKED) pipelines, versions, checkpoints"
        )
