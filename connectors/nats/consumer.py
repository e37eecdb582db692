"""A short-lived pull consumer. It takes no acknowledgements: the checkpoint holds the position."""

import contextlib
import json
import time
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tailrace.connectors import OutageError, TailraceError
from tailrace.connectors.nats.connection import Connection
from tailrace.connectors.nats.messages import Messages
from tailrace.connectors.support.brokers import ANSWER_SECONDS

if TYPE_CHECKING:
    from tailrace.connectors.nats.client import BurstClient, Delivery

# The server removes a consumer that is not used for this long, as after a crash.
_LIFE_SECONDS = 10
# Longer than the engine's longest linger.
_UNUSED_SECONDS = 8
PULL_MESSAGES = 16_384
PULL_BYTES = 16 << 20
_ROOM_FOR_SUBJECTS = 16 << 10
# A server may never end a pull if the consumer or its messages were removed under it.
_STALL_SECONDS = 2.0
_NOTHING_MORE = (b"404", b"408")


class Consumer:
    """Pulls a stream's messages from a start position, and notices if any were dropped."""

    def __init__(
        self, connection: Connection, stream: str, subject: str | None, **start: Any
    ) -> None:
        self._connection = connection
        config = {
            "ack_policy": "none",
            "filter_subject": subject or "",
            "description": "tailrace",
            "inactive_threshold": _LIFE_SECONDS * 10**9,
            "mem_storage": True,
            "num_replicas": 1,
            **start,
        }
        created = connection.ask(f"CONSUMER.CREATE.{stream}", stream_name=stream, config=config)
        self.first_sequence: int = created["delivered"]["stream_seq"] + 1
        self._path = f"{stream}.{created['name']}"
        self._delivered = 0
        self._wait_seconds, self._has_stalled = ANSWER_SECONDS, False
        self._used_at = time.monotonic()

    @classmethod
    def at(
        cls, connection: Connection, stream: str, subject: str | None, sequence: int, **more: Any
    ) -> Self:
        """A consumer that starts at this sequence."""
        start = {"deliver_policy": "by_start_sequence", "opt_start_seq": sequence}
        return cls(connection, stream, subject, **start, **more)

    @property
    def is_spent(self) -> bool:
        """Whether the consumer has stalled, or may have expired."""
        return self._has_stalled or time.monotonic() > self._used_at + _UNUSED_SECONDS

    def pull(self, count: int) -> tuple[Messages | None, bool]:
        """Up to `count` messages, and whether they were all that there is."""
        count, server = min(count, PULL_MESSAGES), self._connection.name
        deliveries, status = self._connection.run(lambda client: self._pull(client, count))
        self._used_at, self._wait_seconds = time.monotonic(), _STALL_SECONDS
        is_drained = status[:3] in _NOTHING_MORE
        if not deliveries:
            if not is_drained:
                raise OutageError(f"{server} dropped the table's consumer: {status.decode()}.")
            return None, True
        messages = Messages(deliveries)
        self._delivered += len(deliveries)
        if messages.numbers[-1] != self._delivered:
            raise OutageError(f"{server} dropped messages during their delivery.")
        return messages, is_drained

    def delete(self) -> None:
        self._connection.ask(f"CONSUMER.DELETE.{self._path}")

    def close(self) -> None:
        """Delete the consumer if the server can be reached. Otherwise it expires by itself."""
        with contextlib.suppress(TailraceError):
            self.delete()

    async def _pull(self, client: "BurstClient", count: int) -> tuple[list["Delivery"], bytes]:
        """The messages, and the status that ended them if they are fewer than `count`."""
        most_bytes = max(PULL_BYTES, client.max_payload + _ROOM_FOR_SUBJECTS)
        request = json.dumps({"batch": count, "max_bytes": most_bytes, "no_wait": True})
        inbox = client.begin_burst()
        await client.publish(f"$JS.API.CONSUMER.MSG.NEXT.{self._path}", request.encode(), inbox)
        messages: list[Delivery] = []
        while len(messages) < count:
            try:
                await client.more(self._wait_seconds)
            except TimeoutError:
                if not messages:
                    raise
                self._has_stalled = True
                break
            arrived, client.deliveries = client.deliveries, []
            # Only a stream's messages have a reply subject. An earlier pull's status may come late.
            messages += [each for each in arrived if each[1]]
            subject, reply, _, headers = arrived[-1] if arrived else (b"", b"", b"", None)
            if subject == inbox.encode() and not reply and headers:
                return messages, headers.splitlines()[0].partition(b" ")[2]
        return messages, b""


def sequence_at(connection: Connection, stream: str, time_us: int) -> int:
    """The sequence of the first message that was stored at or after a time, or else the next."""
    moment = f"{np.datetime64(max(time_us, 0), 'us')}Z"
    probe = Consumer(
        connection, stream, None, deliver_policy="by_start_time", opt_start_time=moment
    )
    probe.delete()
    return probe.first_sequence
