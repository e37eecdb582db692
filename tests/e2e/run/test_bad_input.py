"""Each mistake gets a message that names it, and loses nothing."""

import os
import resource
import shutil

import pytest

from support.events import at, copied, copy_job, count_job, counted, events, sink, source
from support.soak import in_soak


def test_a_mistake_in_sql_exits_2_with_its_position_and_a_suggestion(workspace):
    workspace.write("job.sql", source().strip() + "\nSELECT k,\n       tss FROM events;")
    for command in ("run", "check", "explain"):
        stderr = workspace.tailrace(command, "job.sql", expect=2).stderr
        assert "job.sql:4:8" in stderr
        assert "       tss FROM events" in stderr
        assert "Did you mean" in stderr
    assert not (workspace / ".tailrace").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run"], "FILE.sql or -e"),
        (["run", "absent.sql"], "absent.sql"),
        (["run", "job.sql", "--checkpoint-interval", "10"], "not a duration"),
        (["run", "job.sql", "--parallelism", "0"], "parallelism"),
        (["run", "job.sql", "--parallelism", "1", "--workers", "2"], "--workers"),
        (["run", "job.sql", "--overwrite"], "--fresh"),
        (["run", "job.sql", "--set", "input"], "NAME=VALUE"),
        (["run", "job.sql", "--name", "../up"], "cannot name"),
        (["run", "job.sql", "--checkpoint-url", "s3://me:hunter2@bucket"], "password"),
        (["rejects", "job", "--state-dir", "absent"], "No pipeline has run"),
    ],
)
def test_a_mistake_in_usage_exits_2(workspace, arguments, words):
    workspace.write("job.sql", count_job())
    assert words in workspace.tailrace(*arguments, expect=2).stderr


def test_a_bad_row_is_named_and_the_run_resumes_once_it_is_mended(workspace):
    rows = [{"v": v} for v in range(300)]
    workspace.write_rows("in/a.json", [*rows, {"v": "oops"}, {"v": 301}])
    workspace.write("job.sql", copy_job("rate_limit = '300'", delay=None))
    stderr = workspace.run(expect=1).stderr
    assert all(part in stderr for part in ("in/a.json line 301", '"v"', "oops"))
    assert copied(workspace), "what was committed before the bad row stays"
    workspace.write_rows("in/a.json", [*rows, {"v": 300}, {"v": 301}])
    workspace.run()
    assert copied(workspace) == list(range(302))


@pytest.mark.parametrize("options", ["", ", rate_limit = '20'"])
def test_a_broken_line_does_not_spoil_its_neighbours(workspace, options):
    (workspace / "in.json").write_bytes(b'{"v":1}\n{"v":\n{"v":2}\n\xff\n{"v":4}\n')
    workspace.write(
        "job.sql", copy_job(f"bad_data = 'reject'{options}", delay=None, path="in.json")
    )
    assert "2 bad rows rejected" in workspace.run().stderr
    assert copied(workspace) == [1, 2, 4]
    assert [reject["position"][-6:] for reject in workspace.rejects()] == ["line 2", "line 4"]


@pytest.mark.parametrize("policy", ["reject", "drop"])
def test_refusing_every_row_of_a_table_exits_1(workspace, policy):
    workspace.write("in/a.json", "not json\nnor this\n")
    workspace.write("job.sql", copy_job(f"bad_data = '{policy}'"))
    assert "Every row of table events" in workspace.run(expect=1).stderr


def test_not_null_and_computed_columns_follow_the_bad_data_policy(workspace):
    rows = [{"id": 1, "text": "5"}, {"text": "6"}, {"id": 3, "text": "x"}, {"id": 4}]
    workspace.write_rows("in.json", rows)
    workspace.write(
        "job.sql",
        """
        CREATE TABLE t (id INT NOT NULL, text TEXT, number AS CAST(text AS INT))
        WITH (connector = 'filesystem', path = 'in.json', bad_data = 'reject');
        """
        + sink()
        + "INSERT INTO out SELECT id, number FROM t",
    )
    workspace.run()
    assert workspace.output() == [{"id": 1, "number": 5}, {"id": 4, "number": None}]
    details = [reject["detail"] for reject in workspace.rejects()]
    assert '"id"' in details[0]
    assert '"number"' in details[1]


def test_a_failing_expression_names_its_row(workspace):
    workspace.write_rows("in/a.json", [{"v": v} for v in (5, None, 7, 0, 2, 0)])
    sql = source(delay=None) + "SELECT 10 / v FROM events WHERE v <> 7"
    stderr = workspace.tailrace("run", "-e", sql, expect=1).stderr
    assert "Division by zero" in stderr
    assert "in/a.json line 4" in stderr


def test_a_sum_that_overflows_is_an_error(workspace):
    workspace.write_rows("in/a.json", [{"ts": at(1), "v": 2**63 - 1}] * 2)
    workspace.write("job.sql", count_job().replace("count(*)", "sum(v)"))
    assert str(2 * (2**63 - 1)) in workspace.run(expect=1).stderr
    assert workspace.output() == []


def test_a_missing_path_is_named(workspace):
    workspace.write("job.sql", count_job(path="absent"))
    assert str(workspace / "absent") in workspace.run(expect=1).stderr
    workspace.write_rows("absent/a.json", events("a@1"))
    workspace.run()
    assert counted(workspace) == [(0, 1)]


def limit_files_to(byte_count):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count,) * 2)}


def test_a_sink_that_cannot_grow_loses_nothing(workspace):
    workspace.write_rows("in/a.json", [{"v": v} for v in range(100_000)])
    workspace.write("job.sql", copy_job(delay=None))
    stderr = workspace.run(expect=1, **limit_files_to(100_000)).stderr
    assert "File too large" in stderr
    assert str(workspace / "out") in stderr
    workspace.run()
    assert copied(workspace) == list(range(100_000))


def test_a_checkpoint_that_cannot_be_written_loses_nothing(workspace):
    workspace.write_rows("in/a.json", events(*(f"key{n}@1" for n in range(50_000))))
    workspace.write("job.sql", count_job().replace("count(*)", "count(DISTINCT k)"))
    stderr = workspace.run("--keep-open", expect=1, **limit_files_to(100_000)).stderr
    assert "File too large" in stderr
    assert ".tailrace/checkpoints/job" in stderr
    workspace.run()
    assert counted(workspace) == [(0, 50_000)]


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("folder", ["manifests", "state"])
@pytest.mark.parametrize(
    "damage", [flip_a_bit, in_soak(os.remove), in_soak(lambda path: os.truncate(path, 0))]
)
def test_a_damaged_checkpoint_fails_by_name_and_changes_nothing(workspace, folder, damage):
    workspace.write_rows("in/a.json", events("a@1", "a@11"))
    workspace.write("job.sql", count_job())
    workspace.run("--keep-open", "--checkpoint-interval", "1h")
    victim = max(workspace.folder.glob(f".tailrace/checkpoints/job-*/*/{folder}/*"))
    shutil.copy(victim, workspace / "backup")
    damage(victim)
    stderr = workspace.run(expect=1).stderr
    assert f"{victim} is damaged" in stderr
    assert "start over: run with --fresh" in stderr
    assert counted(workspace) == [(0, 1)]
    shutil.copy(workspace / "backup", victim)
    workspace.run()
    assert counted(workspace) == [(0, 1), (10, 1)]


def test_a_damaged_database_is_named(workspace):
    workspace.write("job.sql", count_job())
    workspace.write(".tailrace/metadata.db", "not a database, " * 100)
    assert "metadata.db" in workspace.run(expect=1).stderr


def test_the_value_of_an_environment_variable_is_never_stored_or_shown(workspace):
    workspace.write("s3cret/a.json", '{"v": 1}\nbroken\n')
    workspace.write("job.sql", copy_job("bad_data = '${policy}'", delay=None, path="${env:DATA}"))
    environment = {"env": os.environ | {"DATA": str(workspace / "s3cret")}}
    shown = workspace.run("--set", "policy=fail", expect=1, **environment).stderr
    assert "${env:DATA}/a.json line 2" in shown
    shown += workspace.run("--set", "policy=reject", **environment).stderr
    shown += workspace.tailrace("explain", "job.sql", "--set", "policy=drop", **environment).stdout
    assert copied(workspace) == [1]
    stored = [path.read_bytes() for path in (workspace / ".tailrace").rglob("*") if path.is_file()]
    assert not any(b"s3cret" in content for content in [*stored, shown.encode()])
