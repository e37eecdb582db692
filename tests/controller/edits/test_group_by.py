"""The aggregates of one GROUP BY keep or lose their state together."""

import json

import pytest

from support.harnesses.editing import instalments, into, plan_of

ROWS = instalments(seed=3, count=5)
BEFORE, AFTER = ROWS[:2], ROWS[2:]
GROUPINGS = {
    "no window": "SELECT k, {} FROM t GROUP BY k",
    "tumble": "SELECT k, {} FROM t GROUP BY k, tumble(INTERVAL '1' HOUR)",
    "hop": "SELECT k, {} FROM t GROUP BY k, hop(INTERVAL '1' HOUR, INTERVAL '2' HOUR)",
    "session": "SELECT k, {} FROM t GROUP BY k, session(INTERVAL '1' HOUR)",
}
COUNTS = "count(*) AS n, count(DISTINCT id) AS ids"
EDITS = {
    "a plain one": (COUNTS, f"{COUNTS}, max(v) AS worst"),
    "a distinct one": (COUNTS, f"{COUNTS}, count(DISTINCT w) AS ws"),
    "the first distinct one": ("count(*) AS n", COUNTS),
    "the first plain one": ("count(DISTINCT id) AS ids", COUNTS),
    "a second distinct one": (
        "count(DISTINCT id) AS n",
        "count(DISTINCT id) AS n, count(DISTINCT x + id) AS ids",
    ),
}


def finished(running):
    running.checkpoint()
    running.restart(2)
    for each in AFTER:
        running.read(each)
    running.end()
    return running


@pytest.mark.parametrize("grouping", GROUPINGS)
@pytest.mark.parametrize("added", EDITS)
def test_all_start_empty_when_one_is_added(pipeline, grouping, added):
    before, after = map(GROUPINGS[grouping].format, EDITS[added])
    running = pipeline(before, BEFORE, parallelism=2)
    assert running.edit(plan_of(after), parallelism=3).losses
    assert finished(running).table() == finished(pipeline(after)).table() != {}


@pytest.mark.parametrize("grouping", ["no window", "tumble"])
@pytest.mark.parametrize("is_first", [False, True])
def test_a_new_query_shares_no_part_of_the_state_of_another(pipeline, grouping, is_first):
    kept = into("out", GROUPINGS[grouping].format("count(DISTINCT id) AS ids"))
    new = into("more", GROUPINGS[grouping].format(COUNTS))
    both = [new + kept, kept + new]
    running = pipeline(kept, BEFORE)
    running.edit(plan_of(both[is_first]))
    running.checkpoint()
    assert running.edit(plan_of(both[not is_first])).losses == []
    finished(running)
    assert running.table() == finished(pipeline(kept, BEFORE)).table() != {}
    assert running.table("more") == finished(pipeline(new)).table("more") != {}


def test_all_are_refilled_from_a_table_that_holds_its_rows(pipeline):
    query = "SELECT k, {} FROM keyed WHERE v IS NULL OR v >= 0 GROUP BY k".format
    running, after = pipeline(query(COUNTS), BEFORE), query(f"{COUNTS}, max(v) AS worst")
    assert running.edit(plan_of(after)).losses == []
    assert finished(running).table() == finished(pipeline(after, BEFORE)).table() != {}


def test_none_is_refilled_if_that_table_lacks_a_column(pipeline):
    query = "SELECT k, {} FROM keyed GROUP BY k".format
    running = pipeline(query(COUNTS), BEFORE)
    assert running.edit(plan_of(query(f"{COUNTS}, max(v) AS worst"))).losses
    rows = [json.loads(row) for row in finished(running).table()]
    assert rows
    assert [row["n"] for row in rows] == [row["ids"] for row in rows]
