"""LIMIT ends a bare SELECT whose input does not."""

import pytest

import tailrace
from support.events import events, source

TICKS = "CREATE TABLE ticks WITH (connector = 'impulse', event_rate = 2000);"


@pytest.mark.parametrize(
    ("query", "rows"),
    [
        ("SELECT counter FROM ticks LIMIT 2 OFFSET 1", [1, 2]),
        ("SELECT counter FROM ticks LIMIT 0", []),
        ("SELECT DISTINCT counter % 3 FROM ticks LIMIT 3", [0, 1, 2]),
        ("WITH few AS (FROM ticks LIMIT 10) SELECT sum(counter) FROM few WHERE counter > 6", [24]),
        (
            "(SELECT counter FROM ticks LIMIT 1) UNION ALL (SELECT counter FROM ticks LIMIT 2)",
            [0, 0, 1],
        ),
    ],
)
def test_a_query_returns_once_its_limit_is_reached(query, rows):
    assert sorted(tailrace.query(TICKS + query, parallelism=1).column(0).to_pylist()) == rows


@pytest.mark.parametrize(
    "query",
    [
        "SELECT counter % 3, count(*) FROM ticks GROUP BY 1 LIMIT 2",
        "SELECT counter FROM ticks ORDER BY counter DESC LIMIT 2",
        "(SELECT counter FROM ticks LIMIT 1) UNION ALL SELECT counter FROM ticks",
    ],
)
def test_a_result_that_can_still_change_does_not_end(query):
    with pytest.raises(tailrace.UsageError, match="never ends"):
        tailrace.query(TICKS + query)


def test_a_stream_ends_and_closed_windows_are_whole(workspace):
    workspace.write_rows("in/a.json", events("a@1", "a@2", "a@11", "a@25"))
    table = source("watch = true", path=workspace / "in")
    query = "SELECT count(*) AS n FROM events GROUP BY tumble(INTERVAL '10' SECOND) LIMIT 2"
    batches = tailrace.stream(table + query, parallelism=2)
    assert sorted(row["n"] for batch in batches for row in batch.to_pylist()) == [1, 2]


def test_the_command_waits_for_enough_rows_and_exits(workspace):
    workspace.write_rows("in/a.json", events("a@2", "b@1", "c@20"))
    query = "SELECT k FROM events ORDER BY ts LIMIT 3"
    workspace.write("job.sql", source("watch = true", delay=5) + query)
    process = workspace.start("--parallelism", 2, "--workers", 2)
    process.wait_until(lambda: process.stdout.count("\n") == 2)
    workspace.append_rows("in/a.json", events("d@21", "e@40"))
    assert [row["k"] for row in process.finish().rows] == ["b", "a", "c"]
