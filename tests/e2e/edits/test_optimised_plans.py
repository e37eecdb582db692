"""What the optimiser would do differently today waits for a rebuild."""

import pyarrow as pa
import pyarrow.parquet as pq

from support.harnesses.editing import into, replay_folder
from tailrace.runtime.local import plan_with_rows

TABLES = "".join(
    f"CREATE TABLE {name} (k BIGINT, v BIGINT) WITH (connector = 'filesystem', path = '{name}');"
    for name in "abc"
)
FLAGS = ("--checkpoint-interval", "1h", "--workers", 0)


def add_rows(workspace, table, keys):
    (workspace / table).mkdir(exist_ok=True)
    rows = pa.table({"k": list(keys), "v": [key % 4 for key in keys]})
    pq.write_table(rows, workspace / table / f"{keys[0]}.parquet")


def test_a_pipeline_keeps_its_plan_until_it_is_rebuilt(workspace):
    def run(*flags):
        workspace.run(*FLAGS, *flags)
        plan = plan_with_rows(workspace / ".tailrace", "job")
        first = next(node for node in plan.nodes if node.HasField("join"))
        return first.state.name, replay_folder(workspace / "out")

    query = "SELECT count(a.k + c.k) AS n FROM a, b, c WHERE a.v = b.k AND b.v = c.v"
    workspace.write("job.sql", TABLES + into("out", query))
    for table, count in (("a", 400), ("b", 4), ("c", 4)):
        add_rows(workspace, table, range(count))
    first_join, _ = run()

    add_rows(workspace, "c", range(4, 4000))
    assert run() == (first_join, {'{"n": 400000}': 1})

    other_join, result = run("--rebuild")
    assert other_join != first_join
    assert result == {'{"n": 400000}': 1}


def test_widening_a_filter_that_skipped_every_file_needs_a_backfill(workspace):
    def script(least):
        return TABLES + into("out", f"SELECT count(*) AS n FROM a WHERE k >= {least}")

    add_rows(workspace, "a", range(10))
    workspace.write("job.sql", script(50))
    workspace.run(*FLAGS)
    workspace.write("job.sql", script(5))
    assert "--backfill" in workspace.run(*FLAGS, expect=1).stderr
    workspace.run(*FLAGS, "--backfill")
    assert replay_folder(workspace / "out") == {'{"n": 5}': 1}
