"""Installs examples/plugin, and uses it as its author and a user would."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

EXAMPLE = Path(__file__).parents[3] / "examples" / "plugin"


def test_the_plugin_installs_passes_the_contract_and_runs(workspace, tmp_path):
    assert len((EXAMPLE / "almanac.py").read_text().splitlines()) < 100
    package, site = shutil.copytree(EXAMPLE, tmp_path / "package"), tmp_path / "site"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", site, package], check=True)
    installed = {"env": os.environ | {"PYTHONPATH": str(site)}}

    tested = workspace.spawn(sys.executable, "-m", "pytest", package, **installed).finish(None)
    assert tested.status == 0, tested.stdout
    listed = workspace.tailrace("connectors", "almanac", **installed).stdout
    assert "first_year  (required)\n      The first year to list." in listed

    workspace.tailrace("run", EXAMPLE / "month_ends.sql", **installed)
    with closing(sqlite3.connect(workspace / "ledger.db")) as ledger:
        days = sorted(json.loads(row)["day"] for (row,) in ledger.execute("SELECT * FROM ledger"))
    assert (len(days), days[0], days[13]) == (24, "2023-01-31", "2024-02-29")
