"""A condition on the clock is refused where its outcome would be kept."""

import pytest

from support.harnesses.editing import into, replay_folder
from support.processes import released
from tailrace.compiler import CompileError, compile_sql

FILES = "connector = 'filesystem', path"
COLUMNS = "k INT, ts TIMESTAMP, WATERMARK FOR ts"
TABLES = f"""
CREATE TABLE live ({COLUMNS}, age AS now() - ts) WITH ({FILES} = 'l.json', watch = true);
CREATE TABLE other ({COLUMNS}) WITH ({FILES} = 'o.json', watch = true);
CREATE TABLE file ({COLUMNS}) WITH ({FILES} = 'f.json');
CREATE TABLE cdc (k INT PRIMARY KEY, ts TIMESTAMP)
WITH ({FILES} = 'c.json', format = 'debezium_json', watch = true);
CREATE VIEW recent AS SELECT k, ts FROM live WHERE ts > now() - INTERVAL '1' HOUR;
CREATE VIEW stamped AS SELECT k, ts, now() AS seen FROM live;
CREATE TABLE out WITH (connector = 'blackhole');
"""
UDF = "import tailrace\n@tailrace.udf\ndef double(n: int) -> int:\n    return 2 * n"
HOUR = "INTERVAL '1' HOUR"
CLOCKS = [
    *("now()", "current_timestamp", "CURRENT_DATE", "today()", "localtimestamp"),
    *("get_current_timestamp()", "transaction_timestamp()", "current_localtimestamp()"),
    *("current_row_timestamp()", f"ago({HOUR})", "ts + age(ts)", "PROCTIME()"),
    *("DATE '2024-01-01' + localtime", "DATE '2024-01-01' + current_time"),
    "TO_TIMESTAMP(DATE_FORMAT(now(), 'yyyy-MM-dd'), 'yyyy-MM-dd')",
]


def compiled(query):
    udfs = {"udfs.py": UDF} if "double(" in query else {}
    script = f"{TABLES} INSERT INTO out {query}"
    return compile_sql(script, filename="job.sql", base_folder="/", variables={}, udf_files=udfs)


@pytest.mark.parametrize(
    "query",
    [
        *(f"SELECT k FROM cdc WHERE ts > {clock}" for clock in CLOCKS),
        "SELECT count(*) FROM recent",
        f"SELECT count(*) FROM stamped WHERE seen - ts < {HOUR}",
        f"SELECT count(*) FROM live WHERE age < {HOUR}",
        f"SELECT k FROM live GROUP BY k HAVING max(ts) < now() - {HOUR}",
        f"SELECT count(*) FILTER (WHERE ts > now() - {HOUR}) FROM live",
        "SELECT sum(CASE WHEN ts::DATE = current_date THEN double(k) END) FROM live",
        "SELECT ts > today() AS is_today, count(*) FROM live GROUP BY 1",
        "SELECT sum(k) FILTER (WHERE ts > today()) OVER (PARTITION BY k) FROM live",
        "SELECT sum(CASE ts::DATE WHEN current_date THEN 1 END) FROM live",
        "SELECT count(nullif(ts::DATE, current_date)) FROM live",
        f"SELECT k FROM live GROUP BY k HAVING arg_max(age, ts) < {HOUR}",
        "SELECT * FROM recent ORDER BY k LIMIT 3",
        "SELECT * FROM live QUALIFY max(ts) OVER (PARTITION BY k) > now()",
        "SELECT o.k FROM other o JOIN recent USING (k)",
        "SELECT o.k FROM other o JOIN stamped s ON s.k = o.k AND s.seen > o.ts",
        "SELECT l.k FROM live l JOIN (SELECT k FROM file WHERE ts > now()) USING (k)",
        "SELECT o.k FROM other o JOIN recent FOR SYSTEM_TIME AS OF o.ts USING (k)",
        f"SELECT k FROM live WHERE ts > (SELECT now() - {HOUR})",
        "SELECT k FROM other WHERE k NOT IN (SELECT k FROM recent)",
        "SELECT c.k FROM cdc c WHERE EXISTS (FROM file WHERE k = c.k AND ts > now())",
    ],
)
def test_an_outcome_that_would_be_kept_is_refused(query):
    with pytest.raises(CompileError, match=r"(?s)tested once for each row.*HOP.*PROCTIME"):
        compiled(query)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM recent",
        "SELECT DISTINCT k FROM recent",
        f"SELECT count(*) FROM recent GROUP BY tumble({HOUR})",
        "SELECT count(*) FROM file WHERE ts > now()",
        f"SELECT count(*) FROM live WHERE ts > PROCTIME() - {HOUR}",
        "SELECT r.k FROM recent r JOIN file USING (k)",
        "SELECT l.k FROM live l JOIN other o USING (k) WHERE o.ts > now()",
        "SELECT r.k FROM recent r JOIN other o ON r.k = o.k AND r.ts = o.ts",
        "SELECT r.k FROM recent r JOIN other FOR SYSTEM_TIME AS OF r.ts USING (k)",
        "SELECT k, arg_max(ts, seen) AS t FROM stamped GROUP BY k HAVING t > '2024-01-01'",
        "SELECT k, last(ts ORDER BY seen) FROM stamped GROUP BY k HAVING count(seen) > 1",
        "SELECT count(*) FROM stamped WHERE seen IS NOT NULL",
        "SELECT k, count(*), now() AS updated FROM live GROUP BY k",
        "SELECT current_date, max(seen) FILTER (WHERE k > 0) FROM stamped GROUP BY 1",
        "SELECT k, seen FROM stamped QUALIFY row_number() OVER (PARTITION BY k ORDER BY seen) = 1",
        "SELECT k FROM cdc WHERE random() < 0.5 AND 'now()' <> k::TEXT",
        "SELECT k FROM cdc WHERE list_sum([x * random() FOR x IN [k, 1]]) > double(k)",
        f"SELECT k FROM cdc WHERE age(ts, TIMESTAMP '2024-01-01') > {HOUR}",
    ],
)
def test_an_outcome_that_is_final_is_allowed(query):
    assert compiled(query).nodes[-1].HasField("sink")


def test_only_a_table_whose_outcomes_are_kept_must_be_read_once():
    def is_read_once(query):
        return compiled(query).nodes[0].source.is_read_once

    assert is_read_once("SELECT count(*) FROM file WHERE ts > now()")
    assert not is_read_once("SELECT * FROM file WHERE ts > now()")


@pytest.mark.soak
@pytest.mark.parametrize("watch", ["false", "true"])
def test_the_advice_keeps_what_the_released_version_counted(workspace, watch):
    def write(clock, watch):
        table = f"CREATE TABLE t ({COLUMNS}) WITH ({FILES} = 't.json', watch = {watch});"
        query = f"SELECT k, count(*) AS n FROM t WHERE ts < {clock} GROUP BY k"
        workspace.write("job.sql", table + into("out", query))

    row = {"k": 1, "ts": "2024-01-01T00:00:00"}
    workspace.write_rows("t.json", [row])
    write("now()", "false")
    released.run(workspace, "--workers", 0)
    workspace.append_rows("t.json", [row])
    write("now()", watch)
    refused = workspace.start().finish(expect=2 if watch == "true" else 1)
    assert "PROCTIME()" in refused.stderr and "--keep-state" in refused.stderr
    write("PROCTIME()", "false")
    workspace.run("--keep-state")
    assert list(replay_folder(workspace / "out")) == ['{"k": 1, "n": 2}']
