"""Partitioned files that roll, through the real command."""

import os

import httpx
import pytest

from support.connectors.file_writing import all_files, committed_files, query_files
from support.processes.crashes import before, run_until_crash
from support.workspace import free_port
from tailrace.connectors.filesystem.sink.sink import FileSink
from tailrace.connectors.filesystem.sink.staging import StagedFile

BEFORE_A_COMMIT = before(FileSink.commit), 1
AMID_A_JOIN = before(StagedFile.abandon), 1
AFTER_A_COMMIT = "ticket_committed", 2
SECRET = "the-secret-access-key"


def write_job(workspace, source, url, options, columns="*"):
    workspace.write(
        "job.sql",
        f"""CREATE TABLE numbers {source};
        CREATE TABLE out WITH (connector = 'filesystem', path = '{url}', {options});
        INSERT INTO out SELECT {columns} FROM numbers""",
    )


def copy_files(workspace, url, options="format = 'json'", watch="false"):
    source = f"(n BIGINT) WITH (connector = 'filesystem', path = 'in', watch = '{watch}')"
    write_job(workspace, source, url, f"{options}, rolling_policy.interval = '1 hour'")


def numbers_in(url, file_format="json"):
    rows = query_files(url, "n", f"read_{file_format}({{}})", f"**/*.{file_format}")
    return sorted(n for (n,) in rows)


@pytest.mark.parametrize(
    ("url", "file_format"),
    [
        ("local", "parquet"),
        ("s3", "json"),
        pytest.param("local", "csv", marks=pytest.mark.soak),
        pytest.param("s3", "parquet", marks=pytest.mark.soak),
    ],
    indirect=["url"],
)
def test_each_row_is_there_once_through_kills_and_rescales(workspace, url, file_format):
    options = f"""format = '{file_format}', partitioning.fields = 'k',
        rolling_policy.file_size = '1MB', rolling_policy.interval = '1 hour'"""
    source = (
        "(n BIGINT) WITH (connector = 'filesystem', path = 'in', format = 'json', watch = '{}')"
    )
    write_job(workspace, source.format("true"), url, options, "n, n % 2 AS k")

    def feed(process, first):
        for start in (first, first + 10):
            before = set(all_files(url))
            workspace.write_rows(f"in/{start}.json", [{"n": start + n} for n in range(10)])
            process.wait_until(lambda: set(all_files(url)) - before, "a piece")  # noqa: B023
            workspace.await_checkpoints(process)

    (workspace / "in").mkdir()
    process = workspace.start("--parallelism", 1)
    feed(process, 0)
    process.kill()
    assert committed_files(url) == []

    run_until_crash(workspace, *AMID_A_JOIN, "--parallelism", 2)
    seen = numbers_in(url, file_format)
    assert len(seen) == len(set(seen))
    assert any("joined" in str(name) for name in all_files(url))

    workspace.write_rows("in/more.json", [{"n": n} for n in range(20, 30)])
    write_job(workspace, source.format("false"), url, options, "n, n % 2 AS k")
    run_until_crash(workspace, *AFTER_A_COMMIT, "--parallelism", 3)
    workspace.run("--parallelism", 2)
    rows = query_files(url, "n, k", f"read_{file_format}({{}})", f"**/*.{file_format}")
    assert sorted(rows) == [(n, n % 2) for n in range(30)]
    assert all_files(url) == committed_files(url)


@pytest.mark.soak
@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_kills_at_every_step_while_files_roll(workspace, url, file_format):
    options = f"""format = '{file_format}', partitioning.fields = 'k',
        rolling_policy.file_size = '1KB', rolling_policy.interval = '400ms'"""
    source = "WITH (connector = 'impulse', message_count = '{}', rate_limit = '{}')"
    columns = "counter AS n, counter % 3 AS k"
    write_job(workspace, source.format(20_000, 300), url, options, columns)
    steps = [BEFORE_A_COMMIT, AMID_A_JOIN, ("ticket_committed", 5), ("sinks_prepared", 6)]
    steps += [("marked_complete", 4), ("discarding_staged", 1), ("cleaning_up", 9)]
    for turn, step in enumerate(steps):
        run_until_crash(workspace, *step, "--parallelism", 1 + turn % 3)
        seen = numbers_in(url, file_format)
        assert len(seen) == len(set(seen))
    write_job(workspace, source.format(20_000, 10**6), url, options, columns)
    workspace.run()
    assert numbers_in(url, file_format) == list(range(20_000))
    assert all_files(url) == committed_files(url)


def test_a_commit_is_repeated_by_a_recovery_that_is_killed_too(workspace):
    copy_files(workspace, "out")
    workspace.write_rows("in/a.json", [{"n": 1}, {"n": 2}, {"n": 3}])
    for _ in range(2):
        run_until_crash(workspace, "ticket_committed", 1)
        assert numbers_in(workspace / "out") == [1, 2, 3]
    workspace.write_rows("in/b.json", [{"n": 4}])
    workspace.run("--checkpoint-interval", "1h")  # The end of input rolls the file.
    assert numbers_in(workspace / "out") == [1, 2, 3, 4]


def test_a_quiet_stream_rolls_by_time_and_a_stop_rolls_without_closing_a_window(workspace):
    workspace.write(
        "job.sql",
        """CREATE TABLE events (ts TIMESTAMP, WATERMARK FOR ts AS ts)
        WITH (connector = 'filesystem', path = 'in', watch = '${watch}');
        CREATE TABLE soon WITH (connector = 'filesystem', path = 'soon', format = 'json',
          rolling_policy.interval = '300ms') AS SELECT second(ts) AS n FROM events;
        CREATE TABLE late WITH (connector = 'filesystem', path = 'late', format = 'json',
          rolling_policy.interval = '1 hour') AS SELECT second(ts) AS n FROM events;
        CREATE TABLE counts WITH (connector = 'filesystem', path = 'counts', format = 'json',
          rolling_policy.interval = '1 hour') AS
        SELECT count(*) AS n FROM events GROUP BY tumble(interval '10 seconds')""",
    )
    workspace.write_rows("in/a.json", [{"ts": "2024-01-01 00:00:01"}])
    process = workspace.start("--set", "watch=true")
    process.wait_until(lambda: workspace.output("soon"), "the interval")
    assert workspace.output("late") == []
    process.stop()
    assert (workspace.output("late"), workspace.output("counts")) == ([{"n": 1}], [])

    workspace.write_rows("in/b.json", [{"ts": "2024-01-01 00:00:02"}])
    workspace.run("--set", "watch=false", "--checkpoint-interval", "1h")
    assert workspace.output("soon") == workspace.output("late") == [{"n": 1}, {"n": 2}]
    assert workspace.output("counts") == [{"n": 2}]


@pytest.mark.soak
def test_a_value_that_cannot_be_a_folder_fails_until_it_is_set_aside(workspace):
    source = "WITH (connector = 'impulse', message_count = '3')"
    columns = "counter AS n, repeat('x', 200 * counter::INT + 1) AS k"
    write_job(workspace, source, "out", "format = 'json', partitioning.fields = 'k'", columns)
    assert "Table out cannot take a row: k is too long" in workspace.run(expect=1).stderr
    options = "format = 'json', partitioning.fields = 'k', bad_data = 'reject'"
    write_job(workspace, source, "out", options, columns)
    workspace.run()
    assert (numbers_in(workspace / "out"), len(workspace.rejects())) == ([0, 1], 1)


@pytest.fixture
def checked_credentials(s3_bucket):
    """moto then knows no key, for the whole of this process."""
    control = f"{os.environ['AWS_ENDPOINT_URL']}/moto-api/reset-auth"
    httpx.post(control, content="0", trust_env=False).raise_for_status()
    yield
    httpx.post(control, content="inf", trust_env=False).raise_for_status()


@pytest.mark.parametrize("fault", ["credentials", "endpoint"])
def test_a_store_that_cannot_be_used_is_named(workspace, s3_bucket, request, monkeypatch, fault):
    if fault == "credentials":
        request.getfixturevalue("checked_credentials")
    else:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    workspace.write_rows("in/a.json", [{"n": 1}])
    copy_files(workspace, f"{s3_bucket}/out")
    message = workspace.run(expect=1).stderr
    assert f"{s3_bucket}/out" in message
    assert os.environ["AWS_ENDPOINT_URL"] in message
    assert SECRET not in message
    assert "Recovering" not in message
