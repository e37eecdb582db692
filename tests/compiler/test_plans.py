"""The shape of plans: what is shared, fused, pruned and named."""

import os
import shutil
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sqlglot

from support.harnesses.sql_cases import TABLES, compile_script
from tailrace.compiler import compile_sql, explain
from tailrace.dataflow.plan.schemas import schema_from_bytes
from tailrace.protos import plan_pb2 as pb

HOP = "TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '2' SECOND, INTERVAL '10' SECOND))"
HOLES = "".join(f"CREATE TABLE {name} WITH (connector = 'blackhole');" for name in "ab")


def kinds(plan):
    return " ".join(node.WhichOneof("operator") for node in plan.nodes)


def operators(plan, kind):
    return [getattr(node, kind) for node in plan.nodes if node.HasField(kind)]


@pytest.mark.parametrize(
    ("query", "shape"),
    [
        ("SELECT * FROM t", "source sink"),
        ("SELECT * FROM (SELECT ts AS a, k FROM t) s (ts)", "source sink"),
        (
            "SELECT w + 1 FROM (SELECT v * 2 AS w FROM t WHERE flag) WHERE w > 2",
            "source project sink",
        ),
        ("SELECT r + r FROM (SELECT random() AS r FROM t)", "source project project sink"),
        (
            "SELECT k, flag, sum(v) FROM t GROUP BY k, ROLLUP (flag)",
            "source project partial_aggregate project unnest project project partial_aggregate "
            "group_aggregate project final_table sink",
        ),
        ("SELECT ts FROM t UNION ALL SELECT ts FROM other", "source source sink"),
        (
            f"SELECT k, count(*) FROM {HOP} WHERE v > 0 GROUP BY k, window_start",
            "source project reject_late pane_aggregate window_aggregate project sink",
        ),
        (
            f"SELECT k, sum(v) FROM (SELECT *, hour(window_end) FROM {HOP}) GROUP BY k, window_end",
            "source reject_late pane_aggregate window_aggregate project sink",
        ),
        (
            f"SELECT count(*) FROM {HOP} WHERE window_start < ts AND v > 0 GROUP BY window_end",
            "source project reject_late assign_windows project pane_aggregate window_aggregate "
            "project sink",
        ),
        (f"SELECT window_end FROM {HOP}", "source assign_windows project sink"),
        (
            f"SELECT count(DISTINCT k) FROM {HOP} GROUP BY window_end",
            "source reject_late pane_aggregate window_aggregate project pane_aggregate "
            "window_aggregate project sink",
        ),
    ],
)
def test_shape(query, shape):
    assert kinds(compile_script(TABLES + query)) == shape


def test_a_table_is_read_once_for_the_columns_that_any_sink_needs():
    plan = compile_script(
        f"{TABLES}{HOLES} CREATE VIEW w AS SELECT *, upper(doc) AS loud FROM plain WHERE flag;"
        "INSERT INTO a SELECT k FROM w; INSERT INTO b SELECT x FROM w;"
        "INSERT INTO a SELECT v FROM plain"
    )
    (source,) = operators(plan, "source")
    assert source.columns == ["k", "v", "x", "flag"]
    assert not source.HasField("event_time")
    assert len(schema_from_bytes(source.table.schema)) == 14
    assert [sink.table.name for sink in operators(plan, "sink")] == ["a", "b"]
    assert [each.predicate for each in operators(plan, "project") if each.predicate] == ['"flag"']


def test_only_computed_columns_enter_duckdb():
    (project,) = operators(
        compile_script(TABLES + "SELECT doc, v + 1 FROM t WHERE flag"), "project"
    )
    assert [column.WhichOneof("value") for column in project.columns] == ["input", "sql"]
    assert project.reads == ["v", "flag"]


def test_shuffles():
    plan = compile_script(
        f"{TABLES} SELECT count(DISTINCT v), sum(x) FROM {HOP} GROUP BY k, window_end"
    )
    routes = [
        sorted(edge.keys)
        for node in plan.nodes
        for edge in node.inputs
        if edge.routing == edge.HASH
    ]
    assert routes == [["k", "v"], ["k"], ["k"], []]
    (reject,) = operators(plan, "reject_late")
    *first_level, _ = (node for node in plan.nodes if node.HasField("window_aggregate"))
    assert reject.state_names == [each.state.name for each in first_level]


def test_a_bare_select_prints():
    plan = compile_sql(
        TABLES + "FROM t;", filename="-", base_folder="/data", variables={}, output="csv"
    )
    table = plan.nodes[-1].sink.table
    assert (plan.bare_select, plan.base_folder) == (True, "/data")
    assert (table.name, table.connector, table.options) == ("result", "stdout", {"format": "csv"})


def test_engine_options_are_parsed_and_stripped():
    plan = compile_script(
        "CREATE TABLE a (ts TIMESTAMP NOT NULL, WATERMARK FOR ts AS ts - INTERVAL '0.25' SECOND) "
        "WITH ('connector' = 'filesystem', PATH = 'a.csv', watch = TRUE, type = 'source', "
        "rate_limit = 2.5, bad_data = 'drop', idle_timeout = '2s', idle_advance = 'true', "
        "max_future = '1 hour',); FROM a"
    )
    source = plan.nodes[0].source
    assert source.table.options == {"path": "a.csv", "watch": "true"}
    assert (source.bad_data, source.rate_limit, source.bounded) == (pb.Source.DROP, 2.5, False)
    assert source.event_time == pb.Source.EventTime(
        column="ts",
        delay_us=250_000,
        max_future_us=3_600_000_000,
        idle_timeout_us=2_000_000,
        idle_advance=True,
    )
    assert not schema_from_bytes(source.table.schema)[0].nullable


@pytest.mark.parametrize(
    ("declared", "arrow_type"),
    [
        ("TIMESTAMP(9)", pa.timestamp("us")),
        ("TIMESTAMP_S", pa.timestamp("us")),
        ("TIMESTAMP(3) WITH LOCAL TIME ZONE", pa.timestamp("us", "UTC")),
        ("TIMESTAMP_LTZ(3)", pa.timestamp("us", "UTC")),
        ("TIME(0)", pa.time64("us")),
        ("VARCHAR(10)", pa.string()),
        ("UUID", pa.string()),
        ("JSON", pa.string()),
        ("BYTES", pa.binary()),
        ("INT UNSIGNED", pa.uint32()),
        ("FLOAT", pa.float32()),
        ("HUGEINT", pa.decimal128(38, 0)),
        ("ARRAY<STRING>", pa.list_(pa.string())),
        ("MAP<STRING, ARRAY<INT>>", pa.map_(pa.string(), pa.list_(pa.int32()))),
        ("ROW<`end` TIMESTAMP(3)>", pa.struct([("end", pa.timestamp("us"))])),
        (
            "STRUCT(at DATE, n INT[])[]",
            pa.list_(pa.struct({"at": pa.date32(), "n": pa.list_(pa.int32())})),
        ),
    ],
)
def test_declared_types(declared, arrow_type):
    plan = compile_script(
        f"CREATE TABLE a (c {declared}) WITH (connector = 'filesystem', path = 'a.parquet'); FROM a"
    )
    assert schema_from_bytes(plan.nodes[0].schema).types == [arrow_type]


@pytest.mark.parametrize(
    "name", ["window", "start", "timestamp", "date", "value", "comment", "offset"]
)
def test_a_keyword_can_name_a_column(name):
    plan = compile_script(
        f"CREATE TABLE a (ts TIMESTAMP, {name} INT) "
        "WITH (connector = 'filesystem', path = 'a.csv');"
        f"SELECT {name}, max(a.{name}) FROM a WHERE {name} > 0 GROUP BY tumble('1 day'), {name}"
    )
    assert operators(plan, "pane_aggregate")[0].keys == [name]


def test_a_file_is_inferred_once(tmp_path):
    times = pa.array([1], pa.timestamp("ns"))
    pq.write_table(pa.table({"Seen At": times, "n": [1]}), tmp_path / "trips.parquet")
    plan = compile_script(
        "SELECT trips.`seen at` FROM 'trips.parquet' "
        "UNION ALL SELECT \"Seen At\" FROM 'trips.parquet'",
        tmp_path,
    )
    (source,) = operators(plan, "source")
    assert source.columns == ["Seen At"]
    assert schema_from_bytes(source.table.schema).types == [pa.timestamp("us"), pa.int64()]


def test_impulse_has_a_time_only_when_a_window_needs_it():
    table = "CREATE TABLE i WITH (connector = 'impulse');"
    plain = compile_script(table + "FROM i").nodes[0].source
    assert not plain.metadata
    assert not plain.HasField("event_time")
    timed = compile_script(table + "SELECT count(*) FROM i GROUP BY tumble('1s')").nodes[0].source
    assert [(each.name, each.key) for each in timed.metadata] == [("timestamp", "timestamp")]
    assert (timed.columns, timed.event_time.column) == ([], "timestamp")


def test_variables_stay_values():
    text = "'; DROP TABLE t; -- ${n} \\"
    plan = compile_script(
        TABLES
        + "SELECT ${column}, 'a${text}', 1 -${n}, ${yes} /* ${unset} */ FROM o${rest} -- ${unset}",
        column="k",
        text=text,
        n="-1.5",
        yes="true",
        rest="ther",
    )
    (project,) = operators(plan, "project")
    assert [column.input or column.sql for column in project.columns] == [
        *("k", "'a" + text.replace("'", "''") + "'", "1 - -1.5", "TRUE")
    ]
    assert plan.nodes[0].source.table.name == "other"


def test_a_secret_stays_out_of_the_plan(tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDER", str(tmp_path))
    pq.write_table(pa.table({"n": [1]}), tmp_path / "a.parquet")
    plan = compile_script(
        "CREATE TABLE a WITH (connector = 'filesystem', path = '${env:FOLDER}/a.parquet'); FROM a"
    )
    assert plan.nodes[0].source.table.options["path"] == "${env:FOLDER}/a.parquet"
    assert str(tmp_path).encode() not in plan.SerializeToString()


TOTALS = f"""
SELECT k, v % 2, sum(price), count(*) FILTER (WHERE flag), count(DISTINCT x)
FROM {HOP} WHERE big > 0 GROUP BY k, v % 2, window_start
"""


def state(script, folder="/data"):
    """The name of each aggregate's state, and the columns that it stores."""
    return sorted(
        (node.state.name, str(schema_from_bytes(node.schema).types))
        for node in compile_script(script, folder).nodes
        if node.HasField("window_aggregate")
    )


@pytest.mark.parametrize(
    "script",
    [
        TABLES + TOTALS.upper().replace(" ", " /* - */ "),
        TABLES
        + "SELECT COUNT(DISTINCT s.y) n, hop('2s', '10s') AS w, Count(1) FILTER (WHERE (flag)), "
        "(v) % 2 AS odd, sum((price)) + 1, key FROM (SELECT x AS y, k AS key, * FROM t) s "
        "WHERE (big > 0) GROUP BY odd, w, 6 HAVING n > 1",
        f"{TABLES} SELECT k FROM ({TOTALS}) WHERE k <> ''",
        f"{TABLES}{HOLES} INSERT INTO a SELECT doc FROM t; INSERT INTO b {TOTALS}",
        f"{TABLES}{HOLES} INSERT INTO a {TOTALS}; INSERT INTO b {TOTALS}",
        TABLES.replace("doc TEXT", "extra INT").replace("'2' MINUTE", "'1' HOUR") + TOTALS,
        TABLES.replace("'t.parquet'", "'/data/./t.parquet', bad_data = 'drop'") + TOTALS,
    ],
    ids=["layout", "spelling", "later steps", "other sink", "twice", "other columns", "options"],
)
def test_state_keeps_its_name_while_its_meaning_holds(script):
    assert state(script) == state(TABLES + TOTALS)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("big > 0", "big > 1"),
        ("v % 2", "v % 3"),
        ("sum(price)", "max(price)"),
        ("WHERE flag", "WHERE NOT flag"),
        ("DISTINCT x", "DISTINCT u"),
        ("'10' SECOND", "'12' SECOND"),
        ("DECIMAL(10, 2)", "DECIMAL(10, 3)"),
        ("'t.parquet'", "'u.parquet'"),
        ("TABLE t,", "TABLE other,"),
    ],
)
def test_state_changes_its_name_with_its_meaning(old, new):
    assert state((TABLES + TOTALS).replace(old, new)) != state(TABLES + TOTALS)


def test_state_names_are_part_of_the_stored_format():
    """If this fails, existing checkpoints would no longer be found."""
    assert [name for name, _ in state(TABLES + TOTALS)] == [
        "1ac574c9b92a02c5845cfaf1",
        "3836856667dfdd22f216dc66",
        "4d7088376a1974c65a230af6",
    ]


def test_the_same_relative_path_in_another_folder_is_other_data():
    assert state(TABLES + TOTALS, "/elsewhere") != state(TABLES + TOTALS)


def test_explain_shows_chains_columns_time_and_state():
    text = explain(compile_script(f"{TABLES} SELECT sum(v) FROM {HOP} GROUP BY k, window_end"))
    for phrase in (
        "Chain 1: reads t",
        "decodes 3 of 14 columns: ts, k, v",
        "watermark: ts - 2 minutes",
        "Chain 2: shuffle from pane_aggregate_1, by the hash of k",
        "hopping windows of 10 seconds every 2 seconds",
        "sum(v) by k, for each pane",
        "10 seconds of event time",
        "all to one subtask",
    ):
        assert phrase in text


def test_explain_says_which_state_grows_and_when_it_expires():
    query = f"{TABLES} SELECT DISTINCT k FROM t"
    kept = explain(compile_script(query))
    assert "grows without bound" in kept
    assert "silent" not in kept.partition("group_aggregate_1")[2]
    assert "(k) that is silent for 36 hours" in explain(
        compile_script(f"SET state_ttl = '36h'; {query}")
    )


@pytest.mark.parametrize(
    ("query", "line"),
    [
        (
            "SELECT a.k FROM t a ASOF JOIN other b ON a.k = b.k AND a.ts >= b.ts",
            "join_1: temporal inner join",
        ),
        (
            "CREATE TABLE z (k TEXT) WITH (connector = 'sql', url = 'sqlite:///z.db', table = 'z');"
            "SELECT t.k FROM t LEFT JOIN z FOR SYSTEM_TIME AS OF PROCTIME() ON t.k = z.k",
            "join_1: lookup left join with z (sql)",
        ),
        (
            "SELECT k, random() FROM (SELECT k, count(*) FROM t GROUP BY k)",
            "remember_1: store computed values for retractions to repeat",
        ),
    ],
)
def test_explain_says_what_an_operator_does(query, line):
    assert line in explain(compile_script(TABLES + query))


def test_the_order_of_grouping_sets_does_not_name_their_state():
    def states(sets):
        plan = compile_script(f"{TABLES} SELECT k, v, count(*) FROM t GROUP BY {sets}")
        return {node.state.name for node in plan.nodes}

    assert states("ROLLUP (k, v)") == states("GROUPING SETS ((v, k), (), (k))")
    assert states("ROLLUP (k, v)") != states("ROLLUP (v, k)")


@pytest.mark.slow
@pytest.mark.parametrize("first", ["syntax.parser", "bind.script"])
def test_sqlglots_compiled_modules_are_passed_over(tmp_path, first):
    """sqlglotc puts an extension module beside parser.py. This one would fail to load."""
    shutil.copytree(os.path.dirname(sqlglot.__file__), tmp_path / "sqlglot")
    (tmp_path / "sqlglot" / f"parser{EXTENSION_SUFFIXES[0]}").write_bytes(b"")
    program = f"import tailrace.compiler.{first}, sqlglot.parser as p; print(p.__file__)"
    shown = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert shown.strip() == str(tmp_path / "sqlglot" / "parser.py")
