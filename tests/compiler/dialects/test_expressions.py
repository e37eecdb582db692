"""Arroyo's and Flink's functions give what their documentation says, in the real engine."""

import re
from pathlib import Path

import pytest

from support.workspace import open_workspace

CASES = re.findall(
    r"^(.+) => (.+)$", Path(__file__).with_name("expressions.txt").read_text(), re.MULTILINE
)
TABLE = """
CREATE TABLE one (
  ts TIMESTAMP, stamp STRING, s STRING, nothing STRING, url STRING, n INT, list INT[], doc JSON
) WITH (connector = 'filesystem', path = 'one.json');
"""
ROW = {
    "ts": "2024-02-29T13:05:09.987654",
    "stamp": "2024-03-01T01:00:00+02:00",
    "s": "Hello World",
    "url": "https://example.com/a/b.htm?q=1&channel_id=7",
    "n": 3,
    "list": [1, 2, 2, 3, 2],
    "doc": {"n": 1, "f": 1.5, "s": "text", "b": True, "a/b": "z", "list": [{"k": "x"}, {"k": "y"}]},
}


@pytest.fixture(scope="module")
def values(tmp_path_factory):
    columns = (f"CAST(({sql}) AS TEXT) AS c{number}" for number, (sql, _) in enumerate(CASES))
    with open_workspace(tmp_path_factory.mktemp("peers")) as workspace:
        workspace.write_rows("one.json", [ROW])
        workspace.write("job.sql", TABLE + "SELECT\n" + ",\n".join(columns) + "\nFROM one")
        (row,) = workspace.run("--parallelism", "1").rows
    return {sql: row[f"c{number}"] for number, (sql, _) in enumerate(CASES)}


@pytest.mark.slow
@pytest.mark.parametrize(("sql", "expected"), CASES, ids=[sql for sql, _ in CASES])
def test_an_expression_has_its_documented_value(values, sql, expected):
    assert values[sql] == (None if expected == "NULL" else expected)
