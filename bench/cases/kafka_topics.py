"""Kafka, with each format of messages. For JSON, its client only fetches or sends the bytes."""

import contextlib
import io
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import fastavro
import pyarrow as pa
from confluent_kafka import Producer
from google.protobuf import descriptor_pb2, message_factory

import kafka_client
from cases import events
from cases.case import Case, duck
from cases.files import AVRO_SCHEMA
from cases.servers import Broker, on_demand
from cases.tables import Destination, Origin, in_pages, sink_case, source_case

PARTITIONS = 4
_PEER = "confluent"

# Protobuf has no decimal, and a timestamp would be a message of its own.
_PROTOBUF_TYPES = {
    "id": "int64",
    "label": "string",
    "name": "string",
    "value": "double",
    "quantity": "int32",
    "is_paid": "bool",
}


@dataclass(frozen=True)
class Format:
    """How a client turns records into messages, and back."""

    options: dict[str, str]
    share: float
    encode: Callable[[Any], bytes]
    decode: Callable[[bytes], Any] | None
    to_table: Callable[[list[Any]], pa.Table]
    types: dict[str, str] = field(default_factory=events.TYPES.copy)

    def query(self, count: int) -> str:
        return events.select(count, ", ".join(self.types))

    def records(self, count: int) -> list[Any]:
        if self.options["format"] == "json":
            return events.json_messages(count)
        return duck().sql(self.query(count)).to_arrow_table().to_pylist()


def cases() -> Iterator[Case]:
    with on_demand(partial(Broker, **kafka_client.BROKER)) as broker:
        for name, kind in (("json", _json()), ("avro", _avro()), ("protobuf", _protobuf())):
            topic_of = cache(partial(_loaded_topic, broker, kind))
            yield source_case(
                *(f"read: kafka, {name}", partial(_to_read, kind, topic_of), _PEER, kind.share),
                columns=events.declared(kind.types),
                expected=kind.query,
                is_streamed=True,
            )
            set_up = partial(_to_write, broker, kind)
            yield sink_case(f"write: kafka, {name}", set_up, _PEER, kind.share, query=kind.query)


def _json() -> Format:
    return Format({"format": "json"}, 1 / 8, bytes, None, events.from_json)


def _avro() -> Format:
    schema = fastavro.parse_schema(AVRO_SCHEMA)

    def encode(record: dict[str, Any]) -> bytes:
        fastavro.schemaless_writer(written := io.BytesIO(), schema, record)
        return written.getvalue()

    def decode(message: bytes) -> Any:
        return fastavro.schemaless_reader(io.BytesIO(message), schema)

    options = {"format": "avro", "avro.schema": json.dumps(AVRO_SCHEMA)}
    return Format(options, 1 / 40, encode, decode, pa.Table.from_pylist)


def _protobuf() -> Format:
    file = descriptor_pb2.FileDescriptorProto(name="event.proto", syntax="proto3")
    fields, text = file.message_type.add(name="Event").field, ""
    for number, (name, kind) in enumerate(_PROTOBUF_TYPES.items(), start=1):
        fields.add(name=name, number=number, type=f"TYPE_{kind.upper()}")
        text += f"{kind} {name} = {number}; "
    event = message_factory.GetMessages([file])["Event"]
    return Format(
        {"format": "protobuf", "protobuf.schema": f'syntax = "proto3"; message Event {{ {text}}}'},
        1 / 16,
        lambda record: event(**record).SerializeToString(),
        event.FromString,
        lambda found: pa.table({n: [getattr(each, n) for each in found] for n in _PROTOBUF_TYPES}),
        {name: events.TYPES[name] for name in _PROTOBUF_TYPES},
    )


def _send(topic: Any, messages: Iterable[bytes], count: int) -> None:
    producer = Producer(topic.broker.client(**{"enable.idempotence": True, "linger.ms": 50}))
    remaining = iter(messages)
    for page in in_pages(count, 50_000):  # Half of what its queue holds.
        for _, message in zip(page, remaining, strict=False):
            producer.produce(topic.name, message)
        while len(producer) > len(page):
            producer.poll(0.001)
    producer.flush()


def _loaded_topic(broker: Callable[[], Broker], kind: Format, count: int) -> Any:
    topic = broker().topic(PARTITIONS)
    _send(topic, map(kind.encode, kind.records(count)), count)
    return topic


@contextlib.contextmanager
def _to_read(
    kind: Format, topic_of: Callable[[int], Any], count: int, scratch: Path
) -> Iterator[Origin]:
    topic = topic_of(count)
    yield Origin(
        {"connector": "kafka", "source.end_offset": "latest", **topic.options, **kind.options},
        partial(kafka_client.consume, topic.broker.address, topic.name, str(count), kind.decode),
    )


@contextlib.contextmanager
def _to_write(
    broker: Callable[[], Broker], kind: Format, count: int, scratch: Path
) -> Iterator[Destination]:
    topic, records = broker().topic(PARTITIONS), kind.records(count)
    yield Destination(
        {"connector": "kafka", **topic.options, **kind.options},
        partial(_send, topic, map(kind.encode, records), count),
        lambda: kind.to_table([(kind.decode or bytes)(each.value()) for each in topic.messages()]),
    )
    topic.delete()
