"""Writes the script, and the first of the input, that an earlier release ran for the fixture."""

import sys
from pathlib import Path

from support.editing import TABLES, instalments, into, write_instalment
from support.stateful_steps import STEPS

ROWS = instalments(seed=3, count=4)


def script():
    queries = {name.replace(" ", "_") + "_out": query for name, query in STEPS.items()}
    queries |= {
        "by_arrival": "SELECT k, row_number() OVER (PARTITION BY k) AS n FROM t",
        "upserts": "SELECT k, max(v) AS n, sum(x) AS s FROM keyed GROUP BY k",
        "changes": "SELECT id, v + 1 AS v FROM keyless",
        "remembered": "SELECT k, count(*) AS n, random() + count(*) > -1 AS s FROM t GROUP BY k",
    }
    sinks = [into(name, query) for name, query in queries.items()]
    key = "(k TEXT, n BIGINT, PRIMARY KEY (k))"
    sinks += [into("by_key", "SELECT k, count(*) FROM keyless GROUP BY k", key)]
    view = "CREATE VIEW src AS SELECT * FROM t WHERE id % 7 > 0;"
    # A table is known by its path as that is written, so this lets the folder move.
    return "\n".join([TABLES, view, *sinks]).replace("path = '", "path = '${env:FOLDER}/")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    (folder / "job.sql").write_text(script())
    for each in ROWS[:2]:
        write_instalment(folder, each)
