"""Statements, tables and types as Arroyo and Flink spell them."""

import re
from datetime import timedelta
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from support.docs.manual import texts
from support.harnesses.sql_cases import (
    TABLES,
    as_multiset,
    batch_answer,
    compile_script,
    read_cases,
    table_rows,
)
from support.workspace import open_workspace
from tailrace.compiler import CompileError
from tailrace.compiler.bind.script import bind_script
from tailrace.compiler.bind.tables.inference import Inferences
from tailrace.compiler.bind.tables.settings import Settings
from tailrace.compiler.syntax.statements import parse_script

HERE = Path(__file__).parent
SCRIPTS = read_cases(HERE / "scripts.sql")
MISTAKES = re.findall(r"^(\S.*)\n    (.*)$", (HERE / "errors.txt").read_text(), re.MULTILINE)
CLICKS, *PRINTED = texts("docs/migrating.md", "json")
EXAMPLES = list(zip(texts("docs/migrating.md", "sql"), PRINTED, strict=True))
FILE = "WITH (connector = 'filesystem', path = 'a.csv')"
HOLE = "WITH (connector = 'blackhole')"


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """The folder in which one pipeline has run every script."""
    script = TABLES
    for number, case in enumerate(SCRIPTS):
        definitions, _, query = case.values[0].partition("-- batch")[0].rpartition(";")
        script += f"""{definitions};
            CREATE TABLE out{number}
            WITH (connector = 'filesystem', path = 'out{number}', format = 'parquet') AS {query};"""
    with open_workspace(tmp_path_factory.mktemp("scripts")) as workspace:
        for name, rows in table_rows().items():
            pq.write_table(rows, workspace / f"{name}.parquet")
        workspace.write("job.sql", script)
        workspace.run("--parallelism", "2")
    return workspace.folder


@pytest.mark.slow
@pytest.mark.parametrize("number", range(len(SCRIPTS)), ids=[case.id for case in SCRIPTS])
def test_a_script_gives_the_batch_answer(outputs, number):
    expected = as_multiset(batch_answer(SCRIPTS[number].values[0].partition("-- batch")[2]))
    assert expected
    assert as_multiset(pq.read_table(outputs / f"out{number}")) == expected


@pytest.mark.parametrize(("sql", "phrases"), MISTAKES, ids=[sql for sql, _ in MISTAKES])
def test_a_mistake_is_named_and_located(sql, phrases):
    sql = sql.replace("FILE", FILE).replace("HOLE", HOLE)
    with pytest.raises(CompileError) as raised:
        compile_script(TABLES + sql.replace("»", ""))
    message, _, _, *advice = str(raised.value).splitlines()
    for phrase in phrases.split(" | "):
        assert phrase in "\n".join([message, *advice])
    assert (raised.value.line, raised.value.column) == (TABLES.count("\n") + 1, sql.index("»") + 1)


@pytest.mark.parametrize(("sql", "printed"), EXAMPLES, ids=["Arroyo", "Flink"])
def test_an_example_in_the_docs_prints_what_they_show(workspace, sql, printed):
    workspace.write("clicks.json", CLICKS)
    workspace.write("job.sql", sql)
    assert workspace.run("--parallelism", "1").stdout == printed


def tables(script, side):
    nodes = compile_script(script).nodes
    return [getattr(node, side) for node in nodes if node.HasField(side)]


@pytest.mark.parametrize(
    ("columns", "options", "seconds"),
    [
        ("ts TIMESTAMP, WATERMARK FOR ts", "", 1),
        ("ts TIMESTAMP, WATERMARK FOR ts AS ts", "", 0),
        ("ts TIMESTAMP", ", event_time_field = 'ts'", 1),
        ("ts TIMESTAMP", ", event_time_field = 'ts', watermark_field = 'TS'", 0),
        ("ts TIMESTAMP, w AS ts - INTERVAL '9' SECOND, WATERMARK FOR ts AS (w)", "", 9),
        (
            "s TEXT, ts TIMESTAMP GENERATED ALWAYS AS (CAST(s AS TIMESTAMP)), "
            "watermark TIMESTAMP GENERATED ALWAYS AS (CAST(s AS TIMESTAMP) - INTERVAL '15' SECOND)",
            ", event_time_field = 'ts', watermark_field = 'watermark'",
            15,
        ),
    ],
)
def test_a_watermark_has_the_delay_that_arroyo_gives_it(columns, options, seconds):
    (source,) = tables(f"CREATE TABLE a ({columns}) {FILE[:-1]}{options}); FROM a", "source")
    assert source.event_time.delay_us == seconds * 1_000_000


@pytest.mark.parametrize(
    "option", ["idle_micros = 2000000", "'scan.watermark.idle-timeout' = '2s'"]
)
def test_the_peers_idleness_options_are_ours(option):
    script = f"CREATE TABLE a (ts TIMESTAMP, WATERMARK FOR ts) {FILE[:-1]}, {option}); FROM a"
    assert tables(script, "source")[0].event_time.idle_timeout_us == 2_000_000


def test_flinks_name_for_debezium_is_ours():
    script = f"CREATE TABLE a (n INT) {FILE[:-1]}, 'format' = 'debezium-json'); FROM a"
    assert tables(script, "source")[0].table.changes


@pytest.mark.parametrize(
    ("columns", "key"),
    [
        ("(K TEXT, v INT, PRIMARY KEY (V, k) NOT ENFORCED)", ["v", "K"]),
        ("(k TEXT, v INT, CONSTRAINT pk PRIMARY KEY (k))", ["k"]),
        ("(k TEXT NOT NULL PRIMARY KEY NOT ENFORCED COMMENT 'key', v INT) COMMENT 'all'", ["k"]),
        ("(PRIMARY KEY (V))", ["v"]),
    ],
)
def test_a_primary_key_reaches_the_plan(columns, key):
    script = f"{TABLES} CREATE TABLE a {columns} {HOLE}; INSERT INTO a SELECT k, v FROM t"
    assert tables(script, "sink")[0].table.primary_key == key


@pytest.mark.parametrize("opening", ["EXECUTE STATEMENT SET BEGIN", "begin statement set;"])
def test_a_statement_set_is_its_inserts(opening):
    sinks = f"{TABLES} CREATE TABLE a {HOLE}; CREATE TABLE b {HOLE};"
    inserts = "INSERT INTO a SELECT k FROM t; INSERT INTO b SELECT v FROM t;"
    assert compile_script(f"{sinks} {opening} {inserts} END;") == compile_script(sinks + inserts)


def test_partitioned_by_is_an_option():
    (table,) = parse_script(f"CREATE TABLE a (b INT, c INT) PARTITIONED BY (b, `c`) {FILE}", {})
    assert table.options["partitioning.fields"].value == "b,c"


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("", Settings("fail", None)),
        ("SET 'on_error' = 'reject'; SET State_TTL = '7 days';", Settings("reject", timedelta(7))),
    ],
)
def test_settings_are_collected(statements, expected):
    script = f"{statements} {TABLES} SELECT k FROM t"
    assert (
        bind_script(parse_script(script, {}), script, "/data", "json", Inferences(dict))[1]
        == expected
    )


@pytest.mark.slow
def test_nested_translations_give_a_small_plan():
    nested = "substr_index(" * 30 + "k" + ", '.', v)" * 30
    assert compile_script(f"{TABLES} SELECT {nested} FROM t").ByteSize() < 50_000
