"""Every stateful operator's tables, against DuckDB's answer over the rows fed."""

import contextlib
import re
from collections import Counter
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from sql.case_files import CASES
from sql.case_tables import inputs, with_tables
from sql.comparison import compare, rows_of
from sql.tiny_limits import tiny_limits
from sql.trial import SINK, Trial, batch_answer

from support.engine import Engine
from support.harnesses.sql_cases import compile_script
from support.soak import soak_all_but
from tailrace.dataflow.changes.changelog import WEIGHT
from tailrace.dataflow.plan.schemas import schema_from_bytes
from tailrace.dataflow.storage import paths
from tailrace.dataflow.storage.folder import Folder
from tailrace.protos.checkpoint_pb2 import Manifest, Snapshot
from tailrace.worker.exchange.topology import TaskId
from tailrace.worker.inspection.database import Database
from tailrace.worker.inspection.tables import Stored
from tailrace.worker.operators.base import Rows

SECONDS = "INTERVAL '{}' SECOND".format
TOTALS = "count(*) AS n, sum(v) AS total, min(doc) AS least, median(x) AS middle, stddev(x) AS s"
SESSIONS = """(
  SELECT *, min(ts) OVER session AS window_start, max(ts) OVER session + INTERVAL 3 SECOND AS
  window_end FROM (
    SELECT *, count_if(is_first) OVER (PARTITION BY k ORDER BY ts) AS number FROM (
      SELECT *, coalesce(ts - lag(ts) OVER (PARTITION BY k ORDER BY ts) >= INTERVAL 3 SECOND, true)
      AS is_first FROM t))
  WINDOW session AS (PARTITION BY k, number))"""
# The watermark, when all of a table has been fed.
MARK = "(SELECT max(ts) - INTERVAL 4 SECOND FROM {})".format


def fed(script, spill_folder):
    definitions, _, query = script.rpartition(";")
    sink = f"CREATE TABLE {SINK} WITH (connector = 'blackhole'); INSERT INTO {SINK}"
    return fed_plan(compile_script(with_tables(f"{definitions}; {sink} {query}")), spill_folder)


@contextlib.contextmanager
def fed_plan(plan, spill_folder):
    """All the input, in many small runs and across rescales, with its windows left open."""
    with tiny_limits(), Trial(plan, None, inputs(), 2) as trial:
        for share, parallelism in ((0.5, 3), (1.0, 2)):
            while unfed := trial.unfed(share):
                for table, count in unfed.items():
                    trial.feed(table, min(count, 16))
                trial.engine.flush()
            trial.checkpoint(compares=False)
            trial.restart(parallelism)
        trial.checkpoint(compares=False)  # Now each subtask names slices of others' runs.
        yield trial, database_of(trial.engine, spill_folder)


def database_of(engine, spill_folder):
    manifest = Manifest(plan=engine.plan, snapshot=Snapshot(states=engine._states))
    return Database(Stored(manifest, paths.state(Folder(engine._folder), "0")), str(spill_folder))


def check(database, table, batch_query):
    """The table has just the batch query's columns, by name, and its rows."""
    final = {name: each.rows_after(len(each)) for name, each in inputs().items()}
    expected, shown = batch_answer(batch_query, final), database.query(f"FROM {table}")
    assert expected.num_rows and sorted(shown.column_names) == sorted(expected.column_names)
    compare(Counter(rows_of(shown.select(expected.column_names))), Counter(rows_of(expected)))
    assert database.count(table, 60) == expected.num_rows


def windows(call, batch):
    query = f"SELECT k, window_start, window_end, {TOTALS} FROM {{}} GROUP BY ALL"
    still_open = f"FROM ({query.format(batch)}) WHERE window_end > {MARK('t')}"
    return query.format(call), still_open


def own_answer(query, table="group_aggregate_1"):
    return query, {table: query}


def named(table, query, batch_query):
    return query, {table: batch_query}


EXAMPLES = {
    "sum": own_answer("SELECT k, sum(v) AS total FROM plain GROUP BY k"),
    "retractions": own_answer(
        f"SELECT upper(k) AS name, {TOTALS}, max(v) AS most, avg(x) AS mean, bit_xor(v) AS bits, "
        "bit_and(v) AS common FROM changes GROUP BY 1"
    ),
    "retracted outliers": own_answer("SELECT sum(x) AS total, var_pop(x) AS spread FROM outliers"),
    "nested keys": own_answer(f"SELECT tags, place, {TOTALS} FROM plain GROUP BY ALL"),
    "only renamed": own_answer("SELECT k AS name, count(*) AS n FROM plain GROUP BY k"),
    "having": named(
        "group_aggregate_1",
        "SELECT sum(v) AS total, 10 / (count(*) - 1) AS share FROM plain GROUP BY k, v "
        "HAVING count(*) > 1 AND max(x) > 0",
        "SELECT k, v, sum(v) AS total, 10 / nullif(count(*) - 1, 0) AS share, max(x) AS max_x "
        "FROM plain GROUP BY k, v",
    ),
    "distinct": (
        "SELECT k, count(DISTINCT v) AS kinds FROM changes GROUP BY k",
        {
            "group_aggregate_1": "SELECT DISTINCT k, v FROM changes",
            "group_aggregate_2": "SELECT k, count(DISTINCT v) AS kinds FROM changes GROUP BY k",
        },
    ),
    "tumble": named(
        "window_aggregate_1",
        *windows(f"TUMBLE(TABLE t, DESCRIPTOR(ts), {SECONDS(20)})", "tumbled('t', 20)"),
    ),
    "hop": named(
        "window_aggregate_1",
        *windows(
            f"HOP(TABLE t, DESCRIPTOR(ts), {SECONDS(10)}, {SECONDS(30)})", "hopped('t', 30, 10)"
        ),
    ),
    "session": named(
        "session_aggregate_1",
        *windows(f"SESSION(TABLE t PARTITION BY k, DESCRIPTOR(ts), {SECONDS(3)})", SESSIONS),
    ),
    "rows of sessions": named(
        "session_aggregate_1",
        "SELECT k, v, window_start, window_end "
        f"FROM SESSION(TABLE t PARTITION BY k, DESCRIPTOR(ts), {SECONDS(3)})",
        f"SELECT k, v, window_start, window_end FROM {SESSIONS} WHERE window_end > {MARK('t')}",
    ),
    "join": (
        "SELECT c.k, c.v, p.flag FROM changes c LEFT JOIN plain p ON c.k = p.k",
        {
            "(FROM join_1_left WHERE k IS NOT NULL)": "SELECT k, v FROM changes WHERE k = k",
            "join_1_right": "SELECT k, flag FROM plain WHERE k IS NOT NULL",
        },
    ),
    "interval join": (
        "SELECT t.v, o.x FROM t JOIN other o ON t.k = o.k "
        f"AND o.ts BETWEEN t.ts - {SECONDS(10)} AND t.ts + {SECONDS(20)}",
        {
            f"join_1_{side}": f"SELECT k, ts, {column} FROM {table} WHERE k IS NOT NULL AND "
            f"ts >= least({MARK('t')}, {MARK('other')}) - {SECONDS(reach)}"
            for side, table, column, reach in (("left", "t", "v", 20), ("right", "other", "x", 10))
        },
    ),
    "top-n": named(
        "top_n_1",
        "SELECT k, v FROM plain QUALIFY row_number() OVER (PARTITION BY k ORDER BY v) <= 3",
        "SELECT k, v FROM plain QUALIFY row_number() OVER (PARTITION BY k ORDER BY v) <= 3",
    ),
    "top-n of changes": named(
        "top_n_1", "SELECT k, v FROM changes ORDER BY v LIMIT 2", "SELECT k, v FROM changes"
    ),
    "updating over": own_answer(
        "SELECT k, v, rank() OVER (PARTITION BY k ORDER BY v) AS place FROM changes", "over_1"
    ),
    "over by time": (
        "SELECT k, sum(v) OVER w AS so_far, lag(v) OVER w AS previous FROM t "
        "WINDOW w AS (PARTITION BY k ORDER BY ts)",
        {
            "over_1": f"SELECT k, ts, v FROM t WHERE ts >= {MARK('t')}",
            "over_1_totals": f"SELECT k, sum(v) AS so_far FROM t WHERE ts < {MARK('t')} GROUP BY k",
            "over_1_history": f"SELECT k, ts, v FROM t WHERE ts < {MARK('t')} "
            "QUALIFY row_number() OVER (PARTITION BY k ORDER BY ts DESC, v DESC NULLS FIRST) = 1",
        },
    ),
    "upsert": own_answer("SELECT id, k, tags FROM keyed", "upsert_1"),
}


# One for each operator.
QUICK = ("retractions", "hop", "session", "join", "top-n", "over by time", "upsert")


@pytest.mark.parametrize("name", soak_all_but(EXAMPLES, *QUICK))
def test_tables_hold_the_batch_answer(name, tmp_path):
    script, expected = EXAMPLES[name]
    with fed(script, tmp_path) as (_, database):
        for table, batch_query in expected.items():
            check(database, table, batch_query)


def test_a_temporal_join_shows_waiting_rows_and_versions(tmp_path):
    script = "SELECT t.v, o.x FROM t ASOF JOIN other o ON t.k = o.k AND t.ts >= o.ts"
    mark = f"least({MARK('t')}, {MARK('other')})"
    with fed(script, tmp_path) as (_, database):
        check(database, "join_1_left", f"SELECT k, ts, v FROM t WHERE ts >= {mark}")
        latest = "SELECT k, max(ts) AS ts FROM {} WHERE k IS NOT NULL GROUP BY k"
        check(database, f"({latest.format('join_1_right')})", latest.format("other"))


def test_volatile_values_are_those_that_the_sink_was_sent(tmp_path):
    with fed("SELECT k, v, random() AS luck FROM changes", tmp_path) as (trial, database):
        assert Counter(rows_of(database.query("SELECT k, v, luck FROM remember_1"))) == trial.rows


@pytest.mark.soak
def test_sums_of_doubles_equal_the_sinks_to_the_last_bit(tmp_path):
    script = "SELECT k, sum(x / 7) AS total, stddev(x / 3) AS s FROM changes GROUP BY k"
    with fed(script, tmp_path) as (trial, database):
        assert Counter(rows_of(database.query("FROM group_aggregate_1"))) == trial.rows


def test_a_ttl_shows_when_each_key_was_seen(tmp_path):
    before = datetime.now(UTC).replace(tzinfo=None)
    script = "SET state_ttl = '1 day'; SELECT k, count(*) AS n FROM plain GROUP BY k"
    with fed(script, tmp_path) as (_, database):
        recent = f"(SELECT k FROM group_aggregate_1_seen WHERE last_seen >= '{before}')"
        check(database, recent, "SELECT DISTINCT k FROM plain")


@pytest.mark.parametrize("columns", ["id, name", "count(*)"])
def test_a_mirror_shows_its_tables_rows(columns, tmp_path):
    plan = compile_script(f"""
        CREATE TABLE people (id INT, name TEXT)
        WITH (connector = 'postgres_cdc', url = 'postgresql://127.0.0.1/unused', table = 'people');
        CREATE TABLE out WITH (connector = 'blackhole');
        INSERT INTO out SELECT {columns} FROM people""")
    engine = Engine(plan, str(tmp_path))
    (source,) = (node for node in plan.nodes if node.HasField("source"))
    schema = schema_from_bytes(source.schema)
    for before, after, key, name in [
        (None, b"1", 1, "ann"),
        (None, b"2", 2, "bo"),
        (None, b"3", 3, "cy"),
        (b"1", b"1", 1, "anna"),
        (b"2", None, None, None),
    ]:
        edit = {"before": before, "after": after, "generation": 0, "kept": []}
        row = {"id": key, "name": name, schema.names[-2]: edit, WEIGHT.name: 1}
        engine._chains[TaskId(source.id, 0)].push(Rows(pa.RecordBatch.from_pylist([row], schema)))
        engine.checkpoint()
    rows = database_of(engine, tmp_path).query("FROM mirror_1 ORDER BY ALL").to_pylist()
    named_rows = [{"id": 1, "name": "anna"}, {"id": 3, "name": "cy"}]
    assert rows == ([{"present": True}] * 2 if columns == "count(*)" else named_rows)


@pytest.mark.soak
@pytest.mark.parametrize("case", CASES, ids=[case.name for case in CASES])
def test_the_state_of_every_sql_case_is_the_same_at_any_parallelism(case, tmp_path):
    script = case.inserting(SINK, "connector = 'blackhole'", case.answer().num_columns)
    plan = compile_script(with_tables(script))
    with Trial(plan, None, inputs(), 1) as trial:
        for table, count in trial.unfed().items():
            trial.feed(table, count)
        trial.checkpoint(compares=False)
        plain = contents(database_of(trial.engine, tmp_path))
    assert {node.id for node in plan.nodes if node.HasField("state")} == {
        re.match(r"\D+\d+", name)[0] for name in plain
    }
    with fed_plan(plan, tmp_path) as (_, database):
        divided = contents(database)
    # Which losers of a ranking get as far as its state depends on the batches.
    is_ranked_early = any(node.HasField("local_top_n") for node in plan.nodes)
    for name, rows in divided.items():
        if "random()" not in script and not (is_ranked_early and name.startswith("over")):
            compare(rows, plain[name])


def contents(database):
    return {name: Counter(rows_of(database.query(f"FROM {name}"))) for name in database.tables}
