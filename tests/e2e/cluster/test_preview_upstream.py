"""What a preview leaves in the servers that it reads."""

import contextlib
import json

import pytest
from confluent_kafka import OFFSET_INVALID, Consumer, TopicPartition

from support.connectors.brokers import payloads, with_clause
from support.connectors.postgres_cdc import Database
from support.servers.kafka import Broker
from support.servers.mosquitto import Mosquitto
from support.workspace import wait_until

pytestmark = pytest.mark.soak


@pytest.fixture
def client(cluster):
    cluster.serve()
    return cluster.client


def test_a_kafka_group_keeps_its_offsets(client, tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("kafka")) as broker:
        topic = broker.topic(2)
        topic.send({"v": 1}, {"v": 2})
        topic.commit("live", 0, partition=1)
        for more, end in (({}, "time_limit"), ({"source.end_offset": "latest"}, "finished")):
            options = topic.sql({"source.group_id": "live", **more})
            answer = client.preview(f"CREATE TABLE t (v INT) WITH ({options}); FROM t", seconds=8)
            assert (answer["rows"], answer["end"]) == ([{"v": 1}, {"v": 2}], end)
        with contextlib.closing(Consumer(broker.client(**{"group.id": "live"}))) as member:
            (committed,) = member.committed([TopicPartition(topic.name, 0)], 60)
        assert committed.offset == OFFSET_INVALID


def test_postgres_keeps_no_slot_or_publication(client, postgres):
    db = Database(postgres.new_database())
    with db.connection:
        db("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
        table = with_clause("postgres_cdc", {"url": db.url, "table": "t"})
        sink = "CREATE TABLE out WITH (connector = 'blackhole');"
        answer = client.preview(f"CREATE TABLE t {table}; {sink} INSERT INTO out FROM t", seconds=5)
        assert (answer["rows"], answer["end"]) == ([{"id": 1}], "time_limit")
        assert db.publications() == []
        slots = "SELECT FROM pg_replication_slots WHERE database = current_database()"
        wait_until(lambda: not db(slots), "the temporary slot to go")


def test_an_mqtt_pipeline_keeps_its_session_and_its_messages(cluster, client, tmp_path_factory):
    with Mosquitto(tmp_path_factory.mktemp("mqtt")) as broker:
        script = f"""CREATE TABLE t (id INT) {with_clause("mqtt", broker.options("in"))};
            CREATE TABLE out WITH (connector = 'filesystem', path = 'out', format = 'json');
            INSERT INTO out FROM t"""
        broker.publish("in", payloads([1]), retain=True)
        cluster.submit(script)
        assert client.preview(script, max_rows=1, seconds=60)["rows"] == [{"id": 1}]
        broker.publish("in", payloads([2]))
        wait_until(lambda: len(cluster.workspace.output()) == 2, "both rows")
        assert client.status("job")["restarts"] == 0
        assert "session" not in json.dumps(client.logs("job"))
