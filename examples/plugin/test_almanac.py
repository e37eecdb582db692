import json
import sqlite3
from contextlib import closing

import pytest

from tailrace.connectors.testing import SINK_CHECKS, SOURCE_CHECKS, SinkRig, SourceRig


@pytest.mark.parametrize("check", SOURCE_CHECKS)
def test_the_source(check, tmp_path):
    check(SourceRig("almanac", {"first_year": "2023", "last_year": "2024"}, tmp_path))


@pytest.mark.parametrize("check", SINK_CHECKS)
def test_the_sink(check, tmp_path):
    def read():
        with closing(sqlite3.connect(tmp_path / "ledger.db")) as ledger:
            ledger.execute("CREATE TABLE IF NOT EXISTS ledger (row TEXT)")
            return [json.loads(row) for (row,) in ledger.execute("SELECT row FROM ledger")]

    check(SinkRig("almanac", {"path": "ledger.db"}, tmp_path, read=read))
