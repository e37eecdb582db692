"""Reads JSON files and messages."""

from tailrace.connectors.formats.json.decoder import Decoder, JsonDecoder, UnstructuredDecoder
from tailrace.connectors.formats.json.framing import DEEPEST_NESTING, contents_of
from tailrace.connectors.formats.json.layout import JsonLines, json_layout

__all__ = [
    "DEEPEST_NESTING",
    "Decoder",
    "JsonDecoder",
    "JsonLines",
    "UnstructuredDecoder",
    "contents_of",
    "json_layout",
]
