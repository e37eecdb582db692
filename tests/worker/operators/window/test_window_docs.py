"""The examples of docs/windows.md give the rows that it shows."""

import re
from datetime import datetime

import pyarrow as pa
import pytest

from support.docs.manual import texts
from support.engine import Engine
from support.harnesses.sql_cases import compile_script

PAGE = "docs/windows.md"
(TABLE, TRIPS), *EXAMPLES = zip(texts(PAGE, "sql"), texts(PAGE, "text"), strict=True)


def cells(text):
    return [re.split(r"\s{2,}", line) for line in text.splitlines()]


@pytest.mark.parametrize(("query", "shown"), EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_gives_the_rows_shown(query, shown, tmp_path):
    sink = "CREATE TABLE answer WITH (connector = 'blackhole'); INSERT INTO answer "
    engine = Engine(compile_script(TABLE + sink + query), tmp_path)
    times, zones, fares = zip(*cells(TRIPS)[1:], strict=True)
    trips = {
        "ts": [*map(datetime.fromisoformat, times)],
        "zone": zones,
        "fare": pa.array(map(int, fares), pa.int32()),
    }
    engine.feed("trips", pa.record_batch(trips))
    engine.end()
    answer = pa.Table.from_batches(engine.committed["answer"])
    rows = sorted([str(value) for value in row.values()] for row in answer.to_pylist())
    assert [answer.column_names, *rows] == cells(shown)
