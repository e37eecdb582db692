"""What a controller is left with by another: commands that were cut off, and rows of other ages."""

import json
import os
import sys

import psycopg
import pytest

from support.events import copied, copy_job, events
from support.processes import crash_at
from support.processes.crashes import after
from support.processes.replicas import free_ports, script
from support.workspace import wait_until
from tailrace.controller.store.pipelines import PipelineStore
from tailrace.dataflow.errors import TailraceError

pytestmark = pytest.mark.soak


def doom(controllers, owner, step):
    """Start it again, to die between storing its next command and answering."""
    owner.server.stop()
    flags = ("--port", owner.port, "--grpc-port", owner.grpc_port, *owner._flags)
    command = (
        sys.executable,
        "-P",
        crash_at.__file__,
        after(getattr(PipelineStore, step)),
        1,
        "serve",
        *flags,
    )
    owner.server = controllers.workspace.spawn(*command, env=os.environ | owner.environment)
    owner.await_serving()


def change_settings(controllers, name, change):
    with psycopg.connect(controllers.database_url) as database:
        query = "SELECT settings FROM pipelines WHERE name = %s"
        (settings,) = database.execute(query, [name]).fetchone()
        update = "UPDATE pipelines SET settings = %s, owner = 'other' WHERE name = %s"
        database.execute(update, [json.dumps(change(json.loads(settings))), name])


def test_a_trigger_that_was_cut_off_starts_one_run(controllers, workspace):
    workspace.write_rows("in/a.json", events("a@1"))
    a, b = controllers.start("a", "b")
    b.submit(copy_job(), schedule="manual")
    doom(controllers, a, "save")
    assert b.client.trigger("job")["id"] == 1
    b.client.wait("job", "Waiting")
    runs = [(run["cause"], run["result"]) for run in b.client.runs("job")]
    assert runs == [("trigger", "Interrupted"), ("recovery", "Succeeded")]
    assert copied(workspace) == [1]


def test_a_rewind_that_was_cut_off_is_not_sent_again(controllers, workspace):
    workspace.write_rows("in/a.json", events("a@1"))
    a, b = controllers.start("a", "b")
    b.submit(copy_job(), keep_checkpoints=100)
    b.client.wait("job", "Finished")
    doom(controllers, a, "save")
    with pytest.raises(TailraceError, match="may have taken effect"):
        b.client.start("job", from_checkpoint=0)
    b.client.wait("job", "Finished")
    assert copied(workspace) == [1, 1]


def test_a_delete_that_was_cut_off_succeeds(controllers):
    a, b = controllers.start("a", "b")
    b.submit(copy_job(), schedule="manual")
    doom(controllers, a, "delete")
    b.client.delete("job")
    assert b.client.list() == []


def test_a_row_that_cannot_be_read_holds_up_no_other(controllers, workspace):
    (workspace / "in").mkdir()
    (a,) = controllers.start("a")
    for name in ("first", "second"):
        a.submit(copy_job(), name, schedule="manual")
    a.submit(script(free_ports(1)), "set", replicas=1)
    a.server.stop()
    for name in ("first", "set"):
        change_settings(controllers, name, lambda settings: settings | {"from_the_future": 1})
    controllers.start("a")
    assert a.client.trigger("second", wait=True)["id"] == 1
    assert a.submit(script(free_ports(1)), "third", replicas=1)["status"] == "Running"
    assert [each["name"] for each in a.client.list()] == ["second", "third"]
    assert a.client.wait("set@0")["status"] == "Running"
    for command in (a.client.status, a.client.stop):
        with pytest.raises(TailraceError, match=r"first cannot be read .*from_the_future"):
            command("first")
    assert a.server.stderr.count("first cannot be read") == 1


@pytest.mark.parametrize("first", ["a", "b"])
def test_checkpoints_in_a_lone_servers_folder_are_found_by_others(controllers, workspace, first):
    """Before there were several controllers, a pipeline's row named no storage."""
    workspace.write_rows("in/a.json", events("a@1"))
    (a,) = controllers.start("a")
    a.submit(copy_job("watch = 'true'"), keep_checkpoints=1000)
    wait_until(lambda: copied(workspace))
    a.client.stop("job")
    a.server.stop()
    change_settings(controllers, "job", lambda settings: settings | {"checkpoint_url": None})
    with psycopg.connect(controllers.database_url) as database:
        database.execute("UPDATE pipelines SET controller = NULL")
        for table, column in (("pipelines", "latest_details"), ("checkpoints", "details")):
            unnamed = f"""({column}::jsonb || '{{"url": null}}')::text"""
            database.execute(f"UPDATE {table} SET {column} = {unnamed}")
        database.execute("UPDATE controllers SET fresh_until = 0")

    if first == "a":
        controllers.start("a")
        a.kill_server()
    (b,) = controllers.start("b")
    workspace.write_rows("in/b.json", events("b@2"))
    assert b.client.start("job")["controller"] == "b"
    wait_until(lambda: len(copied(workspace)) == 2)
    assert b.client.state("job", checkpoint=0)["checkpoint"] == 0
    assert list((workspace / "state-b").glob("checkpoints/job-*")) == []
