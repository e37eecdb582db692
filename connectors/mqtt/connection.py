"""The connection to an MQTT broker."""

import socket
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from paho.mqtt.client import Client, ConnectFlags, error_string
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from tailrace.connectors import OutageError, Table, TailraceError
from tailrace.connectors.mqtt.client import TOO_LARGE, LeanClient
from tailrace.connectors.mqtt.options import KEEPALIVE_SECONDS, BrokerOptions
from tailrace.connectors.support.brokers import (
    ANSWER_SECONDS,
    CONNECT_SECONDS,
    connection_error,
    host_and_port,
)

_LARGEST_WINDOW = 65_535
_LARGEST_PACKET_BYTES = 256 << 20
_BAD_PAYLOAD = 0x99
# Unspecified, unavailable, busy, shutting down, identifier in use, and three kinds of overload.
_TRANSIENT_REASONS = (0x80, 0x88, 0x89, 0x8B, 0x91, 0x96, 0x97, 0x9F)


class Connection:
    """One connection to a broker, driven by its caller's thread. After an error, make another."""

    def __init__(
        self,
        options: BrokerOptions,
        table: Table,
        session: str,
        *,
        expiry_seconds: int = 0,
        on_message: Callable[["Connection", bytes, bytes, int], None] = lambda *_: None,
    ) -> None:
        """Connect. With no `expiry_seconds`, any session of that name ends, and none is kept."""
        url = options.address()
        self.name = f"the MQTT broker at {host_and_port(url)}"
        self._table_name = table.name
        self._answers: list[tuple[Any, ...]] = []
        self._disconnect_reason = ""
        self._on_message, self._heard_at = on_message, 0.0
        self.client = client = LeanClient(
            CallbackAPIVersion.VERSION2,
            options.client_prefix + session,
            protocol=MQTTProtocolVersion.MQTTv5,
            manual_ack=True,
        )
        client.connect_timeout, client.max_inflight_messages = CONNECT_SECONDS, 0
        client.on_connect = client.on_subscribe = lambda *answer: self._answers.append(answer[2:])
        client.on_delivery = self._pass_on
        client.on_disconnect = self._note_disconnect
        client.on_socket_open = _send_at_once
        password = options.password.get_secret_value() if options.password else None
        client.username = options.username or (url.username and unquote(url.username))
        client.password = password or (url.password and unquote(url.password))
        if options.uses_tls:
            client.tls_set_context(options.tls_context(table))

        asked = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        asked.SessionExpiryInterval, asked.ReceiveMaximum = expiry_seconds, _LARGEST_WINDOW
        assert url.hostname and url.port is not None
        try:
            client.connect(
                url.hostname,
                url.port,
                KEEPALIVE_SECONDS,
                clean_start=not expiry_seconds,
                properties=asked,
            )
        except (OSError, ValueError) as error:
            raise connection_error(self.name, error) from None
        flags: ConnectFlags
        flags, reason, limits = self._answer()
        self.check(reason, "the connection")
        self.has_session = flags.session_present
        self.window: int = getattr(limits, "ReceiveMaximum", _LARGEST_WINDOW)
        """How many messages the broker takes before it has acknowledged any."""
        self.packet_limit: int = getattr(limits, "MaximumPacketSize", _LARGEST_PACKET_BYTES)
        self.highest_qos: int = getattr(limits, "MaximumQoS", 2)
        self.can_retain = bool(getattr(limits, "RetainAvailable", True))

    def turn(self, seconds: float) -> None:
        """Run one step of the client's network loop, waiting up to `seconds`."""
        if (outcome := self.client.loop(seconds)) or self._disconnect_reason:
            raise connection_error(
                self.name, self._disconnect_reason or error_string(outcome).lower()
            )

    def wait_until(self, condition: Callable[[], object]) -> None:
        """Run the loop until the condition holds. Each message renews the time limit.

        An answer may be queued behind a long backlog.
        """
        self._heard_at = time.monotonic()
        while not condition():
            if time.monotonic() > self._heard_at + ANSWER_SECONDS:
                raise connection_error(self.name, "no answer")
            self.turn(0.1)

    def subscribe(self, topic: str, qos: int) -> None:
        """Subscribe. Retained messages come only if the subscription is new to the session."""
        options = SubscribeOptions(qos, retainHandling=SubscribeOptions.RETAIN_SEND_IF_NEW_SUB)
        self.client.subscribe(topic, options=options)
        _, (granted,), _ = self._answer()
        self.check(granted, f"the subscription to {topic}")
        self.check_qos(qos, granted.value)

    def check_qos(self, wanted: int, granted: int) -> None:
        if granted < wanted:
            raise TailraceError(
                f"Table {self._table_name} would lose messages: {self.name} grants only QoS 0. "
                "To accept that, set qos = '0'."
            )

    def check(self, reason: ReasonCode, request: str) -> None:
        if reason.is_failure:
            kind = OutageError if reason.value in _TRANSIENT_REASONS else TailraceError
            raise kind(f"For table {self._table_name}, {self.name} refused {request}: {reason}.")

    def is_about_the_message(self, reason: ReasonCode) -> bool:
        return reason.value in (TOO_LARGE, _BAD_PAYLOAD)

    def close(self) -> None:
        self.client.disconnect()
        if connection := self.client.socket():
            connection.close()

    def _answer(self) -> tuple[Any, ...]:
        try:
            self.wait_until(lambda: self._answers)
        except OutageError:
            if not self._answers:  # A broker hangs up after a refusal, which says more.
                self.close()
                raise
        return self._answers.pop()

    def _pass_on(self, topic: bytes, payload: bytes, packet_id: int) -> None:
        self._on_message(self, topic, payload, packet_id)
        self._heard_at = time.monotonic()

    def _note_disconnect(
        self, _client: Client, _data: Any, flags: Any, reason: Any, _: Any
    ) -> None:
        is_told = flags.is_disconnect_packet_from_server
        self._disconnect_reason = self._disconnect_reason or (
            f"it hung up: {reason}" if is_told else "it hung up"
        )


def _send_at_once(_client: Client, _data: Any, connection: Any) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
