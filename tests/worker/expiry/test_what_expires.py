"""What a TTL forgets, and what a sink then holds."""

import json

import pytest
from sql.tiny_limits import tiny_limits

from support.harnesses.expiry import TABLES, WEEK, plan_of
from tailrace.compiler import compile_sql
from tailrace.compiler.explain import explain

COUNTS = "SELECT k, count(*) AS w, sum(v) AS v FROM t GROUP BY k"
UNIQUES = "SELECT k, count(DISTINCT w) AS w, count(*) AS v FROM t GROUP BY k"
BEST = "SELECT * FROM t QUALIFY row_number() OVER (PARTITION BY k ORDER BY v DESC) <= {}".format
PAIRS = "SELECT {} t.k, t.v AS w, d.v FROM t {} JOIN {} d ON t.k = d.k".format


def test_a_key_expires_only_after_a_silence_that_a_restart_does_not_reset(start):
    job = start("SELECT k, count(*), median(v) FROM t GROUP BY k", "k")
    job.add((1, 0, 10), (2, 0, 10)).wait(0).wait(5).add((2, 0, 10)).checkpoint()
    job.restart(3)
    assert job.wait(5).add((1, 0, 4), (2, 0, 10)).rows() == [(1, 1, 4), (2, 3, 10)]
    assert job.wait(20).state_bytes == 0
    assert job.rows() == [(1, 1, 4), (2, 3, 10)]


def test_a_sink_with_no_key_loses_an_expired_row_rather_than_get_a_second(start):
    job = start(COUNTS)
    job.add((1, 0, 10), (2, 0, 10)).wait(0).wait(5).add((2, 0, 1)).checkpoint()
    assert job.wait(5).rows() == [(2, 2, 11)]
    assert job.add((1, 0, 4)).rows() == [(1, 1, 4), (2, 2, 11)]


def test_a_large_partition_that_comes_back_has_none_of_its_earlier_blocks(start):
    job = start("SELECT k, w, count(DISTINCT v) OVER (PARTITION BY k ORDER BY w) AS v FROM t")
    with tiny_limits():
        job.add(*((1, n, n) for n in range(20))).wait(0).wait(10)
        job.add(*((1, 30 + n, n) for n in range(8))).checkpoint()
        assert job.add((1, 38, 8)).rows() == [(1, 30 + n, n + 1) for n in range(9)]


def test_a_live_key_whose_row_stood_still_can_be_deleted_from_its_sink(start):
    job = start("SELECT k, 0, max(v) FROM t GROUP BY k HAVING max(v) < 9", "k")
    for _ in range(4):
        assert job.add((1, 0, 5)).rows() == [(1, 0, 5)]
        job.wait(5)
    assert job.add((1, 0, 9)).rows() == []


@pytest.mark.parametrize("key", ["k", ""])
def test_distinct_values_last_as_long_as_their_group(start, key):
    job = start(UNIQUES, key)
    job.add((1, 100, 0))
    for _ in range(4):
        job.wait(5).add((1, 200, 0))
    assert job.add((1, 100, 0)).rows() == [(1, 2, 6)]
    assert job.wait(10).state_bytes == 0
    assert job.add((1, 200, 0)).rows() == [(1, 1, 1)]


@pytest.mark.parametrize(
    ("query", "key", "expected"),
    [("SELECT DISTINCT k FROM t", "", [(1,), (2,), (2,)]), (UNIQUES, "k", [(1, 1, 4), (2, 1, 1)])],
)
def test_a_ttl_that_is_set_later_keeps_the_state_for_that_long(start, query, key, expected):
    job = start(query, key, before="")
    job.add((1, 0, 0), (2, 0, 0), (3, 0, 0)).wait(0).wait(1000).checkpoint()
    assert not job.edit(plan_of(query, key), 3).losses
    job.add((1, 0, 0)).wait(0).wait(5).add((1, 0, 0)).wait(0).wait(5)
    assert [row for row in job.add((1, 0, 0), (2, 0, 0)).rows() if row[0] != 3] == expected
    assert job.wait(10).state_bytes == 0


def test_a_ttl_can_be_taken_away(start):
    job = start(UNIQUES, "k")
    job.add((1, 0, 0)).wait(0).wait(10).add((2, 0, 0)).checkpoint()
    assert not job.edit(plan_of(UNIQUES, "k", before="")).losses
    assert job.wait(100).add((1, 1, 0), (2, 1, 0)).rows() == [(1, 1, 1), (2, 2, 2)]


def test_a_crash_brings_back_the_keys_that_its_checkpoint_had(start):
    job = start(UNIQUES, "k")
    job.add((1, 0, 0)).checkpoint()
    saved = job.savepoint()
    assert job.wait(10).state_bytes == 0
    job.rewind(saved, plan_of(UNIQUES, "k"), 3)
    assert job.add((1, 0, 0)).rows() == [(1, 1, 2)]


def test_a_function_whose_results_expired_with_their_groups_can_be_edited(start):
    query = "SELECT k, 0, same(count(*)) + {} FROM t GROUP BY k".format
    job = start(query(0), "k")
    job.add((1, 0, 0)).wait(0).wait(10).add((2, 0, 0)).checkpoint()
    assert not job.edit(plan_of(query(10), "k")).losses
    assert job.rows() == [(1, 0, 1), (2, 0, 11)]


def test_a_new_group_is_filled_from_a_join_and_expires_in_its_turn(start):
    pairs = PAIRS("", "", "u")
    job = start(f"SELECT k, count(*), max(w) FROM ({pairs}) GROUP BY k")
    job.add((1, 0, 10), (1, 0, 11), (2, 0, 10)).add((1, 0, 1), (2, 0, 1), table="u").checkpoint()
    nested = f"SELECT k, w, count(*) AS n FROM ({pairs}) GROUP BY k, w"
    assert not job.edit(plan_of(f"SELECT k, count(*), max(n) FROM ({nested}) GROUP BY k"), 3).losses
    assert [row[:2] for row in job.rows()] == [(1, 2), (2, 1)]
    job.add((3, 0, 10)).add((3, 0, 1), table="u").checkpoint()
    job.restart(2)
    assert job.wait(10).rows() == []


def test_a_side_of_a_join_that_gets_a_ttl_later_expires_its_earlier_rows(start):
    job = start(PAIRS("/*+ STATE_TTL('t' = '1d') */", "", "u"), before="")
    job.add((1, 0, 1), table="u").wait(0).wait(5).add((2, 0, 1)).checkpoint()
    assert not job.edit(plan_of(PAIRS("", "", "u"))).losses
    assert job.wait(0).wait(10).state_bytes == 0


def test_both_sides_of_a_join_expire(start):
    job = start(PAIRS("", "", "u"))
    job.add((1, 0, 10), (2, 0, 20)).wait(0).wait(6).add((1, 0, 1), table="u").wait(0).wait(3)
    assert job.add((1, 0, 2), (2, 0, 2), table="u").rows() == [(1, 10, 1), (1, 10, 2)]
    assert job.wait(10).state_bytes == 0


@pytest.mark.parametrize("key", ["", "w"])
def test_an_outer_join_leaves_its_rows_in_the_sink(start, key):
    job = start(PAIRS("", "LEFT", "u"), key)
    assert job.add((1, 0, 10)).wait(0).wait(10).state_bytes == 0
    assert job.add((1, 0, 1), table="u").add((1, 0, 11)).rows() == [(1, 10, None), (1, 11, 1)]


@pytest.mark.parametrize(
    ("test", "expected"),
    [("k IN (SELECT k FROM u)", [(10,)]), ("NOT EXISTS (FROM u WHERE k = t.k)", [(20,)])],
)
def test_a_value_that_keeps_coming_stays_in_a_subquery(start, test, expected):
    job = start(f"SELECT v FROM t WHERE {test}")
    job.add((2, 0, 0), table="u")
    for _ in range(5):
        job.add((1, 0, 0), table="u").wait(0).wait(6)
    assert job.add((1, 0, 10), (2, 0, 20)).rows() == expected
    assert job.wait(20).state_bytes == 0


def test_a_value_that_keeps_coming_is_stored_once(start):
    job = start("SELECT v FROM t WHERE k IN (SELECT k FROM u)")
    sizes = [job.add((1, 0, 0), table="u").wait(0).state_rows]
    sizes += [job.wait(6).add((1, 0, 0), table="u").wait(0).state_rows for _ in range(3)]
    assert sizes == [4] * 4  # The value and its time, in the DISTINCT and in the join.


def test_an_outer_value_that_comes_back_meets_the_rows_that_are_still_there(start):
    job = start("SELECT v FROM t WHERE EXISTS (FROM u WHERE k = t.k AND v > t.v)")
    job.add((1, 0, 5), table="u").add((1, 0, 1))
    for _ in range(5):
        job.wait(0).wait(6).add((1, 0, 9))
    assert job.add((1, 0, 1)).rows() == [(1,), (1,)]


@pytest.mark.parametrize("table", ["changes", "keyed"])
@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT * FROM {}", [(1, 0, 30)]),
        ("SELECT v, now() > '2000-01-01', random() < 2 FROM {}", [(30, True, True)]),
        ("SELECT k, count(*), sum(v), min(v) FROM {} GROUP BY k", [(1, 1, 30, 30)]),
        ("SELECT v FROM {} QUALIFY rank() OVER (PARTITION BY k ORDER BY v) = 1", [(30,)]),
    ],
)
def test_the_rows_of_a_table_of_changes_can_always_be_deleted(start, table, query, expected):
    job = start(query.format(table))
    job.add((1, 0, 10, 1), (1, 0, 20, 1), (2, 0, 5, 1), table=table).wait(0).wait(20)
    job.add((1, 0, 30, 1), table=table).checkpoint()
    assert job.add((1, 0, 10, -1), (1, 0, 20, -1), (2, 0, 5, -1), table=table).rows() == expected


def test_a_join_keeps_a_table_of_changes_and_the_rows_that_met_it(start):
    job = start(PAIRS("", "LEFT", "keyed"))
    job.add((1, 0, 7, 1), table="keyed").add((1, 0, 10)).wait(0).wait(20)
    assert job.add((1, 0, 11)).rows() == [(1, 10, 7), (1, 11, 7)]
    assert job.wait(20).add((1, 0, 7, -1), table="keyed").rows() == [(1, 10, None), (1, 11, None)]


@pytest.mark.parametrize("key", ["", "w"])
def test_a_hint_expires_the_stream_that_meets_a_table_of_changes(start, key):
    job = start(PAIRS("/*+ STATE_TTL('t' = '${ttl}') */", "LEFT", "changes"), key, before="")
    job.add((1, 0, 7, 1), table="changes").add((1, 0, 10)).wait(0).wait(4)
    # The table's row, in its own copy and in the join, and a note that its snapshot is over.
    assert job.state_rows == 3
    job.add((1, 0, 11)).add((1, 0, 7, -1), (1, 0, 8, 1), table="changes")
    assert job.rows() == [(1, 10, 7), (1, 11, 8)]


@pytest.mark.parametrize(
    ("hint", "before", "options"),
    [
        ("/*+ BROADCAST(d), state_ttl('t'='1d', 'D'='30 days') */", "", {}),
        ("/*+ STATE_TTL('d' = '30d') */", "SET 'table.exec.state.ttl' = '1 d';", {}),
        ("", "", {"t": "1 day", "u": "30 days"}),
        ("/*+ STATE_TTL('t' = '1d') */", WEEK, {"t": "never", "u": "30 days"}),
    ],
)
def test_each_side_of_a_join_can_have_its_own_ttl(start, hint, before, options):
    tables = TABLES
    for name, ttl in options.items():
        tables = tables.replace(f"'{name}.json'", f"'{name}.json', state_ttl = '{ttl}'")
    job = start(PAIRS(hint, "", "u"), before=before, tables=tables)
    job.add((1, 0, 10)).add((1, 0, 1), table="u").wait(0).wait(20)
    job.add((1, 0, 2), table="u").add((1, 0, 11))
    assert job.rows() == [(1, 10, 1), (1, 11, 1), (1, 11, 2)]
    assert job.wait(40).state_bytes == 0


def test_a_hint_holds_for_one_step_and_changes_no_state_name():
    inner = "SELECT {} k, v FROM (FROM t WHERE w > 0) a JOIN u USING (k, v) WHERE k < v".format
    hinted, plain = (
        plan_of(f"SELECT DISTINCT k FROM ({inner(hint)})", before="")
        for hint in ("/*+ STATE_TTL('a' = '1d', 'u' = '2d') */", "")
    )
    assert [n.state.name for n in hinted.nodes] == [n.state.name for n in plain.nodes]
    assert [len(n.state.expiry.ttl_us) for n in hinted.nodes if n.HasField("state")] == [2, 0]


def test_a_join_keeps_a_table_that_is_read_only_once(start):
    endless = TABLES.replace("'t.json'", "'t', watch = 'true'")
    job = start(PAIRS("", "", "u"), tables=endless)
    assert job.add((1, 0, 1), table="u").add((1, 0, 9)).wait(0).wait(20).state_rows == 1
    assert job.add((1, 0, 10)).rows() == [(1, 10, 1), (1, 9, 1)]
    job = start("SELECT v, name FROM t JOIN (VALUES (1, 'one')) AS d (k, name) USING (k)")
    assert job.wait(20).add((1, 0, 10)).rows() == [(10, "one")]


def test_a_temporal_join_keeps_the_versions_of_a_table_of_changes():
    timed = "k INT PRIMARY KEY, v INT, ts TIMESTAMP, WATERMARK FOR ts AS ts"
    tables = "".join(
        f"CREATE TABLE {name} ({timed}) WITH (connector = 'filesystem', path = '{name}', "
        f"format = '{kind}');"
        for name, kind in {"t": "json", "added": "json", "changed": "debezium_json"}.items()
    )
    query = "SELECT DISTINCT d.v FROM t JOIN {} FOR SYSTEM_TIME AS OF t.ts d ON t.k = d.k".format
    for table, expected in {"added": True, "changed": False}.items():
        nodes = {node.id: node for node in plan_of(query(table), tables=tables).nodes}
        assert bool(nodes["join_1"].state.expiry.ttl_us[1]) == expected
        assert nodes["group_aggregate_1"].state.expiry.ttl_us


@pytest.mark.parametrize(
    ("query", "key", "reason"),
    [
        (f"SELECT w, count(*) FROM ({COUNTS}) GROUP BY w", "", "has none of its keys"),
        (f"SELECT count(*) FROM ({BEST(1)})", "", "has none of its keys"),
        (f"SELECT a.w, u.v FROM ({COUNTS}) a JOIN u USING (k)", "", "a join takes its result"),
        (PAIRS("", "", "(SELECT DISTINCT k, v FROM u)"), "", "would not send its rows again"),
        (f"{COUNTS} UNION ALL SELECT * FROM u", "k", "also takes other rows"),
        (BEST(3), "k, v", "the PRIMARY KEY of 'out' is not its key"),
        (PAIRS("", "", "keyed"), "", "their pairs would stay in the result"),
    ],
)
def test_explain_and_the_log_say_why_a_step_does_not_expire(start, caplog, query, key, reason):
    shown = explain(start(query, key).plan)
    assert reason in shown
    assert "forgets" not in shown.partition("join_1:")[0]
    assert "A TTL is set, but state still grows without bound in " in shown
    assert "still grows: " in caplog.text


def test_a_stored_plan_with_one_ttl_expires_what_is_safe(start, caplog):
    def stored(query):
        job = start(query, before="")
        plan = plan_of(query, before="")
        plan.state_ttl_us = 7 * 86_400 * 10**6
        job.edit(plan)
        return job.add((1, 0, 1)).wait(0).wait(10).add((1, 0, 1))

    assert stored("SELECT DISTINCT k FROM t").rows() == [(1,), (1,)]
    assert not caplog.text
    assert stored(UNIQUES).rows() == [(1, 1, 2)]
    assert "Run `tailrace update`" in caplog.text


def test_a_row_of_a_keyed_table_is_deleted_after_the_ttl(workspace):
    events = [{"op": "c", "after": {"id": 1, "v": 0}}]
    events += [{"op": "u", "after": {"id": 2, "v": v}} for v in range(1, 25)]
    workspace.write_rows("in.json", [*events, {"op": "d", "before": {"id": 1, "v": 0}}])
    script = """SET state_ttl = '100ms';
        CREATE TABLE t (id INT PRIMARY KEY, v INT) WITH (
          connector = 'filesystem', path = 'in.json', format = 'debezium_json', rate_limit = 25);
        SELECT * FROM t"""
    workspace.write("job.sql", script)
    output = workspace.run("--checkpoint-interval", "100ms", "--workers", 0).stdout
    assert list(map(json.loads, output.splitlines())) == [{"id": 2, "v": 24}]


@pytest.mark.parametrize("key", [", PRIMARY KEY (k)", ""])
def test_what_keeps_the_key_of_an_appending_sink_unique_never_expires(key):
    script = f"""
        SET state_ttl = '7 days';
        CREATE TABLE t (k BIGINT) WITH (connector = 'filesystem', path = 't.json', watch = 'true');
        CREATE TABLE lake (k BIGINT{key}) WITH (connector = 'delta', path = 'lake');
        INSERT INTO lake SELECT DISTINCT k FROM t;"""
    described = explain(compile_sql(script, filename="job.sql", base_folder="/", variables={}))
    assert ("would get a PRIMARY KEY twice" in described) == bool(key)
    assert ("forgets each (k)" in described) != bool(key)


def test_a_step_that_grows_behind_one_that_expires_is_warned_of():
    plan = plan_of("SELECT t.v, count(*), 0 FROM t LEFT JOIN u ON t.k = u.k GROUP BY t.v")
    assert [n.HasField("group_aggregate") for n in plan.nodes if n.state.expiry.is_unmet] == [True]
