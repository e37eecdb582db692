import pyarrow as pa
import pytest

from support.kafka_tables import build
from tailrace.connectors import OptionError
from tailrace.connectors.kafka import KafkaSink, KafkaSource

PLACE = {"bootstrap_servers": "127.0.0.1:1", "topic": "events"}
LOGIN = {"auth.username": "alice", "auth.password": "a-secret"}
SCHEMA = pa.schema({"id": pa.int64(), "v": pa.string()})


@pytest.mark.parametrize(
    ("kind", "options", "complaint"),
    [
        (KafkaSource, {"topic": "a;b"}, "UNION ALL"),
        (KafkaSource, {"source.offset": "yesterday"}, "write 'earliest', 'latest'"),
        (KafkaSource, {"scan.startup.mode": "timestamp"}, "timestamp-millis.* need each other"),
        (KafkaSource, {"scan.bounded.timestamp-millis": "5"}, "need each other"),
        (KafkaSource, {"properties.enable.auto.commit": "true"}, "guarantee depends"),
        (KafkaSource, {"client_configs": "a=b,topic.auto.offset.reset=end"}, "set source.offset"),
        (KafkaSource, {"client_configs": "a-secret"}, "name=value"),
        (KafkaSource, {"properties.sasl.jaas.config": "a-secret"}, "set auth.username"),
        (KafkaSource, {"auth.type": "sasl"}, "PLAIN needs auth.username"),
        (KafkaSource, LOGIN | {"auth.protocol": "ssl"}, "SASL_SSL or SASL_PLAINTEXT"),
        (KafkaSource, {"tls.ca_file": "a.pem", "auth.protocol": "PLAINTEXT"}, "need the protocol"),
        (KafkaSink, {"properties.acks": "1"}, "guarantee depends"),
        (KafkaSink, {"properties.partitioner": "random"}, "guarantee depends"),
        (KafkaSink, {"properties.on_delivery": "print"}, "guarantee depends"),
        (KafkaSink, {"properties.transactional.id": "mine"}, "set sink.transactional-id-prefix"),
        (KafkaSink, {"sink.key_field": "user"}, "no column 'user' among: id, v"),
        (KafkaSink, {"sink.key_field": "v"}, "With a PRIMARY KEY"),
        (KafkaSink, {"sink.timestamp_field": "id"}, "not a TIMESTAMP"),
        (KafkaSink, {"sink.headers_field": "v"}, "not a MAP"),
        (KafkaSink, {"key.fields": "id;v", "key.format": "raw"}, "exactly one column"),
    ],
)
def test_a_mistake_is_refused_without_showing_a_secret(kind, options, complaint):
    with pytest.raises(OptionError, match=complaint) as refusal:
        build(kind, PLACE | options, SCHEMA, key=("id",))
    assert "a-secret" not in str(refusal.value)


def test_a_password_goes_over_tls_unless_the_user_says_otherwise():
    options = PLACE | LOGIN | {"client_configs": "debug=topic,msg, linger.ms = 7"}
    properties = build(KafkaSink, options)._properties
    assert properties["security.protocol"] == "SASL_SSL"
    assert (properties["debug"], properties["linger.ms"]) == ("topic,msg", "7")


def test_changes_need_a_key_or_change_events():
    assert not build(KafkaSink, PLACE).accepts_changes
    assert build(KafkaSink, PLACE, key=("v",)).accepts_changes
    assert build(KafkaSink, PLACE | {"value.format": "debezium-json"}).accepts_changes
