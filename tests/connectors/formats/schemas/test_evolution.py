"""Sinks whose columns change, registries with strict access, and unusual schemas."""

import ssl

import pyarrow as pa
import pytest
import trustme
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from support.connectors.formats import Decoding, encoded, encoder, framed, record_of
from support.servers.schema_registry import Registry
from tailrace.connectors import OptionError, TailraceError

LONG, TEXT = pa.int64(), pa.string()
NESTED = """syntax = "proto3";
message M { int64 a = 1; string b = 2; repeated N items = 3; repeated int32 numbers = 4; }
message N { double x = 1; }"""


def options(registry, format_name="avro", **more):
    given = {f"schema_registry.{name}": value for name, value in more.items()}
    chosen = {"format": format_name, "schema_registry.endpoint": registry.url}
    return chosen | {"value.subject": "s"} | given


def test_derived_protobuf_fields_keep_their_numbers(registry):
    def sent(**row):
        [message] = encoded(pa.RecordBatch.from_pylist([row]), options(registry, "protobuf"))
        return message[6:].hex(" ")

    assert sent(a=1, b=2, s={"x": 3, "y": 4}) == "08 01 10 02 1a 04 08 03 10 04"
    assert sent(s={"y": 4, "x": 3}, b=2, a=1) == "08 01 10 02 1a 04 08 03 10 04"
    assert len(registry.subjects["s"]) == 1
    assert sent(b=2) == "10 02"
    assert sent(new=5, a=1) == "08 01 20 05"


def test_a_login_that_may_only_read_uses_the_schema_that_is_there(registry):
    first = encoded(pa.record_batch({"v": [1]}), options(registry))
    registry.is_read_only = True
    assert encoded(pa.record_batch({"v": [1]}), options(registry)) == first
    with pytest.raises(TailraceError, match="does not let this login register"):
        encoded(pa.record_batch({"other": [1]}), options(registry))


def test_a_check_asks_about_compatibility_and_registers_nothing(registry):
    encoder({"v": LONG}, options(registry)).check()
    assert registry.subjects == {}
    encoded(pa.record_batch({"v": [1]}), options(registry))
    registry.incompatibilities = ["TYPE_MISMATCH at v"]
    encoder({"v": LONG}, options(registry)).check()
    with pytest.raises(TailraceError, match=r"incompatible with the subject 's'.*TYPE_MISMATCH"):
        encoder({"v": TEXT}, options(registry)).check()
    assert len(registry.subjects["s"]) == 1


def test_a_schema_of_plain_bytes_has_no_length(registry):
    client = SchemaRegistryClient({"url": registry.url})
    serialize = AvroSerializer(client, '"bytes"', conf={"subject.name.strategy.type": "TOPIC"})
    values = [b"hello", b"\2a", b""]
    messages = [serialize(each, SerializationContext("t", MessageField.VALUE)) for each in values]
    assert Decoding({"value": pa.binary()}, options(registry)).read(messages).values == values


def test_confluents_variant_is_built_in(registry):
    text = """syntax = "proto3"; import "confluent/type/variant.proto";
        message M { confluent.type.Variant v = 1; }"""
    message = framed(registry.add("s", text, "PROTOBUF"), b"\0\x0a\x06\x0a\1m\x12\1v")
    found = Decoding(None, options(registry, "protobuf")).read([message])
    assert found.values == [{"metadata": b"m", "value": b"v"}]


def test_more_headers_and_a_client_certificate(tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    files = {name: str(tmp_path / name) for name in ("ca_file", "cert_file")}
    authority.cert_pem.write_to_path(files["ca_file"])
    authority.issue_cert("me").private_key_and_cert_chain_pem.write_to_path(files["cert_file"])
    with Registry(tls=tls) as registry:
        message = framed(registry.add("s", record_of(v="long")), b"\2")
        given = options(registry, **files, headers="target-sr-cluster: lsrc-1, X-Pools: a,b")
        assert Decoding({"v": LONG}, given).read([message]).values == [1]
        assert [registry.headers[n] for n in ("target-sr-cluster", "X-Pools")] == ["lsrc-1", "a,b"]
        with pytest.raises(OptionError, match="Name: value"):
            Decoding({"v": LONG}, options(registry, headers="A: b\r\nC: d"))


def test_a_protobuf_field_of_the_wrong_wire_type_is_bad():
    given = {"format": "protobuf", "protobuf.schema": NESTED, "protobuf.message_name": "M"}
    messages = [
        b"\x08\1\x20\1\x22\1\2",  # Numbers come packed or not.
        b"\x0a\1x",
        b"\x08\2\x48\5",  # An unknown field is a newer schema's.
        b"\x08\3\x1a\2\x08\1\x1a\0",
        b"\x08\4\x10\1",
    ]
    found = Decoding(None, given).read(messages)
    assert found.values == [1, 2]
    assert {n: why.split('"')[1] for n, why in found.bad.items()} == {1: "a", 3: "x", 4: "b"}
    assert Decoding({"a": LONG}, given).read(messages).values == [1, 2, 3, 4]
