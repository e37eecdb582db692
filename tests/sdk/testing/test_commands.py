"""`tailrace init` and `tailrace test`, the fixture, and the examples of docs/testing.md."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tailrace.cli.main import app

DOCS = (Path(__file__).parents[3] / "docs/testing.md").read_text()


def example(language):
    return re.search(rf"```{language}\n(.*?)```", DOCS, re.DOTALL)[1]


def test_the_starter_passes_its_test_and_runs(workspace):
    assert "cd 'my demo'\n  tailrace test" in workspace.tailrace("init", "my demo").stdout
    assert "2 passed" in workspace.tailrace("test").stdout
    assert not (workspace / "my demo/out").exists()
    workspace.folder /= "my demo"
    workspace.tailrace("run", "hourly.sql")
    assert sum(row["trips"] for row in workspace.output("out/hourly")) == 10


def test_init_writes_nothing_if_it_would_replace_a_file(workspace):
    workspace.write("hourly.test.yaml", "mine")
    assert "hourly.test.yaml" in workspace.tailrace("init", expect=2).stderr
    assert [each.read_text() for each in workspace.folder.iterdir()] == ["mine"]


def test_finding_no_tests_is_not_success(workspace):
    assert "No tests found" in workspace.tailrace("test", expect=2).stderr


@pytest.mark.slow
def test_the_documented_tests_pass_and_fail_as_shown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("spend.sql").write_text(example("sql"))

    def outcome(text, *flags):
        Path("spend.test.yaml").write_text(text)
        result = CliRunner().invoke(app, ["test", *flags])
        return result.exit_code, result.output

    status, printed = outcome(tests := example("yaml"))
    assert status == 0 and "2 passed" in printed, printed
    wrong = tests.replace("10.00}, {country: SE, total: 4.50", "10.50}, {country: DK, total: 3.00")
    status, printed = outcome(wrong, "-k", "CRASH")
    assert status == 1 and printed.startswith(example("text")), printed
    status, printed = outcome(tests.replace("rescale", "rescael"))
    assert status == 2 and "spend.test.yaml:15:9: There is no step" in printed


@pytest.mark.slow
def test_the_fixture_is_installed_and_imports_nothing_heavy_until_it_is_used(tmp_path):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/spend.sql").write_text(example("sql"))
    (tmp_path / "jobs/test_spend.py").write_text(
        "import sys\nassert 'tailrace.pytest_plugin' in sys.modules\n"
        "assert not {'tailrace.testing', 'pyarrow', 'grpc', 'yaml'} & sys.modules.keys()\n"
        + example("python")
    )
    command = [sys.executable, "-m", "pytest", "-q"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert "1 passed" in result.stdout, result.stdout
