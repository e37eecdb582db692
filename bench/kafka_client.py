"""`kafka_client.py load|consume|poll ADDRESS TOPIC WHAT`: confluent-kafka alone, with no engine.

`load` sends the lines of the folder WHAT's files, and the others fetch WHAT messages' values.
"""

import itertools
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from tailrace.connectors.kafka.source.fetcher import FETCHING

BROKER = {
    "jvm": ("-Xmx1g", "-XX:+UseSerialGC"),
    "settings": {"log.index.size.max.bytes": 10 << 20},
}
"""The arguments of the tests' broker that suit many messages."""


def load(address: str, topic: str, folder: str) -> None:
    """Rows are dealt round-robin, so each partition spans the whole time range."""
    producer = Producer({"bootstrap.servers": address, "enable.idempotence": True, "linger.ms": 50})
    partitions = itertools.cycle(producer.list_topics(topic).topics[topic].partitions)
    with ExitStack() as stack:
        files = [stack.enter_context(path.open("rb")) for path in sorted(Path(folder).iterdir())]
        lines = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*files)))
        for number, line in enumerate(lines, 1):
            producer.produce(topic, line.rstrip(), partition=next(partitions))
            if not number % 20_000:
                producer.flush()
    producer.flush()


def consume(
    address: str, topic: str, count: str, decode: Callable[[bytes], object] | None = None
) -> None:
    """As fast as the client goes: in batches, and with Tailrace's own fetch settings."""
    tuned = FETCHING | {"enable.auto.offset.store": False}
    with closing(_consumer(address, topic, tuned)) as consumer:
        left = int(count)
        while left:
            for message in consumer.consume(min(left, 500), 1):
                if message.error():
                    sys.exit(str(message.error()))
                decode(message.value()) if decode else message.value()
                left -= 1


def poll(address: str, topic: str, count: str) -> None:
    """The usual loop, a message at a time. With default settings it would sleep between fetches."""
    with closing(_consumer(address, topic, FETCHING)) as consumer:
        for _ in range(int(count)):
            message = consumer.poll(60)
            if message.error():
                sys.exit(str(message.error()))
            message.value()


def _consumer(address: str, topic: str, more: dict[str, object]) -> Consumer:
    settings = {"bootstrap.servers": address, "group.id": "bare", "enable.auto.commit": False}
    consumer = Consumer(settings | more)
    partitions = consumer.list_topics(topic).topics[topic].partitions
    consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in partitions])
    return consumer


if __name__ == "__main__":
    {"load": load, "consume": consume, "poll": poll}[sys.argv[1]](*sys.argv[2:])
