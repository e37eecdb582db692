"""NATS JetStream: a source that is exactly once, and a sink that gives each message an id."""

from tailrace.connectors import Connector
from tailrace.connectors.nats.sink import NatsSink
from tailrace.connectors.nats.source import NatsSource

connector = Connector(
    NatsSource,
    NatsSink,
    summary="NATS JetStream: reads exactly once, and writes at least once with message ids.",
)
