"""A checkpoint of the released version, whose plan has no state specs, is inspected and edited."""

import shutil

from support.harnesses.editing import TABLES, instalments, into, replay_folder, write_instalment
from support.harnesses.stateful_steps import STEPS
from support.processes import released

ROWS = instalments(seed=3, count=4)
TOTALS = "SELECT k, {} FROM keyed GROUP BY k".format
BEFORE = {
    "totals": TOTALS("count(*) AS n, min(v) AS least, sum(x) AS s, max(v) AS most"),
    "pairs": STEPS["full join"],
    "best": STEPS["top n"],
}
# Each state loses a column or moves one, and every sink needs a correction.
AFTER = {
    "totals": TOTALS("-1::BIGINT AS n, 0::BIGINT AS least, sum(x) AS s, max(v) + 1 AS most"),
    "pairs": STEPS["full join"].replace("a.v AS n", "a.w AS n"),
    "best": STEPS["top n"].replace("w AS s", "id AS s").replace("<= 2", "<= 1"),
}


def write_script(workspace, queries):
    inserts = [into(name, query) for name, query in queries.items()]
    workspace.write("job.sql", "\n".join([TABLES, "CREATE VIEW src AS SELECT * FROM t;", *inserts]))


def test_its_state_can_be_queried_and_carried_through_an_edit(workspace):
    def answers():
        workspace.run("--checkpoint-interval", "1h", "--workers", 0, "--parallelism", 1)
        return {name: replay_folder(workspace / name) for name in AFTER}

    write_script(workspace, BEFORE)
    for instalment in ROWS[:2]:
        write_instalment(workspace.folder, instalment)
    released.run(workspace, "--parallelism", 2, "--workers", 0)

    counts = "(SELECT sum(n)::INT FROM group_aggregate_1) AS counted, "
    counts += (
        "(SELECT count(*) FROM upsert_1) AS keyed, (SELECT count(*) FROM join_1_left) AS joined"
    )
    live = sum(sum(each["keyed"].columns[-1].to_pylist()) for each in ROWS[:2])
    shown = workspace.tailrace("state", "job", "-e", f"SELECT {counts}").rows
    assert shown == [{"counted": live, "keyed": live, "joined": 2 * len(ROWS[0]["t"])}]

    write_script(workspace, AFTER)
    for instalment in ROWS[2:]:
        write_instalment(workspace.folder, instalment)
    edited = answers()

    for name in (".tailrace", *AFTER):
        shutil.rmtree(workspace / name)
    in_one_run = answers()
    assert all(in_one_run.values())
    assert edited == in_one_run
