"""Runs the example in docs/plugins.md, as an installed package would be found."""

import json
import os
import re
import sqlite3
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pytest

from tailrace.connectors import Scope, Split, Table
from tailrace.connectors.registry import ENTRY_POINT_GROUP, find_connector, parse_options

PAGE = Path(__file__).parents[2] / "docs" / "plugins.md"
BLOCKS = dict(re.findall(r"(?ms)^```(\w+)\n(.*?)^```", PAGE.read_text()))


@pytest.fixture
def installed(tmp_path):
    project = tomllib.loads(BLOCKS["toml"])["project"]
    [(name, target)] = project["entry-points"][ENTRY_POINT_GROUP].items()
    (tmp_path / "almanac.py").write_text(BLOCKS["python"])
    metadata = tmp_path / "almanac-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: almanac\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[{ENTRY_POINT_GROUP}]\n{name} = {target}\n")
    return tmp_path


def ledger_days(folder):
    with closing(sqlite3.connect(folder / "ledger.db")) as database:
        return sorted(json.loads(row)["day"] for (row,) in database.execute("SELECT * FROM ledger"))


def test_the_source_resumes_and_the_sink_commits_once(installed, monkeypatch):
    monkeypatch.syspath_prepend(installed)
    almanac = find_connector.__wrapped__("almanac")
    years = parse_options(almanac.source.options_model, {"first_year": "2024", "last_year": "2024"})
    table = Table("days", pa.schema([("day", pa.date32())]), str(installed))
    source = almanac.source(years, table)
    sink = almanac.sink(parse_options(almanac.sink.options_model, {"path": "ledger.db"}), table)

    [split] = source.splits(None)
    writer = sink.open(Scope("a", "b", 1), 0)
    for checkpoint in (1, 2):
        reader = source.open(split, ["day"], [])
        writer.write(reader.poll(2).batch)
        split = Split(split.id, reader.position())
        [ticket] = writer.prepare(checkpoint)
        sink.commit(ticket)
        sink.commit(ticket)
    assert ledger_days(installed) == [f"2024-01-0{day}" for day in (1, 2, 3, 4)]


def test_the_pipeline_runs(installed):
    subprocess.run(
        [Path(sys.executable).with_name("tailrace"), "run", "-e", BLOCKS["sql"]],
        cwd=installed,
        env=os.environ | {"PYTHONPATH": str(installed)},
        check=True,
    )
    days = ledger_days(installed)
    assert (len(days), days[0], days[13]) == (24, "2023-01-31", "2024-02-29")
