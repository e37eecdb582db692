"""Brokers that lack a part of Kafka's protocol."""

import json

import pytest

from support.connectors.kafka import numbered, read, sink, source, write
from support.servers.kafka_proxy import DELETE_GROUPS, DESCRIBE_CONFIGS, METADATA, Proxy
from tailrace.connectors import Split, TailraceError

pytestmark = pytest.mark.xdist_group("kafka")


@pytest.mark.parametrize("saved_id", [None, "A" * 22], ids=["now", "in the first release"])
def test_a_topic_that_gains_an_id_is_read_on_and_then_told_by_it(broker, saved_id):
    topic = broker.topic()
    topic.send(*numbered(1))
    with (
        Proxy(broker, {METADATA: 9}) as old,
        source(topic, {"bootstrap_servers": old.address}) as table,
    ):
        _, [split] = read(table)
    position = json.loads(split.position)
    assert position["topic_id"] is None
    split = Split(split.id, json.dumps(position | {"topic_id": saved_id}).encode())

    topic.send(*numbered(2))
    with source(topic) as table:
        assert table.splits([split]) == []
        rows, splits = read(table, [split])
    assert rows == numbered(2)

    topic.delete()
    broker.topic(name=topic.name)
    with source(topic) as table, pytest.raises(TailraceError, match="deleted and created again"):
        table.splits(splits)


def test_a_sink_needs_no_describe_configs(broker, tmp_path):
    topic = broker.topic()
    with (
        Proxy(broker, {DESCRIBE_CONFIGS: None}) as lesser,
        sink(topic, tmp_path, {"bootstrap_servers": lesser.address}) as table,
    ):
        write(table, numbered(1, 2))
        assert table._cluster.topic_settings() == {}
    assert topic.rows() == numbered(1, 2)


def test_a_sink_needs_no_delete_groups(broker, tmp_path, caplog):
    topic = broker.topic()
    with (
        Proxy(broker, {DELETE_GROUPS: None}) as lesser,
        sink(topic, tmp_path, {"bootstrap_servers": lesser.address}) as table,
    ):
        write(table, numbered(1, 2))
    assert topic.rows() == numbered(1, 2)
    assert "cannot delete group tailrace-marker-" in caplog.text
