"""Files of Debezium's events through the command: across runs, edits and releases."""

import pyarrow as pa

from support.connectors.change_logs import UNAVAILABLE, event
from support.connectors.file_reading import change_source
from support.harnesses.editing import replay_folder
from support.processes import released
from support.workspace import as_multiset

KEYED = "id INT PRIMARY KEY, n INT, body TEXT"


def table(columns, name="t"):
    options = "connector = 'filesystem', path = 'in', format = 'debezium_json'"
    return f"CREATE TABLE {name} ({columns}) WITH ({options});"


def write_job(workspace, columns, outputs="*"):
    sink = (
        "CREATE TABLE out WITH (connector = 'filesystem', path = 'out', format = 'debezium_json');"
    )
    workspace.write("job.sql", f"{table(columns)} {sink} INSERT INTO out SELECT {outputs} FROM t;")


def row(key, n=0, body="long"):
    return {"id": key, "n": n, "body": body}


def has_rows(workspace, *rows):
    return replay_folder(workspace / "out") == as_multiset(rows)


def test_the_released_versions_rows_keep_their_values_and_are_truncated(workspace):
    write_job(workspace, KEYED)
    workspace.write_rows("in/1.json", [event("c", after=row(n, 0, f"of {n}")) for n in range(3)])
    released.run(workspace, "--parallelism", 3)
    changes = [event("u", after=row(0, 1, UNAVAILABLE)), event("d", before={"id": 1})]
    workspace.write_rows("in/2.json", changes)
    workspace.run("--parallelism", 2)
    workspace.write_rows("in/3.json", [event("c", after=row(7, 0, UNAVAILABLE))])
    write_job(workspace, KEYED, "id, 0 AS n, upper(body) AS body")
    workspace.run()
    assert has_rows(workspace, row(0, 0, "OF 0"), row(2, 0, "OF 2"), row(7, 0, "OF 1"))
    workspace.write_rows("in/4.json", [event("t"), event("c", after=row(2))])
    workspace.run("--parallelism", 3)
    assert has_rows(workspace, row(2, 0, "LONG"))


def test_with_no_key_the_released_versions_rows_can_be_retracted(workspace):
    write_job(workspace, "id INT, n INT, body TEXT")
    workspace.write_rows("in/1.json", [event("c", after=row(n)) for n in range(2)])
    released.run(workspace)
    workspace.write_rows("in/2.json", [event("d", before=row(0))])
    workspace.run()
    assert has_rows(workspace, row(1))
    workspace.write_rows("in/3.json", [event("t")])
    assert "were not stored" in workspace.run(expect=1).stderr


def test_with_no_key_a_later_run_checks_retractions_and_truncates(workspace):
    write_job(workspace, "id INT, n INT, body TEXT")
    workspace.write_rows("in/1.json", [event("c", after=row(n)) for n in range(2)])
    workspace.run()
    workspace.write_rows("in/2.json", [event("d", before=row(0, None, None))])
    assert "Declare the table's PRIMARY KEY" in workspace.run(expect=1).stderr
    workspace.write_rows("in/2.json", [event("t"), event("c", after=row(5))])
    workspace.run("--parallelism", 2)
    assert has_rows(workspace, row(5))


def test_a_lookup_applies_truncates_and_keeps_values(workspace):
    events = [event("c", after=row(0)), event("t"), event("c", after=row(1))]
    events += [event("u", after=row(1, 1, UNAVAILABLE)), event("d", before={"id": 1})]
    workspace.write_rows("in/1.json", [*events, event("c", after=row(2, 1, UNAVAILABLE))])
    workspace.write_rows("ids.json", [{"id": n} for n in range(3)])
    workspace.write(
        "job.sql",
        f"""{table(KEYED)}
        CREATE TABLE ids (id INT, p AS PROCTIME())
        WITH (connector = 'filesystem', path = 'ids.json');
        SELECT t.* FROM ids JOIN t FOR SYSTEM_TIME AS OF ids.p ON ids.id = t.id""",
    )
    assert workspace.run().rows == [row(2, 1)]


def test_a_temporal_join_sees_kept_values_truncates_and_a_whole_snapshot(workspace):
    events = [event("r", after=row(2), ts_ms=9000), event("r", after=row(1), ts_ms=1000)]
    events += [event("u", after=row(1, 1, UNAVAILABLE), ts_ms=10_000), event("t", ts_ms=20_000)]
    workspace.write_rows("in/1.json", [*events, event("c", after=row(1, 2, "new"), ts_ms=30_000)])
    workspace.write_rows("ids.json", [{"id": 1, "ts": n} for n in (5, 15, 25, 35)])
    timed = "changed TIMESTAMP METADATA FROM 'source.ts_ms', WATERMARK FOR changed AS changed"
    workspace.write(
        "job.sql",
        f"""{table(f"{KEYED}, {timed}")}
        CREATE TABLE ids (id INT, ts TIMESTAMP, WATERMARK FOR ts AS ts)
        WITH (connector = 'filesystem', path = 'ids.json', timestamp_format = 'unix_seconds');
        SELECT n, body FROM ids LEFT JOIN t FOR SYSTEM_TIME AS OF ts ON ids.id = t.id
        ORDER BY ts""",
    )
    found = [tuple(each.values()) for each in workspace.run("--parallelism", 2).rows]
    assert found == [(0, "long"), (1, "long"), (None, None), (2, "new")]
    source = change_source(workspace / "in", {"id": pa.int32()}, ("id",))
    chunk = source.open(source.splits(None)[0], ["id"], ()).poll(9)
    assert chunk.in_snapshot.tolist() == [True, True, False, False, False]
