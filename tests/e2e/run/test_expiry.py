"""Expiry across worker processes, and from the state of the released version."""

import json

from support.harnesses.editing import replay_folder
from support.harnesses.expiry import UDFS
from support.processes import released
from support.workspace import as_multiset

_CHANGES = "connector = 'filesystem', format = 'debezium_json'"


def test_workers_forget_a_key_together_and_for_good(workspace):
    script = f"""SET state_ttl = '300ms';
        CREATE TABLE t (k INT, v INT) WITH (connector = 'filesystem', path = 'in', format = 'json',
          watch = 'true');
        CREATE TABLE out WITH ({_CHANGES}, path = 'out');
        INSERT INTO out SELECT k, count(DISTINCT v) AS d, count(*) AS n FROM t GROUP BY k"""
    workspace.write("job.sql", script)
    rows = [{"k": k, "v": v % 5} for k in range(20) for v in range(10)]
    flags = ("--checkpoint-interval", "100ms", "--workers", 2)

    def events():
        files = sorted((workspace / "out").glob("*.json"))
        return [line for file in files for line in file.read_text().splitlines()]

    for number, parallelism in enumerate((2, 3), start=1):
        workspace.write(f"in/{number}.json", "".join(f"{json.dumps(row)}\n" for row in rows))
        process = workspace.start(*flags, "--parallelism", parallelism)

        def all_have_expired(count=20 * number):
            ended = [json.loads(line) for line in events()]
            return len([event for event in ended if event["after"] is None]) >= count

        process.wait_until(all_have_expired, "every group's retraction")
        process.kill()
    deleted = [event["before"] for event in map(json.loads, events()) if not event["after"]]
    assert as_multiset(deleted) == as_multiset([{"k": k, "d": 5, "n": 10} for k in range(20)] * 2)
    assert not replay_folder(workspace / "out")


def test_state_from_which_the_released_version_expired_rows_resumes(workspace):
    """What it lost stays lost, but no count goes negative, and nothing more is lost."""
    script = f"""SET state_ttl = '200ms';
        CREATE TABLE t (k INT, v INT) WITH ({_CHANGES}, path = 'in.json');
        CREATE TABLE totals WITH ({_CHANGES}, path = 'totals');
        CREATE TABLE called WITH ({_CHANGES}, path = 'called');
        INSERT INTO totals SELECT k, count(*) AS n FROM t GROUP BY k;
        INSERT INTO called SELECT k, same(v) AS v FROM t"""
    workspace.write("job.sql", script)
    workspace.write("udfs.py", UDFS)
    flags = ("--udf", "udfs.py", "--workers", 0)

    def change(side, *rows):
        op = "c" if side == "after" else "d"
        workspace.append_rows("in.json", [{"op": op, side: {"k": k, "v": v}} for k, v in rows])

    def rows_of(name):
        return sorted(tuple(json.loads(row).values()) for row in replay_folder(workspace / name))

    change("after", (1, 1), (1, 2))
    released.run(workspace, *flags)
    change("after", (2, 3), (2, 4))
    released.run(workspace, *flags)  # Starting takes longer than the TTL, so it forgets key 1.
    change("after", (3, 5))
    workspace.run("--keep-open", *flags)
    change("before", (1, 1), (2, 3), (3, 5))
    workspace.run(*flags)
    assert rows_of("totals") == [(1, 2), (2, 1)]
    assert rows_of("called") == [(1, 2), (2, 4)]
