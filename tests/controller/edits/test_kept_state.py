"""Edits that need no flag: afterwards, a sink gets what it would have if it had always been so."""

import json

import pytest

from support.harnesses.editing import TABLES, instalments, into, plan_of
from support.harnesses.stateful_steps import STEPS, ranked
from support.soak import soak_all_but

ROWS = instalments(seed=1, count=6)
BEFORE, AFTER = ROWS[:3], ROWS[3:]


SOURCE = (
    "CREATE VIEW src AS SELECT * FROM (SELECT *, w + 1 AS z FROM t WHERE id % 7 > 0) WHERE z < 9;"
)


def script(step, query="SELECT k, n, s FROM result", more="", source=SOURCE):
    return f"{source} CREATE VIEW result AS {step}; {into('out', query)} {more}"


def renamed(step):
    source = SOURCE.replace("z", "zed").replace("src", "Rows_In").replace("FROM t", "FROM t AS tt")
    step = step.replace("src", "Rows_In").replace("a.", "one.").replace(" a ", " one ")
    query = f"WITH cte (key, p, q) AS (\n select k, n, s from ({step}) /* note */ )"
    return source + into("out", f"{query} SELECT key AS k, p AS n, q AS s FROM cte")


def with_options(step):
    tables = TABLES.replace("'t.json'", "'./t.json', bad_data = 'reject', rate_limit = '99'")
    sink = script(step).replace("path = 'out'", "path = 'out/', bad_data = 'drop'")
    return f"SET on_error = 'reject'; SET state_ttl = '7 days'; {tables} {sink}"


EDITS = {
    "renaming": renamed,
    "options": with_options,
    "a sink on the source": lambda step: script(step, more=into("more", "SELECT * FROM src")),
    "a sink on the result": lambda step: script(step, more=into("more", "SELECT k, n FROM result")),
    "the query again, first": lambda step: script(step).replace(
        "CREATE VIEW result", f"{into('more', f'SELECT k, n FROM ({step})')} CREATE VIEW result"
    ),
    "a projection": lambda step: script(step, "SELECT k, n * 2 AS n, s FROM result"),
    "a filter": lambda step: script(step, "SELECT k, n, s FROM result WHERE n > 1"),
    "fewer columns": lambda step: script(step, "SELECT k, n FROM result"),
}
CASES = [(step, edit) for step in STEPS for edit in EDITS]
# Every step and every edit, twice or more.
SOME = [case for n, case in enumerate(CASES) if (n // len(EDITS) + n) % 4 == 0]


def finish(running):
    for each in AFTER:
        running.read(each)
    running.end()


def check_goes_on(pipeline, before, after, *, keep_state=False):
    edited, reference = pipeline(before, BEFORE, parallelism=2), pipeline(after, BEFORE)
    edit = edited.edit(plan_of(after), parallelism=3, keep_state=keep_state)
    assert edit.losses == []
    marks = [
        {name: len(lines) for name, lines in each.events.items()} for each in (edited, reference)
    ]
    for each in (edited, reference):
        finish(each)
    for sink in (node.sink.table for node in plan_of(after).nodes if node.HasField("sink")):
        if sink.changes:
            assert edited.table(sink.name) == reference.table(sink.name) != {}
        else:
            ours, theirs = (
                sorted(each.events[sink.name][mark.get(sink.name, 0) :])
                for each, mark in zip((edited, reference), marks, strict=True)
            )
            assert ours == theirs != []
    return edit


@pytest.mark.parametrize("case", soak_all_but(CASES, *SOME), ids=" with ".join)
def test_an_edit_keeps_all_state(pipeline, case):
    step, edit = STEPS[case[0]], EDITS[case[1]]
    check_goes_on(pipeline, script(step), edit(step))


@pytest.mark.parametrize("step", ["tumble", "session", "aggregate"])
@pytest.mark.parametrize("left", ["max(w) AS m, count(*) AS n", "sum(v) AS s"])
def test_aggregates_can_be_removed_and_reordered(pipeline, step, left):
    head, tail = STEPS[step].split(" count(*)")[0], STEPS[step].split(" AS m")[1]
    before, after = (
        script(f"{head} {totals} {tail}", "SELECT * FROM result")
        for totals in ("count(*) AS n, sum(x) AS f, sum(v) AS s, max(w) AS m, list(id) AS l", left)
    )
    edit = check_goes_on(pipeline, before, after)
    assert any("sum_x" in line and "no longer used" in line for line in edit.dropped)


def test_statements_can_be_reordered_and_nothing_is_sent_again(pipeline):
    statements = [into(name, STEPS[name].replace("src", "t")) for name in ("aggregate", "dedup")]
    statements += [into("same", STEPS["aggregate"].replace("src", "t"))]
    running = pipeline("".join(statements), BEFORE)
    sent = {name: list(lines) for name, lines in running.events.items()}
    edit = running.edit(plan_of("".join(reversed(statements))), parallelism=2)
    running.checkpoint()
    assert (edit.new, edit.dropped, running.events) == ([], [], sent)


def by_alias(order, limit):
    place = f"row_number() OVER (PARTITION BY k ORDER BY {order}) AS n"
    return f"SELECT k, id AS s, {place} FROM src QUALIFY n <= {limit}"


@pytest.mark.parametrize("query", [ranked, by_alias])
def test_a_ranking_can_be_cut_shorter_but_not_made_longer(pipeline, query):
    longer, shorter = (script(query("v DESC, id", limit)) for limit in (3, 1))
    check_goes_on(pipeline, longer, shorter)
    losses = pipeline(shorter, BEFORE).assess(plan_of(longer)).losses
    assert "needs columns, aggregates or ranks that were not stored" in losses[-1]


@pytest.mark.parametrize("name", soak_all_but(STEPS, "hop", "two aggregates", "full join", "dedup"))
def test_state_is_carried_across_a_changed_filter_only_when_asked(pipeline, name):
    # The filters agree on the rows before the edit, so the result is that of the second alone.
    first = SOURCE.replace("z < 9", "z < 9 AND id < 108")
    second = SOURCE.replace("z < 9", "z < 9 AND (id < 108 OR id % 5 > 0)")
    before, after = (script(STEPS[name], source=source) for source in (first, second))
    assert "--keep-state" in "".join(pipeline(before, BEFORE).assess(plan_of(after)).losses)
    edit = check_goes_on(pipeline, before, after, keep_state=True)
    assert any("carried across a changed filter" in line for line in edit.kept)


def counts(where, table="t", keys="k"):
    return f"SELECT k, count(*) AS n FROM {table} WHERE {where} GROUP BY {keys}"


def test_carried_state_lasts_through_later_edits_and_rollbacks(pipeline):
    first, second = plan_of(counts("w > 0")), plan_of(counts("w > 1"))
    running = pipeline(counts("w > 0"), BEFORE)
    held = running.table()
    carried = running.edit(second, keep_state=True).plan
    for plan in (second, second, first, second):
        edit = running.edit(plan, parallelism=2)
        running.checkpoint()
        assert (edit.losses, running.table()) == ([], held)
    assert edit.plan == carried
    assert running.assess(plan_of(counts("w > 2"))).losses
    # The earlier filter beside the present one is a second aggregate, with no state of its own.
    assert running.assess(plan_of(into("out", counts("w > 1")) + into("o", counts("w > 0")))).losses


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (counts("w > 0"), counts("w > 1", keys="k, v")),
        (counts("w > 0"), counts("w > 1", table="u")),
        (counts("w > 0", "keyless"), counts("w > 1", "keyless")),
    ],
)
def test_keeping_state_allows_nothing_else(pipeline, before, after):
    assert pipeline(before, BEFORE).assess(plan_of(after), keep_state=True).losses


def test_among_several_changed_filters_each_state_stays_with_its_sink(pipeline):
    before, after = (
        into("low", counts(f"w = 0 AND id < {limit}"))
        + into("out", counts(f"w > 0 AND id < {limit}"))
        for limit in (108, 999)
    )
    check_goes_on(pipeline, before, after, keep_state=True)


def test_carried_state_is_dealt_out_anew_if_its_keys_change_places(pipeline):
    def nested(limit):
        inner = (
            f"SELECT k, w, count(*) a, min(v) b, max(v) c FROM t WHERE id < {limit} GROUP BY k, w"
        )
        return f"SELECT a, b, c, count(*) AS n, max(w) AS m FROM ({inner}) GROUP BY a, b, c"

    def order_of_keys(limit):
        return [
            node.state.inputs[0].fingerprints[:3]
            for node in plan_of(nested(limit)).nodes
            if node.state.inputs
        ]

    later = next(n for n in range(900, 999) if order_of_keys(n) != order_of_keys(108))
    check_goes_on(pipeline, nested(108), nested(later), keep_state=True)


@pytest.mark.slow
def test_a_step_that_is_written_twice_keeps_both_states(pipeline):
    def twice(limit, second="again"):
        return into("out", counts(f"id < {limit}")) + into(second, counts(f"id < {limit}"))

    assert check_goes_on(pipeline, twice(108), twice(999), keep_state=True).dropped == []
    check_goes_on(pipeline, twice(999), into("out", counts("id < 999")))


def test_a_sink_keeps_its_own_state_rather_than_a_younger_one(pipeline):
    def totals(name, selected):
        return into(name, f"SELECT k, {selected} FROM t GROUP BY k")

    young = totals("young", "count(*) AS n, max(v) AS m")
    running = pipeline(totals("out", "count(*) AS n, sum(v) AS s"), BEFORE)
    running.edit(plan_of(young + totals("out", "count(*) AS n, sum(v) AS s")))
    finish(running)
    assert running.edit(plan_of(young + totals("out", "count(*) AS n"))).losses == []
    running.checkpoint()
    assert running.table() == pipeline(totals("out", "count(*) AS n"), ROWS).table()


def test_a_table_whose_name_is_spelt_anew_still_has_state_to_lose(pipeline):
    respelt = TABLES.replace("TABLE u ", "TABLE U ")
    running = pipeline(counts("w > 0", "u"), BEFORE)
    assert running.edit(plan_of(respelt + into("out", counts("w > 0", "u")))).losses == []
    running._read = {"u"}  # No row has been counted under the new spelling.
    running.checkpoint()
    assert running.assess(plan_of(respelt + into("out", counts("w > 1", "u")))).losses


def test_a_renamed_source_is_refused_with_a_way_to_keep_it(pipeline):
    running = pipeline(counts("w > 0", "u"), BEFORE)
    query = into("out", counts("w > 0", "orders"))
    loss = running.assess(plan_of(TABLES.replace("TABLE u ", "TABLE orders ") + query)).losses[0]
    assert running.assess(plan_of(f"{loss.partition(' and add ')[2]}; {query}")).losses == []


def test_a_source_that_is_no_longer_read_is_a_loss_beside_one_that_is(pipeline):
    kept = into("out", "SELECT k FROM t")
    running = pipeline(kept + into("gone", "SELECT k FROM u"), BEFORE)
    (loss,) = running.assess(plan_of(kept)).losses
    assert loss.startswith("gone would keep the rows written so far, but get no more from u.")


WIDE = {
    "join": "SELECT a.id, b.v, a.x, b.w FROM t a JOIN u b ON a.k = b.k",
    "full join": "SELECT a.id, b.v, a.x, b.w FROM t a FULL JOIN u b ON a.k = b.k AND a.v = b.v",
    "interval join": """SELECT a.id, b.v, a.x, b.w FROM t a JOIN u b ON a.k = b.k
        AND b.ts BETWEEN a.ts - INTERVAL '9' SECOND AND a.ts""",
    "ranking": "SELECT * FROM t QUALIFY row_number() OVER (PARTITION BY k ORDER BY v, id) < 3",
    "updating over": "SELECT id, x, w, sum(v) OVER (PARTITION BY k) AS v FROM t",
    "over by time": "SELECT id, x, w, sum(v) OVER (PARTITION BY k ORDER BY ts) AS v FROM t",
}


@pytest.mark.parametrize("name", soak_all_but(WIDE, "full join", "ranking"))
def test_a_new_sink_that_needs_more_columns_leaves_the_others_exact(pipeline, name):
    before = script(WIDE[name], "SELECT id, v FROM result")
    after = before + into("more", "SELECT id, v, x, w FROM result")
    edited, reference = pipeline(before, BEFORE, parallelism=2), pipeline(after, BEFORE)
    (loss,) = edited.edit(plan_of(after), parallelism=3).losses
    assert loss.startswith("more would get NULL for")
    for each in (edited, reference):
        finish(each)
    assert edited.table() == reference.table()
    ours, theirs = ([*map(json.loads, each.table("more"))] for each in (edited, reference))
    assert any(row["x"] is not None for row in ours)
    for row in ours:
        known = {name: value for name, value in row.items() if value is not None}
        assert any(known.items() <= each.items() for each in theirs)
