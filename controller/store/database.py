"""Opening the metadata database, and bringing its schema up to date."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from tailrace.controller.store import schema
from tailrace.dataflow.errors import TailraceError

_BUSY_TIMEOUT_SECONDS = 30


class Database:
    def __init__(self, path: Path) -> None:
        self._label = str(path)
        self._engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(path)),
            isolation_level="AUTOCOMMIT",
            connect_args={"timeout": _BUSY_TIMEOUT_SECONDS},
        )
        sa.event.listen(self._engine, "connect", _make_durable)
        with self.connect() as connection:
            if _revision(connection) != schema.REVISION:
                self._migrate(connection)

    @contextlib.contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        """Each statement commits by itself, so a frozen process never holds a lock."""
        try:
            with self._engine.connect() as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            message = f"Cannot use the metadata database {self._label}: {error.orig}"
            raise TailraceError(message) from error

    def close(self) -> None:
        self._engine.dispose()

    def _migrate(self, connection: sa.Connection) -> None:
        # Imported here: it is slow, and needed once for each database and release.
        from alembic import command, config, util

        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", f"{__package__}:migrations")
        # One transaction, so that neither a crash nor a second process sees half a schema.
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        try:
            command.upgrade(settings, "head")
        except util.CommandError:
            raise TailraceError(
                f"The metadata database {self._label} was written by a newer Tailrace."
            ) from None
        connection.connection.commit()


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def _make_durable(connection: Any, _: object) -> None:
    # A commit point that a power cut could undo would publish its rows twice.
    connection.execute("PRAGMA synchronous = EXTRA")
