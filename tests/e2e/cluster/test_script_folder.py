import pytest

from support.events import copy_job, events

JOB = copy_job("watch = 'true'")
DISABLED = "-- tailrace: disabled\n"


def test_scripts_are_loaded_at_start_and_never_override_a_user(cluster, workspace):
    def restart(**scripts):
        for name, text in scripts.items():
            workspace.write(f"jobs/{name}.sql", text)
        if cluster.server:
            cluster.server.stop()
        cluster.serve("--scheduler", "embedded", "--pipelines", "jobs")
        steady = ("Running", "Waiting", "Stopped")
        statuses = (cluster.client.wait(each["name"], steady) for each in cluster.client.list())
        return {status["name"]: (status["status"], status["version"]) for status in statuses}

    workspace.write_rows("in/a.json", events("a@1"))
    flags = "\ufeff-- tailrace: --schedule '0 2 * * *' --set folder=in\r\n"
    nightly = flags + copy_job(path="${folder}")
    bad = {"broken": "SELEC", "misspelt": f"-- tailrace: --shedule manual\n{JOB}"}
    same = dict.fromkeys(("kept", "stopped", "paused", "both"), JOB)
    assert restart(nightly=nightly, off=DISABLED + JOB, **same, **bad) == {
        **dict.fromkeys(same, ("Running", 1)),
        "nightly": ("Waiting", 1),
    }
    assert "broken.sql was not loaded" in cluster.server.stderr
    assert "--shedule" in cluster.server.stderr

    cluster.client.stop("stopped")
    cluster.client.update("kept", max_restarts=1)
    edited = {"stopped": f"{JOB} -- edited", "paused": DISABLED + JOB, "both": DISABLED + JOB}
    assert restart(nightly=JOB, off=JOB, **edited) == {
        "kept": ("Running", 2),
        "stopped": ("Stopped", 2),
        "paused": ("Stopped", 1),
        "both": ("Stopped", 1),
        "nightly": ("Running", 2),
        "off": ("Running", 1),
    }

    cluster.client.stop("both")
    loaded = restart(paused=JOB, both=JOB)
    assert (loaded["paused"], loaded["both"]) == (("Running", 1), ("Stopped", 1))


@pytest.mark.soak
def test_controllers_that_start_together_load_one_folder_once(controllers, workspace, monkeypatch):
    workspace.write_rows("in/a.json", events("a@1"))
    names = ["one", "three", "two"]
    for name in names:
        workspace.write(f"jobs/{name}.sql", JOB)
    monkeypatch.setenv("TAILRACE_PIPELINES", "jobs")
    servers = controllers.start("a", "b", "c")
    client = servers[0].client
    assert [client.wait(name)["version"] for name in names] == [1, 1, 1]
    assert [each.server.stderr for each in servers if "not loaded" in each.server.stderr] == []
    assert sum(each.server.stderr.count("Submitted") for each in servers) == len(names)
    assert len({worker["id"] for worker in client.workers()}) == len(names)
