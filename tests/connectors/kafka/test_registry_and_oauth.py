"""Schema ids in headers, and logins with tokens."""

import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pyarrow as pa
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.duration_pb2 import Duration

from support.connectors.formats import record_of
from support.connectors.kafka import numbered, read, sink, source, write
from support.servers.schema_registry import Registry
from support.workspace import wait_until
from tailrace.connectors import OptionError, TailraceError

pytestmark = pytest.mark.xdist_group("kafka")

BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}
IN_HEADER = BY_TOPIC | {"schema.id.serializer": header_schema_id_serializer}


def test_avro_schema_ids_in_headers(broker):
    topic, schema = broker.topic(), pa.schema({"id": pa.int64(), "v": pa.int64()})
    with Registry() as registry:
        client, sent = SchemaRegistryClient({"url": registry.url}), []
        for number, conf in ((0, IN_HEADER), (1, BY_TOPIC), (2, IN_HEADER)):
            headers, parts = [("trace", b"x")], []
            for name, field in (("id", MessageField.KEY), ("v", MessageField.VALUE)):
                serialize = AvroSerializer(
                    client, json.dumps(record_of(**{name: "long"})), conf=conf
                )
                context = SerializationContext(topic.name, field, headers)
                parts.append(serialize({name: number}, context))
            topic.send(parts[1], key=parts[0], headers=headers)
            sent.append(parts[0])
        options = {"format": "avro", "schema_registry.endpoint": registry.url}
        options |= {"key.format": "avro-confluent", "key.fields": "id"}
        with source(topic, options | {"value.fields-include": "EXCEPT_KEY"}, schema=schema) as t:
            rows, _ = read(t, metadata=["key"])
    assert rows == [{"id": n, "v": n, "key": sent[n]} for n in range(3)]


def test_a_protobuf_schema_id_in_a_header(broker):
    topic, headers = broker.topic(), []
    with Registry() as registry:
        client = SchemaRegistryClient({"url": registry.url})
        serialize = ProtobufSerializer(Duration, client, IN_HEADER)
        context = SerializationContext(topic.name, MessageField.VALUE, headers)
        topic.send(serialize(Duration(seconds=7), context), headers=headers)
        options = {"format": "protobuf", "schema_registry.endpoint": registry.url}
        with source(topic, options, schema=pa.schema({"seconds": pa.int64()})) as table:
            assert read(table)[0] == [{"seconds": 7}]


class _Tokens(BaseHTTPRequestHandler):
    """Gives unsigned tokens, which the test's broker accepts."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        claims = {"sub": "app", "iat": int(time.time()) - 5, "exp": int(time.time()) + 600}
        parts = (json.dumps(each).encode() for each in ({"alg": "none"}, claims))
        token = b"".join(base64.urlsafe_b64encode(each).rstrip(b"=") + b"." for each in parts)
        is_known = self.headers["Authorization"] == f"Basic {base64.b64encode(b'app:pw').decode()}"
        answer = {"access_token": token.decode()} if is_known else {"error": "invalid_client"}
        self.send_response(200 if is_known else 401)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


def test_oauthbearer_logs_in_with_a_client_id_and_secret(broker, tmp_path):
    topic = broker.topic()
    options = {"bootstrap_servers": broker.addresses["SASL_PLAINTEXT"]}
    options |= {"auth.protocol": "SASL_PLAINTEXT", "auth.mechanism": "OAUTHBEARER"}
    options |= {"auth.username": "app", "auth.password": "pw"}
    with pytest.raises(OptionError, match=r"needs auth\.token_endpoint"):
        source(topic, options)
    with HTTPServer(("127.0.0.1", 0), _Tokens) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        options["auth.token_endpoint"] = f"http://127.0.0.1:{server.server_port}/token"
        with sink(topic, tmp_path, options) as table:
            write(table, numbered(1))
        wait_until(topic.rows)
        with source(topic, options) as table:
            assert read(table)[0] == numbered(1)
        with (
            source(topic, options | {"auth.password": "wrong"}) as table,
            pytest.raises(TailraceError, match="token"),
        ):
            table.splits(None)
        server.shutdown()
