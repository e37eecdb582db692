"""`apply`, and scripts with INCLUDEs and flags of their own, on a real server."""

import json
import shutil
import subprocess

import pytest

import tailrace
from support.events import events, sink, source
from tailrace import ConflictError, UsageError
from tailrace.client.folder_ids import folder_id_of
from tailrace.testing import Pipeline

pytestmark = pytest.mark.slow

SHARED = f"""{source("watch = 'true'")}
CREATE TABLE hook (n INT) WITH (connector = 'webhook', endpoint = 'http://127.0.0.1:1/hunter2');
CREATE TABLE nowhere WITH (connector = 'blackhole');
CREATE MACRO key_of(v) AS v % ${{keys}};
"""
COUNTS = """-- tailrace: --set keys=2 --checkpoint-interval 100ms --max-restarts 3
INCLUDE 'tables.sql';
INSERT INTO nowhere SELECT key_of(v), count(*) FROM events GROUP BY 1;
"""
COPY = "-- tailrace: --set keys=1\nINCLUDE 'tables.sql'; INSERT INTO nowhere SELECT v FROM events"


@pytest.fixture
def client(cluster, workspace, monkeypatch):
    monkeypatch.chdir(workspace.folder)
    workspace.write_rows("in/a.json", events("a@1", "b@2"))
    for name, text in (("tables", SHARED), ("counts", COUNTS), ("copy", COPY)):
        workspace.write(f"jobs/{name}.sql", text)
    cluster.serve("--scheduler", "embedded")
    return cluster.client


def actions(changes):
    return {each["name"]: each["action"] for each in changes}


def versions(client):
    return {each["name"]: each["version"] for each in client.list()}


def test_a_folder_is_applied_whole_or_not_at_all(client, cluster, workspace):
    assert actions(client.apply("jobs", dry_run=True)) == {"copy": "submit", "counts": "submit"}
    assert client.list() == []
    client.apply("jobs")
    unchanged = client.apply(["jobs", "jobs/copy.sql"], variables={"unused": "x"})
    assert actions(unchanged) == {"copy": "leave", "counts": "leave"}
    cluster.await_status(lambda now: now["rows_written"] and now["last_checkpoint"], "counts")

    # A new key would lose the counts, so the harmless edit of `copy` waits too.
    workspace.write("jobs/tables.sql", SHARED.replace("v % ", "1 + v % "))
    plan = cluster.tailrace("apply", "jobs", "--dry-run", expect=1).stdout
    assert "~ update copy: tables.sql changed" in plan and "! update counts: tables.sql" in plan
    with pytest.raises(ConflictError, match=r"counts: .* --backfill"):
        client.apply("jobs")
    assert versions(client) == {"copy": 1, "counts": 1}
    client.apply("jobs", backfill=True, wait=False)
    again = actions(client.apply("jobs"))
    assert again["copy"] == "leave" and again["counts"] in ("await", "leave")
    assert versions(client) == {"copy": 2, "counts": 2}

    # A stored version needs no file, and shows no secret.
    (workspace / "jobs/tables.sql").unlink()
    client.update("copy", variables={"keys": "5"})
    status = client.rollback("copy", 1)
    assert "1 + v" not in status["includes"]["tables.sql"]
    assert "hunter2" not in json.dumps([status, client.versions("copy")])
    script = cluster.http.get("/pipelines/copy/script").json()
    assert cluster.http.post("/validate", json=script).is_success
    workspace.write("tables.sql", SHARED)
    refusal = cluster.http.post("/validate", json={"query": COPY}).json()["error"]
    assert "tables.sql is missing" in refusal["message"]

    # The folder is the truth for what it says, or has said, and for nothing else.
    workspace.write("jobs/tables.sql", SHARED.replace("v % ", "1 + v % "))
    workspace.write("jobs/counts.sql", COUNTS.replace(" --max-restarts 3", ""))
    client.update("counts", checkpoint_interval="5s", keep_checkpoints=7)
    status = client.apply("jobs/counts.sql")[0]["status"]
    settings = [
        status[name] for name in ("checkpoint_interval", "max_restarts", "keep_checkpoints")
    ]
    assert settings == [0.1, 20, 7]

    with pytest.raises(ConflictError, match="version"):
        client.apply("jobs/copy.sql", on_plan=lambda _: client.update("copy", max_restarts=9))


def test_prune_deletes_only_what_the_folder_has_lost(client, workspace):
    client.apply("jobs", folder_id="ours")
    workspace.write("theirs/other.sql", COPY.replace("tables.sql", "../jobs/tables.sql"))
    client.apply("theirs")
    status = client.submit("manual", COUNTS, filename="jobs/counts.sql", max_restarts=4)
    assert (status["checkpoint_interval"], status["max_restarts"]) == (0.1, 4)

    shutil.copytree("jobs", "checkout")
    (workspace / "empty").mkdir()
    for wrong, phrase in (("empty", "no script"), ("job", "no file"), ("jobs/copy.sql", "folder")):
        with pytest.raises(UsageError, match=phrase):
            client.apply(wrong, prune=True, folder_id="ours")
    workspace.write("checkout/copy.sql", "")
    assert actions(client.apply("checkout", prune=True, folder_id="ours"))["copy"] == "leave"
    (workspace / "checkout/copy.sql").unlink()
    assert actions(client.apply("checkout", folder_id="ours"))["copy"] == "leave"
    pruned = client.apply("checkout", prune=True, folder_id="ours")
    assert actions(pruned) == {"counts": "leave", "copy": "delete"}
    assert versions(client) == {"counts": 1, "manual": 1, "other": 1}


def test_every_checkout_gives_a_folder_the_same_id(tmp_path):
    origins = (
        "git@example.com:Acme/data.git",
        "https://ci:hunter2@example.com/acme/data",
        "ssh://git@example.com:22/acme/data.git/",
    )
    for index, origin in enumerate(origins):
        (folder := tmp_path / str(index) / "jobs").mkdir(parents=True)
        subprocess.run(["git", "init", "-q"], cwd=folder.parent, check=True)
        assert folder_id_of(folder).endswith(f":{folder}")
        subprocess.run(["git", "remote", "add", "origin", origin], cwd=folder, check=True)
        assert folder_id_of(folder) == "example.com/acme/data/jobs"


def test_includes_and_flags_hold_with_no_server(workspace, monkeypatch):
    workspace.write_rows("in/a.json", events("a@1"))
    workspace.write("jobs/tables.sql", f"{source()} {sink()} CREATE MACRO f(v) AS v * 0 + ${{n}};")
    head = "-- tailrace: --set n=2 --parallelism 1 --schedule manual\nINCLUDE 'jobs/tables.sql';"
    workspace.write("job.sql", f"{head} INSERT INTO out SELECT f(v) AS v FROM events")
    workspace.run("--set", "n=3")
    assert workspace.output() == [{"v": 3}]
    (stored,) = json.loads(
        workspace.tailrace("versions", "job", "--state-dir", ".tailrace", "--json").stdout
    )
    assert (stored["variables"], list(stored["includes"])) == ({"n": "3"}, ["jobs/tables.sql"])
    assert stored["query"].startswith(head) and stored["parallelism"] == 1

    monkeypatch.chdir(workspace.folder)
    assert tailrace.query(f"{head} SELECT f(v) AS v FROM events").to_pylist() == [{"v": 2}]
    with Pipeline("job.sql") as pipeline:
        pipeline.give("events", events("a@1"))
        assert pipeline.rows("out") == [{"v": 2}]
