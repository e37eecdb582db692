"""Reads Debezium's change events."""

from tailrace.connectors.formats.debezium.decoder import EVENT_METADATA_TYPES, DebeziumDecoder
from tailrace.connectors.formats.debezium.placeholders import (
    left_null,
    may_have_placeholders,
    placeholders_in,
    without_placeholders,
)
from tailrace.connectors.formats.debezium.source import DebeziumCapableSource

__all__ = [
    "EVENT_METADATA_TYPES",
    "DebeziumCapableSource",
    "DebeziumDecoder",
    "left_null",
    "may_have_placeholders",
    "placeholders_in",
    "without_placeholders",
]
