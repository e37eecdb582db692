"""`live_feed.py KIND ADDRESS NAME RATE START_US`: sends events at a steady rate, until it is ended.

They go in lumps 5 ms apart. Event n is due at START_US + n / RATE, which is its event time.
"""

import http.client
import itertools
import socket
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

LUMP_SECONDS = 0.005
KEYS = 500
PARTITIONS = 4
# What is due after a wait for the server can be more than its max_body_size.
EVENTS_PER_REQUEST = 50_000
COLUMNS = "id BIGINT, ts TIMESTAMP(3), k INT, amount INT, sent_us BIGINT"

Send = Callable[[list[bytes]], object]


def events_sql(rate: int, start_us: int) -> str:
    """DuckDB's query for the events that have been due so far."""
    count = (time.time_ns() // 1000 - start_us) * rate // 10**6
    due = f"make_timestamp_ms({start_us // 1000} + range * 1000 // {rate})"
    return (
        f"SELECT range AS id, {due} AS ts, range % {KEYS} AS k, range % 97 AS amount "
        f"FROM range({count})"
    )


def lumps(rate: int, start_us: int) -> Iterator[list[bytes]]:
    sent = 0
    while True:
        time.sleep(LUMP_SECONDS - time.time() % LUMP_SECONDS)
        now_us = time.time_ns() // 1000
        due = min((now_us - start_us) * rate // 10**6, sent + rate)
        lump: list[bytes] = []
        for millis, numbers in itertools.groupby(range(sent, due), lambda n: n * 1000 // rate):
            seconds, fraction = divmod(start_us // 1000 + millis, 1000)
            moment = f"{time.strftime('%Y-%m-%d %H:%M:%S', time.gmtime(seconds))}.{fraction:03}"
            form = f'{{"id":%d,"ts":"{moment}","k":%d,"amount":%d,"sent_us":{now_us}}}'.encode()
            lump += [form % (n, n % KEYS, n % 97) for n in numbers]
        if lump:
            sent = due
            yield lump


def to_kafka(address: str, topic: str) -> Send:
    from confluent_kafka import Producer

    producer = Producer({"bootstrap.servers": address, "linger.ms": 1, "enable.idempotence": True})
    partitions = itertools.cycle(range(PARTITIONS))

    def send(lump: list[bytes]) -> None:
        for event, partition in zip(lump, partitions, strict=False):
            producer.produce(topic, event, partition=partition)
        producer.poll(0)

    return send


def to_file(folder: str, name: str) -> Send:
    file = Path(folder, name).open("ab", buffering=0)  # noqa: SIM115
    return lambda lump: file.write(b"\n".join([*lump, b""]))


def to_http(address: str, _: str) -> Send:
    connection = http.client.HTTPConnection(address)

    def post(events: list[bytes]) -> None:
        while True:
            try:
                connection.request("POST", "/", b"\n".join(events))
                answer = connection.getresponse()
                if answer.read() and answer.status == 200:
                    return
            except ConnectionRefusedError:
                connection.close()
            time.sleep(0.1)

    def send(lump: list[bytes]) -> None:
        for start in range(0, len(lump), EVENTS_PER_REQUEST):
            post(lump[start : start + EVENTS_PER_REQUEST])

    return send


def to_nats(address: str, subject: str) -> Send:
    """Plain publishes, which a stream stores too. The library would take a core at high rates."""
    host, port = address.split(":")
    connection = socket.create_connection((host, int(port)))
    connection.recv(1 << 16)
    connection.sendall(b'CONNECT {"verbose":false}\r\n')
    form = b"PUB " + subject.encode() + b" %d\r\n%s\r\n"
    return lambda lump: connection.sendall(
        b"".join([b"PONG\r\n", *(form % (len(event), event) for event in lump)])
    )


def to_postgres(url: str, table: str) -> Send:
    import psycopg

    connection = psycopg.connect(url, autocommit=True)
    insert = f"INSERT INTO {table} SELECT * FROM json_populate_recordset(NULL::{table}, %s)"
    return lambda lump: connection.execute(insert.encode(), [f"[{b','.join(lump).decode()}]"])


SENDERS = {
    "kafka": to_kafka,
    "file": to_file,
    "http": to_http,
    "nats": to_nats,
    "postgres_cdc": to_postgres,
}

if __name__ == "__main__":
    kind, address, name, rate, start_us = sys.argv[1:]
    send = SENDERS[kind](address, name)
    for lump in lumps(int(rate), int(start_us)):
        send(lump)
