"""Reads JSON files and messages."""

from tailrace.connectors.formats.json.decoder import Decoder, JsonDecoder, UnstructuredDecoder
from tailrace.connectors.formats.json.layout import JsonLines, json_layout

__all__ = ["Decoder", "JsonDecoder", "JsonLines", "UnstructuredDecoder", "json_layout"]
