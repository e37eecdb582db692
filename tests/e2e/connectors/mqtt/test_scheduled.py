import itertools
import json

import pytest

from support.connectors.brokers import with_clause
from support.events import copied
from support.processes.scheduled import rows_read_by_a_run, submit_copy
from support.workspace import wait_until

pytestmark = pytest.mark.soak


def test_each_run_reads_all_that_the_broker_has_queued(cluster, workspace, start_broker, topic):
    broker = start_broker("max_queued_messages 0")
    submit_copy(cluster, with_clause("mqtt", broker.options(topic, format="json")))
    assert rows_read_by_a_run(cluster) == 0
    for values in (range(3), range(3, 10_000)):
        broker.publish(topic, [json.dumps({"v": v}) for v in values])
        assert rows_read_by_a_run(cluster) == len(values)
    assert copied(workspace) == list(range(10_000))


def test_a_run_ends_although_messages_keep_coming(cluster, workspace, broker, topic):
    submit_copy(cluster, with_clause("mqtt", broker.options(topic, format="json")))
    assert rows_read_by_a_run(cluster) == 0
    values = itertools.count()

    def publish_until_it_has_ended():
        broker.publish(topic, [json.dumps({"v": next(values)})])
        return cluster.client.runs("job")[-1]["ended_at"]

    cluster.client.trigger("job")
    wait_until(publish_until_it_has_ended)
    rows_read_by_a_run(cluster)
    assert copied(workspace) == list(range(next(values)))
