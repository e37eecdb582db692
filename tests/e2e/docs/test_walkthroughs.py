"""Pages whose commands are typed in order, with the installed wheel."""

import shutil
from decimal import Decimal

import pyarrow.parquet as pq
import pytest

from support.docs.manual import ROOT, Block, blocks, texts
from support.docs.manual_sql import write_inputs
from support.processes.wheel import shares_the_wheel

pytestmark = shares_the_wheel


def test_the_tutorial(reader, workspace):
    reader.follow(blocks("docs/tutorial.md"))
    # Every fare is in a closed hour, but for the late one and the one whose hour is open.
    fares = sum(trip["fare"] for trip in workspace.output("."))
    assert sum(hour["takings"] for hour in workspace.output()) == fares - 15 - 26


def test_the_readmes_first_pipeline(reader, workspace):
    shutil.copytree(ROOT / "examples/data", workspace / "examples/data")
    reader.follow(each for each in blocks("README.md") if "hourly.sql" in each.text)
    fares = sum(Decimal(str(trip["fare"])) for trip in workspace.output("examples/data"))
    assert sum(pq.read_table(workspace / "out/hourly")["takings"].to_pylist()) == fares


@pytest.mark.soak
def test_inspecting_state(reader, workspace):
    page = "docs/inspecting-state.md"
    write_inputs(workspace)
    workspace.write("job.sql", texts(page, "sql")[0])
    workspace.tailrace("run", "job.sql", "--parallelism", 1)
    reader.follow(blocks(page, language="console"))


@pytest.mark.parametrize("shown", ["$ echo 1 2\n1 3\n", "$ false\n", "$ echo Error: a\nError: a\n"])
def test_a_wrong_transcript_is_noticed(reader, shown):
    with pytest.raises(AssertionError, match="The page shows"):
        reader.follow([Block("", 1, "console", shown, "")])
