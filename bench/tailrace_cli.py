"""Runs a query through the `tailrace` command, with its default settings."""

import sys
from collections.abc import Sequence
from pathlib import Path

from measure import Measurement, measure
from workload import PARALLELISM, Query

COMMAND = Path(sys.executable).with_name("tailrace")


def command_for(script: str, scratch: Path, *flags: object) -> list[str]:
    (scratch / "job.sql").write_text(script)
    places = ["run", scratch / "job.sql", "--state-dir", scratch / "state"]
    return list(map(str, [COMMAND, *places, "--parallelism", PARALLELISM, *flags]))


def script_for(query: Query, tables: str, sink: str) -> str:
    return f"{tables}CREATE TABLE results WITH ({sink});\nINSERT INTO results\n{query.sql};\n"


def run(
    query: Query, events: Path, sink: str, scratch: Path, flags: Sequence[object] = ()
) -> Measurement:
    script = script_for(query, query.workload.definitions(events, query.tables), sink)
    return measure(command_for(script, scratch, *flags))
