import pytest

from support.connectors.kafka import numbered
from support.events import copied
from support.processes.scheduled import rows_read_by_a_run, submit_copy

pytestmark = pytest.mark.soak


def submit_from(cluster, topic):
    options = {"format": "json", "source.offset": "earliest"}
    submit_copy(cluster, f"WITH ({topic.sql(options)})", parallelism=2)


def test_each_run_reads_all_that_is_new(cluster, workspace, broker):
    topic = broker.topic(partitions=3)
    submit_from(cluster, topic)
    assert rows_read_by_a_run(cluster) == 0
    for partition, values in enumerate([range(3), range(3, 30_000)]):
        topic.send(*numbered(*values), partition=partition)
        assert rows_read_by_a_run(cluster) == len(values)
    topic.grow(4)
    topic.send({"v": 30_000}, partition=3)
    assert rows_read_by_a_run(cluster) == 1
    assert copied(workspace) == list(range(30_001))


def test_a_run_does_not_wait_for_an_open_transaction(cluster, broker):
    topic, producer = broker.topic(), broker.transactional_producer()
    topic.send({"v": 0})
    producer.begin_transaction()
    topic.send({"v": 1}, producer=producer)
    submit_from(cluster, topic)
    assert rows_read_by_a_run(cluster) == 1
    producer.commit_transaction(60)
    topic.send({"v": 2})
    assert rows_read_by_a_run(cluster) == 2
