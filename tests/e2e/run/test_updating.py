"""Updating queries from files to files, with the faults that other engines have had in them."""

import json
from collections import Counter

from support.events import at, events, sink, source

CHANGES = "connector = 'filesystem', format = 'debezium_json'"


def change(op, before=None, after=None):
    return {"op": op, "before": before, "after": after}


def changes_table(name, columns):
    return f"CREATE TABLE {name} ({columns}) WITH ({CHANGES}, path = '{name}.json');"


def changes_sink(name="out", columns=""):
    return f"CREATE TABLE {name} {columns} WITH ({CHANGES}, path = '{name}');"


def table_left(workspace, folder="out"):
    """Replays the changes, each of whose retractions must equal a row that is there."""
    rows = Counter()
    for event in workspace.output(folder):
        for side, step in (("before", -1), ("after", 1)):
            if event[side]:
                rows[tuple(event[side].values())] += step
                assert rows[tuple(event[side].values())] >= 0, event
    return sorted(rows.elements())


def test_tombstones_and_missing_old_rows(workspace):
    first, second = {"id": 1, "v": 10}, {"id": 2, "v": 5}
    history = [change("c", after=first), change("c", after=second), change("d", before=first), None]
    workspace.write_rows("t.json", [*history, change("u", after={"id": 2, "v": 7})])
    table = changes_table("t", "id INT PRIMARY KEY, v INT")
    result = workspace.tailrace(
        "run", "-e", f"{table} SELECT count(*) AS n, sum(v) AS total FROM t"
    )
    assert result.rows == [{"n": 1, "total": 7}]


def test_a_matched_row_is_not_also_emitted_as_unmatched(workspace):
    workspace.write_rows("left/a.json", events("a@3", "b@3", "z@10"))
    workspace.write_rows("right/a.json", events("a@3", "y@10"))
    tables = [
        source("watch = 'true'", path=side).replace("events", f"{side}s")
        for side in ("left", "right")
    ]
    query = """
        INSERT INTO out SELECT l.k, r.k AS partner FROM lefts l
        LEFT JOIN rights r ON l.k = r.k AND r.ts BETWEEN l.ts AND l.ts + INTERVAL '20' SECOND
    """
    workspace.write("job.sql", "".join(tables) + sink() + query)
    process = workspace.start()
    process.wait_until(workspace.output)
    process.kill()
    for side in ("left", "right"):
        workspace.append_rows(f"{side}/a.json", [{"k": side, "ts": at(60)}])
    process = workspace.start("--parallelism", 3)
    process.wait_until(lambda: len(workspace.output()) >= 3)
    process.stop()
    assert sorted(map(json.dumps, workspace.output())) == [
        json.dumps({"k": k, "partner": partner})
        for k, partner in (("a", "a"), ("b", None), ("z", None))
    ]


def test_a_sink_whose_key_is_not_the_querys(workspace):
    teams = [{"team": "x", "colour": "red"}, {"team": "y", "colour": "blue"}]
    workspace.write_rows("teams.json", [change("c", after=team) for team in teams])
    workspace.write_rows("users.json", [change("c", after={"id": 1, "team": "x"})])
    script = changes_table("users", "id INT PRIMARY KEY, team TEXT")
    script += changes_table("teams", "team TEXT PRIMARY KEY, colour TEXT")
    for key in ("id", "colour"):
        script += changes_sink(f"by_{key}", f"(id INT, colour TEXT, PRIMARY KEY ({key}))")
        script += f"INSERT INTO by_{key} SELECT id, colour FROM users JOIN teams USING (team);"
    workspace.write("job.sql", script)
    workspace.run("--parallelism", 2)
    workspace.append_rows("users.json", [change("u", after={"id": 1, "team": "y"})])
    workspace.run("--parallelism", 2)
    assert table_left(workspace, "by_id") == table_left(workspace, "by_colour") == [(1, "blue")]
    assert [event["op"] for event in workspace.output("by_id")] == ["c", "u"]


def test_state_is_not_stale_after_scaling_out_and_back(workspace):
    query = "INSERT INTO out SELECT k, sum(v) AS total FROM events GROUP BY k"
    workspace.write("job.sql", source(delay=None) + changes_sink() + query)
    for amount, flags in ((1, [1]), (10, [3, "--workers", 2]), (100, [1])):
        workspace.write_rows(
            f"in/{amount}.json", [{"k": f"{n:02}", "v": amount} for n in range(20)]
        )
        workspace.run("--parallelism", *flags)
    assert table_left(workspace) == [(f"{n:02}", 111) for n in range(20)]


def test_an_updating_query_needs_a_sink_that_takes_changes(workspace):
    query = "INSERT INTO out SELECT k, count(*) AS n FROM events GROUP BY k"
    workspace.write("job.sql", source() + sink() + query)
    stderr = workspace.run(expect=2).stderr
    assert "updating query, because of an aggregate" in stderr and "debezium_json" in stderr


def test_a_bounded_select_prints_its_final_rows_in_order(workspace):
    workspace.write("t.csv", "k,v\n" + "".join(f"k{n % 700},{n}\n" for n in range(200_000)))
    query = "SELECT k, max(v) AS most FROM 't.csv' GROUP BY k ORDER BY most DESC OFFSET 1"
    rows = workspace.tailrace("run", "-e", query, "--checkpoint-interval", "10ms").rows
    assert [row["most"] for row in rows] == list(range(199_998, 199_299, -1))


def test_an_endless_select_prints_changes_without_waiting_for_a_checkpoint(workspace):
    workspace.write_rows("in/a.json", events("a@1"))
    workspace.write(
        "job.sql", source("watch = 'true'") + "SELECT k, count(*) AS n FROM events GROUP BY k"
    )
    process = workspace.start("--checkpoint-interval", "1h")
    process.wait_until(lambda: process.stdout)
    workspace.append_rows("in/a.json", events("a@2"))
    process.wait_until(lambda: '"n":2' in process.stdout)
    assert [event["op"] for event in process.stop().rows] == ["c", "d", "c"]
