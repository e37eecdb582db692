"""`kafka_client.py load|consume ADDRESS TOPIC WHAT`: confluent-kafka alone, with no engine.

`load` sends the lines of the folder WHAT's files, and `consume` fetches WHAT messages' values.
"""

import itertools
import sys
from contextlib import ExitStack
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from tailrace.connectors.kafka.fetcher import FETCHING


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


def consume(address: str, topic: str, count: str) -> None:
    """With Tailrace's own fetch settings: by default the client would spend most time asleep."""
    settings = {"bootstrap.servers": address, "group.id": "bare", "enable.auto.commit": False}
    settings["enable.auto.offset.store"] = False
    consumer, left = Consumer(settings | FETCHING), int(count)
    partitions = consumer.list_topics(topic).topics[topic].partitions
    consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in partitions])
    while left:
        for message in consumer.consume(min(left, 500), 1):
            if message.error():
                sys.exit(str(message.error()))
            message.value()
            left -= 1
    consumer.close()


if __name__ == "__main__":
    {"load": load, "consume": consume}[sys.argv[1]](*sys.argv[2:])
