"""Every kind of state that the released version stored leads on to the right answer."""

import shutil

import pytest

from support.harnesses.editing import TABLES, instalments, into, replay_folder, write_instalment
from support.harnesses.stateful_steps import BY_TIME, PAIRS, SECONDS, STEPS, ranked, windowed
from support.processes import released

ROWS = instalments(seed=5, count=6)
SOURCES = f"""{TABLES}
CREATE VIEW src AS SELECT * FROM t WHERE id % 7 > 0;
CREATE TABLE names (k TEXT, name TEXT) WITH (connector = 'filesystem', path = 'names.json');
CREATE TABLE rates (
  k TEXT PRIMARY KEY, rate BIGINT, ts TIMESTAMP, WATERMARK FOR ts AS ts - {SECONDS(5)}
) WITH (connector = 'filesystem', path = 'rates.json', format = 'debezium_json');
CREATE TABLE visits (k TEXT, id BIGINT, ts TIMESTAMP, WATERMARK FOR ts AS ts - {SECONDS(5)})
WITH (connector = 'filesystem', path = 'visits.json');
"""
UDFS = """
import tailrace

@tailrace.udf
def label(k: str, n: int) -> str:
    return f"{k}:{n}"

@tailrace.udaf
def spread(values: list[int]) -> int:
    return max(values) - min(values)
"""
MATCH = "u b ON a.k = b.k AND a.w = b.v"
BY_VISIT = "FROM visits QUALIFY row_number() OVER (PARTITION BY k ORDER BY ts{}) = 1".format
UPDATING = {name: STEPS[name] for name in ("aggregate", "count distinct", "two aggregates")} | {
    "join": STEPS["join"],
    "top n": STEPS["top n"],
    "mixed distinct": "SELECT k, count(*) AS n, count(DISTINCT v) AS d, sum(DISTINCT w) AS s, "
    "avg(x) AS a, median(v) AS m FROM src GROUP BY k",
    "doubles": "SELECT k, round(stddev(x), 6) AS s, count(*) AS n, round(sum(x), 6) AS t, "
    "round(corr(x, id), 6) AS c FROM src GROUP BY k",
    "left join": f"{PAIRS} LEFT JOIN {MATCH}",
    "joined totals": f"SELECT a.k, count(*) AS n FROM src a JOIN {MATCH} GROUP BY a.k",
    "keyed totals": "SELECT k, max(v) AS n, sum(x) AS s FROM keyed GROUP BY k",
    "keyless totals": "SELECT k, min(v) AS n, count(*) AS s FROM keyless GROUP BY k",
    "function": "SELECT label(k, count(*)) AS n, spread(w) AS s FROM src GROUP BY k",
}
OTHERS = {
    "cumulate": windowed("CUMULATE", f"{SECONDS(10)}, {SECONDS(30)}"),
    "rollup": "SELECT k, w, count(*) AS n FROM src GROUP BY ROLLUP (k, w)",
    "right join": f"{PAIRS} RIGHT JOIN {MATCH}",
    "semi join": "SELECT id FROM src WHERE (k, w) IN (SELECT k, v FROM u)",
    "anti join": "SELECT id FROM src a WHERE NOT EXISTS (FROM u WHERE k = a.k AND v = a.w)",
    "comma join": "SELECT a.id, n.name FROM src a, names n, u b "
    "WHERE a.k = b.k AND a.w = b.v AND b.k = n.k",
    "filtered totals": "SELECT * FROM (SELECT w, count(*) AS n FROM src GROUP BY w) WHERE w > 1",
    "except": "SELECT k, v, w FROM src EXCEPT SELECT k, v, w FROM u",
    "temporal join": "SELECT a.id, r.rate FROM src a "
    "LEFT JOIN rates FOR SYSTEM_TIME AS OF a.ts AS r ON a.k = r.k",
    "lookup join": "SELECT name, count(*) AS n FROM src a "
    "JOIN names FOR SYSTEM_TIME AS OF PROCTIME() AS b ON a.k = b.k GROUP BY name",
    "first by time": f"SELECT k, id {BY_VISIT('')}",
    "last by time": f"SELECT k, id {BY_VISIT(' DESC')}",
    "latest two": "SELECT k, id FROM visits "
    "QUALIFY row_number() OVER (PARTITION BY k ORDER BY ts DESC) <= 2",
    "previous": f"SELECT id, lag(id) {BY_TIME}) AS n FROM visits",
    "next": "SELECT id, lead(v) OVER (PARTITION BY k ORDER BY id) AS n FROM src",
    "distinct so far": f"SELECT id, count(DISTINCT id % 4) {BY_TIME}) AS n FROM visits",
    "top n by alias": "SELECT k, count(*) AS n, sum(id) AS s FROM (SELECT k, id, "
    "rank() OVER (PARTITION BY k ORDER BY v DESC) AS place FROM src QUALIFY place <= 3) GROUP BY k",
    "keyed rows": "SELECT * FROM keyed",
    "keyless rows": "SELECT id, v + 1 AS v FROM keyless",
    "keyed top n": ranked("v DESC, id", 2, "keyed"),
    "keyless join": "SELECT a.id, b.id AS other FROM keyless a JOIN keyed b ON a.w = b.v",
}
UPSERTS = into(
    "upserts", "SELECT w, count(*) FROM keyless GROUP BY w", "(w BIGINT PRIMARY KEY, n BIGINT)"
)


def write_input(workspace, numbers):
    """No two visits or rates share a time, so that the answer does not rest on a tie."""
    workspace.write_rows("names.json", [{"k": k, "name": k.upper()} for k in "abc"])
    for number in numbers:
        write_instalment(workspace.folder, ROWS[number])
        seconds = range(7 * number, 7 * number + 7)
        visits = [{"k": "abcde"[s % 5], "id": s, "ts": f"2024-01-01 00:00:{s:02}"} for s in seconds]
        workspace.append_rows("visits.json", visits)
        rates = [{"k": each["k"], "rate": each["id"], "ts": each["ts"]} for each in visits[::3]]
        workspace.append_rows("rates.json", [{"op": "c", "after": rate} for rate in rates])


@pytest.mark.parametrize(
    ("setting", "queries"),
    [("", STEPS | UPDATING | OTHERS), ("SET state_ttl = '1 day';", UPDATING)],
    ids=["lasting", "state_ttl"],
)
def test_an_unchanged_script_resumes_with_its_state(workspace, setting, queries):
    sinks = {f"{name.replace(' ', '_')}_out": query for name, query in queries.items()}
    inserts = [into(name, query) for name, query in sinks.items()]
    workspace.write("job.sql", "\n".join([setting, SOURCES, *inserts, UPSERTS]))
    workspace.write("udfs.py", UDFS)
    names = [*sinks, "upserts"]

    def answers():
        flags = ("--udf", "udfs.py", "--checkpoint-interval", "1h", "--workers", 0)
        workspace.run(*flags, "--parallelism", 1)
        return {name: replay_folder(workspace / name) for name in names}

    write_input(workspace, range(3))
    released.run(workspace, "--udf", "udfs.py", "--parallelism", 2, "--workers", 0)
    write_input(workspace, range(3, 6))
    resumed = answers()

    for name in (".tailrace", *names):
        shutil.rmtree(workspace / name)
    in_one_run = answers()
    assert all(in_one_run.values())
    assert [name for name in names if resumed[name] != in_one_run[name]] == []
