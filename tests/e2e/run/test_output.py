"""What reaches the terminal or the pipe."""

import os
import pty
import subprocess

import pytest

from support.events import count_job, events
from support.workspace import TAILRACE

ENDLESS = "CREATE TABLE ticks WITH (connector = 'impulse'); SELECT counter FROM ticks"


def on_terminal(workspace, *arguments, until=None):
    """What the command shows on a terminal, up to its end or until a text appears."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "200"}
    command = [TAILRACE, *arguments]
    with (
        open(ours, "rb", buffering=0) as screen,
        subprocess.Popen(
            command, cwd=workspace.folder, stdout=theirs, stderr=theirs, env=environment
        ) as process,
    ):
        os.close(theirs)
        shown = b""
        try:
            while not (until and until.encode() in shown) and (more := screen.read(4096)):
                shown += more
        except OSError:  # How Linux ends a terminal's output.
            pass
        process.kill()
    return shown.decode()


@pytest.mark.parametrize("flags", [[], ["--workers", 2]])
def test_a_select_prints_json_lines_or_csv_and_keeps_no_state(workspace, flags):
    workspace.write("trips.csv", "zone,fare\nharbour,7\nairport,30\n")
    command = ["run", "-e", "SELECT zone, fare / 2 AS half FROM 'trips.csv'", *flags]
    result = workspace.tailrace(*command)
    assert result.rows == [{"zone": "harbour", "half": 3}, {"zone": "airport", "half": 15}]
    assert result.stderr == ""
    as_csv = workspace.tailrace(*command, "--output", "csv").stdout
    assert as_csv.replace('"', "").splitlines() == ["zone,half", "harbour,3", "airport,15"]
    assert [path.name for path in workspace.folder.iterdir()] == ["trips.csv"]


def test_a_select_on_a_terminal_prints_a_table(workspace):
    workspace.write("trips.csv", "zone,fare\nharbour,7\n")
    lines = on_terminal(workspace, "run", "-e", "SELECT * FROM 'trips.csv'").splitlines()
    assert [lines[0].split(), lines[-1].split()] == [["zone", "fare"], ["harbour", "7"]]


def test_a_terminal_shows_progress(workspace):
    workspace.write_rows("in/a.json", events("a@1", "a@2"))
    workspace.write("job.sql", count_job("watch = 'true'"))
    shown = on_terminal(workspace, "run", "job.sql", until="Running: read 2 ")
    assert "Running: read 2 " in shown


def test_a_select_shows_its_first_rejects(workspace):
    workspace.write("in.json", '{"v": 1}\n{"v": "x"}\n')
    table = (
        "CREATE TABLE t (v INT) WITH (connector='filesystem', path='in.json', bad_data='reject')"
    )
    result = workspace.tailrace("run", "-e", f"{table}; SELECT * FROM t")
    assert result.rows == [{"v": 1}]
    assert "in.json line 2" in result.stderr


def test_a_reader_that_leaves_ends_the_run_quietly(workspace):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [TAILRACE, "run", "-e", ENDLESS], cwd=workspace.folder, **pipes
    ) as process:
        assert process.stdout.readline() == b'{"counter":0}\n'
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (0, b"")
