"""A quiet upsert topic as the table of a temporal join."""

from datetime import UTC, datetime

import pytest

from support.events import sink

pytestmark = pytest.mark.xdist_group("kafka")


@pytest.mark.soak  # It waits out the default silence.
def test_rows_are_joined_with_no_option_set(broker, workspace):
    clicks, rates = broker.topic(), broker.topic(3)

    def click(number):
        clicks.send({"k": "a", "v": number, "ts": datetime.now(UTC).isoformat()})

    rates.send({"k": "a", "rate": 1}, key="a")
    click(1)
    click(2)
    workspace.write(
        "job.sql",
        f"""
        CREATE TABLE clicks (k TEXT, v INT, ts TIMESTAMPTZ, WATERMARK FOR ts AS ts)
        WITH ({clicks.sql()});
        CREATE TABLE rates (
          k TEXT PRIMARY KEY, rate INT, ts TIMESTAMPTZ METADATA FROM 'timestamp',
          WATERMARK FOR ts AS ts
        ) WITH ({rates.sql({"key.format": "raw"})});
        {sink()}
        INSERT INTO out SELECT v, rate FROM clicks c
        LEFT JOIN rates FOR SYSTEM_TIME AS OF c.ts AS r ON c.k = r.k;
        """,
    )
    process = workspace.start()
    process.wait_until(workspace.output)
    rates.send({"k": "a", "rate": 2}, key="a")
    click(3)
    click(4)
    process.wait_until(lambda: len(workspace.output()) == 3)
    process.stop()
    assert sorted(tuple(row.values()) for row in workspace.output()) == [(1, 1), (2, 1), (3, 2)]
