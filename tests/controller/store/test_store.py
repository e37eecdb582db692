import contextlib
from dataclasses import replace

import pytest

from tailrace.controller.protocol.records import Branch, Intent, Record, Settings, Status
from tailrace.controller.store.database import Database
from tailrace.controller.store.pipelines import (
    KEPT_LOG_ENTRIES,
    FencedError,
    PipelineStore,
    SupersededError,
    find_pipelines,
)
from tailrace.controller.store.rows import Checkpoint, LogEntry
from tailrace.dataflow.errors import ConflictError, TailraceError
from tailrace.protos.plan_pb2 import Plan

RECORD = Record(Settings(Plan(base_folder="/jobs")))


@pytest.fixture
def database(database_url):
    with contextlib.closing(Database(database_url)) as opened:
        yield opened


@pytest.fixture
def store(database):
    created = PipelineStore(database, "0123")
    created.create("job", RECORD, is_served=True)
    return created


def complete_one(store, attempt):
    checkpoint = Checkpoint(store.take_number(attempt), None, "lineage", attempt)
    store.mark_complete(checkpoint)
    return checkpoint


def test_a_database_from_a_newer_release_is_refused(database, database_url):
    with database.connect() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(TailraceError, match="newer Tailrace"):
        Database(database_url)


def test_a_record_comes_back_as_it_was_saved(store):
    settings = replace(
        RECORD.settings,
        query="SELECT '\0 é'",
        variables={"a": "\0"},
        memory_bytes=1 << 40,
        branch=Branch("lineage", 4),
    )
    record = Record(settings, Intent.DRAIN, Status.STOPPING, 3, 7, "why")
    store.save(record)
    assert store.read().record == record


def test_a_name_is_taken_until_its_pipeline_is_deleted(database, store):
    other = PipelineStore(database, "4567")
    with pytest.raises(ConflictError, match="already"):
        other.create("job", RECORD, is_served=True)
    store.delete()
    other.create("job", RECORD, is_served=True)
    with pytest.raises(SupersededError):
        store.save(replace(RECORD, status=Status.FAILED))
    assert [(each.id, each.record) for each in find_pipelines(database)] == [("4567", RECORD)]


def test_a_fenced_attempt_can_change_nothing(store):
    old = store.begin_attempt().attempt
    first = complete_one(store, old)
    second = Checkpoint(store.take_number(old), None, "lineage", old)
    stored = store.begin_attempt()
    assert stored.latest == first
    for change in (
        lambda: store.mark_complete(second),
        lambda: store.mark_committed(old, first.number),
        lambda: store.take_number(old),
    ):
        with pytest.raises(FencedError):
            change()
    assert store.read() == stored
    assert store.take_number(stored.attempt) > second.number


def test_a_controller_that_was_taken_over_from_can_change_nothing(database, store):
    attempt = store.begin_attempt().attempt
    stored = PipelineStore(database, "0123", "successor").take_over()
    for change in (lambda: store.save(RECORD), store.begin_attempt, store.delete):
        with pytest.raises(SupersededError):
            change()
    with pytest.raises(FencedError):
        store.take_number(attempt)
    assert store.read() == stored


def test_a_checkpoint_is_either_pinned_or_forgotten(store):
    attempt = store.begin_attempt().attempt
    pinned, forgotten = complete_one(store, attempt), complete_one(store, attempt)
    assert store.pin(pinned.number, is_pinned=True)
    assert not store.forget_unless_pinned(pinned.number)
    assert store.forget_unless_pinned(forgotten.number)
    assert not store.pin(forgotten.number, is_pinned=True)
    assert store.checkpoints() == [pinned]


def test_the_log_keeps_its_newest_entries(store):
    for batch in range(3):
        store.append_log([LogEntry(0, "info", f"{batch} {n}\0") for n in range(400)])
    messages = [entry.message for entry in store.log(count=5000)]
    assert len(messages) == KEPT_LOG_ENTRIES
    assert (messages[0], messages[-1]) == ("0 200\\x00", "2 399\\x00")
