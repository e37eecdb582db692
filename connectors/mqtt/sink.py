"""The MQTT sink. It publishes rows at once, and a checkpoint waits for the acknowledgements."""

import contextlib
import secrets
import time
from collections import deque
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from tailrace.connectors import (
    OutageError,
    Scope,
    Sink,
    Table,
    TailraceError,
    Writer,
    failing_at_first_start,
)
from tailrace.connectors.formats.arrays import printable
from tailrace.connectors.formats.message_encoder import MessageEncoder
from tailrace.connectors.mqtt.options import KEEPALIVE_SECONDS, MqttSinkOptions
from tailrace.connectors.support.brokers import RETRY

if TYPE_CHECKING:
    from paho.mqtt.reasoncodes import ReasonCode

    from tailrace.connectors.mqtt.connection import Connection

_MESSAGES_IN_FLIGHT = 256
# The type, the longest length, the topic's length, the packet's id and an empty list of properties.
_PACKET_OVERHEAD = 1 + 4 + 2 + 2 + 1


class MqttSink(Sink[MqttSinkOptions]):
    """Publishes rows to one topic, at least once."""

    options_model = MqttSinkOptions
    identity_options = ("topic",)
    address_options = ("url",)

    def __init__(self, options: MqttSinkOptions, table: Table) -> None:
        super().__init__(options, table)
        options.check()
        self.encoder = MessageEncoder(options, table)

    @property
    def accepts_changes(self) -> bool:
        return self.encoder.writes_events

    def check(self) -> None:
        self.connect().close()
        self.encoder.check()

    def connect(self) -> "Connection":
        """A connection to a broker that has what the options ask for."""
        from tailrace.connectors.mqtt.connection import Connection

        connection = Connection(self.options, self.table, secrets.token_hex(7))
        try:
            connection.check_qos(self.options.qos, connection.highest_qos)
            if self.options.retain and not connection.can_retain:
                raise TailraceError(
                    f"Remove the option 'retain': {connection.name} retains nothing."
                )
        except TailraceError:
            connection.close()
            raise
        return connection

    def open(self, scope: Scope, writer: int) -> Writer:
        with failing_at_first_start(self.runtime.is_first_start):
            return MqttWriter(self)


class MqttWriter(Writer):
    """Publishes one task's rows, and after an outage sends the unacknowledged ones again."""

    def __init__(self, sink: MqttSink) -> None:
        self._sink, self._options = sink, sink.options
        self._unsent = deque[bytes]()
        self._in_flight: dict[int, bytes] = {}
        self._refusals: list[tuple[int, ReasonCode]] = []
        self._connection: Connection | None = self._connect()
        self.used_at = time.monotonic()

    def write(self, batch: pa.RecordBatch) -> None:
        self._drop_idle_connection()
        self._unsent += self._sink.encoder.encode(batch).values.fill_null(b"").to_pylist()
        RETRY.call(partial(self._send, to_the_end=False))

    def prepare(self, checkpoint: int) -> list[bytes]:
        self._drop_idle_connection()
        RETRY.call(partial(self._send, to_the_end=True))
        return []

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _drop_idle_connection(self) -> None:
        """Close an idle connection. Nothing pings between calls, so the broker may have hung up."""
        if time.monotonic() > self.used_at + KEEPALIVE_SECONDS:
            with contextlib.suppress(OutageError):
                self._send(to_the_end=True)
            self.close()

    def _connect(self) -> "Connection":
        connection = self._sink.connect()
        connection.client.on_publish = self._note_answer
        return connection

    def _note_answer(
        self, _client: Any, _data: Any, packet: int, reason: "ReasonCode", _: Any
    ) -> None:
        if reason.is_failure:
            self._refusals.append((packet, reason))
        else:
            self._in_flight.pop(packet, None)

    def _send(self, *, to_the_end: bool) -> None:
        try:
            connection = self._connection = self._connection or self._connect()
            connection.turn(0)
            self._publish(connection)
            while to_the_end and self._in_flight:
                self._await_answer(connection)
            connection.wait_until(lambda: not connection.client.want_write())
            self.used_at = time.monotonic()
        except OutageError:
            self._unsent.extendleft(reversed(self._in_flight.values()))
            self._in_flight, self._refusals = {}, []
            self.close()
            raise

    def _publish(self, connection: "Connection") -> None:
        topic, qos, retain = self._options.topic, self._options.qos, self._options.retain
        longest = connection.packet_limit - _PACKET_OVERHEAD - len(topic.encode())
        window = min(connection.window, _MESSAGES_IN_FLIGHT)
        while self._unsent:
            if len(self._in_flight) >= window:
                self._await_answer(connection)
            elif len(payload := self._unsent.popleft()) > longest:
                self._reject(payload, f"{connection.name} takes at most {longest}")
            else:
                sent = connection.client.publish(topic, payload, qos, retain)
                # At QoS 0, a message is done with as soon as it is written.
                if qos or sent.rc or not sent.is_published():
                    self._in_flight[sent.mid] = payload

    def _await_answer(self, connection: "Connection") -> None:
        count = len(self._in_flight)
        connection.wait_until(lambda: self._refusals or len(self._in_flight) < count)
        while self._refusals:
            packet, reason = self._refusals.pop(0)
            if not connection.is_about_the_message(reason):
                connection.check(reason, f"a message for {self._options.topic}")
            self._reject(self._in_flight.pop(packet), f"{connection.name} answers: {reason}")

    def _reject(self, payload: bytes, reason: str) -> None:
        rows = pa.record_batch({"message": printable(pa.array([payload]))})
        self._sink.reject(rows, pa.array([f"its message has {len(payload)} bytes, and {reason}"]))
