"""MQTT 5: a source and a sink that are at least once."""

from tailrace.connectors import Connector
from tailrace.connectors.mqtt.sink import MqttSink
from tailrace.connectors.mqtt.source import MqttSource

connector = Connector(MqttSource, MqttSink, summary="An MQTT broker, at least once each way.")
