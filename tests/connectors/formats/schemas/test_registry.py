import json
import ssl
import subprocess
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from support.connectors.formats import Decoding, datum, encoded, encoder, framed, record_of
from support.servers import program
from support.servers.schema_registry import Registry
from support.workspace import free_port
from tailrace.connectors import OptionError, RetryableError, TailraceError
from tailrace.connectors.formats.schemas import registry as schema_registry

LONG, TEXT = pa.int64(), pa.string()
CONTEXT = SerializationContext("orders", MessageField.VALUE)
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}
ONE = framed(1, b"\2")


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(schema_registry.RETRY, "first_pause", 0)


def options(url, **more):
    given = {f"schema_registry.{name}": value for name, value in more.items()}
    return {
        "format": "avro",
        "schema_registry.endpoint": url,
        "value.subject": "orders-value",
    } | given


def test_schemas_evolve_within_a_batch(registry):
    first = record_of(id="int", gone="string", cost="float", who=record_of("w", name="string"))
    second = record_of(who=record_of("w", age="int", name="string"), price="double", id="long")
    second["fields"][1]["aliases"] = ["cost"]
    second["fields"].append({"name": "unit", "type": "string", "default": "EUR"})
    client = SchemaRegistryClient({"url": registry.url})
    old, new = (AvroSerializer(client, json.dumps(each), conf=BY_TOPIC) for each in (first, second))
    messages = [
        old({"id": 1, "gone": "x", "cost": 1.5, "who": {"name": "a"}}, CONTEXT),
        new(
            {"id": 2**60 + 1, "price": 0.1, "who": {"name": "b", "age": 3}, "unit": "GBP"}, CONTEXT
        ),
        None,
        old({"id": 3, "gone": "y", "cost": 2.5, "who": {"name": "c"}}, CONTEXT),
    ]
    inferred = Decoding(None, options(registry.url))
    assert inferred.read(messages, metadata=["offset"]).rows == [
        ({"age": None, "name": "a"}, 1.5, 1, "EUR", 0),
        ({"age": 3, "name": "b"}, 0.1, 2**60 + 1, "GBP", 1),
        ({"age": None, "name": "c"}, 2.5, 3, "EUR", 3),
    ]
    registry.requests.clear()
    assert len(inferred.read(messages, []).rows) == 3
    assert registry.requests == []

    columns = {"ID": LONG, "unit": TEXT}
    declared = Decoding(columns, {"format": "avro-confluent", "avro-confluent.url": registry.url})
    assert declared.read(messages).rows == [(1, None), (2**60 + 1, "GBP"), (3, None)]
    with_readers = Decoding(columns, options(registry.url) | {"avro.schema": json.dumps(second)})
    assert with_readers.read(messages[:1]).rows == [(1, "EUR")]


def test_confluents_deserializer_reads_a_sink(registry):
    row = {"id": 1, "price": Decimal("1.25"), "at": datetime(2024, 3, 4, tzinfo=UTC), "tags": ["a"]}
    batch = pa.RecordBatch.from_pylist([row])
    sink = encoder(batch.schema, options(registry.url))
    assert registry.requests == []
    messages = [sink.encode(batch).values[0].as_py() for _ in range(2)]
    assert (list(registry.subjects), len(registry.requests)) == (["orders-value"], 2)
    read = AvroDeserializer(SchemaRegistryClient({"url": registry.url}), conf=BY_TOPIC)
    assert [read(each, CONTEXT) for each in messages] == [row, row]


def test_references_are_followed(registry):
    registry.add("a/b", record_of("shop.Item", n="long"))
    reference = {"name": "shop.Item", "subject": "a/b", "version": 1}
    schema_id = registry.add("s", record_of("shop.Order", item="Item"), references=[reference])
    reader = Decoding({"item": pa.struct({"n": LONG})}, options(registry.url))
    assert reader.read([framed(schema_id, b"\2")]).values == [{"n": 1}]


def test_what_is_wrong_with_a_message_is_bad_data(registry):
    registry.add("s", record_of(v="long"))
    registry.add("s", "{}", "JSON")
    registry.add("s", record_of(other="long"))
    reader = Decoding({"v": LONG}, options(registry.url))
    later = framed(4, b"\4")
    found = reader.read([ONE, later, b'{"v":1}', b"\0\0", framed(2, b"{}"), framed(3, b"\2"), ONE])
    assert found.values == [1, 1]
    assert found.bad == {
        1: "the registry has no schema with the id 4",
        **dict.fromkeys((2, 3), "it does not start with a zero byte and a schema's id"),
        4: "schema 2: the schema is JSON, but the format is not",
        5: 'schema 3: the schema has no field "v". The fields are: other.',
    }
    registry.add("s", record_of(v="int"))
    assert reader.read([later]).values == [2]


def test_a_misspelt_column_is_pointed_out(registry, caplog):
    schema = record_of(id="long", name="string")
    message = framed(registry.add("s", schema), datum(schema, {"id": 1, "name": "a"}))
    reader = Decoding({"id": LONG, "naem": TEXT}, options(registry.url))
    assert reader.read([message]).rows == reader.read([message]).rows == [(1, None)]
    [warning] = caplog.messages
    assert '"naem"' in warning and "Did you mean 'name'?" in warning


def test_an_outage_is_ridden_out_or_retried(registry):
    registry.add("s", record_of(v="long"))
    reader = Decoding({"v": LONG}, options(registry.url))
    registry.failures = [503, 429, 500, 502]
    with pytest.raises(RetryableError, match=f"127.0.0.1:{registry.port} cannot be reached"):
        reader.read([ONE])
    assert reader.read([ONE]).values == [1]
    port = free_port()
    with pytest.raises(RetryableError, match=f"127.0.0.1:{port} cannot be reached") as raised:
        Decoding({"v": LONG}, options(f"http://me:hunter2@127.0.0.1:{port}")).read([ONE])
    assert "hunter2" not in str(raised.value)


def test_a_wrong_endpoint_or_a_refused_schema_fails_the_pipeline(registry):
    with pytest.raises(TailraceError, match="HTTP 404 for the schema 1"):
        Decoding({"v": LONG}, options(f"{registry.url}/elsewhere")).read([ONE])
    with pytest.raises(TailraceError, match="Subject 'orders-value' not found"):
        Decoding(None, options(registry.url))
    registry.failures = [409]
    with pytest.raises(TailraceError, match="HTTP 409 for the subject 'orders-value'"):
        encoded(pa.record_batch({"v": [1]}), options(registry.url))
    with pytest.raises(OptionError, match="that takes the schema"):
        encoder({"v": LONG}, {"format": "avro", "schema_registry.endpoint": registry.url})


def test_credentials_are_sent_and_never_shown(registry, caplog):
    caplog.set_level("INFO")
    registry.login = "me:open sesame"
    registry.add("s", record_of(v="long"))
    for given in (
        options(registry.url, api_key="me", api_secret="open sesame"),
        options(registry.url) | {"avro-confluent.basic-auth.user-info": "me:open sesame"},
        options(registry.url.replace("//", "//me:open%20sesame@")),
    ):
        assert Decoding({"v": LONG}, given).read([ONE]).values == [1]
    with pytest.raises(TailraceError, match=f"{registry.port} refused access") as raised:
        Decoding({"v": LONG}, options(registry.url, api_key="me", api_secret="hunter2")).read([ONE])
    assert "hunter2" not in str(raised.value)
    assert "sesame" not in caplog.text
    assert not isinstance(raised.value, RetryableError)


@pytest.mark.slow
def test_a_private_authority_must_be_named(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=registry"
    places = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([program("openssl", "openssl"), *request.split(), *places], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with Registry(tls=tls) as registry:
        registry.add("s", record_of(v="long"))
        with pytest.raises(TailraceError, match="not trusted"):
            Decoding({"v": LONG}, options(registry.url)).read([ONE])
        trusting = Decoding({"v": LONG}, options(registry.url, ca_file=str(certificate)))
        assert trusting.read([ONE]).values == [1]


def test_json_loses_its_schema_id():
    reader = Decoding({"v": LONG}, {"json.confluent_schema_registry": "true"})
    assert reader.read([framed(123, b'{"v":1}'), b'{"v":2}']).values == [1, 2]


def test_ids_and_references_are_those_of_the_subjects_context(registry):
    for context, names in (("", ("amount", "id")), (":.prod:", ("id", "amount"))):
        registry.add(f"{context}sums", record_of("sums", **dict.fromkeys(names, "long")))
        reference = {"name": "sums", "subject": "sums", "version": 1}
        outer = record_of(**dict.fromkeys(names, "long"), sums="sums")
        assert registry.add(f"{context}orders-value", outer, references=[reference]) == 2
    decoding = Decoding(None, options(registry.url) | {"value.subject": ":.prod:orders-value"})
    assert decoding.schema.names == ["id", "amount", "sums"]
    assert decoding.read([framed(2, bytes([14, 16, 2, 4]))]).rows == [
        (7, 8, {"id": 1, "amount": 2})
    ]
