"""What a backfill chooses to compute, and what it cannot give an append-only sink."""

import pytest

from support.harnesses.editing import into, plan_of
from tailrace.controller.edits.effects import Rebuild, advice_on, assess
from tailrace.protos.checkpoint_pb2 import Manifest, Snapshot, SourceSnapshot, TableCounts


def backfilled(earlier, script):
    return assess(plan_of(earlier), plan_of(script), rebuild=Rebuild.WHAT_IT_NEEDS)


def counted(kind, *seconds):
    intervals = ", ".join(f"INTERVAL '{each}' SECOND" for each in seconds)
    window = f"TABLE({kind}(TABLE t, DESCRIPTOR(ts), {intervals}))"
    return f"SELECT window_start, count(*) AS n FROM {window} GROUP BY window_start, window_end"


def of_both(query):
    both = "WITH b AS (SELECT * FROM t UNION ALL SELECT * FROM u) "
    return both + query.replace("TABLE t", "TABLE b").replace("FROM t", "FROM b")


def joined(kind, seconds):
    bounds = f"u.ts BETWEEN t.ts AND t.ts + INTERVAL '{seconds}' SECOND"
    return f"SELECT t.id, u.v FROM t {kind} JOIN u ON t.k = u.k AND {bounds}"


@pytest.mark.parametrize(
    ("earlier", "script", "effect"),
    [
        (counted("TUMBLE", 60), counted("TUMBLE", 10), "would miss"),
        (counted("TUMBLE", 60), counted("TUMBLE", 90), "would miss"),
        (counted("TUMBLE", 60), "SELECT id FROM t", "would miss"),
        (counted("SESSION", 60), counted("SESSION", 10), "would miss"),
        (joined("LEFT", 60), joined("LEFT", 10), "would miss"),
        (joined("LEFT", 10), joined("LEFT", 60), "would get the latest rows again"),
        (counted("TUMBLE", 10), of_both(counted("TUMBLE", 10)), "could miss"),
        (of_both(counted("TUMBLE", 10)), counted("TUMBLE", 10), "could miss"),
        ("SELECT id FROM t", "SELECT id FROM u", "would keep its rows, and get all those of u"),
        ("SELECT id FROM t", of_both("SELECT id FROM t"), None),
        (counted("TUMBLE", 10), counted("TUMBLE", 60), None),
        (counted("TUMBLE", 60), counted("HOP", 10, 90), None),
        (counted("TUMBLE", 60), counted("CUMULATE", 10, 120), None),
        (joined("INNER", 60), joined("INNER", 10), None),
    ],
)
def test_rows_that_fall_between_two_versions_are_a_loss(earlier, script, effect):
    losses = backfilled(earlier, script).losses
    assert [each.startswith(f"out {effect}") for each in losses] == [True] * bool(effect)


def test_no_row_waits_once_the_input_has_ended():
    plan = plan_of(counted("TUMBLE", 60))
    ended = SourceSnapshot(state_name=plan.nodes[0].source.state_name, has_ended=True)
    snapshot = Snapshot(sources=[ended], counts=[TableCounts(table="t", read=1)])
    finished, shorter = Manifest(plan=plan, snapshot=snapshot), plan_of(counted("TUMBLE", 10))
    assert assess(finished, shorter, rebuild=Rebuild.WHAT_IT_NEEDS).losses == []


def test_only_the_state_whose_ttl_has_changed_is_computed_again():
    def script(days):
        query = "SELECT /*+ STATE_TTL('{0}' = '{1} days') */ k, count(*) AS n FROM {0} GROUP BY k"
        return into("brief", query.format("t", 1)) + into("long", query.format("u", days))

    edit = backfilled(script(2), script(3))
    assert [n.source.table.name for n in edit.backfill.nodes if n.HasField("source")] == ["u"]
    edit.lose_history(["Some history of u is gone."])
    assert advice_on(edit, "accept it.").startswith("Leave out --backfill")


@pytest.mark.parametrize(
    ("query", "is_doubled"),
    [
        ("SELECT t.id, u.v FROM t LEFT JOIN u USING (k)", True),
        ("SELECT k, count(*) AS n FROM t GROUP BY k", False),
    ],
)
def test_expired_rows_that_a_rebuild_would_double_are_a_loss(query, is_doubled):
    plan = plan_of(f"SET state_ttl = '1 day'; {into('out', query)}")
    losses = assess(plan, plan, rebuild=Rebuild.EVERYTHING).losses
    assert [each.startswith("out would have twice") for each in losses] == [True] * is_doubled
