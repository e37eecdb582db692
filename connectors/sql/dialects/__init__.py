"""Chooses the dialect that a URL names. Each folder here implements `Database` for one."""

import sqlalchemy as sa

from tailrace.connectors import OptionError, Table, require
from tailrace.connectors.sql.database import Database
from tailrace.connectors.sql.dialects.postgres.database import Postgres
from tailrace.connectors.sql.dialects.sqlite.database import Sqlite
from tailrace.connectors.sql.options import SqlOptions

_FORMS = "Write 'postgresql://USER:PASSWORD@HOST:PORT/NAME' or 'sqlite:///PATH'."


def database_of(options: SqlOptions, table: Table) -> Database:
    """The `Database` for a table's URL. It does not connect."""
    try:
        url = sa.make_url(options.url.removeprefix("jdbc:"))
    except (sa.exc.ArgumentError, ValueError):
        raise OptionError("url", f"This is not a database's URL. {_FORMS}") from None
    dialect = url.get_backend_name()
    if dialect in ("postgresql", "postgres"):
        require("psycopg", "postgres", "PostgreSQL", "url")
        if "@" in f"{url.host}{url.database}":  # The rest of a password must not be shown.
            raise OptionError("url", "Write an @ in a password as %40, or use 'password'.")
        password = options.password.get_secret_value() if options.password else None
        return Postgres(url.set(username=options.username, password=password))
    if dialect != "sqlite":
        raise OptionError(
            "url", f"The connector 'sql' works with PostgreSQL and SQLite, not {dialect}. {_FORMS}"
        )
    if url.host or url.query or not url.database or url.database == ":memory:":
        raise OptionError(
            "url", "Name a file alone: 'sqlite:///relative.db' or 'sqlite:////absolute/path.db'."
        )
    return Sqlite(table.resolve(url.database))
