"""A workflow over a folder of events, its consumers, and the check of what they made."""

import contextlib
import json
import os
import sys
import threading
from pathlib import Path

import sqlalchemy as sa

from support.workspace import wait_until
from tailrace.controller.store.database import Database

DIAMOND = "account, billing AFTER account, profile AFTER account, welcome AFTER (billing, profile)"


def workflow_job(stages=DIAMOND, options="", triggers="'user.>'", source="watch = 'true'"):
    return f"""
        CREATE TABLE events (type TEXT, n BIGINT)
        WITH (connector = 'filesystem', path = 'in', format = 'json', {source});
        CREATE TABLE out WITH (connector = 'filesystem', path = 'out', format = 'json');
        CREATE WORKFLOW onboard ON events TRIGGERS ({triggers}) STAGES ({stages}) WITH ({options});
        INSERT INTO out SELECT instance_id, event, outputs FROM onboard;
    """


def publish(workspace, numbers):
    """Each beside an event that matches no trigger."""
    rows = [{"type": kind, "n": n} for n in numbers for kind in ("user.created", "order.placed")]
    workspace.write_rows(f"in/{numbers[0]}.json", rows)


def start_consumer(workspace, environment, *stages, seconds=0):
    program = Path(__file__).with_name("consumers.py")
    command = (sys.executable, "-P", program, "onboard", seconds, *stages)
    return workspace.spawn(*command, env=os.environ | environment)


@contextlib.contextmanager
def consuming(client):
    """The client's stages, on threads of this process."""
    stop = threading.Event()
    thread = threading.Thread(target=client.run_stages, args=[stop])
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def calls(workspace):
    lines = (line for f in workspace.folder.glob("calls-*") for line in f.read_text().splitlines())
    return [json.loads(line) for line in lines]


def completed(workspace):
    """Each row's event number and outputs."""
    rows = [(json.loads(r["event"])["n"], json.loads(r["outputs"])) for r in workspace.output()]
    return sorted(rows, key=lambda row: row[0])


def await_exactly(workspace, numbers):
    wait_until(lambda: len(workspace.output()) >= len(numbers), "the instances", 120, pause=0.1)
    rows = completed(workspace)
    assert [n for n, _ in rows] == list(numbers)
    assert len({row["instance_id"] for row in workspace.output()}) == len(numbers)
    for _, outputs in rows:
        for output in outputs.values():
            assert all(outputs[stage] == seen for stage, seen in output["saw"].items())
    ids = {(call["n"], call["stage"], call["id"]) for call in calls(workspace)}
    assert len(ids) == len({each[:2] for each in ids}) == len({each[2] for each in ids})
    return rows


def stored_rows(database):
    """Of instances and tasks."""
    with contextlib.closing(Database(database)) as opened, opened.connect() as connection:
        tables = (sa.table("workflow_instances"), sa.table("workflow_tasks"))
        return sum(connection.scalar(sa.select(sa.func.count()).select_from(t)) for t in tables)
