import contextlib
import sqlite3

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tailrace.controller.store import schema
from tailrace.controller.store.database import Database
from tailrace.controller.store.pipelines import CheckpointRecord, FencedError, PipelineStore
from tailrace.dataflow.errors import TailraceError


@pytest.fixture
def database(tmp_path):
    with contextlib.closing(Database(tmp_path / "metadata.db")) as opened:
        yield opened


@pytest.fixture
def store(database):
    created = PipelineStore(database, "job")
    created.create("0123", "Created")
    return created


def test_the_migrations_build_the_schema_that_the_code_uses(database):
    with database.connect() as connection:
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == schema.REVISION
        assert compare_metadata(context, schema.metadata) == []


def test_a_database_from_a_newer_release_is_refused(database, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "metadata.db")) as raw, raw:
        raw.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(TailraceError, match="newer Tailrace"):
        Database(tmp_path / "metadata.db")


def test_a_fenced_attempt_can_change_nothing(store):
    old = store.begin_attempt().attempt
    first = CheckpointRecord(store.take_number(old), None, "lineage", old)
    store.mark_complete(first)
    second = CheckpointRecord(store.take_number(old), None, "lineage", old)
    record = store.begin_attempt()
    assert record.latest == first
    for change in (
        lambda: store.mark_complete(second),
        lambda: store.mark_committed(old, first.number),
        lambda: store.take_number(old),
    ):
        with pytest.raises(FencedError):
            change()
    assert store.find() == record
    assert store.take_number(record.attempt) > second.number
