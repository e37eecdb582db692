"""Hive-style folders, such as day=2024-03-04/, which give a column's value for the files below."""

from collections.abc import Sequence
from urllib.parse import unquote

import pyarrow as pa

from tailrace.connectors.formats.inference import text_type
from tailrace.connectors.formats.sampling import INFERRED
from tailrace.connectors.formats.values import ParseOptions, fold

Partition = dict[str, str | None]

_NULL_WORDS = ("__HIVE_DEFAULT_PARTITION__", "NULL")


def partition_of(folders: Sequence[str]) -> Partition:
    pairs = (folder.partition("=") for folder in folders)
    return {
        unquote(key): None if value in _NULL_WORDS else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }


def with_partition_columns(schema: pa.Schema, partitions: Sequence[Partition]) -> pa.Schema:
    """Add a column for each key that all the files have in their folders, and not in themselves."""
    for key in partitions[0]:
        if fold(key) not in map(fold, schema.names) and all(key in each for each in partitions):
            texts = pa.array({each[key] for each in partitions} - {None, ""}, pa.string())
            kind = text_type(texts, ParseOptions()) if len(texts) else pa.string()
            schema = schema.append(pa.field(key, kind, metadata={INFERRED: b""}))
    return schema
