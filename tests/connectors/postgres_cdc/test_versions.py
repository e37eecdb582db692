"""A PostgreSQL table as the versions of a temporal join."""

import pytest

from support.events import sink, source
from support.harnesses.sql_cases import compile_script
from tailrace.compiler import CompileError

pytestmark = pytest.mark.xdist_group("postgres_cdc")


def script(url, moment="e.ts"):
    return f"""{source("watch = true")} {sink()}
        CREATE TABLE rates (
          k TEXT PRIMARY KEY, rate INT, changed TIMESTAMPTZ METADATA FROM 'commit_time',
          WATERMARK FOR changed AS changed
        ) WITH (connector = 'postgres_cdc', url = '{url}', table = 'rates');
        INSERT INTO out SELECT e.v, r.rate FROM events e
        LEFT JOIN rates FOR SYSTEM_TIME AS OF {moment} AS r ON e.k = r.k;
    """


def test_rows_are_joined_while_the_table_is_quiet_and_each_meets_its_version(workspace, db):
    db("CREATE TABLE rates (k text PRIMARY KEY, rate int); INSERT INTO rates VALUES ('a', 0)")
    (workspace / "in").mkdir()
    workspace.write("job.sql", script(db.url))

    def click(*numbers):
        """A row is joined once a later one has moved its own table's watermark."""
        for number in numbers:
            now = db.value("SELECT clock_timestamp()").isoformat()
            workspace.append_rows("in/a.json", [{"k": "a", "ts": now, "v": number}])

    def await_rows(count):
        process.wait_until(lambda: len(workspace.output()) == count)

    click(0, 0)
    process = workspace.start()
    await_rows(1)
    for rate in range(1, 20):
        db(f"UPDATE rates SET rate = {rate}")
        click(rate)
        if rate == 10:
            await_rows(11)
            process.kill()
    process = workspace.start()
    await_rows(20)
    process.stop()
    assert sorted(tuple(row.values()) for row in workspace.output()) == [
        (rate, rate) for rate in (0, *range(19))
    ]
    assert not workspace.rejects()


def test_a_lookup_in_it_names_the_ways_on():
    with pytest.raises(CompileError, match=r"(?s)cannot be looked up.*'commit_time'.*'sql'"):
        compile_script(script("postgresql://localhost/shop", "PROCTIME()"))
