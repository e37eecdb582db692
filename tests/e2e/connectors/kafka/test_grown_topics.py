"""A keyed topic whose keys moved when it gained partitions."""

import json

import pytest

from support.connectors.change_logs import UNAVAILABLE, event
from support.soak import in_soak

pytestmark = pytest.mark.xdist_group("kafka")


@pytest.mark.parametrize("parallelism", [in_soak(1), 3])
@pytest.mark.parametrize("form", ["json", "debezium_json"])
def test_the_latest_record_of_each_key_wins(broker, workspace, form, parallelism):
    topic = broker.topic()

    def send(op, key, partition, millis, **values):
        row = {"id": key, **values} if values else None
        value = row if form == "json" else event(op, after=row)
        topic.send(value, key=json.dumps({"id": key}), partition=partition, timestamp=millis)

    other = {"id": -1, "v": 0, "body": ""}
    topic.send(*[other if form == "json" else event("c", after=other)] * 30_000, timestamp=1)
    for key in range(6):
        send("c", key, 0, 1000, v=1, body="long")
    topic.grow(3)
    for key in range(5):
        send("u", key, key % 3, 2000, v=2, body=UNAVAILABLE)
    send("d", 5, 2, 2000)
    options = {"format": form, "source.end_offset": "latest"}
    workspace.write(
        "job.sql",
        f"""CREATE TABLE t (id INT PRIMARY KEY, v INT, body TEXT) WITH ({topic.sql(options)});
        SELECT * FROM t WHERE id >= 0 ORDER BY id""",
    )
    rows = workspace.run("--parallelism", parallelism).rows
    assert rows == [{"id": key, "v": 2, "body": "long"} for key in range(5)]
