"""Opening the metadata database, and bringing its schema up to date."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from tailrace.controller.store import schema
from tailrace.dataflow.errors import RetryableError, TailraceError, UsageError
from tailrace.dataflow.storage.folder import make_private
from tailrace.workflows import schema as workflow_schema

_TIMEOUT_SECONDS = 30
_MIGRATION_LOCK = 0x7461696D  # Any number that no other user of the database picks.
_IMPATIENT_BEGIN = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '5s'"
# SQLite's words for having no descriptor or no space.
_SHORTAGES = ("unable to open database file", "disk is full", "disk I/O error")
_UNRELEASED_REVISIONS = ("0001", "0002")
# Alembic's own table.
_REVISIONS = sa.Table(
    "alembic_version", sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True)
)


class Database:
    """A pool of connections to the metadata database, which is SQLite or PostgreSQL."""

    def __init__(self, location: Path | str) -> None:
        """Open a SQLite file, or the URL of a SQLite or PostgreSQL database."""
        url = _parse(location)
        self.file = Path(str(url.database)) if url.get_backend_name() == "sqlite" else None
        self.label = str(self.file or url.set(query={}).render_as_string(hide_password=True))
        self.waits_for_resources = False
        """Whether a lack of descriptors or disk space is a transient error, as on a server."""
        if self.file:
            _make_private_file(self.file)
        self._engine = _sqlite_engine(url) if self.file else _postgres_engine(url)
        # SQLite has one writer, and makes the others poll. A queue of threads is quicker.
        self._turn = threading.RLock() if self.file else contextlib.nullcontext()
        with self.connect() as connection:
            if _revision(connection) != schema.REVISION:
                self._bring_up_to_date(connection)

    @contextlib.contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        """Give a connection in autocommit mode, so that a frozen process never holds a lock."""
        try:
            with self._turn, self._engine.connect() as connection:
                yield connection
        except sa.exc.IntegrityError:
            raise
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            reason = " ".join(str(getattr(error, "orig", error)).split())
            is_short = self.waits_for_resources and any(each in reason for each in _SHORTAGES)
            is_transient = not self.file or "locked" in reason or is_short
            kind = RetryableError if is_transient else TailraceError
            raise kind(f"Cannot use the metadata database {self.label}: {reason}") from error

    def rows(self, query: sa.Executable, **values: Any) -> Sequence[Any]:
        """Run a query with these bound values, and return all its rows."""
        with self.connect() as connection:
            return connection.execute(query, values).all()

    def execute(self, statement: sa.Executable) -> int:
        """Run and commit one statement, and return how many rows it changed."""
        with self.connect() as connection:
            return connection.execute(statement).rowcount

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """Open a transaction, for workflows. PostgreSQL ends one whose process froze."""
        with self.connect() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.file else _IMPATIENT_BEGIN)
            try:
                yield connection
                connection.exec_driver_sql("COMMIT")
            except BaseException:
                with contextlib.suppress(sa.exc.SQLAlchemyError):  # It may have ended already.
                    connection.exec_driver_sql("ROLLBACK")
                raise

    def clock(self) -> sa.ColumnElement[float]:
        """Seconds since 1970, as the database has it."""
        if self.file:
            return sa.literal_column("((julianday('now') - 2440587.5) * 86400)", sa.Double)
        return sa.cast(sa.extract("epoch", sa.func.statement_timestamp()), sa.Double)

    def close(self) -> None:
        self._engine.dispose()

    def _bring_up_to_date(self, connection: sa.Connection) -> None:
        # One transaction, so that neither a crash nor a second process sees half a schema.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if self.file else "BEGIN")
        if not self.file:  # Controllers may all start at once.
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        if _revision(connection) is None:
            for metadata in (schema.metadata, workflow_schema.metadata, _REVISIONS.metadata):
                metadata.create_all(connection, checkfirst=False)
            connection.execute(_REVISIONS.insert().values(version_num=schema.REVISION))
        else:
            self._migrate(connection)
        connection.exec_driver_sql("COMMIT")

    def _migrate(self, connection: sa.Connection) -> None:
        from alembic import command, config, util  # Slow to import, and seldom needed.

        if _revision(connection) in _UNRELEASED_REVISIONS:
            raise TailraceError(
                f"The metadata database {self.label} is from before Tailrace 0.1.0. Open it once "
                "with that release, or start with a new one."
            )
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", f"{__package__}:migrations")
        try:
            command.upgrade(settings, "head")
        except util.CommandError:
            raise TailraceError(
                f"The metadata database {self.label} was written by a newer Tailrace. "
                "Upgrade first."
            ) from None


def _parse(location: Path | str) -> sa.URL:
    if isinstance(location, Path):
        return sa.URL.create("sqlite", database=str(location))
    with contextlib.suppress(sa.exc.ArgumentError, ValueError):
        url = sa.make_url(location)
        if url.get_backend_name() in ("postgres", "postgresql"):
            return url.set(drivername="postgresql+psycopg")
        if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
            return url
    raise UsageError(
        "--database takes postgresql://USER:PASSWORD@HOST:PORT/NAME or sqlite:///PATH."
    )


def _make_private_file(file: Path) -> None:
    """SQLite gives its journal the same mode, and reports a file that it cannot open."""
    with contextlib.suppress(OSError):
        file.touch(0o600, exist_ok=False)
    make_private(file)


def _sqlite_engine(url: sa.URL) -> sa.Engine:
    def set_up(connection: Any, _: object) -> None:
        # A commit point that a power cut could undo would publish its rows twice.
        connection.execute("PRAGMA synchronous = EXTRA")
        # For a new file. Each table and index takes a page, and most stay empty.
        connection.execute("PRAGMA page_size = 2048")

    arguments = {"timeout": _TIMEOUT_SECONDS}
    engine = sa.create_engine(url, isolation_level="AUTOCOMMIT", connect_args=arguments)
    sa.event.listen(engine, "connect", set_up)
    return engine


def _postgres_engine(url: sa.URL) -> sa.Engine:
    arguments: dict[str, int | None]
    arguments = {"connect_timeout": 10, "tcp_user_timeout": _TIMEOUT_SECONDS * 1000}
    # A plan that was kept while a workflow's tables were small scans them whole once they are not.
    arguments |= {"prepare_threshold": None}
    try:
        return sa.create_engine(
            url, isolation_level="AUTOCOMMIT", connect_args=arguments, pool_pre_ping=True
        )
    except ImportError:
        raise UsageError("PostgreSQL needs its driver: pip install 'tailrace[postgres]'") from None


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(_REVISIONS.name):
        return None
    return connection.scalar(_REVISIONS.select())
