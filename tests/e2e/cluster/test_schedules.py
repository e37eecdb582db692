import json
import time
from datetime import UTC, datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from support.events import copied, copy_job, count_job, counted, events, sink, source
from support.processes.cluster import Cluster
from support.workspace import open_workspace, wait_until
from tailrace import ConflictError, TailraceError, UsageError


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with open_workspace(tmp_path_factory.mktemp("schedules")) as workspace:
        cluster = Cluster(workspace)
        cluster.serve("--scheduler", "embedded")
        yield cluster
        cluster.close()


@pytest.fixture
def shared(server, workspace):
    with server.lent_to(workspace):
        yield server


def outcomes(cluster):
    return [(run["result"], run["rows_read"]) for run in cluster.client.runs("job")]


def numbered(first, count):
    return [{"ts": "2024-01-01", "v": v} for v in range(first, first + count)]


def test_three_nightly_drops_are_each_read_once_and_windows_span_them(shared, workspace):
    (workspace / "in").mkdir()
    assert shared.submit(count_job(), schedule="manual")["status"] == "Waiting"
    nights = [("a@1", "a@2"), ("a@3", "a@12"), ("a@13", "a@14", "a@25")]
    closed = [[], [(0, 3)], [(0, 3), (10, 3)]]
    for night, rows in enumerate(nights):
        workspace.write_rows(f"in/{night}.json", events(*rows))
        assert shared.client.trigger("job")["id"] == night + 1
        assert shared.client.wait("job", "Waiting")["waiting_for"] == "a trigger"
        assert counted(workspace) == closed[night]
        assert shared.client.workers() == []
    assert shared.tailrace("trigger", "job", "--wait").stdout == "4\n"

    runs = json.loads(shared.tailrace("runs", "job", "--json").stdout)
    assert [(r["rows_read"], r["rows_written"]) for r in runs] == [(2, 0), (2, 1), (3, 1), (0, 0)]
    assert {(run["result"], run["cause"], run["error"]) for run in runs} == {
        ("Succeeded", "trigger", None)
    }
    shared.client.stop("job", drain=True)
    assert counted(workspace) == [(0, 3), (10, 3), (20, 1)]


def test_runs_never_overlap_and_the_firings_missed_during_one_collapse(shared, workspace):
    workspace.write_rows("in/a.json", numbered(0, 30))
    shared.submit(copy_job("watch = 'true', rate_limit = '20'"), schedule="every:200ms")
    wait_until(lambda: outcomes(shared)[0] == ("Succeeded", 30), pause=0.05)
    workspace.write_rows("in/b.json", numbered(30, 2))
    wait_until(lambda: copied(workspace) == list(range(32)))
    shared.client.stop("job")

    runs = shared.client.runs("job")
    times = [datetime.fromisoformat(r[key]) for r in runs for key in ("started_at", "ended_at")]
    assert times == sorted(times)
    # However short they are, there is at most one for each firing since the long run ended.
    assert len(runs) <= 3 + (times[-1] - times[1]).total_seconds() / 0.2
    assert sum(run["rows_read"] for run in runs) == 32


def test_triggers_during_a_run_share_the_next_one(shared, workspace):
    workspace.write_rows("in/a.json", numbered(0, 1000))
    shared.submit(copy_job("rate_limit = '1'"), schedule="manual")
    assert [shared.client.trigger("job")["id"] for _ in range(3)] == [1, 2, 2]
    assert [run["result"] for run in shared.client.runs("job")] == ["Running", "Queued"]
    shared.client.update("job", copy_job(), base_folder=str(workspace.folder))
    shared.client.wait_for_run("job", 2)
    assert outcomes(shared) == [("Succeeded", 1000), ("Succeeded", 0)]
    assert copied(workspace) == list(range(1000))


def test_a_cron_schedule_fires_in_its_time_zone(shared, workspace):
    workspace.write_rows("in/a.json", numbered(0, 1))
    status = shared.submit(copy_job(), schedule="30 2 * * *", timezone="Asia/Kathmandu")
    due = datetime.fromisoformat(status["next_run_at"])
    assert due.astimezone(ZoneInfo("Asia/Kathmandu")).strftime("%T") == "02:30:00"
    assert 0 < (due - datetime.now(UTC)).total_seconds() <= 86400
    assert (status["status"], outcomes(shared)) == ("Waiting", [])

    shared.client.update("job", schedule="* * * * * *")
    wait_until(lambda: ("Succeeded", 1) in outcomes(shared), pause=0.05)
    shared.client.update("job", schedule="none")
    shared.client.wait("job", "Finished")
    assert copied(workspace) == [0]


def test_a_failed_run_leaves_the_pipeline_failed_until_a_user_acts(shared, workspace):
    workspace.write("in/a.json", '{"ts": "2024-01-01", "v": "seven"}\n')
    shared.submit(copy_job(), schedule="every:100ms", wait=False)
    failed = shared.client.wait("job", "Failed")
    started = time.time()
    wait_until(lambda: shared.client.validate(copy_job()) and time.time() > started + 0.3)
    (run,) = shared.client.runs("job")
    assert (run["result"], run["error"], failed["next_run_at"]) == ("Failed", failed["error"], None)
    with pytest.raises(TailraceError, match=r"Run 2 of job is Failed.*seven"):
        shared.client.trigger("job", wait=True)

    workspace.write_rows("in/a.json", numbered(7, 1))
    shared.client.restart("job")
    assert shared.client.wait_for_run("job", 3)["cause"] == "recovery"
    assert copied(workspace) == [7]


def test_a_running_pipeline_takes_a_schedule_and_a_stopped_one_is_not_triggered(shared, workspace):
    workspace.write_rows("in/a.json", numbered(0, 2))
    shared.submit(copy_job("watch = 'true'"))
    with pytest.raises(ConflictError, match="--schedule"):
        shared.client.trigger("job")
    shared.client.update("job", schedule="manual")
    shared.client.wait("job", "Waiting")
    assert shared.client.rescale("job", 2)["status"] == "Waiting"
    shared.client.stop("job")
    with pytest.raises(ConflictError, match="Start it first"):
        shared.client.trigger("job")
    assert shared.client.start("job")["status"] == "Waiting"
    assert (copied(workspace), len(outcomes(shared))) == ([0, 1], 1)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"schedule": "61 * * * *"}, "bad minute"),
        ({"schedule": "0 0 30 2 *"}, "cron expression"),
        ({"schedule": "nightly"}, "every:5m"),
        ({"schedule": ""}, "cron expression"),
        ({"schedule": "every:5"}, "not a duration"),
        ({"schedule": "every:0s"}, "between"),
        ({"schedule": "TZ=Mars/Olympus 0 0 * * *"}, "not a time zone"),
        ({"schedule": "@daily", "timezone": "../../etc/passwd"}, "not a time zone"),
    ],
)
def test_a_bad_schedule_is_refused_and_changes_nothing(shared, options, reason):
    job = source() + sink() + "INSERT INTO out SELECT k FROM events"
    with pytest.raises(UsageError, match=reason):
        shared.submit(job, **options)
    assert shared.client.list() == []
    shared.submit(job, schedule="manual")
    with pytest.raises(UsageError, match=reason):
        shared.client.update("job", **options)
    assert [version["schedule"] for version in shared.client.versions("job")] == ["manual"]


def test_a_run_cut_short_by_a_crash_is_listed_and_the_next_one_finishes_it(cluster, workspace):
    workspace.write_rows("in/a.json", numbered(0, 60))
    cluster.serve("--scheduler", "embedded")
    cluster.submit(copy_job("rate_limit = '30'"), schedule="every:1h")
    wait_until(lambda: copied(workspace))
    cluster.kill_server()
    cluster.serve()
    cluster.client.wait_for_run("job", 2)

    cut, rest = runs = cluster.client.runs("job")
    assert [run["result"] for run in runs] == ["Interrupted", "Succeeded"]
    assert cut["rows_read"] > 0 and cut["rows_read"] + rest["rows_read"] == 60
    assert "controller" in cut["error"] and rest["cause"] == "recovery"
    assert all(one["ended_at"] <= other["started_at"] for one, other in pairwise(runs))
    assert copied(workspace) == list(range(60))
    assert cluster.json("runs", "job", "--state-dir", ".tailrace")[0] == cut
