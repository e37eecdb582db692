"""docs/sql.md says what the engine does."""

import json
import re
from collections import Counter

import duckdb
import pytest

from support.docs.manual import ROOT, texts
from support.docs.manual_sql import ASSUMED
from tailrace.compiler import limits

PAGE = (ROOT / "docs/sql.md").read_text()
# DuckDB has no counterpart of these. test_sql_blocks.py checks them.
NO_BATCH_ANSWER = re.compile(r"\) LIKE |-- tailrace:")
FIRST, *EXAMPLES = (
    each for each in texts("docs/sql.md", "sql") if not NO_BATCH_ANSWER.search(each)
)
BATCH_SPELLINGS = {
    r"JOIN surges FOR SYSTEM_TIME AS OF t.ts AS s ON": "ASOF JOIN surges s ON t.ts >= s.ts AND",
    r"FOR SYSTEM_TIME AS OF PROCTIME\(\)": "",
}


@pytest.fixture
def tables(workspace):
    zones = ["JFK", "LGA", "old town"]
    times = [f"2024-01-01T{minute // 60:02}:{minute % 60:02}:00" for minute in range(0, 120, 2)]
    trips = [{"ts": ts, "zone": zones[n % 3], "fare": n * 37 % 101} for n, ts in enumerate(times)]
    surges = [{"ts": ts, "zone": zones[n % 2], "factor": n} for n, ts in enumerate(times[::7])]
    workspace.write_rows("trips.json", trips)
    workspace.write_rows("surges.json", surges)
    workspace.write_rows("zones.json", [{"zone": "JFK", "borough": "Queens"}])


def test_the_examples_give_the_batch_answers(workspace, tables):
    script = FIRST + ASSUMED["surges"] + ASSUMED["zones"]
    with duckdb.connect() as database:
        for name in ("trips", "surges", "zones"):
            database.execute(f"CREATE TABLE {name} AS FROM '{workspace / name}.json'")
        database.execute("ALTER TABLE trips ALTER fare TYPE DECIMAL(10, 2)")
        for number, example in enumerate(EXAMPLES):
            *definitions, query, _ = re.sub(r"--.*", "", example).split(";")
            script += "".join(f"{each};" for each in definitions)
            script += f"""
                CREATE TABLE out{number}
                WITH (connector = 'filesystem', path = 'out{number}', format = 'debezium_json');
                INSERT INTO out{number} {query};"""
            for ours, theirs in BATCH_SPELLINGS.items():
                query = re.sub(ours, theirs, query)
            database.execute(
                "".join(f"{each};" for each in definitions) + f"CREATE TABLE r AS {query}"
            )
            database.execute(f"COPY r TO '{workspace / str(number)}.json'; DROP TABLE r")
    workspace.write("job.sql", script)
    workspace.run()
    assert len(list((workspace / "out/archive").iterdir())) > 0
    for number, example in enumerate(EXAMPLES):
        lines = (workspace / f"{number}.json").read_text().splitlines()
        events = workspace.output(f"out{number}")
        inserted, retracted = (
            values(e[side] for e in events if e[side]) for side in ("after", "before")
        )
        assert inserted - retracted == values(map(json.loads, lines)) != Counter(), example


def values(rows):
    """By position, however their times and numbers are written."""

    def plain(value):
        if isinstance(value, str):
            return re.sub(r"(?<=\d)T(?=\d)", " ", value)
        return value if value is None else round(float(value), 6)

    return Counter(tuple(map(plain, row.values())) for row in rows)


def test_the_limits_are_those_in_force():
    stated = re.findall(r"\| ([\d,]+) \|", PAGE.partition("## Limits")[2])
    in_force = [
        f"{limit:,}"
        for name, limit in vars(limits).items()
        if name.isupper() and name != "PYTHON_FRAMES"
    ]
    assert stated == in_force
