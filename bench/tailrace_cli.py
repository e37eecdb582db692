"""Runs a query through the `tailrace` command, with its default checkpoints."""

import subprocess
import sys
import tempfile
from pathlib import Path

from measure import Measurement, measure
from workload import HERE, PARALLELISM, Query, quote, source_tables

COMMAND = Path(sys.executable).with_name("tailrace")


def run(query: Query, events: Path, sink: str = "connector = 'blackhole'") -> Measurement:
    tables = source_tables(query, events, text="TEXT", timestamp="TIMESTAMP")
    with tempfile.TemporaryDirectory(prefix="tailrace-") as scratch:
        script = Path(scratch, f"{query.name}.sql")
        script.write_text(
            f"{tables}CREATE TABLE results WITH ({sink});\nINSERT INTO results\n{query.sql};\n"
        )
        flags = ["--parallelism", str(PARALLELISM), "--state-dir", f"{scratch}/state"]
        return measure([str(COMMAND), "run", str(script), *flags])


def answer_is_right(query: Query, events: Path) -> bool:
    with tempfile.TemporaryDirectory(prefix="tailrace-") as scratch:
        results = Path(scratch, "results")
        sink = f"connector = 'filesystem', format = '{query.file_format}', path = {quote(results)}"
        run(query, events, sink)
        # In another process, whose memory is not then counted against the timed ones.
        check = [sys.executable, str(HERE / "check_answer.py"), query.name]
        return subprocess.run([*check, str(events), str(results)]).returncode == 0
