import json

import pytest

from support.connectors.brokers import with_clause
from support.events import copied
from support.processes.scheduled import rows_read_by_a_run, submit_copy
from support.workspace import wait_until

pytestmark = pytest.mark.soak


def publish(server, stream, values):
    server.publish(stream, [json.dumps({"v": v}).encode() for v in values])


def test_each_run_reads_all_that_is_new(cluster, workspace, server, stream):
    submit_copy(cluster, with_clause("nats", server.options(stream, format="json")))
    assert rows_read_by_a_run(cluster) == 0
    for values in (range(3), range(3, 3000)):
        publish(server, stream, values)
        assert rows_read_by_a_run(cluster) == len(values)
    assert copied(workspace) == list(range(3000))


def test_a_run_waits_out_an_outage(cluster, own_server):
    stream = own_server.new_stream()
    submit_copy(cluster, with_clause("nats", own_server.options(stream, format="json")))
    publish(own_server, stream, range(1))
    assert rows_read_by_a_run(cluster) == 1
    publish(own_server, stream, range(1, 4))
    own_server.stop()
    cluster.client.trigger("job")

    def has_noticed():
        levels = [line["level"] for line in cluster.client.logs("job")]
        return "warning" in levels or cluster.client.status("job")["status"] == "Waiting"

    wait_until(has_noticed, pause=0.05)
    own_server.start()
    assert cluster.client.wait_for_run("job", 2)["rows_read"] == 3
