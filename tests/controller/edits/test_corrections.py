"""After any edit, replaying a sink's Debezium events never retracts a row that is not there."""

import json
import math
import random

import pytest

from support.harnesses.editing import instalments, into, plan_of
from support.soak import soak_all_but
from tailrace.worker.operators import correction
from tailrace.worker.operators.changelog import sink_key

ROWS = instalments(seed=2, count=4)
RANKED = "SELECT k, v AS n, w AS s FROM (SELECT *, {} AS r FROM {{}}) WHERE r <= 2"
# Updating results with the columns k, n and s, over a table.
RESULTS = [
    "SELECT k, count(*) AS n, sum(v) AS s FROM {} GROUP BY k",
    "SELECT k, max(v) AS n, CAST(sum(x) * 4 AS BIGINT) AS s FROM {} GROUP BY k",
    "SELECT k, count(DISTINCT v) AS n, min(w) AS s FROM {} GROUP BY k",
    "SELECT 'all' AS k, count(*) AS n, sum(w) AS s FROM {}",
    "SELECT a.k, a.v AS n, b.w AS s FROM {} a LEFT JOIN u b ON a.k = b.k AND a.w = b.v",
    "SELECT b.k, a.v AS n, b.w AS s FROM {} a FULL JOIN keyed b ON a.v = b.v AND a.x < b.x",
    "SELECT k, v AS n, w AS s FROM {} a ANTI JOIN keyed b ON b.k = a.k AND b.v = a.w",
    RANKED.format("row_number() OVER (PARTITION BY k ORDER BY v, id)"),
    RANKED.format("rank() OVER (PARTITION BY k ORDER BY v)"),
    "SELECT k, v AS n, sum(w) OVER (PARTITION BY k) AS s FROM {}",
]
CHANGES = ["SELECT k, v AS n, w AS s FROM keyed", "SELECT k, v AS n, w AS s FROM keyless"]
# What may follow one.
ENDINGS = [
    "SELECT k, n, s FROM result",
    "SELECT k, n + s AS n, s FROM result",
    "SELECT k, n, s FROM result WHERE n % 2 = 0",
    "SELECT k, n AS renamed, s, n * s AS product FROM result WHERE s > 1",
    "SELECT s, n, k FROM result",
    "SELECT k, s, unnest([n, 1]) AS n FROM result",
    "SELECT k, 6 / n AS n, s FROM result",
    "SELECT k, n, s FROM result UNION ALL SELECT k, s, n FROM result WHERE n > 1",
    "SELECT k, n, s FROM result ORDER BY n DESC, s, k LIMIT 2",
    "SELECT DISTINCT k, n % 2 AS n, s FROM result WHERE s > 0",
    "SELECT min(k) AS k, n, sum(s) AS s FROM result WHERE s <> 2 GROUP BY n",
    "SELECT a.k, a.n, b.s FROM result a JOIN result b ON a.n = b.s WHERE a.s > 0",
]
KEYED_SINK = "(k TEXT, n BIGINT, s BIGINT, PRIMARY KEY (k, n))"
KEYED_ENDINGS = [each for each in ENDINGS if each.startswith(("SELECT k, n,", "SELECT k, n +"))]


@pytest.fixture(autouse=True)
def patient_sinks(monkeypatch):
    """A key of KEYED_SINK may have several rows, as any sink's may for a while."""
    monkeypatch.setattr(sink_key, "PATIENCE_SECONDS", math.inf)


def random_script(pick, result):
    sinks = [into("out", pick.choice(ENDINGS))]
    sinks += [into("by_key", pick.choice(KEYED_ENDINGS), KEYED_SINK)] * pick.randrange(2)
    sinks += [into(f"new_{pick.randrange(10**6)}", pick.choice(ENDINGS))] * pick.randrange(2)
    pick.shuffle(sinks)
    return f"SET on_error = 'reject'; CREATE VIEW result AS {result}; {' '.join(sinks)}"


def go_on(pick, running, instalment):
    """Through a crash before the checkpoint, now and then, and at any parallelism."""
    if pick.random() < 0.4:
        running.read(instalment)
        running.flush()
        running.restart(pick.randint(1, 3))
    if pick.random() < 0.3:
        running.checkpoint()
        running.restart(pick.randint(1, 3))
    running.read(instalment)
    running.checkpoint()


def sinks_of(script):
    return [node.sink.table.name for node in plan_of(script).nodes if node.HasField("sink")]


@pytest.mark.parametrize("seed", soak_all_but(range(300), *range(11)))
def test_what_follows_a_result_can_change_and_sinks_become_the_new_answer(
    pipeline, monkeypatch, seed
):
    if seed % 2:  # As if the state were large.
        monkeypatch.setattr(correction, "PART_BYTES", 300)
        monkeypatch.setattr(correction, "HELD_ROWS", 3)
    pick, rows = random.Random(seed), instalments(seed, count=4)
    results = [*RESULTS, CHANGES[0]]
    result = results[seed % len(results)].format(pick.choice(["t", "keyed", "keyless"]))
    first, second, third = (random_script(pick, result) for _ in range(3))
    if plan_of(first).choices.rules:  # A filter that has moved into the result needs a backfill.
        first = f"SET optimiser = 'off'; {first}"
    running, last = pipeline(first, rows[:1], pick.randint(1, 3)), first
    for number, script in enumerate([second, pick.choice([first, third]), second], start=1):
        if pick.random() < 0.3:  # An edit that never gets as far as a checkpoint.
            running.edit(plan_of(third))
        # A sink that was left out and comes back is a new one, so it needs an empty place.
        for name in set(sinks_of(script)) - set(sinks_of(last)):
            running.events.pop(name, None)
        edit = running.edit(plan_of(script), pick.randint(1, 3))
        last = script
        go_on(pick, running, rows[number])
        assert edit.losses == []
        reference = pipeline(script, rows[: number + 1])
        for name in sinks_of(script):
            assert running.table(name) == reference.table(name), script


@pytest.mark.slow
@pytest.mark.parametrize("seed", soak_all_but(range(300), *range(8)))
def test_no_edit_retracts_an_absent_row_even_if_it_loses_state(pipeline, seed):
    pick, rows = random.Random(seed), instalments(seed, count=5)
    volatile = "SELECT k, CAST(random() * 9 AS BIGINT) AS n, w AS s FROM {}"
    choices = [*pick.sample(RESULTS, 2), *CHANGES, CHANGES[1], volatile]
    tables = ["t", "keyed", "keyless", "keyless", "(FROM t WHERE w > 0)"]
    results = [pick.choice(choices).format(pick.choice(tables)) for _ in range(2)]
    wider = into("wide", "SELECT id, x, ts FROM keyed")
    scripts = [
        random_script(pick, pick.choice(results)) + wider * pick.randrange(2) for _ in range(3)
    ]
    running = pipeline(scripts[0], rows[:1], pick.randint(1, 3))
    for instalment in rows[1:]:
        running.edit(plan_of(pick.choice(scripts)), pick.randint(1, 3), keep_state=seed % 2)
        go_on(pick, running, instalment)
    assert sum(running.table(name).total() for name in running.events)


TOTALS = "SELECT k, count(*) AS n FROM t GROUP BY k"


def edited(pipeline, before, after, udfs=("", "")):
    """The pipeline just after the edit's checkpoint, the edit, and the events that it caused."""
    running = pipeline(before, ROWS[:2], parallelism=2, udfs=udfs[0])
    sent = len(running.events["out"])
    edit = running.edit(plan_of(after, udfs[1]), parallelism=3)
    running.checkpoint()
    return running, edit, [json.loads(line) for line in running.events["out"][sent:]]


def go_to_the_end(running):
    for each in ROWS[2:]:
        running.read(each)
    running.end()
    return running


@pytest.mark.parametrize("columns", ["", "(k TEXT, n BIGINT, PRIMARY KEY (k))"])
def test_only_the_rows_that_differ_are_sent(pipeline, columns):
    before, after = (into("out", TOTALS + having, columns) for having in ("", " HAVING k <> 'a'"))
    _, edit, events = edited(pipeline, before, after)
    assert {(each["op"], each["before"]["k"]) for each in events} == {("d", "a"), ("d", None)}
    assert (len(events), edit.losses) == (2, [])


def test_a_keyed_sink_with_other_columns_gets_each_key_deleted_and_then_written(pipeline):
    before = into("out", TOTALS, "(k TEXT, n BIGINT, PRIMARY KEY (k))")
    after = into("out", f"{TOTALS} HAVING k <> 'a'", "(k TEXT, total BIGINT, PRIMARY KEY (k))")
    _, edit, events = edited(pipeline, before, after)
    by_key = {(each["after"] or each["before"])["k"]: each["after"] for each in events}
    expected = map(json.loads, pipeline(after, ROWS[:2]).table())
    assert by_key == {"a": None, None: None} | {row["k"]: row for row in expected}
    assert edit.losses == []


def test_a_sink_in_a_new_place_gets_the_whole_result_and_no_retraction(pipeline):
    before = into("out", TOTALS)
    _, edit, events = edited(pipeline, before, before.replace("'out'", "'elsewhere'"))
    assert [each["op"] for each in events] == ["c"] * 5
    assert edit.new == ["table out, which gets the whole result so far, and then its changes"]


def test_a_result_that_becomes_append_only_replaces_the_updating_one(pipeline):
    after = "SELECT k FROM t GROUP BY k"
    running, edit, _ = edited(pipeline, TOTALS, after)
    assert (edit.losses, go_to_the_end(running).table()) == ([], pipeline(after, ROWS).table())


def test_rows_from_lost_state_are_retracted(pipeline):
    after = TOTALS.replace("count(*)", "count(v)")
    running, edit, _ = edited(pipeline, TOTALS, after)
    assert edit.losses[0].startswith("out would be emptied, and then reflect only what is read")
    assert go_to_the_end(running).table() == pipeline(after, ROWS[2:]).table()


def test_rows_that_no_state_holds_are_a_loss_and_stay(pipeline):
    before, after = (f"SELECT id, {value} AS v FROM keyless" for value in ("v", "w + 100"))
    running, edit, events = edited(pipeline, before, after)
    assert "out would keep the earlier SQL's rows beside the new ones" in edit.losses[0]
    assert events == []
    stale, fresh = pipeline(before, ROWS[:2]).table(), pipeline(after, ROWS).table()
    assert go_to_the_end(running).table() == stale + (fresh - pipeline(after, ROWS[:2]).table())
    assert running.assess(plan_of(after)).losses == []
    assert "get each back only if it changes" in running.assess(plan_of(before)).losses[0]


@pytest.mark.parametrize("table", ["keyed", "keyless"])
def test_a_new_sink_may_read_further_columns_of_a_table_of_changes(pipeline, table):
    before = into("out", f"SELECT k, sum(v) AS s FROM {table} GROUP BY k")
    after = before + into("wide", f"SELECT id, x, ts FROM {table}")
    running, edit, events = edited(pipeline, before, after)
    assert (edit.losses, edit.new, events) == ([], ["table wide, which gets rows from now on"], [])
    running.restart(2)
    whole = pipeline(after, ROWS)
    assert go_to_the_end(running).table() == whole.table()
    assert running.table("wide") == whole.table("wide") - pipeline(after, ROWS[:2]).table("wide")
    assert running.assess(plan_of(after.replace("sum(v)", "sum(x)"))).losses


def test_volatile_values_are_retracted_as_they_were_sent(pipeline):
    before = f"SELECT k, n, random() AS r FROM ({TOTALS})"
    running, edit, events = edited(pipeline, before, before.replace("n, random()", "n, -random()"))
    assert (edit.losses, len(events)) == ([], 10)
    assert [json.loads(row)["r"] < 0 for row in go_to_the_end(running).table()] == [True] * 5


@pytest.mark.usefixtures("inspect_in_process")
def test_a_changed_function_is_called_again_where_its_rows_are_kept(pipeline):
    code = "import tailrace\n@tailrace.udf\ndef f(n: int) -> int: return n * {}".format
    query = f"SELECT k, f(n) AS n FROM ({TOTALS})"
    running, edit, _ = edited(pipeline, query, query, (code(2), code(3)))
    assert edit.losses == []
    assert go_to_the_end(running).table() == pipeline(query, ROWS, udfs=code(3)).table()

    query = "SELECT id, f(w) AS n FROM keyless"
    running, edit, _ = edited(pipeline, query, query, (code(2), code(3)))
    assert "out would keep the results of the earlier code of f" in edit.losses[0]
    assert go_to_the_end(running).table().total() == pipeline(CHANGES[1], ROWS).table().total()
