import contextlib

import pytest

from support.postgres_cdc import Database, Pipeline
from tailrace.connectors.postgres_cdc import reader


@pytest.fixture(scope="session")
def shared_database(postgres):
    database = Database(postgres.new_database())
    yield database
    database.connection.close()


@pytest.fixture
def db(shared_database):
    shared_database.reconnect()  # Another test may have restarted the server.
    yield shared_database
    shared_database.empty()


@pytest.fixture
def start(db, tmp_path):
    """Starts pipelines that read the table t."""
    with contextlib.ExitStack() as closing:

        def started(*arguments, database=db, **options):
            folder = tmp_path / str(len(list(tmp_path.iterdir())))
            folder.mkdir()
            pipeline = Pipeline(database, folder, *arguments, **options)
            return closing.enter_context(contextlib.closing(pipeline))

        yield started


@pytest.fixture
def watchful(monkeypatch):
    """Readers look at the catalog at every poll."""
    monkeypatch.setattr(reader, "CATALOG_SECONDS", 0)
    monkeypatch.setattr(reader, "CATALOG_LOAD", float("inf"))
