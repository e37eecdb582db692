"""The cases through the real command with its files and worker processes."""

import json
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sql.case_files import CASES, IS_THOROUGH
from sql.case_tables import inputs, with_tables
from sql.comparison import Difference, compare, rows_of
from tailrace.dataflow.changes.changelog import WEIGHT
from tailrace.dataflow.kernels import duck

# Each task has a thread, a database and connections of its own, so all the scripts take minutes.
SCRIPTS = 16
PARTS = range(SCRIPTS if IS_THOROUGH else 1)


def as_json(batch):
    """DuckDB spells NaN and the infinities bare, where JSON needs text."""
    lines = duck.query("SELECT to_json(input)::TEXT FROM input", batch).column(0).to_pylist()
    return [json.loads(line, parse_constant=str) for line in lines]


def write_inputs(workspace):
    for name, each in inputs().items():
        if WEIGHT.name not in each.events.schema.names:
            pq.write_table(pa.table(each.events), workspace / f"{name}.parquet")
            continue
        events = [
            {"op": "c", "after": row} if row.pop(WEIGHT.name) > 0 else {"op": "d", "before": row}
            for row in as_json(each.events)
        ]
        workspace.write_rows(f"{name}.json", events)


def written_rows(folder):
    return Counter(row for file in folder.glob("*.parquet") for row in rows_of(pq.read_table(file)))


def net_of_events(folder, schema):
    """With the types of the batch answer."""
    lines = [
        line for file in sorted(folder.glob("*.json")) for line in file.read_text().splitlines()
    ]
    kind = duck.type_name(pa.struct((f"c{n}", each) for n, each in enumerate(schema.types)))
    events = pa.record_batch({"line": pa.array(lines, pa.string())})
    before, after = (
        Counter(
            row
            for (row,) in rows_of(duck.query(f"SELECT (line->'{side}')::{kind} FROM input", events))
            if row is not None
        )
        for side in ("before", "after")
    )
    assert not before - after
    return after - before


@pytest.mark.parametrize("part", PARTS)
def test_two_workers_give_the_batch_answers(part, workspace):
    cases = CASES[part::SCRIPTS]
    write_inputs(workspace)
    answers, script = [case.answer() for case in cases], ""
    for number, (case, answer) in enumerate(zip(cases, answers, strict=True)):
        form = "debezium_json" if case.is_updating else "parquet"
        options = f"connector = 'filesystem', path = 'out{number}', format = '{form}'"
        script += case.inserting(f"out{number}", options, answer.num_columns)
    workspace.write("job.sql", with_tables(script))

    workspace.tailrace("run", "job.sql", "--workers", "2", "--parallelism", "2")

    differences = []
    for number, (case, answer) in enumerate(zip(cases, answers, strict=True)):
        folder = workspace / f"out{number}"
        held = net_of_events(folder, answer.schema) if case.is_updating else written_rows(folder)
        try:
            compare(held, Counter(rows_of(answer)))
        except Difference as difference:
            differences.append(f"{case.name}: {difference}")
    assert not differences, "\n".join(differences)
