"""Event times inside a struct, and inside the items of an array."""

import pytest

import tailrace
from support.events import at
from tailrace.compiler import CompileError

MINUTES = """
SELECT minute(window_start) AS minute, count(*) AS n
FROM TABLE(TUMBLE(TABLE {}, DESCRIPTOR({}), INTERVAL '1' MINUTE)) GROUP BY window_start, window_end
""".format


def rows_of(script):
    return sorted(tuple(row.values()) for row in tailrace.query(script).to_pylist())


def nested(workspace, watermark, seconds=(5, 65, 64)):
    workspace.write_rows("in.json", [{"meta": {"at": {"dt": at(s)}}, "v": s} for s in seconds])
    return f"""
        CREATE TABLE t (meta STRUCT("at" STRUCT(dt TIMESTAMP)), v INT, WATERMARK FOR {watermark})
        WITH (connector = 'filesystem', path = '{workspace / "in.json"}');
    """


@pytest.mark.parametrize(
    ("query", "rows"),
    [
        (MINUTES("t", "meta.at.dt"), [(0, 1), (1, 2)]),
        (MINUTES("(SELECT meta AS m FROM t WHERE v > 5)", "M.at.DT"), [(1, 2)]),
        (MINUTES("(SELECT t.meta.at.dt AS ts FROM t)", "ts"), [(0, 1), (1, 2)]),
        ("SELECT count(*) FROM t GROUP BY tumble(INTERVAL '1' MINUTE)", [(1,), (2,)]),
        (
            "SELECT a.v, b.v FROM t a JOIN t FOR SYSTEM_TIME AS OF a.meta.at.dt b ON b.v > 5",
            [(64, 64), (65, 65)],
        ),
        (
            "SELECT a.v, b.v FROM t a ASOF JOIN t b ON a.meta.at.dt > b.meta.at.dt",
            [(64, 5), (65, 64)],
        ),
        ("SELECT * EXCLUDE (meta) FROM t", [(5,), (64,), (65,)]),
    ],
)
def test_a_member_of_a_struct_is_the_event_time(workspace, query, rows):
    assert (
        rows_of(nested(workspace, "meta.at.dt AS meta.at.dt - INTERVAL '1' SECOND") + query) == rows
    )


@pytest.mark.parametrize(
    ("watermark", "words"),
    [
        ("meta.at.when", "when"),
        ("meta.at.dt + INTERVAL '1' DAY", "Compute a column"),
        ("meta.at", "needs a TIMESTAMP or DATE"),
        ("meta.at.dt AS v", "WATERMARK FOR meta.at.dt AS meta.at.dt - INTERVAL"),
    ],
)
def test_a_wrong_member_is_named(workspace, watermark, words):
    with pytest.raises(CompileError, match=words):
        rows_of(nested(workspace, watermark) + "SELECT v FROM t")


def test_unnested_times_follow_their_record_s_watermark(workspace):
    batches = [(5, 65, 45), (200, 130), (201, 10)]
    workspace.write_rows("in.json", [{"items": [{"ts": at(s)} for s in each]} for each in batches])
    workspace.write(
        "job.sql",
        f"""
        CREATE TABLE raw (
          items STRUCT(ts TIMESTAMP)[], first_at AS items[1].ts,
          WATERMARK FOR first_at AS first_at - INTERVAL '75' SECOND
        ) WITH (connector = 'filesystem', path = 'in.json', watch = true);
        CREATE VIEW t AS SELECT item.ts FROM raw CROSS JOIN UNNEST(items) AS u (item);
        CREATE TABLE out WITH (connector = 'filesystem', path = 'out', format = 'json');
        INSERT INTO out {MINUTES("t", "ts")};
        """,
    )
    process = workspace.start()
    process.wait_until(lambda: len(workspace.output()) == 2)
    process.stop()
    assert sorted(tuple(row.values()) for row in workspace.output()) == [(0, 2), (1, 1)]
    (late,) = workspace.rejects()
    assert late["position"].endswith("line 3")
