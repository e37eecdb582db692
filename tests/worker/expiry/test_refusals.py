"""A TTL or a hint that cannot be honoured is refused."""

import pytest

from support.harnesses.expiry import TABLES, plan_of
from tailrace.dataflow.errors import CompileError

DAY = "/*+ STATE_TTL('t' = '1d') */"


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (
            "SELECT /*+ STATE_TTL('d' = '365d') */ t.v FROM t JOIN keyed d USING (k)",
            "rows of 'd' cannot expire, because its rows can be retracted by the changelog table",
        ),
        (f"SELECT {DAY} t.v FROM changes LEFT JOIN t USING (k)", "must meet the matches"),
        (f"SELECT {DAY} t.v FROM t JOIN u ON t.k < u.k", "the join has no equality"),
        (f"SELECT {DAY} median(v) FROM t", "it has no key"),
        (f"SELECT max(n) FROM (SELECT {DAY} count(*) n FROM t GROUP BY k)", "none of its keys"),
        (f"SELECT DISTINCT k FROM (SELECT {DAY} k FROM t UNION ALL SELECT k FROM u)", "no TTL"),
        (f"SELECT {DAY} DISTINCT k FROM t AS a", "FROM has no table 't'"),
        (f"SELECT DISTINCT k FROM t {DAY}", "must follow the word SELECT"),
        ("SELECT /*+ STATE_TTL('t') */ DISTINCT k FROM t", "malformed"),
        ("SELECT /*+ STATE_TTL('t' = '1d', 't' = '2d') */ DISTINCT k FROM t", "twice"),
        ("SELECT /*+ STATE_TTL('t' = '5') */ DISTINCT k FROM t", "not a duration"),
        (
            "SELECT /*+ STATE_TTL('u' = '1d') */ t.v "
            "FROM t JOIN u FOR SYSTEM_TIME AS OF PROCTIME() ON t.k = u.k",
            "Give the table the option state_ttl",
        ),
        ("SELECT /*+ LOOKUP('table'='u', 'retry-predicate'='lookup_miss') */ k FROM t", "retries"),
        ("SELECT /*+ EARLY_FIRE('delay'='5s') */ k FROM t", "EARLY_FIRE hint is not supported"),
    ],
)
def test_a_hint_is_never_ignored(query, message):
    with pytest.raises(CompileError, match=message):
        plan_of(query, before="")


@pytest.mark.parametrize(
    ("path", "ttl", "message"),
    [
        ("'k.json'", "1 day", "retracted by the changelog table 'keyed'"),
        ("'t.json'", "soon", "Bad TTL for 't'"),
        ("'t.json'", "0s", "write 'never'"),
    ],
)
def test_a_tables_option_is_never_ignored(path, ttl, message):
    tables = TABLES.replace(path, f"{path}, state_ttl = '{ttl}'")
    with pytest.raises(CompileError, match=message):
        plan_of("SELECT t.v FROM t JOIN keyed USING (k)", tables=tables)
