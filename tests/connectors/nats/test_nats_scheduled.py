import json

import pytest

from support.brokers import with_clause
from support.events import copied
from support.scheduled import rows_read_by_a_run, submit_copy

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
