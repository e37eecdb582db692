"""Tables as Flink and Arroyo document them, with Confluent's serializers at the other end."""

import json
import time

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.source_context_pb2 import SourceContext

from support.connectors.formats import record_of
from support.servers.schema_registry import Registry

pytestmark = pytest.mark.xdist_group("kafka")

BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}
ENDED = {"scan.bounded.mode": "latest-offset"}


def of(topic, part=MessageField.VALUE):
    return SerializationContext(topic.name, part)


def flinks(topic, options):
    place = {"topic": topic.name, "properties.bootstrap.servers": topic.broker.address}
    options = {"connector": "upsert-kafka", **place, "properties.group.id": "mine", **options}
    return ", ".join(f"'{key}' = '{value}'" for key, value in options.items())


def test_avro_protobuf_and_csv_in_both_directions(broker, workspace):
    """They share one run, with the peers' metadata and upserts."""
    orders, users, files, lines, totals, paths, facts = (broker.topic() for _ in range(7))
    with Registry() as registry:
        client = SchemaRegistryClient({"url": registry.url})
        order, user, key = (
            AvroSerializer(client, json.dumps(schema), conf=BY_TOPIC)
            for schema in (
                record_of("order", buyer="long", cost="int"),
                record_of("user", region="string"),
                record_of("key", id="long"),
            )
        )
        for buyer, cost in ((1, 10), (2, 20), (3, 40), (1, 80)):
            orders.send(order({"buyer": buyer, "cost": cost}, of(orders)))
        for number, region in ((1, "south"), (2, "north"), (3, "west"), (1, "north"), (3, None)):
            value = region and user({"region": region}, of(users))
            users.send(value, key=key({"id": number}, of(users, MessageField.KEY)))
        file = ProtobufSerializer(SourceContext, client, BY_TOPIC)
        files.send(file(SourceContext(file_name="a.txt"), of(files)))
        now_ms = time.time_ns() // 10**6
        lines.send('7;"a;b"', key='"Zoë"', headers={"from": "Zoë's"}, timestamp=now_ms)

        confluent = {
            "key.format": "avro-confluent",
            "key.avro-confluent.url": registry.url,
            "key.fields-prefix": "k_",
            "value.format": "avro-confluent",
            "value.avro-confluent.url": registry.url,
            "value.fields-include": "EXCEPT_KEY",
        }
        arroyos = {"schema_registry.endpoint": registry.url}
        protobuf = arroyos | {"format": "protobuf"}
        avro = arroyos | {"format": "avro", "avro.confluent_schema_registry": "true"}
        csv = {"value.format": "csv", "value.csv.field-delimiter": ";"}
        workspace.write(
            "job.sql",
            f"""CREATE TABLE orders WITH ({orders.sql(avro | ENDED | {"type": "source"})});
            CREATE TABLE users (k_id BIGINT, region STRING, PRIMARY KEY (k_id) NOT ENFORCED)
              WITH ({flinks(users, confluent | ENDED)});
            CREATE TABLE totals (k_region STRING PRIMARY KEY NOT ENFORCED, total BIGINT)
              WITH ({flinks(totals, confluent | {"sink.buffer-flush.max-rows": "100"})});
            INSERT INTO totals SELECT region, sum(cost) FROM orders JOIN users ON buyer = k_id
              GROUP BY region;

            CREATE TABLE files WITH ({files.sql(protobuf | ENDED)});
            CREATE TABLE paths WITH ({paths.sql(protobuf | {"type": "sink"})});
            INSERT INTO paths SELECT '/' || file_name AS file_name FROM files;

            CREATE TABLE lines (
              n INT, s TEXT, offset_id BIGINT METADATA FROM 'offset_id',
              timestamp BIGINT METADATA FROM 'timestamp', key TEXT METADATA FROM 'key',
              headers MAP<STRING, STRING> METADATA VIRTUAL
            ) WITH ({lines.sql(csv | ENDED)});
            CREATE TABLE facts WITH ({facts.sql(csv)});
            INSERT INTO facts SELECT n, s, offset_id, timestamp, key, headers['from'] FROM lines""",
        )
        workspace.run("--parallelism", 1)

        read = AvroDeserializer(client, conf=BY_TOPIC)
        latest = {
            read(each.key(), of(totals, MessageField.KEY))["region"]: read(each.value(), of(totals))
            for each in totals.messages()
        }
        assert {region: row for region, row in latest.items() if row} == {"north": {"total": 110}}
        [path] = paths.messages()
        found = ProtobufDeserializer(SourceContext, BY_TOPIC)(path.value(), of(paths))
        assert found.file_name == "/a.txt"
        [fact] = facts.messages()
        assert fact.value().decode() == f'7;"a;b";0;{now_ms};"""Zoë""";Zoë\'s'
        written = {f"{totals.name}-key", f"{totals.name}-value", f"{paths.name}-value"}
        assert written <= registry.subjects.keys()
