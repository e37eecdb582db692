"""Through the real command."""

import pytest

from support.connectors.lake import LAKES
from support.processes.crashes import after, before, run_until_crash
from tailrace.compiler import CompileError, compile_sql
from tailrace.connectors.lake.markers import Deliveries
from tailrace.connectors.lake.sink import LakeSink

COUNT = 600
WRITING = after(Deliveries.store)
BEFORE_COMMIT = before(LakeSink.commit)
DURING_COMMIT = after(LakeSink.append_files)


@pytest.fixture(params=LAKES)
def lake(request, workspace):
    return LAKES[request.param](workspace.folder)


def write_job(workspace, lake, rate):
    options = "".join(f", '{key}' = '{value}'" for key, value in lake.options.items())
    workspace.write(
        "job.sql",
        f"""CREATE TABLE numbers WITH (
          connector = 'impulse', message_count = '{COUNT}', event_rate = '{rate}');
        CREATE TABLE rows WITH (connector = '{lake.name}', partitioning.fields = 'text'{options});
        INSERT INTO rows SELECT counter AS id, 't' || counter % 2 AS text FROM numbers""",
    )


def test_kills_before_during_and_after_commits(workspace, lake):
    write_job(workspace, lake, rate=2000)
    seen = []
    crashes = [("sinks_prepared", 1), (BEFORE_COMMIT, 2), (DURING_COMMIT, 3), ("all_committed", 2)]
    for step, parallelism in crashes:
        run_until_crash(workspace, step, 1, "--parallelism", parallelism)
        seen.append(bool(lake.ids()))
    assert seen == [False, False, True, True]
    workspace.run("--parallelism", 1)
    assert lake.ids() == list(range(COUNT))
    assert len(lake.files_on_disk()) == len(lake.files_for("id >= 0"))


@pytest.mark.soak
@pytest.mark.parametrize("place", ["local", "s3"])
def test_kills_at_every_step_and_in_several_processes(workspace, lake, place, request):
    if place == "s3":
        lake.move_to(request.getfixturevalue("s3_bucket"))
    write_job(workspace, lake, rate=60)
    steps = [WRITING, DURING_COMMIT, "sinks_prepared", "manifest_written", "marked_complete"]
    for number, step in enumerate([*steps, BEFORE_COMMIT, "all_committed"]):
        run_until_crash(workspace, step, 2, "--parallelism", 1 + number % 3)
    workspace.run("--parallelism", 3, "--workers", 3)
    assert lake.ids() == list(range(COUNT))


@pytest.mark.soak
def test_a_fresh_start_needs_overwrite(workspace, lake):
    write_job(workspace, lake, rate=10**6)
    workspace.run()
    assert "already holds output of this pipeline" in workspace.run("--fresh", expect=1).stderr
    workspace.run("--fresh", "--overwrite")
    assert lake.ids() == list(range(COUNT))


@pytest.mark.parametrize("name", LAKES)
def test_an_updating_query_is_refused(name, tmp_path):
    script = f"""CREATE TABLE numbers WITH (connector = 'impulse');
        CREATE TABLE out WITH (connector = '{name}', path = 'out');
        INSERT INTO out SELECT counter % 2 AS k, count(*) AS n FROM numbers GROUP BY 1"""
    with pytest.raises(CompileError, match="takes only new rows"):
        compile_sql(script, filename="job.sql", base_folder=str(tmp_path), variables={})
