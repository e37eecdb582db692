"""A keyed table and an unfinished commit, as the released version left them in a crash."""

import json
from collections import Counter

import pytest

from support.harnesses.editing import replay
from support.processes import released
from support.servers.kafka_admin import lags
from support.soak import in_soak

pytestmark = pytest.mark.xdist_group("kafka")

# These name methods of the released version.
CRASHES = [
    in_soak(("crash_at", "before:connectors.staged:StagedSink.commit", 1)),
    # One sink has published and not yet deleted its parcel, and the other has not begun.
    ("crash_at", "after:connectors.kafka.sink:KafkaSink.publish", 1),
    ("kafka_crash",),
]


def put(topic, number, k=None, v=None):
    """With no values, a tombstone."""
    row = {"id": number, "k": k, "v": v} if k else None
    topic.send(row, key=json.dumps({"id": number}), partition=number % 2)


@pytest.mark.parametrize("crash", CRASHES, ids=["pending", "half done", "open transaction"])
def test_each_row_is_committed_once(broker, workspace, crash):
    orders, totals, changes = broker.topic(2), broker.topic(), broker.topic()
    workspace.write(
        "job.sql",
        f"""
        CREATE TABLE orders (id BIGINT PRIMARY KEY, k TEXT, v BIGINT)
        WITH ({orders.sql({"source.end_offset": "latest"})});
        CREATE TABLE totals (k TEXT PRIMARY KEY, total BIGINT) WITH ({totals.sql()});
        CREATE TABLE changes WITH ({changes.sql({"format": "debezium_json"})});
        INSERT INTO totals SELECT k, sum(v) FROM orders GROUP BY k;
        INSERT INTO changes SELECT id, v FROM orders;
        """,
    )
    for order in [(1, "a", 1), (2, "a", 2), (3, "b", 4), (4, "c", 8)]:
        put(orders, *order)
    released.run_until_crash(workspace, *crash)

    for order in [(1, "a", 16), (3,), (5, "d", 32)]:
        put(orders, *order)
    workspace.run("--checkpoint-interval", "1h")
    sent = [(json.loads(each.key())["k"], each.value()) for each in totals.messages()]
    assert Counter((k, value and json.loads(value)["total"]) for k, value in sent) == Counter(
        [("a", 3), ("b", 4), ("c", 8), ("a", 18), ("b", None), ("d", 32)]
    )
    assert lags(totals) == lags(changes) == {}
    rows = replay(each.value() for each in changes.messages() if each.value())
    expected = [(1, 16), (2, 2), (4, 8), (5, 32)]
    assert sorted(tuple(json.loads(row).values()) for row in rows.elements()) == expected
