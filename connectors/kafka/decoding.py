"""From a partition's records to a chunk. Under a PRIMARY KEY, a tombstone deletes its key."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import WEIGHT, Chunk, Indices, OptionError, Problems, RowRecords, Table
from tailrace.connectors.formats.arrays import as_mask, concat_text, only, printable
from tailrace.connectors.formats.message_decoder import MessageDecoder
from tailrace.connectors.formats.message_encoder import json_objects
from tailrace.connectors.formats.message_options import MessageSourceOptions
from tailrace.connectors.kafka.metadata import METADATA_TYPES, metadata_of
from tailrace.connectors.kafka.options import KafkaSourceOptions

_NO_RECORDS = pa.schema({"value": pa.binary(), **METADATA_TYPES})


class RecordDecoder:
    def __init__(self, options: KafkaSourceOptions, table: Table) -> None:
        self._options = options
        self._table = table
        self.values = MessageDecoder(options, table)
        self.reads_upserts = bool(table.primary_key) and not self.values.emits_changes
        if self.reads_upserts:
            self._key_schema = pa.schema(map(table.schema.field, table.primary_key))
            if options.key_format == "raw" and len(self._key_schema) > 1:
                raise OptionError("key.format", "A 'raw' key has one column; use 'json'.")
            is_bytes = options.key_format == "raw" and self._key_schema.types == [pa.binary()]
            spelling = options.model_dump(include={"timestamp_format", "date_format"})
            written = {name: value for name, value in spelling.items() if value}
            key_options = MessageSourceOptions(
                format="raw_bytes" if is_bytes else "json", **written
            )
            self._wraps_key = options.key_format == "raw" and not is_bytes
            self._keys = MessageDecoder(key_options, replace(table, schema=self._key_schema))

    def nothing(self, columns: Sequence[str], metadata: Sequence[str]) -> Chunk:
        return self.chunk(0, columns, metadata, pa.RecordBatch.from_pylist([], _NO_RECORDS))

    def chunk(
        self,
        partition: int,
        columns: Sequence[str],
        metadata: Sequence[str],
        records: pa.RecordBatch,
    ) -> Chunk:
        def positions(numbers: Indices) -> pa.Array:
            offsets = records["offset"].take(numbers).cast(pa.string())
            return concat_text(f"{self._options.topic} partition {partition} offset ", offsets)

        def decode(decoder: MessageDecoder, messages: pa.Array, names: Sequence[str]) -> Chunk:
            own = partial(metadata_of, records, self._options.topic, partition)
            return decoder.chunk(messages, names, metadata, positions=positions, own_metadata=own)

        values = records["value"]
        chunk = decode(self.values, values, columns)
        if not self.reads_upserts:
            return chunk
        chunk = replace(chunk, batch=_weighted(chunk.batch, 1))
        if not values.null_count:
            return chunk
        keys = self._deleted_keys(records)
        key_columns = [name for name in columns if name in self._table.primary_key]
        deletions = decode(self._keys, keys, key_columns)
        found = deletions.batch.columns
        given = dict(zip(key_columns, found, strict=False))
        absent = partial(pa.nulls, deletions.batch.num_rows)
        arrays = [given.get(name, absent(self._table.schema.field(name).type)) for name in columns]
        rows = pa.record_batch([*arrays, *found[len(given) :]], chunk.batch.schema.names[:-1])
        deletions = replace(deletions, batch=_weighted(rows, -1).cast(chunk.batch.schema))
        return _merged(chunk, deletions, records)

    def _deleted_keys(self, records: pa.RecordBatch) -> pa.Array:
        keys = records["key"]
        if self._wraps_key:
            texts = pa.record_batch([printable(keys)], self._key_schema.names)
            keys = json_objects(texts).cast(pa.binary())
        return only(keys, as_mask(records["value"].is_null()) & as_mask(records["key"].is_valid()))


def _weighted(rows: pa.RecordBatch, weight: int) -> pa.RecordBatch:
    # A retraction has only its key, whatever the table says of the other columns.
    schema = pa.schema([*(field.with_nullable(True) for field in rows.schema), WEIGHT])
    return pa.record_batch([*rows.columns, np.full(rows.num_rows, weight)], schema=schema)


def _merged(values: Chunk, keys: Chunk, records: pa.RecordBatch) -> Chunk:
    """Two readings of the same records, of which each passed over those that the other read."""
    count = len(records)
    parts = (values, keys)
    numbers = np.concatenate(
        [each.row_records.numbers if each.row_records else np.arange(count) for each in parts]
    )
    order = np.argsort(numbers)
    rows = pa.concat_batches([values.batch, keys.batch]).take(order)

    bad = [values.problems] if values.problems else []
    if keys.problems:
        reasons = concat_text("the key of a tombstone: ", keys.problems.details)
        bad.append(Problems(keys.problems.records, reasons))
    problems = None
    if bad:
        places = np.concatenate([each.records for each in bad])
        details = pa.concat_arrays([each.details for each in bad])
        problems = Problems(np.sort(places), details.take(np.argsort(places)))

    def describe(chosen: Indices) -> tuple[pa.Array, pa.Array]:
        positions, texts = values.describe(chosen)
        return positions, pc.coalesce(texts, printable(records["key"].take(chosen)))

    return Chunk(rows, describe, problems, RowRecords(numbers[order], count))
