import pyarrow as pa
import pytest

from support.connectors.kafka import build
from support.harnesses.sql_cases import compile_script
from tailrace.compiler import CompileError
from tailrace.connectors import OptionError
from tailrace.connectors.kafka import KafkaSink, KafkaSource
from tailrace.protos import plan_pb2 as pb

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
        (KafkaSink, {"key.avro-confluent.subject": "keys"}, "needs key.format"),
        (KafkaSource, {"key.format": "avro-confluent"}, "schema_registry.endpoint"),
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


@pytest.mark.parametrize("kind", [KafkaSource, KafkaSink])
def test_a_raw_key_is_one_column(kind):
    with pytest.raises(OptionError, match="exactly one column"):
        build(kind, PLACE | {"key.fields": "id;v", "key.format": "raw"}, SCHEMA)


def test_changes_need_a_key_or_change_events():
    assert not build(KafkaSink, PLACE).accepts_changes
    assert build(KafkaSink, PLACE, key=("v",)).accepts_changes
    assert build(KafkaSink, PLACE | {"value.format": "debezium-json"}).accepts_changes


def compiled(columns, options, statement="FROM a"):
    options = {"properties.bootstrap.servers": "127.0.0.1:1", "topic": "t"} | options
    written = ", ".join(f"'{key}' = '{value}'" for key, value in options.items())
    nodes = compile_script(f"CREATE TABLE a ({columns}) WITH ({written}); {statement}").nodes
    sides = [side for node in nodes for side in (node.source, node.sink)]
    return next(side for side in sides if side.table.name == "a")


def test_flinks_upsert_table_is_ours_on_both_sides():
    columns = "region STRING, pv BIGINT, PRIMARY KEY (region) NOT ENFORCED"
    options = {
        "connector": "upsert-kafka",
        "properties.group.id": "mine",
        "key.format": "json",
        "key.json.ignore-parse-errors": "true",
        "value.format": "json",
        "value.json.fail-on-missing-field": "false",
        "value.fields-include": "EXCEPT_KEY",
    }
    read = compiled(columns, options)
    assert (read.table.connector, read.table.changes) == ("kafka", True)
    assert read.bad_data == pb.Source(bad_data="REJECT").bad_data
    assert compiled(columns, options, "INSERT INTO a SELECT 'x', 1").table.primary_key == ["region"]
    with pytest.raises(CompileError, match="needs a PRIMARY KEY"):
        compiled("region STRING", options)


@pytest.mark.parametrize(
    ("columns", "theirs", "ours"),
    [
        ("log STRING", {"format": "raw"}, {"format": "raw_string"}),
        ("log BYTES", {"value.format": "raw"}, {"value.format": "raw_bytes"}),
        ("t DATE", {"json.timestamp_format": "unix_millis"}, {"timestamp_format": "unix_millis"}),
        ("t DATE", {"connector": "confluent", "json.timestamp-format.standard": "ISO-8601"}, {}),
    ],
)
def test_the_peers_format_options_are_ours(columns, theirs, ours):
    kafka = {"connector": "kafka"}
    assert compiled(columns, kafka | theirs) == compiled(columns, kafka | ours)


def test_flinks_database_connectors_lead_to_ours():
    script = "CREATE TABLE a (n INT) WITH ('connector' = '{}', {}); FROM a"
    jdbc = "'url' = 'jdbc:postgresql://127.0.0.1:1/d', 'table-name' = 't', 'driver' = 'a.Driver'"
    assert compile_script(script.format("jdbc", jdbc)).nodes[0].source.table.connector == "sql"
    with pytest.raises(CompileError, match="connector = 'postgres_cdc', with url"):
        compile_script(script.format("postgres-cdc", "'hostname' = '127.0.0.1'"))


def test_a_topic_may_be_copied_to_its_namesake_on_another_cluster():
    script = """
        CREATE TABLE a (v INT) WITH (connector = 'kafka', bootstrap_servers = 'one:1', topic = 't');
        CREATE TABLE b WITH (connector = 'kafka', bootstrap_servers = '{}', topic = 't');
        INSERT INTO b SELECT v FROM a"""
    assert compile_script(script.format("other:1")).nodes[-1].sink.table.name == "b"
    with pytest.raises(CompileError, match="also reads it"):
        compile_script(script.format("one:1"))
