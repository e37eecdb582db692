"""A delete that is held up in the metadata database, by a lock that the test takes."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import psycopg
import pytest

from support.events import copy_job, events
from support.processes.cluster import TOKEN, Cluster
from support.workspace import open_workspace, wait_until
from tailrace import ConflictError

COPY = copy_job("watch = 'true'")
BLOCKED = """
    SELECT pid FROM pg_stat_activity
    WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE 'DELETE%'
"""


@pytest.fixture(scope="module")
def url(postgres):
    return postgres.new_database()


@pytest.fixture(scope="module")
def shared(url, tmp_path_factory):
    with (
        open_workspace(tmp_path_factory.mktemp("deleting")) as workspace,
        contextlib.closing(Cluster(workspace)) as cluster,
    ):
        workspace.write_rows("in/a.json", events("a@1"))
        cluster.serve("--scheduler", "embedded", "--database", url)
        yield cluster


def test_files_that_have_not_rolled_are_given_up_only_by_force(shared):
    rolling = COPY.replace("path = 'out'", "path = 'rolled', 'rolling_policy.interval' = '1h'")
    shared.submit(rolling)
    wait_until(lambda: shared.client.status("job")["rows_written"])
    shared.client.savepoint("job")
    shared.client.stop("job", immediate=True)
    with pytest.raises(ConflictError, match="has yet to publish"):
        shared.client.delete("job")
    shared.client.delete("job", force=True)


@pytest.fixture
def stopped(shared):
    shared.submit(COPY, checkpoint_interval="1h")
    shared.client.stop("job")
    yield shared
    for pipeline in shared.client.list():
        shared.client.delete(pipeline["name"], force=True)


def ask(url, query):
    with psycopg.connect(url, autocommit=True) as connection:
        return [row[0] for row in connection.execute(query)]


@contextlib.contextmanager
def delete_held_at(table, cluster, url):
    """Gives the answer to come, and the database's process that is held."""
    with ThreadPoolExecutor(1) as thread, psycopg.connect(url) as holder:
        holder.execute(f"SELECT FROM {table} FOR KEY SHARE")  # It holds up deletes alone.
        answer = thread.submit(cluster.http.delete, "/pipelines/job", timeout=60)
        yield answer, wait_until(lambda: ask(url, BLOCKED), "the delete")[0]


@pytest.mark.parametrize(("table", "names"), [("pipelines", ["job"]), ("checkpoints", [])])
def test_a_delete_that_loses_the_database_hides_nothing_and_can_be_repeated(
    stopped, url, table, names
):
    with delete_held_at(table, stopped, url) as (answer, pid):
        ask(url, f"SELECT pg_terminate_backend({pid})")
        assert answer.result().status_code == 503
    assert ask(url, "SELECT name FROM pipelines") == names
    assert [each["name"] for each in stopped.client.list()] == ["job"]
    for command in (lambda: stopped.client.start("job"), lambda: stopped.submit(COPY)):
        with pytest.raises(ConflictError, match="delete it again"):
            command()

    stopped.client.delete("job")
    assert stopped.client.list() == []
    for each in ("pipelines", "checkpoints", "log"):
        assert ask(url, f"SELECT count(*) FROM {each}") == [0]
    assert list((stopped.workspace / ".tailrace/checkpoints").glob("job*")) == []


def test_a_submit_during_a_delete_of_its_name_waits_and_makes_a_new_pipeline(stopped, url):
    (old_id,) = ask(url, "SELECT id FROM pipelines")
    body = {"name": "job", "query": COPY, "base_folder": str(stopped.workspace.folder)}
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
    with contextlib.closing(HTTPConnection("127.0.0.1", stopped.port, timeout=60)) as submitter:
        with delete_held_at("pipelines", stopped, url) as (deleted, _):
            submitter.request("POST", "/api/v1/pipelines", json.dumps(body), headers)
            # Nothing shows that it waits. In the time of two compilations, its own is over.
            for _ in range(2):
                stopped.client.validate(COPY)
        assert (deleted.result().status_code, submitter.getresponse().status) == (204, 201)
    (new_id,) = ask(url, "SELECT id FROM pipelines")
    assert new_id != old_id
    assert [each["name"] for each in stopped.client.list()] == ["job"]
    assert stopped.client.wait("job")["restarts"] == 0
