"""State through a server, of a pipeline that is running."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.workspace import wait_until
from tailrace.dataflow.errors import NotFoundError, TailraceError, UsageError

SECRET = "hunter2-of-the-tests"
COUNTING = f"""
CREATE TABLE ticks WITH (connector = 'impulse', event_rate = '20000');
CREATE TABLE out WITH (connector = 'blackhole');
CREATE TABLE hook WITH (
  connector = 'webhook', endpoint = 'http://127.0.0.1:{{port}}/{SECRET}', format = 'json');
INSERT INTO out SELECT counter % 1000 AS k, count(*) AS n, sum(counter) AS total
FROM ticks GROUP BY 1;
INSERT INTO hook SELECT counter FROM ticks WHERE counter < 0;
"""
SUMS = "SELECT sum(n)::BIGINT AS n, sum(total)::BIGINT AS total FROM group_aggregate_1"
ENDLESS = "SELECT count(*) FROM range(10000000000000)"


@pytest.fixture
def counting(cluster):
    cluster.serve("--scheduler", "embedded")
    query = COUNTING.format(port=cluster.port)
    cluster.submit(query, parallelism=2, checkpoint_interval="50ms", keep_checkpoints=1)
    cluster.await_status(lambda status: status["state_bytes"])
    cluster.await_checkpoint()
    return cluster


def is_a_prefix(sums):
    """Of the counter, as the state of any one checkpoint is."""
    return sums["n"] > 0 and sums["total"] == sums["n"] * (sums["n"] - 1) // 2


def test_state_is_listed_and_queried_while_checkpoints_come_and_go(counting):
    listing = counting.client.state("job", timeout=30)
    (table,), splits = listing["tables"], listing["sources"]
    assert [column["name"] for column in table["columns"]] == ["k", "n", "total"]
    assert table["rows"] == min(sum(each["position"]["counter"] for each in splits), 1000)
    assert SECRET not in json.dumps(listing)
    assert is_a_prefix(*counting.client.query_state("job", SUMS).to_pylist())

    with pytest.raises(NotFoundError, match="keeps no checkpoint 0"):
        counting.client.query_state("job", SUMS, checkpoint=0)
    with pytest.raises(NotFoundError, match="no pipeline 'other'"):
        counting.client.state("other")
    with pytest.raises(UsageError, match="at most 90 s"):
        counting.client.state("job", timeout="1h")


@pytest.mark.soak
def test_a_savepoint_is_read_by_the_command_and_over_http(counting):
    number = counting.client.savepoint("job")["number"]
    counting.await_checkpoint()
    (split,) = counting.json("state", "job", "--checkpoint", number)["sources"]
    (sums,) = counting.tailrace("state", "job", "--checkpoint", number, "--sql", SUMS).rows
    assert is_a_prefix(sums) and sums["n"] == split["position"]["counter"]
    body = {"query": SUMS, "checkpoint": number}
    assert counting.http.post("/pipelines/job/state/query", json=body, timeout=60).json() == {
        "checkpoint": number,
        "columns": [{"name": "n", "type": "BIGINT"}, {"name": "total", "type": "BIGINT"}],
        "rows": [sums],
    }
    assert "one SELECT" in counting.tailrace("state", "job", "-e", "SET a = 1", expect=2).stderr
    for _ in range(10):
        assert is_a_prefix(*counting.client.query_state("job", SUMS).to_pylist())


@pytest.mark.soak
def test_endless_queries_hold_up_only_other_queries(counting):
    with ThreadPoolExecutor() as pool:
        asked = [pool.submit(counting.client.query_state, "job", ENDLESS, timeout=20) for _ in "ab"]
        wait_until(lambda: len(counting.server.workers()) == 2, "the queries' processes")
        counting.await_checkpoint()
        refused = counting.http.get("/pipelines/job/state", timeout=60)
        assert refused.status_code == 503 and "2 other requests" in refused.text
        for each in asked:
            with pytest.raises(TailraceError, match="more than 20 s"):
                each.result()
    assert not counting.server.workers()
    assert counting.client.state("job")["tables"]
