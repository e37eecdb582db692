import contextlib

import pytest

from tailrace.controller.store.database import Database


@pytest.fixture
def sqlite(tmp_path):
    with contextlib.closing(Database(tmp_path / "metadata.db")) as database:
        with database.connect() as connection:
            connection.exec_driver_sql("PRAGMA synchronous = OFF")
            connection.exec_driver_sql("PRAGMA journal_mode = MEMORY")
        yield database
