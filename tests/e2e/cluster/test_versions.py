import pytest

from support.events import events, source
from support.workspace import wait_until
from tailrace import ConflictError, NotFoundError, UsageError

UDF = """
import tailrace

@tailrace.udf
def label(k: str) -> str:
    return k + {suffix!r}
"""


def totals_job(select="k, sum(v) AS total", where=""):
    return f"""
        {source("watch = 'true'", delay=None)}
        CREATE TABLE out WITH (connector = 'filesystem', path = 'out', format = 'debezium_json');
        INSERT INTO out SELECT {select} FROM events {where} GROUP BY k;
    """


def table(workspace):
    """What the changes add up to. A retraction of a row that was not sent would be left at -1."""
    weights = {}
    for change in workspace.output():
        for row, weight in ((change["before"], -1), (change["after"], 1)):
            if row:
                weights[tuple(row.values())] = weights.get(tuple(row.values()), 0) + weight
    return {row: weight for row, weight in weights.items() if weight}


def test_totals_carry_over_an_edit_and_a_rollback(cluster, workspace, database_url):
    workspace.write_rows("in/1.json", events("a@1", "a@2", "b@3"))
    cluster.serve("--scheduler", "embedded", "--database", database_url)
    cluster.submit(totals_job())
    wait_until(lambda: table(workspace) == {("a", 2): 1, ("b", 1): 1})

    workspace.write("job.sql", totals_job("k, sum(v) * 10 AS total"))
    dry = cluster.tailrace("update", "job", "job.sql", "--dry-run").stdout
    assert "sum" in dry.partition("New:")[0].lower() and "Dropped: nothing" in dry
    assert cluster.client.status("job")["version"] == 1
    cluster.tailrace("update", "job", "job.sql", "--parallelism", 2)
    workspace.write_rows("in/2.json", events("a@4"))
    wait_until(lambda: table(workspace) == {("a", 30): 1, ("b", 10): 1})

    assert "Made version 3" in cluster.tailrace("rollback", "job", 1).stdout
    workspace.write_rows("in/3.json", events("a@5"))
    wait_until(lambda: table(workspace) == {("a", 4): 1, ("b", 1): 1})

    versions = cluster.client.versions("job")
    assert [(v["origin"], v["parallelism"], v["current"]) for v in versions] == [
        ("submit", 1, False),
        ("update", 2, False),
        ("rollback to 1", 1, True),
    ]
    assert versions[0]["query"] == versions[2]["query"] != versions[1]["query"]
    cluster.await_checkpoint()
    pinned = [each["number"] for each in cluster.client.checkpoints("job") if each["pinned"]]
    assert [version["last_checkpoint"] for version in versions] == [*pinned, None]


def test_what_is_refused_makes_no_version_and_leaves_the_pipeline_running(cluster, workspace):
    workspace.write_rows("in/1.json", events("a@1"))
    cluster.serve("--scheduler", "embedded")
    cluster.submit(totals_job())
    client, folder = cluster.client, {"base_folder": str(workspace.folder)}
    wait_until(lambda: table(workspace))
    filtered = totals_job(where="WHERE v > 0")

    with pytest.raises(UsageError, match="absent"):
        client.update("job", totals_job("absent"), **folder)
    with pytest.raises(ConflictError, match="--allow-state-loss"):
        client.update("job", filtered, **folder)
    with pytest.raises(NotFoundError, match="no version 7"):
        client.rollback("job", 7)
    assert client.update("job", filtered, dry_run=True, **folder)["effect"]["losses"]
    assert client.update("job", totals_job(), **folder)["effect"]["changed"] == []
    assert client.rollback("job", 1)["effect"]["changed"] == []
    assert len(client.versions("job")) == 1
    assert not any(each["pinned"] for each in client.checkpoints("job"))
    assert [line["message"] for line in client.logs("job")].count("Running") == 1

    client.update("job", filtered, keep_state=True, **folder)
    workspace.write_rows("in/2.json", events("a@2"))
    wait_until(lambda: table(workspace) == {("a", 2): 1})

    client.update("job", keep_checkpoints=1)
    for restarts in range(12):
        client.update("job", max_restarts=restarts)
    cluster.await_checkpoint()
    assert sum(each["pinned"] for each in client.checkpoints("job")) == 10


def test_a_rollback_brings_back_variables_and_functions(cluster, workspace):
    job = (
        source("watch = 'true'")
        + "CREATE TABLE out WITH (connector = 'filesystem', path = 'out', format = 'json');"
        + "INSERT INTO out SELECT label(k) || '${mark}' AS k FROM events"
    )
    (workspace / "in").mkdir()
    cluster.serve("--scheduler", "embedded")
    workspace.write("udfs.py", UDF.format(suffix="1"))
    udfs = [workspace / "udfs.py"]
    cluster.submit(job, udfs=udfs, variables={"mark": "."}, schedule="manual")
    workspace.write("udfs.py", UDF.format(suffix="2"))
    cluster.client.update("job", udfs=udfs, variables={"mark": "!"})
    for key in "ab":
        workspace.write_rows(f"in/{key}.json", events(f"{key}@1"))
        cluster.client.trigger("job", wait=True)
        cluster.client.rollback("job", 1)
    assert sorted(row["k"] for row in workspace.output()) == ["a2!", "b1."]
