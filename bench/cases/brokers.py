"""NATS, MQTT and Redis with JSON messages, beside clients that only fetch or send the bytes."""

import contextlib
import secrets
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from paho.mqtt.client import CallbackAPIVersion, Client

from cases import events
from cases.case import Case
from cases.servers import Mosquitto, Nats, Redis, on_demand
from cases.tables import Destination, Origin, in_pages, lookup_case, sink_case, source_case

_IN_FLIGHT = 1000
_MOSQUITTO = "allow_anonymous true\nmax_queued_messages 0"
_KEY_PREFIX = "event:"


def cases() -> Iterator[Case]:
    with on_demand(Nats) as nats:
        set_up = partial(_nats_to_read, nats, cache(partial(_loaded_stream, nats)))
        yield source_case("read: nats", set_up, "nats-py", 1 / 200, is_streamed=True)
        yield sink_case("write: nats", partial(_nats_to_write, nats), "nats-py", 1 / 200)
    with on_demand(partial(Mosquitto, settings=_MOSQUITTO)) as mqtt:
        set_up = partial(_mqtt_to_read, mqtt, cache(partial(_retained_topics, mqtt)))
        yield source_case("read: mqtt", set_up, "paho", 1 / 400, is_streamed=True)
        yield sink_case("write: mqtt", partial(_mqtt_to_write, mqtt), "paho", 1 / 400)
    with on_demand(Redis) as redis:
        yield lookup_case("look up: redis", partial(_redis_to_ask, redis), "redis-py", 1 / 40)
        yield sink_case(
            *("write: redis", partial(_redis_to_write, redis), "redis-py", 1 / 40),
            columns=f"{events.declared()}, PRIMARY KEY (id)",
        )


def _publish_to_stream(server: Nats, stream: str, messages: list[bytes]) -> None:
    async def publish(client: Any) -> None:
        jetstream = client.jetstream(publish_async_max_pending=_IN_FLIGHT)
        for message in messages:
            await jetstream.publish_async(stream, message)
        await jetstream.publish_async_completed()

    server.call(publish)


def _loaded_stream(nats: Callable[[], Nats], count: int) -> str:
    _publish_to_stream(nats(), stream := nats().new_stream(), events.json_messages(count))
    return stream


@contextlib.contextmanager
def _nats_to_read(
    nats: Callable[[], Nats], stream_of: Callable[[int], str], count: int, scratch: Path
) -> Iterator[Origin]:
    async def read(client: Any) -> None:
        inbox = await client.jetstream().subscribe(stream, ordered_consumer=True)
        for _ in range(count):
            await inbox.next_msg(30)

    stream = stream_of(count)
    yield Origin(nats().options(stream, connector="nats"), partial(nats().call, read))


@contextlib.contextmanager
def _nats_to_write(nats: Callable[[], Nats], count: int, scratch: Path) -> Iterator[Destination]:
    server, stream = nats(), nats().new_stream()
    yield Destination(
        server.options(stream, connector="nats", subject=stream),
        partial(_publish_to_stream, server, stream, events.json_messages(count)),
        lambda: events.from_json([each.data for each in server.messages(stream)]),
    )


@contextlib.contextmanager
def _mqtt_client(
    server: Mosquitto, *, clean_session: bool = True, name: str = ""
) -> Iterator[Client]:
    client = Client(CallbackAPIVersion.VERSION2, name, clean_session=clean_session)
    client.connect("127.0.0.1", server.port)
    yield client
    client.disconnect()


def _publish(server: Mosquitto, topic: str, messages: list[bytes], retain: bool = False) -> None:
    """With `retain`, each message has a topic of its own below this one."""
    with _mqtt_client(server) as client:
        for page in in_pages(len(messages), _IN_FLIGHT):
            for n in page:
                sent = client.publish(f"{topic}/{n}" if retain else topic, messages[n], 1, retain)
            while not sent.is_published():
                client.loop()


def _receive(client: Client, count: int) -> list[bytes]:
    received: list[bytes] = []
    client.on_message = lambda _client, _data, message: received.append(message.payload)
    while len(received) < count:
        client.loop()
    return received


def _retained_topics(mqtt: Callable[[], Mosquitto], count: int) -> str:
    """Every new subscriber gets these messages."""
    _publish(mqtt(), f"retained-{count}", events.json_messages(count), retain=True)
    return f"retained-{count}/+"


@contextlib.contextmanager
def _mqtt_to_read(
    mqtt: Callable[[], Mosquitto], topics_of: Callable[[int], str], count: int, scratch: Path
) -> Iterator[Origin]:
    def read() -> None:
        with _mqtt_client(mqtt()) as client:
            client.subscribe(topics, qos=1)
            _receive(client, count)

    topics = topics_of(count)
    yield Origin(mqtt().options(topics, connector="mqtt"), read)


@contextlib.contextmanager
def _mqtt_to_write(
    mqtt: Callable[[], Mosquitto], count: int, scratch: Path
) -> Iterator[Destination]:
    server, topic, answers = mqtt(), secrets.token_hex(4), []
    absent_subscriber = partial(_mqtt_client, server, clean_session=False, name=topic)
    with absent_subscriber() as client:  # The broker keeps the messages for it.
        client.on_subscribe = lambda *_: answers.append(True)
        client.subscribe(topic, qos=1)
        while not answers:
            client.loop()

    def rows() -> pa.Table:
        with absent_subscriber() as client:
            return events.from_json(_receive(client, count))

    write = partial(_publish, server, topic, events.json_messages(count))
    yield Destination(server.options(topic, connector="mqtt"), write, rows)


@contextlib.contextmanager
def _redis_to_write(redis: Callable[[], Redis], count: int, scratch: Path) -> Iterator[Destination]:
    client, ids = redis().client, events.table(count)["id"].to_pylist()
    keys, messages = [f"{_KEY_PREFIX}{each}" for each in ids], events.json_messages(count)

    def write() -> None:
        for page in in_pages(count):
            client.mset({keys[n]: messages[n] for n in page})

    client.flushall()
    options = {"connector": "redis", "address": redis().url, "target.key_prefix": _KEY_PREFIX}
    yield Destination(options, write, lambda: events.from_json(client.mget(keys)))


@contextlib.contextmanager
def _redis_to_ask(redis: Callable[[], Redis], count: int, scratch: Path) -> Iterator[Origin]:
    def ask() -> None:
        for keys in in_pages(count):
            redis().client.mget([f"{_KEY_PREFIX}{each}" for each in keys])

    with _redis_to_write(redis, count, scratch) as filled:
        filled.write()
        yield Origin(filled.options, ask)
