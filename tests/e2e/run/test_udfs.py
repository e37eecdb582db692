"""Python functions under the real command and server."""

import pytest

from support.workspace import wait_until
from tailrace import UsageError

SHARE = """import os, tailrace
from whole import WHOLE
print("imported")

@tailrace.udf
def share(n: int) -> int:
    print("called")
    os.write(1, b"written\\n")
    return WHOLE // n
"""
FLAGS = ("--udf", "share.py", "--udf", "whole.py")
JOB = """
SET on_error = 'reject';
CREATE TABLE t (v BIGINT)
  WITH (connector = 'filesystem', path = 'in', format = 'json', watch = 'true');
CREATE TABLE out WITH (connector = 'filesystem', path = '${out}', format = 'json');
INSERT INTO out SELECT DISTINCT share(v) AS share FROM t
"""


@pytest.fixture(autouse=True)
def files(workspace):
    workspace.write("share.py", SHARE)
    workspace.write("whole.py", "WHOLE = 60")
    workspace.write("job.sql", JOB)
    workspace.write_rows("in/a.json", [{"v": 1}, {"v": 0}, {"v": 2}])


def shares(workspace, folder="out"):
    return sorted(row["share"] for row in workspace.output(folder))


def test_what_a_function_prints_stays_out_of_the_results(workspace):
    query = "SET on_error = 'reject'; SELECT share(v) AS share FROM 'in/a.json'"
    result = workspace.tailrace("run", "-e", query, *FLAGS, "--parallelism", 1)
    assert result.rows == [{"share": 60}, {"share": 30}]
    for text in ("imported", "called", "written", "a.json line 2", "(share.py line 9)"):
        assert text in result.stderr


def test_a_killed_run_resumes_with_its_state_and_an_edited_file(workspace):
    flags = (*FLAGS, "--set", "out=out", "--parallelism")
    process = workspace.start(*flags, 2)
    process.wait_until(lambda: shares(workspace) == [30, 60], "the first rows")
    assert len(process.workers()) == 2
    process.kill()

    workspace.write("whole.py", "WHOLE = 120")
    workspace.write_rows("in/b.json", [{"v": 2}, {"v": 0}, {"v": 1}])
    process = workspace.start(*flags, 1)
    process.wait_until(lambda: 120 in shares(workspace), "the later rows")
    process.stop()
    assert shares(workspace) == [30, 60, 120]
    positions = sorted(each["position"].rpartition("/")[2] for each in workspace.rejects())
    assert positions == ["a.json line 2", "b.json line 2"]


def test_a_server_keeps_each_pipelines_files_and_survives_bad_ones(cluster, workspace):
    cluster.serve("--scheduler", "embedded")
    for source, problem in (
        ("os._exit(3)", "exit with status 3"),
        ("os.kill(os.getpid(), 9)", "crashed"),
    ):
        with pytest.raises(UsageError, match=f"bad.py.*{problem}"):
            cluster.submit("SELECT 1", udfs={"bad.py": f"import os; {source}"})

    cluster.tailrace(
        "submit", "job.sql", *FLAGS, "--set", "out=out", "--checkpoint-interval", "50ms"
    )
    others = {"share.py": SHARE, "whole.py": "WHOLE = 6"}
    cluster.submit(name="other", udfs=others, variables={"out": "other"})
    wait_until(lambda: (shares(workspace), shares(workspace, "other")) == ([30, 60], [3, 6]))
    assert cluster.client.update("other", udfs=others | {"whole.py": "WHOLE = 9"})["version"] == 2
    assert cluster.client.update("job", variables={"unused": "1"})["status"] == "Running"

    cluster.kill_server()
    (workspace / "share.py").unlink()
    workspace.write_rows("in/b.json", [{"v": 1}, {"v": 3}])
    cluster.serve()
    expected = ([20, 30, 60], [3, 6, 9])
    wait_until(lambda: (shares(workspace), shares(workspace, "other")) == expected)
