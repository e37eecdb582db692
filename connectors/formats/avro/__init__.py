"""Reads and writes Avro: schemas, records and container files."""

from tailrace.connectors.formats.avro.container import (
    Block,
    BlockReader,
    Container,
    DamagedBlockError,
    block_reader,
)
from tailrace.connectors.formats.avro.encoder import AvroEncoder
from tailrace.connectors.formats.avro.reader import require_avro

__all__ = [
    "AvroEncoder",
    "Block",
    "BlockReader",
    "Container",
    "DamagedBlockError",
    "block_reader",
    "require_avro",
]
