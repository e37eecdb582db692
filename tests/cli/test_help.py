"""The examples in --help, and completion."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from support.workspace import TAILRACE
from tailrace.cli.examples import EXAMPLES
from tailrace.cli.main import app


def commands(command, words=()):
    yield " ".join(words), command
    for name, each in getattr(command, "commands", {}).items():
        if not each.hidden:
            yield from commands(each, (*words, name))


COMMANDS = dict(commands(typer.main.get_command(app)))


@pytest.mark.parametrize("words", COMMANDS)
def test_each_command_shows_examples_that_parse(words):
    shown = CliRunner().invoke(app, [*words.split(), "--help"], env={"COLUMNS": "100"}).output
    assert EXAMPLES[words]
    for example in EXAMPLES[words].values():
        assert example in shown
        typed = shlex.split(re.sub(r'^eval "\$\((.*)\)"$| [|>] .*', r"\1", example))[1:]
        name = max((n for n in COMMANDS if typed[: len(n.split())] == n.split()), key=len)
        assert name.startswith(words)
        if "--help" not in typed:
            COMMANDS[name].make_context(name, typed[len(name.split()) :])


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", TAILRACE, "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    heavy = {"pyarrow", "duckdb", "numpy", "grpc", "httpx", "sqlalchemy", "sqlglot", "yaml"}
    assert "typer" in imported and not heavy & set(imported)


SESSIONS = {
    "bash": """eval "$(tailrace completion bash)"
        COMP_WORDS=($LINE); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        $(complete -p tailrace | awk '{print $(NF-1)}') tailrace; printf '%s\\n' "${COMPREPLY[@]}"
    """,
    "zsh": """compdef() { completer=$1 }; _arguments() { print -r $1 | grep -oP '"\\K\\w+(?=":)' }
        eval "$(tailrace completion zsh)"; words=(${=LINE}); CURRENT=$#words; $completer""",
    "fish": "tailrace completion fish | source; complete -C $LINE | cut -f1",
}


def offered(line, folder, shell="bash", **variables):
    path = f"{Path(TAILRACE).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "LINE": line} | variables
    command = [shell, "-c", SESSIONS[shell]]
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=60
    )
    assert done.stderr == ""
    return done.stdout.split()


@pytest.mark.parametrize("shell", SESSIONS)
def test_a_shell_completes_commands(shell, workspace):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    assert sorted(offered("tailrace res", workspace.folder, shell)) == ["rescale", "restart"]


def test_a_silent_server_offers_no_names_and_no_error(workspace):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        assert (
            offered("tailrace stop h", workspace.folder, TAILRACE_URL=url, TAILRACE_TOKEN="t" * 32)
            == []
        )


@pytest.mark.soak
def test_names_come_from_the_server_or_a_state_folder(cluster, workspace):
    cluster.serve()
    for name in ("hourly", "daily"):
        cluster.submit(
            "CREATE TABLE t WITH (connector = 'blackhole'); INSERT INTO t SELECT 1", name
        )
    assert offered("tailrace stop h", workspace.folder, **cluster.environment) == ["hourly"]
    sql = "CREATE TABLE t WITH (connector = 'blackhole'); INSERT INTO t SELECT 1"
    workspace.tailrace("run", "-e", sql, "--name", "here", "--state-dir", "mine")
    assert offered("tailrace logs --state-dir mine h", workspace.folder) == ["here"]
