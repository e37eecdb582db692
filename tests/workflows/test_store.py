"""Particular histories that the store once got wrong, or could."""

import contextlib

import pytest
import sqlalchemy as sa

from support.soak import in_soak
from support.workflows.store import StoredWorkflow, definition_of
from tailrace import NotFoundError
from tailrace.protos import workflow_tables_pb2 as tables
from tailrace.workflows import admin, worker_calls
from tailrace.workflows.schema import tasks


@pytest.fixture
def workflow(database_url):
    with contextlib.closing(StoredWorkflow(database_url)) as opened:
        yield opened


@pytest.mark.parametrize("max_attempts", [in_soak(2), 5])
def test_a_task_that_kills_its_consumers_gets_no_other_parked(workflow, max_attempts):
    workflow.define(definition_of({"a": [], "b": []}, max_attempts=max_attempts))
    workflow.start(range(8))
    for life in range(40):
        held = [(s, t) for s in "aba" for t in workflow.poll(s, 8, consumer=str(life))]
        if not any((stage, task.event_json) == ("a", "3") for stage, task in held):
            assert all(workflow.report(stage, task.lease, output_json="0") for stage, task in held)
        workflow.now += 10
    views, _ = admin.list_instances(workflow.store, "w", None, 0, 100)
    assert [view.event for view in views if view.status != "completed"] == [3]
    assert (views[3].status, views[3].tasks[0].attempts) == ("parked", max_attempts)


def test_no_lease_expires_just_after_an_outage(workflow):
    workflow.define(definition_of({"a": []}))
    workflow.start([1, 2])
    living, dead = workflow.poll("a")
    workflow.now, workflow.is_back = workflow.now + 60, True
    assert workflow.poll("a") == [] and workflow.report("a", living.lease, output_json="0")
    workflow.is_back = False
    assert [(task.id, task.attempt) for task in workflow.poll("a")] == [(dead.id, 2)]


def test_a_task_with_one_attempt_is_never_held_in_reserve(workflow):
    workflow.define(definition_of({"a": []}, max_attempts=1))
    workflow.start(range(8))
    assert len(workflow.poll("a", 2, reserve=100)) == 2


@pytest.mark.parametrize("definition", [False, True])
def test_a_late_worker_brings_back_nothing_that_was_removed(workflow, definition):
    workflow.define(stages := definition_of({"a": []}))
    late = workflow.start([1])
    late.parcel += 1
    workflow.attempt = 2
    removal = tables.RemoveRequest(caller=workflow.caller(), definition=definition)
    worker_calls.remove(workflow.store, removal)
    if definition:
        with pytest.raises(NotFoundError, match="no record of workflow"):
            workflow.define(stages, attempt=1)
    workflow.define(stages)
    worker_calls.start(workflow.store, late)
    workflow.start([2])
    assert [task.event_json for task in workflow.poll("a")] == ["2"]


def test_a_transaction_stays_small_however_many_stages_and_instances(workflow):
    chain = {f"s{n}": [f"s{n - 1}"] if n else [] for n in range(100)}
    workflow.define(definition_of(chain, max_parallel=10_000))
    workflow.start(range(500))
    assert workflow.store.database.rows(sa.select(sa.func.count()).select_from(tasks)) == [(200,)]
    assert [len(workflow.poll("s0")) for _ in range(4)] == [200, 200, 100, 0]
    (view,), _ = admin.list_instances(workflow.store, "w", None, 0, 1)
    assert [task.status for task in view.tasks] == ["leased", *["blocked"] * 99]


def test_postgresql_keeps_no_plan_from_when_the_tables_were_small(postgres):
    with contextlib.closing(StoredWorkflow(postgres.new_database())) as workflow:
        workflow.define(definition_of({"a": []}))
        for number in range(12):
            workflow.start([number])
        assert not workflow.store.database.rows(sa.text("SELECT name FROM pg_prepared_statements"))
