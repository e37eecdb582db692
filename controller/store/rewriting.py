"""Storing a pipeline's settings anew in another form, whoever owns it."""

import contextlib
from collections.abc import Callable

import sqlalchemy as sa
from google.protobuf.message import DecodeError

from tailrace.controller.protocol.records import Settings
from tailrace.controller.store.database import Database
from tailrace.controller.store.rows import Checkpoint, settings_columns, settings_of
from tailrace.controller.store.schema import checkpoints, pipelines, versions
from tailrace.dataflow.errors import TailraceError


def rewrite_settings(
    database: Database, pipeline_id: str, rewrite: Callable[[Settings], Settings]
) -> None:
    """Rewrite each version, the current one last. A row that changes meanwhile is left alone."""
    for table, key in ((versions, {"pipeline": pipeline_id}), (pipelines, {"id": pipeline_id})):
        rows = database.rows(table.select().filter_by(**key))
        for row in rows:
            try:
                settings = settings_of(row)
            except (ValueError, TypeError, LookupError, DecodeError):
                continue  # A newer release stored it.
            values = settings_columns(rewrite(settings))
            update = table.update().filter_by(**key, settings=row.settings, plan=row.plan)
            database.execute(update.values(values))


def rewrite_checkpoints(database: Database, pipeline_id: str) -> None:
    """Store the details of each checkpoint as this release would."""
    for column, owner in (
        (checkpoints.c.details, checkpoints.c.pipeline),
        (pipelines.c.latest_details, pipelines.c.id),
    ):
        for (details,) in database.rows(sa.select(column).where(owner == pipeline_id)):
            if details and (new := Checkpoint.from_json(details).to_json()) != details:
                update = column.table.update().where(owner == pipeline_id, column == details)
                database.execute(update.values({column: new}))


def erase_free_space(database: Database) -> None:
    """Drop the earlier content of rows from the database's files, if it is not too busy or full."""
    with contextlib.suppress(TailraceError), database.connect() as connection:
        connection.exec_driver_sql(
            "VACUUM"
            if database.file
            else "VACUUM (FULL, SKIP_LOCKED) pipelines, versions, checkpoints"
        )
