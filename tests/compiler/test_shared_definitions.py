"""Macros, LIKE and INCLUDE each give the plan of the script that spells everything out."""

import pytest

from support.harnesses.sql_cases import TABLES
from tailrace.compiler import CompileError, compile_sql
from tailrace.compiler.syntax.script_secrets import sealed_script
from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.scripts.files import ScriptFiles
from tailrace.dataflow.scripts.outline import Outline

MACROS = """
CREATE MACRO net(gross, rate := 1.19) AS gross / rate;
CREATE MACRO twice(a) AS net(a) + net(a);
CREATE MACRO big_one(n) AS n > 5 AND n IS NOT NULL;
CREATE MACRO less(a, b) AS a - b;
CREATE MACRO total(n BIGINT) AS sum(n);
CREATE MACRO city(p) AS p.city;
CREATE MACRO suffixed(list, s) AS list_transform(list, lambda k: k || s);
CREATE MACRO pair(a) AS struct_pack(a := a, b := {'a': a});
CREATE FUNCTION date_part(a, b) AS 0;
"""


def compiled(text, includes=None, **variables):
    return compile_sql(
        text, filename="jobs/job.sql", base_folder="/", variables=variables, includes=includes
    )


def into_sink(query):
    return f"{TABLES} CREATE TABLE o WITH (connector = 'blackhole'); INSERT INTO o {query};"


@pytest.mark.parametrize(
    ("call", "spelled"),
    [
        ("net(v) * 2", "v / 1.19 * 2"),
        ("2 / NET(v + 1, rate := big * 2)", "2 / ((v + 1) / (big * 2))"),
        ("twice(net(v, 3))", "v / 3 / 1.19 + v / 3 / 1.19"),
        ("less(less(v, 1), less(b => 2, a => big))", "v - 1 - (big - 2)"),
        ("-less(v, -1)::INT", "-(v - -1)::INT"),
        (
            "NOT big_one(v) OR big_one(big)",
            "NOT (v > 5 AND v IS NOT NULL) OR big > 5 AND big IS NOT NULL",
        ),
        ("city(t.place) || city({'city': k})", "t.place.city || ({'city': k}).city"),
        ("suffixed(tags, k)", "list_transform(tags, lambda item: item || k)"),
        ("pair(v)", "struct_pack(a := v, b := {'a': v})"),
        ("extract(year FROM ts)", "date_part('year', ts)"),
    ],
)
def test_a_macro_gives_the_plan_and_the_state_of_its_expression(call, spelled):
    query = "SELECT {} AS key, {} AS n FROM t GROUP BY key"
    with_macros = compiled(MACROS + into_sink(query.format(call, "total(v)")))
    assert with_macros == compiled(into_sink(query.format(spelled, "sum(v::BIGINT)")))


def test_a_macro_works_in_a_table_and_a_changed_body_is_another_plan():
    def plan(body, late="late(ts)"):
        return compiled(f"""CREATE MACRO late(t) AS t - INTERVAL '5' SECOND;
            CREATE MACRO f(n) AS {body};
            CREATE TABLE s (ts TIMESTAMP, v INT, w AS f(v), WATERMARK FOR ts AS {late})
            WITH (connector = 'filesystem', path = 's.json');
            SELECT tumble(INTERVAL '1' HOUR) AS window, sum(w) FROM s GROUP BY 1""")

    assert plan("n + 1") == plan("n + 1", "ts - INTERVAL '5' SECOND") != plan("n + 2")


BASE = """CREATE TABLE base (
  ts TIMESTAMP, v INT, w AS v + 1, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH (connector = 'filesystem', format = 'json');
"""
FILE = "connector = 'filesystem', format = 'json', path = 'a'"
MARK = "WATERMARK FOR ts AS ts - INTERVAL '5' SECOND"


@pytest.mark.parametrize(
    ("like", "spelled"),
    [
        ("WITH (path = 'a') LIKE base", f"(ts TIMESTAMP, v INT, w AS v + 1, {MARK}) WITH ({FILE})"),
        (
            "(LIKE base, k TEXT) WITH (path = 'a', format = 'csv')",
            f"(ts TIMESTAMP, v INT, w AS v + 1, k TEXT, {MARK}) "
            f"WITH ({FILE.replace('json', 'csv')})",
        ),
        (
            "(w AS v + 2, WATERMARK FOR ts) WITH (path = 'a') "
            "LIKE base (OVERWRITING GENERATED OVERWRITING WATERMARKS)",
            f"(ts TIMESTAMP, v INT, w AS v + 2, WATERMARK FOR ts) WITH ({FILE})",
        ),
        (
            "WITH (connector = 'filesystem', path = 'a.csv') "
            "LIKE base (EXCLUDING ALL, INCLUDING WATERMARKS)",
            f"(ts TIMESTAMP, v INT, {MARK}) WITH (connector = 'filesystem', path = 'a.csv')",
        ),
    ],
)
def test_like_copies_a_table_that_need_not_be_complete(like, spelled):
    query = "SELECT * FROM s"
    copied = compiled(f"{BASE} CREATE TABLE s {like}; {query}")
    assert copied == compiled(f"CREATE TABLE s {spelled}; {query}")


DOUBLING = "".join(f"CREATE MACRO m{n + 1}(a) AS m{n}(m{n}(a));" for n in range(40))


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("CREATE MACRO f(a) AS f(a) + 1", "'f' calls itself"),
        ("CREATE MACRO f(a) AS g(a); CREATE MACRO g(a) AS f(a)", "'g' calls itself"),
        (f"CREATE MACRO m0(a) AS a + a; {DOUBLING}", "more than 50,000 terms"),
        ("CREATE MACRO f(a) AS a + v", "no parameter 'v'"),
        ("CREATE MACRO f(a) AS TABLE SELECT 1", "table macro"),
        ("CREATE MACRO f(a) AS a, (a, b) AS b", "overloads"),
        ("CREATE MACRO f(a) AS (SELECT a)", "subquery in a macro"),
        ("CREATE MACRO f(a := 1, b) AS a", "'b' has no default"),
        ("CREATE MACRO trim(a) AS a", "part of SQL's syntax"),
        (f"{MACROS} CREATE MACRO net(a) AS a", "already defined"),
        (f"{MACROS} SELECT net()", "needs a value for 'gross'"),
        (f"{MACROS} SELECT net(1, 2, 3)", "too many arguments"),
        (f"{MACROS} SELECT net(1, rat := 2)", "Did you mean 'rate'"),
        (f"{MACROS} SELECT net(1, gross := 2)", "'gross' twice"),
        (f"{MACROS} SELECT total(1) OVER ()", "takes no OVER"),
        (MACROS, "nothing to run"),
        (f"{BASE} CREATE TABLE s LIKE bas", "Did you mean 'base'"),
        (f"{BASE} CREATE TABLE s (V INT) LIKE base", "already has the column 'V'"),
        (f"{BASE} CREATE TABLE s (WATERMARK FOR ts) LIKE base", "OVERWRITING WATERMARKS"),
        (f"{BASE} CREATE TABLE s WITH (format = 'csv') LIKE base (INCLUDING ALL)", "'format'"),
        (f"{BASE} CREATE TABLE s LIKE base (OVERWRITING ALL)", "Expected one of GENERATED"),
        ("CREATE VIEW w AS SELECT 1 AS n; CREATE TABLE s LIKE w", "'w' is a view"),
        ("INCLUDE '${file}'", "cannot hold a variable"),
        ("INCLUDE 'a.sql' SELECT 1", "with the semicolon"),
    ],
    ids=lambda text: text[-30:],
)
def test_a_mistake_is_refused_by_name(text, phrase):
    with pytest.raises(CompileError, match=phrase):
        compiled(text, file="a.sql")


@pytest.fixture
def compile_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def compile_files(text, files):
        for name, content in {"jobs/job.sql": text, **files}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(content)
        script = ScriptFiles.read(text, "jobs/job.sql")
        return compile_sql(**script.compiler_arguments(), base_folder="/")

    return compile_files


def test_included_files_nest_and_are_taken_once(compile_files):
    files = {
        "jobs/tables.sql": TABLES,
        "common/views.sql": """/* /* INCLUDE 'no'; */ ' */ include '../jobs/tables.sql';
            CREATE VIEW w AS SELECT v + ${n}, ';INCLUDE ''x'';' AS s FROM t;
            CREATE TABLE unused WITH (connector = 'kafka', topic = '${env:NOT_SET}');
            CREATE VIEW unbound AS SELECT some_udf(a) FROM unused""",
    }
    text = """-- tailrace: --set n=2
        INCLUDE 'tables.sql'; INCLUDE '../common/views.sql'; INCLUDE './tables.sql';
        SELECT * FROM w"""
    spelled = f"{TABLES} SELECT * FROM (SELECT v + ${{n}}, ';INCLUDE ''x'';' AS s FROM t)"
    assert compile_files(text, files) == compiled(spelled, n="2")


@pytest.mark.parametrize(
    ("included", "report"),
    [
        ("\n CREATE VIEW w AS SELECT nope", r"common/a.sql:2:26: There is no column.*\n.*nope\n"),
        ("\n\nSELECT 'open", "common/a.sql:3:8: This string is unterminated"),
        ("INCLUDE 'b.sql'", "common/a.sql:1:9: The included file common/b.sql is missing"),
        ("INCLUDE '../jobs/job.sql'", "jobs/job.sql includes common/a.sql includes jobs/job.sql"),
        ("CREATE VIEW ww AS SELECT 1 AS n", "jobs/job.sql:2:15: (?s:.*)Did you mean 'ww'"),
        ("-- " + "x" * 500_000, "longer than 500,000"),
    ],
    ids=range(6),
)
def test_an_error_names_its_own_file(compile_files, included, report):
    with pytest.raises(CompileError, match=report):
        compile_files("INCLUDE '../common/a.sql';\nSELECT * FROM w", {"common/a.sql": included})


def test_secrets_are_sealed_across_files_and_through_like():
    includes = {
        "hook.sql": """CREATE TABLE base (counter BIGINT) WITH (connector = 'webhook',
            endpoint = 'http://h/hunter2', 'headers.X-Pin' = '${pin}')"""
    }
    text = """-- tailrace: --set 'pin=a hunter2'
        INCLUDE 'hook.sql'; CREATE TABLE i WITH (connector = 'impulse');
        CREATE TABLE o WITH ('headers.X-Other' = 'hunter2') LIKE base;
        INSERT INTO o SELECT counter FROM i"""
    stored = sealed_script(text, {"pin": "a hunter2"}, includes)
    assert "hunter2" not in str(stored)
    plan = compiled(stored.query, stored.includes, **stored.variables)
    assert plan == compiled(text, includes, pin="a hunter2")
    with pytest.raises(CompileError, match="X-Other") as error:
        compiled(text.replace("LIKE base", "LIKE bas"), includes, pin="a")
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "only_defines"),
    [
        (f"{BASE} {MACROS} SET state_ttl = '1 day'; INCLUDE 'a'; -- INSERT", True),
        ("CREATE OR REPLACE VIEW w AS SELECT 'INSERT' FROM TABLE(f(TABLE t))", True),
        ("CREATE TABLE o WITH (connector = 'stdout') AS SELECT 1", False),
        ("CREATE WORKFLOW w ON t STAGES (a)", False),
        ("CREATE TABLE o (n INT) INSERT INTO o SELECT 1", False),
        (f"{BASE} INSRT INTO o SELECT 1", False),
    ],
    ids=range(6),
)
def test_a_file_that_may_have_something_to_run_is_no_mere_definition(text, only_defines):
    assert Outline.of(text).only_defines == only_defines


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("--shedule manual", "Did you mean '--schedule'"),
        ("--parallelism 0", "whole number from 1"),
        ("--memory", "needs a value"),
        ("--set a='b", "No closing quotation"),
        ("--udf none.py", "Cannot read jobs/none.py"),
    ],
)
def test_a_bad_flag_in_a_script_is_refused(line, phrase):
    with pytest.raises(UsageError, match=phrase):
        ScriptFiles.read(f"-- tailrace: {line}\nSELECT 1", "jobs/job.sql")
