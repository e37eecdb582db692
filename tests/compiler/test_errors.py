"""Every mistake is a CompileError that points at the right place."""

import pickle
import random
import re
import time
from pathlib import Path

import pytest
from sql.case_files import CASES as QUERIES

from support.harnesses.sql_cases import TABLES, compile_script
from tailrace.compiler import CompileError, limits

HERE = Path(__file__).parent
SHORTHANDS = {
    r"\bFILE\b": "WITH (connector = 'filesystem', path = 'a.csv')",
    r"\bHOLE\b": "WITH (connector = 'blackhole')",
    r"(?<!' )\bMINUTE\b": "tumble(INTERVAL '1 minute')",
}
CASES = re.findall(r"^(\S.*)\n    (.*)$", (HERE / "errors.txt").read_text(), re.MULTILINE)


def refusal(script, **variables):
    with pytest.raises(CompileError) as raised:
        compile_script(script, **variables)
    return raised.value


@pytest.mark.parametrize(("sql", "phrases"), CASES, ids=[sql for sql, _ in CASES])
def test_a_mistake_is_named_and_located(sql, phrases):
    for shorthand, meaning in SHORTHANDS.items():
        sql = re.sub(shorthand, meaning, sql)
    error = refusal(TABLES + sql.replace("»", ""), words="1 OR true", reference="${env:HOME}")
    message, _, _, *advice = str(error).splitlines()
    for phrase in phrases.split(" | "):
        assert phrase in "\n".join([message, *advice])
    assert (error.line, error.column) == (TABLES.count("\n") + 1, sql.index("»") + 1), str(error)


def test_the_report_shows_the_line_with_a_caret_and_advice():
    error = refusal(TABLES.replace("\n", " ") + "\r\nSELECT\r\n\t'é', prise\r\nFROM t")
    assert str(error).splitlines() == [
        "job.sql:3:7: There is no column 'prise'.",
        "   'é', prise",
        "        ^",
        "Did you mean 'price'?",
    ]
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_a_long_line_is_cut_around_the_caret():
    _, line, caret, _ = str(refusal(f"{TABLES}SELECT {'v, ' * 99}prise{', v' * 99} FROM t")).split(
        "\n"
    )
    assert len(line) < 130
    assert line[caret.index("^") :].startswith("prise")


@pytest.mark.parametrize("script", ["", " ;\n; ", "-- nothing\n/* here */", "\ufeff"])
def test_an_empty_script_is_refused(script):
    assert "job.sql:1:1: The script is empty." in str(refusal(script))


@pytest.mark.parametrize(("sql", "value"), [("'a\0'", ""), ("'${x}'", "\0"), ("'${x}'", "\udcff")])
def test_what_is_not_text_is_refused(sql, value):
    assert "not text" in str(refusal(f"{TABLES}SELECT {sql} FROM t", x=value))


def test_a_secret_stays_out_of_errors(monkeypatch):
    monkeypatch.setenv("FOLDER", "/no/such/hunter2")
    error = refusal(
        "CREATE TABLE a WITH (connector = 'filesystem', path = '${env:FOLDER}/a.csv'); FROM a"
    )
    assert "hunter2" not in str(error)
    assert "${env:FOLDER}/a.csv" in str(error).splitlines()[0]


def chain(step, length):
    ctes = ", ".join(f"c{n + 1} AS ({step.format(f'c{n}')})" for n in range(length))
    return f"WITH c0 AS (SELECT v FROM t), {ctes} SELECT * FROM c{length}"


def nested(opening, middle, closing, depth):
    return opening * depth + middle + closing * depth


TOO_LARGE = {
    "script": ("SELECT k FROM t" + " " * limits.SCRIPT_CHARACTERS, "characters"),
    "brackets": (f"SELECT {nested('(', 'v', ')', 5000)} FROM t", "nested"),
    "subqueries": (nested("SELECT * FROM (", "FROM t", ")", 500), "nested"),
    "case": (f"SELECT {nested('CASE WHEN flag THEN ', 'v', ' END', 3000)} FROM t", "nested"),
    "not": (f"SELECT {'NOT ' * 9000} flag FROM t", "nested"),
    "minus": (f"SELECT {'- ' * 9000} v FROM t", "nested"),
    "type": (f"SELECT v::{nested('ARRAY<', 'INT', ' >', 900)} FROM t", "nested"),
    "backtracking": (f"SELECT {nested('struct(date(', 'v', '))', 30)} FROM t", "nested|function"),
    "sum": (f"SELECT {'v + ' * 9000} v FROM t", "deep"),
    "casts": (f"SELECT v{'::INT' * 9000} FROM t", "deep"),
    "aliases": (
        f"SELECT v AS a0, {', '.join(f'a{n} + a{n} AS a{n + 1}' for n in range(60))} FROM t",
        "terms",
    ),
    "computed columns": (
        f"CREATE TABLE a (a0 INT, {', '.join(f'a{n + 1} AS a{n} + a{n}' for n in range(60))}) "
        "WITH (connector = 'filesystem', path = 'a.csv'); FROM a",
        "too long",
    ),
    "steps": (chain("SELECT v + 1 AS v FROM {}", 1000), "operators on its tables"),
    "doubling": (chain("FROM {0} UNION ALL FROM {0}", 60), "times over"),
    "branches": (" UNION ALL ".join(["SELECT v FROM t"] * 3000), "times over"),
    "plan": (
        "".join(
            f"CREATE TABLE s{n} WITH (connector = 'blackhole');"
            f"INSERT INTO s{n} SELECT v AS w FROM t;"
            for n in range(limits.PLAN_NODES // 2)
        ),
        "operators",
    ),
}


@pytest.mark.parametrize(("sql", "reason"), TOO_LARGE.values(), ids=TOO_LARGE)
def test_a_script_past_a_limit_is_refused_quickly(sql, reason):
    started = time.process_time()
    assert re.search(reason, str(refusal(TABLES + sql)).partition("\n")[0])
    assert time.process_time() - started < 5


@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT {nested('abs(', 'v', ')', limits.NESTING - 1)} FROM t",
        nested("SELECT * FROM (", "FROM t", ")", limits.NESTING - 1),
        f"SELECT {'v + ' * limits.EXPRESSION_DEPTH} v FROM t",
        f"SELECT v IN ({', '.join(map(str, range(10_000)))}) FROM t",
        chain("SELECT v + v AS v FROM {} WHERE v > 0", limits.QUERY_STEPS // 2 - 1),
        " UNION ALL ".join(["SELECT v FROM t"] * limits.ROUTES),
    ],
    ids=["calls", "subqueries", "sum", "list", "doubling expression", "branches"],
)
def test_a_script_at_a_limit_gives_a_small_plan(sql):
    assert compile_script(TABLES + sql).ByteSize() < 300_000


@pytest.mark.parametrize("seed", range(4))
def test_a_mangled_script_compiles_or_is_refused(seed):
    pick = random.Random(seed)
    table = "CREATE TABLE t (ts TIMESTAMP, k TEXT, v INT, price DECIMAL(9, 2), flag BOOLEAN) "
    table += "WITH (connector = 'filesystem', path = 'a.csv');"
    scripts = [case.script for case in QUERIES]
    scripts += [sql.replace("»", "") for sql, _ in CASES]
    scripts = [re.findall(r"'[^']*'|\w+|\S", script) for script in scripts]
    refused = 0
    for _ in range(100):
        words = list(pick.choice(scripts))
        at = pick.randrange(len(words))
        words[at : at + pick.randrange(2)] = pick.sample(pick.choice(scripts), pick.randrange(2))
        script = f"{table}\n{' '.join(words)}"
        try:
            compile_script(script)
        except CompileError as error:
            refused += 1
            assert error.line == 2, script
    assert 0 < refused < 100


def test_the_quoted_line_shows_no_secret_and_keeps_its_caret():
    options = "url = 'postgresql://me:hunter2@db/x', 'password' = 'hunter3', tabel = '${env:T}'"
    line, caret = str(
        refusal(f"CREATE TABLE a (n INT) WITH (connector = 'sql',\n{options});\nSELECT * FROM a")
    ).split("\n")[1:3]
    assert "hunter" not in line
    assert line[caret.index("^") :].startswith("tabel = '${env:T}'")
