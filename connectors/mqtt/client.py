"""paho's client, with two of its packet handlers replaced."""

from collections.abc import Callable
from typing import Literal

from paho.mqtt.client import Client
from paho.mqtt.enums import MQTTErrorCode
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

TOO_LARGE = 0x95

_QOS_BITS, _MORE_BIT = 0x06, 0x80


class LeanClient(Client):
    """An MQTT client that receives messages cheaply, and understands Mosquitto's 'too large'.

    It overrides two private methods, so pyproject.toml bounds the library's version. The public
    `on_message` costs about 20 times as much a message, and no callback sees an invalid PUBACK.
    """

    on_delivery: Callable[[bytes, bytes, int], None]
    """Takes a message's topic, its payload, and the id to acknowledge, which is 0 at QoS 0."""

    def _handle_publish(self) -> MQTTErrorCode:
        """Parse a PUBLISH packet but skip its properties, on which paho spends most of its time."""
        packet = bytes(self._in_packet["packet"])
        at = topic_end = 2 + int.from_bytes(packet[:2])
        if self._in_packet["command"] & _QOS_BITS:
            at += 2
        packet_id, properties_size, shift = int.from_bytes(packet[topic_end:at]), 0, 0
        while packet[at] & _MORE_BIT:
            properties_size += (packet[at] - _MORE_BIT) << shift
            at, shift = at + 1, shift + 7
        properties_size += packet[at] << shift
        self.on_delivery(packet[2:topic_end], packet[at + 1 + properties_size :], packet_id)
        return MQTTErrorCode.MQTT_ERR_SUCCESS

    def _handle_pubackcomp(self, cmd: Literal["PUBACK", "PUBCOMP"]) -> MQTTErrorCode:
        """Accept Mosquitto's 'too large' in a PUBACK, which paho takes for a broken packet."""
        packet = self._in_packet["packet"]
        if packet[2:3] != bytes([TOO_LARGE]):
            return super()._handle_pubackcomp(cmd)
        reason = ReasonCode(PacketTypes.DISCONNECT, identifier=TOO_LARGE)
        nothing = Properties(PacketTypes.PUBACK)  # type: ignore[no-untyped-call]
        return self._do_on_publish(int.from_bytes(packet[:2]), reason, nothing)
