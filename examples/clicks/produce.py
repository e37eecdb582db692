"""Creates the topic `clicks` and fills it with three days of a made-up shop's traffic."""

import json
import random
import sys
from collections.abc import Iterator
from datetime import UTC, datetime

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

START_MS = int(datetime(2025, 3, 1, tzinfo=UTC).timestamp() * 1000)
MINUTE_MS = 60_000
PAGES = ["/", "/search", "/kettles", "/teapots", "/basket", "/checkout"]

chance = random.Random(1)


def deliveries() -> Iterator[tuple[int, dict[str, object]]]:
    """Each click with the time at which it arrives: up to a minute late, and sometimes twice."""
    for visit in range(3000):
        user_id, ts = chance.randrange(500), START_MS + chance.randrange(3 * 24 * 60 * MINUTE_MS)
        for step in range(chance.randint(1, 12)):
            ts += chance.randrange(1000, 5 * MINUTE_MS)
            (page,) = chance.choices(PAGES, weights=[30, 25, 20, 15, 8, 2])
            click = {"click_id": f"{visit}-{step}", "user_id": user_id, "page": page, "ts": ts}
            for _ in range(2 if chance.random() < 0.05 else 1):
                yield ts + chance.randrange(MINUTE_MS), click


def main(brokers: str) -> None:
    settings = {"bootstrap.servers": brokers, "log_level": 3}  # Errors only.
    admin = AdminClient(settings)
    if "clicks" not in admin.list_topics(timeout=30).topics:
        admin.create_topics([NewTopic("clicks", num_partitions=3)])["clicks"].result()

    producer = Producer(settings | {"enable.idempotence": True, "message.timeout.ms": 60_000})
    errors = []
    clicks = [click for _, click in sorted(deliveries(), key=lambda each: each[0])]
    for click in clicks:
        key, value = str(click["user_id"]), json.dumps(click)
        producer.produce("clicks", value, key, on_delivery=lambda error, _: errors.append(error))
    producer.flush()
    if error := next(filter(None, errors), None):
        sys.exit(f"Not every click was delivered: {error}")
    print(f"Sent {len(clicks):,} messages with {len({c['click_id'] for c in clicks}):,} clicks.")


if __name__ == "__main__":
    main(sys.argv[1])
