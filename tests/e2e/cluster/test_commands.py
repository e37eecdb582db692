import os
import signal

import pytest

from support.events import copied, copy_job, count_job, counted, events
from support.workspace import wait_until

WATCH = "watch = 'true'"


@pytest.fixture
def served(cluster, workspace):
    workspace.write_rows("in/a.json", events("a@1"))
    workspace.write("job.sql", count_job(WATCH))
    cluster.serve("--scheduler", "embedded")
    return cluster


def feed(served, *spelled):
    read = served.client.status("job")["rows_read"]
    served.workspace.append_rows("in/a.json", events(*spelled))
    served.await_status(lambda status: status["rows_read"] == read + len(spelled))


def submitted(served, *flags):
    assert "job is Running" in served.tailrace("submit", "job.sql", *flags).stdout
    served.await_status(lambda status: status["rows_read"] == 1)


def test_status_shows_rows_rejects_and_the_split_that_holds_the_watermark(served, workspace):
    workspace.write_rows("in/b\x1b.json", events("b@50", "b@2"))
    served.tailrace("submit", "job.sql", "--parallelism", 2, "--checkpoint-interval", "100ms")
    served.await_status(lambda s: s["rejects"] == 1 and all(x["watermark"] for x in s["splits"]))
    served.await_checkpoint()
    status = served.json("status", "job")
    assert status.items() >= {"version": 1, "restarts": 0, "error": None, "rows_read": 3}.items()
    assert status["state_bytes"] > 0
    assert "a.json" in status["waiting_for"]
    slowest, fastest = status["splits"]
    assert slowest["lag_seconds"] - fastest["lag_seconds"] == pytest.approx(49, abs=1)

    shown = served.tailrace("status", "job").stdout
    assert "2024-01-01T00:00:50" in shown and "\x1b" not in shown
    assert "Running" in served.tailrace("list").stdout
    assert "INFO    Running" in served.tailrace("logs", "job").stdout
    assert [reject["reason"] for reject in served.tailrace("rejects", "job").rows] == ["late"]
    assert [reject["reason"] for reject in served.client.rejects("job")] == ["late"]
    assert served.json("workers")[0].keys() >= {"id", "host", "pid", "slots", "free_slots"}
    metrics = served.http.get(f"{served.url}/metrics").text
    assert 'tailrace_rows_read_total{pipeline="job",table="events"} 3.0' in metrics


def test_only_a_drain_closes_windows_and_it_closes_them_for_good(served, workspace):
    submitted(served)
    served.tailrace("stop", "job")
    assert counted(workspace) == []
    served.tailrace("start", "job")
    feed(served, "a@2")
    served.tailrace("stop", "job", "--drain")
    assert counted(workspace) == [(0, 2)]
    served.tailrace("start", "job")
    feed(served, "a@3", "a@12")
    served.tailrace("stop", "job", "--drain")
    assert counted(workspace) == [(0, 2), (10, 1)]
    assert served.client.status("job")["rejects"] == 1


def test_a_safe_restart_checkpoints_and_a_forced_one_does_not(served, workspace):
    workspace.write("job.sql", copy_job(WATCH))
    submitted(served, "--checkpoint-interval", "1h")
    served.tailrace("restart", "job", "--force")
    assert (served.client.status("job")["last_checkpoint"], copied(workspace)) == (0, [])
    served.await_status(lambda status: status["rows_read"] == 1)
    served.tailrace("restart", "job")
    assert copied(workspace) == [1]


def test_the_interval_changes_without_a_restart(served):
    submitted(served, "--checkpoint-interval", "1h")
    served.tailrace("update", "job", "--checkpoint-interval", "50ms")
    assert served.await_checkpoint()["version"] == 2
    assert [line["message"] for line in served.client.logs("job")] == ["Running"]


def test_a_savepoint_outlasts_retention_and_can_be_rewound_to(served, workspace):
    submitted(served, "--checkpoint-interval", "50ms", "--keep-checkpoints", 2)
    pinned = served.json("savepoint", "job")["number"]
    feed(served, "a@2", "a@11")
    served.await_status(lambda status: status["last_checkpoint"] > pinned + 5)
    refused = served.tailrace("start", "job", "--from-checkpoint", pinned, expect=1)
    assert "Stop it" in refused.stderr
    served.tailrace("stop", "job")
    served.await_status(lambda _: len(served.client.checkpoints("job")) == 3)
    assert [each["pinned"] for each in served.json("checkpoints", "job")] == [True, False, False]
    assert "keeps no" in served.tailrace("start", "job", "--from-checkpoint", 999, expect=1).stderr

    rewound = served.tailrace("start", "job", "--from-checkpoint", pinned)
    assert "Table out keeps the 1 row " in rewound.stdout
    served.await_status(lambda _: counted(workspace) == [(0, 2), (0, 2)])
    served.tailrace("savepoint", "job", "--release", pinned)
    served.await_status(lambda _: served.client.checkpoints("job")[0]["number"] > pinned)
    served.await_status(lambda _: len(list(workspace.folder.glob(".tailrace/*/*/*/state"))) == 1)


def test_only_a_restart_or_a_change_leaves_failed(served, workspace):
    workspace.write("job.sql", copy_job(f"{WATCH}, bad_data = '${{policy}}'"))
    submitted(served, "--set", "policy=fail")
    workspace.append_rows("in/a.json", [{"v": "many", "ts": "2024-01-02"}])
    failed = served.tailrace("wait", "job", "--status", "Finished", expect=1)
    assert "a.json line 2" in failed.stderr
    assert served.client.status("job")["restarts"] == 0
    assert "restart it" in served.tailrace("start", "job", expect=1).stderr
    assert "job is Failed" in served.tailrace("stop", "job").stdout
    served.client.restart("job", wait=False)
    served.await_status(lambda s: (s["status"], len(s["errors"])) == ("Failed", 2))
    served.tailrace("update", "job", "--set", "policy=reject")
    served.await_status(lambda status: status["rejects"] == 1)
    assert served.client.stop("job")["error"] is None
    assert copied(workspace) == [1]


def test_an_update_that_loses_state_or_does_not_compile_changes_nothing(served, workspace):
    submitted(served)
    workspace.write("wider.sql", count_job(WATCH).replace("'10' SECOND", "'20' SECOND"))
    workspace.write("wrong.sql", count_job(WATCH).replace("count(*)", "count(nope)"))
    refusal = served.tailrace("update", "job", "wider.sql", expect=1).stderr
    assert "out would miss the rows of events that wait for a window" in refusal
    assert "wrong.sql:" in served.tailrace("update", "job", "wrong.sql", expect=2).stderr
    assert served.client.status("job")["version"] == 1
    served.tailrace("update", "job", "wider.sql", "--allow-state-loss")
    feed(served, "a@15", "a@25")
    served.client.stop("job")
    assert counted(workspace) == [(0, 1)]


def test_delete_commits_first_and_frees_the_name(served, workspace):
    workspace.write("job.sql", copy_job(WATCH))
    submitted(served, "--checkpoint-interval", "1h")
    assert "already" in served.tailrace("submit", "job.sql", expect=1).stderr
    assert "belongs to a server" in workspace.run(expect=1).stderr
    assert "Did you mean 'job'" in served.tailrace("delete", "jobs", expect=1).stderr
    served.tailrace("delete", "job")
    assert copied(workspace) == [1]
    assert served.json("list") == []
    assert list((workspace / ".tailrace/checkpoints").iterdir()) == []
    submitted(served)


def test_a_savepoint_and_a_delete_go_on_after_no_wait_has_returned(cluster, workspace):
    workspace.write_rows("in/a.json", events("a@1"))
    cluster.serve("--scheduler", "process")
    client = cluster.client
    cluster.submit(copy_job(WATCH), checkpoint_interval="1h")
    cluster.await_status(lambda status: status["rows_read"] == 1)

    def pinned():
        return [each["number"] for each in client.checkpoints("job") if each["pinned"]]

    pid = cluster.signal_a_worker_of("job", signal.SIGSTOP)  # So that no checkpoint completes.
    assert "Taking a savepoint" in cluster.tailrace("savepoint", "job", "--no-wait").stdout
    assert pinned() == []
    os.kill(pid, signal.SIGCONT)
    assert wait_until(pinned, "the savepoint") == [1]

    feed(cluster, "a@2")
    os.kill(pid, signal.SIGSTOP)
    client.delete("job", wait=False)
    client.start("job", wait=False)
    errors = cluster.await_status(lambda status: status["errors"])["errors"]
    assert "The delete failed. The pipeline job has not stopped" in errors[0]["message"]
    assert "Deleting job" in cluster.tailrace("delete", "job", "--no-wait").stdout
    assert client.status("job")["status"] == "Stopping"
    os.kill(pid, signal.SIGCONT)
    wait_until(lambda: not any((workspace / ".tailrace/checkpoints").iterdir()), "the delete")
    assert (client.list(), copied(workspace)) == ([], [1, 1])


def test_the_history_of_a_run_needs_no_server(workspace):
    workspace.write_rows("in/a.json", events("a@1"))
    workspace.write("job.sql", count_job())
    workspace.run()
    assert "Finished" in workspace.tailrace("status", "job").stdout
    assert "Finished" in workspace.tailrace("logs", "job").stdout
    assert "job" in workspace.tailrace("list", "--state-dir", ".tailrace").stdout
    assert "Did you mean" in workspace.tailrace("checkpoints", "jobs", expect=1).stderr
