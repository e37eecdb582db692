"""Decodes a topic's records. Under a PRIMARY KEY, a tombstone deletes its key."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import (
    WEIGHT,
    Chunk,
    Indices,
    OptionError,
    Problems,
    Revisions,
    RowRecords,
    Table,
)
from tailrace.connectors.formats.arrays import (
    Mask,
    as_mask,
    concat_text,
    matches,
    only,
    printable,
    spread,
)
from tailrace.connectors.formats.debezium import (
    left_null,
    may_have_placeholders,
    placeholders_in,
    without_placeholders,
)
from tailrace.connectors.formats.errors import (
    error_where,
    first_problems,
    problems_of,
)
from tailrace.connectors.formats.message_decoder import MessageDecoder
from tailrace.connectors.formats.message_options import MessageSourceOptions
from tailrace.connectors.formats.value_text import json_objects
from tailrace.connectors.kafka.keys import Key
from tailrace.connectors.kafka.metadata import METADATA_TYPES, metadata_of
from tailrace.connectors.kafka.options import KafkaSourceOptions

_NO_RECORDS = pa.schema({"value": pa.binary(), "partition_count": pa.int32(), **METADATA_TYPES})
_KEY_FORMAT_ADVICE = "; if keys are written in another way, set 'key.format', such as to 'raw'"


class RecordDecoder:
    """Decodes a topic's records: their values, and their keys where those hold columns."""

    def __init__(self, options: KafkaSourceOptions, table: Table) -> None:
        self._options = options
        self._table = table
        self._key = key = Key(options, table)
        in_value = pa.schema(field for field in table.schema if field.name not in key.only_here)
        if key.only_here and (options.format == "debezium_json" or not len(in_value)):
            raise OptionError(
                "value.fields-include", "'EXCEPT_KEY' needs a non-key column, and no debezium_json."
            )
        self.values = MessageDecoder(options, replace(table, schema=in_value))
        self.reads_upserts = bool(table.primary_key) and not self.values.emits_changes
        self.reads_keys = self.reads_upserts or bool(key.only_here)
        self._has_keyed_events = bool(table.primary_key) and self.values.emits_changes
        self.record_fields = {"key"} if self.reads_keys or self._has_keyed_events else set[str]()
        """What it needs of each record, besides the value and the metadata asked for."""
        if self.reads_upserts or self.values.emits_changes:
            self.record_fields.add("timestamp")
        is_bytes = key.table.schema.types == [pa.binary()]
        self._wraps_key = key.format == "raw" and not is_bytes
        self._registered_keys = None
        if self.reads_keys:
            chosen = key.format_options("timestamp_format", "date_format")
            if key.format == "raw":
                chosen["format"] = "raw_bytes" if is_bytes else "json"
            self._keys = MessageDecoder(MessageSourceOptions.model_construct(**chosen), key.table)
            if registered := key.registered_options():
                both = MessageSourceOptions.model_construct(**chosen | registered)
                self._registered_keys = MessageDecoder(both, key.table)

    def nothing(self, columns: Sequence[str], metadata: Sequence[str]) -> Chunk:
        return self.chunk(columns, metadata, [pa.RecordBatch.from_pylist([], _NO_RECORDS)])

    def chunk(
        self, columns: Sequence[str], metadata: Sequence[str], parts: Sequence[pa.RecordBatch]
    ) -> Chunk:
        records = parts[0] if len(parts) == 1 else pa.concat_batches(parts)

        def positions(numbers: Indices) -> pa.Array:
            partitions, offsets = (
                records[name].take(numbers).cast(pa.string()) for name in ("partition", "offset")
            )
            return concat_text(f"{self._options.topic} partition ", partitions, " offset ", offsets)

        own = partial(metadata_of, records, self._options.topic)

        def decode_keys(chosen: pa.Array, metadata: Sequence[str]) -> Chunk:
            keys, names = self._key_messages(records["key"], chosen), self._key.table.schema.names
            how: dict[str, Any] = {"positions": positions, "own_metadata": own}
            has_id = matches(keys, r"^[\x00\x01]") & bool(self._registered_keys)
            found = self._keys.chunk(only(keys, ~has_id), names, metadata, **how)
            if self._registered_keys and has_id.any():
                others = self._registered_keys.chunk(only(keys, has_id), names, metadata, **how)
                found = _merged(found, others, records, "")
            if found.problems and not self._options.key_format:
                details = concat_text(found.problems.details, _KEY_FORMAT_ADVICE)
                found = replace(found, problems=replace(found.problems, details=details))
            renamed = found.batch.rename_columns([*self._key.columns, *metadata])
            return replace(found, batch=renamed)

        values = records["value"]
        in_value = [name for name in columns if name not in self._key.only_here]
        decode = partial(self.values.chunk, positions=positions, own_metadata=own)
        if self.values.emits_changes:
            keys = self._key_messages(records["key"]) if self._has_keyed_events else None
            return _stamped(decode(values, in_value, metadata, keys=keys), records)
        # Debezium's events, flattened into upserts, still leave out long values.
        is_partial = self.reads_upserts and may_have_placeholders(values)
        left_out = None
        if is_partial and self._options.format == "json":
            values, left_out = without_placeholders(values, map(self._table.schema.field, in_value))
        chunk = decode(values, in_value, metadata)
        if self._key.only_here:
            chunk = self._with_keys(chunk, decode_keys(values.is_valid(), ()), columns)
        if not self.reads_upserts:
            return chunk
        chunk = replace(chunk, batch=_weighted(chunk.batch, 1))
        if values.null_count:
            deletions = decode_keys(values.is_null(), metadata)
            chunk = self._with_deletions(chunk, deletions, columns, records)
        kept = _kept(chunk, columns, left_out) if is_partial else {}
        revisions = Revisions.plain(chunk.batch.num_rows).keeping(kept)
        return _stamped(replace(chunk, revisions=revisions), records)

    def _with_deletions(
        self, chunk: Chunk, deletions: Chunk, columns: Sequence[str], records: pa.RecordBatch
    ) -> Chunk:
        found = deletions.batch.columns
        given = dict(zip(self._key.columns, found, strict=False))
        absent = partial(pa.nulls, deletions.batch.num_rows)
        arrays = [given.get(name, absent(self._table.schema.field(name).type)) for name in columns]
        rows = pa.record_batch([*arrays, *found[len(given) :]], chunk.batch.schema.names[:-1])
        deletions = replace(deletions, batch=_weighted(rows, -1).cast(chunk.batch.schema))
        return _merged(chunk, deletions, records, "the key of a tombstone: ")

    def _key_messages(self, keys: pa.Array, chosen: pa.Array | None = None) -> pa.Array:
        wanted = as_mask(keys.is_valid()) & (chosen is None or as_mask(chosen))
        if self._wraps_key:
            texts = pa.record_batch([printable(keys)], self._key.table.schema.names)
            keys = json_objects(texts).cast(pa.binary())
        return only(keys, wanted)

    def _with_keys(self, values: Chunk, keys: Chunk, columns: Sequence[str]) -> Chunk:
        """Add each record's key columns to its row. A bad key makes the record bad."""
        count, numbers = values.record_count, _numbers(values)
        key_rows = spread(pa.array(np.arange(keys.batch.num_rows)), _numbers(keys), count)
        problems = [values.problems, _labelled("the key: ", keys.problems)]
        if self.reads_upserts or not all(field.nullable for field in self._key.table.schema):
            lacks_key = np.isin(np.arange(count), numbers) & as_mask(key_rows.is_null())
            problems.append(problems_of(error_where(lacks_key, "the message has no key")))
        rows, taken = values.batch, key_rows.take(numbers)
        for place, name in enumerate(columns):
            if name in self._key.only_here:
                rows = rows.add_column(place, name, keys.batch[name].take(taken))
        if (found := first_problems(problems)) is None:
            return replace(values, batch=rows)
        kept = ~np.isin(numbers, found.records)
        row_records = RowRecords(numbers[kept], count)
        return Chunk(rows.filter(kept), values.describe, found, row_records)


def _numbers(chunk: Chunk) -> Indices:
    return chunk.row_records.numbers if chunk.row_records else np.arange(chunk.record_count)


def _kept(
    chunk: Chunk, columns: Sequence[str], left_out: Mapping[str, Mask] | None
) -> dict[str, Mask]:
    """For each column, the rows that keep its stored value. `left_out` has them by record."""
    rows = chunk.batch.select(range(len(columns)))
    if left_out is None:
        return placeholders_in(rows)
    found = {path: is_left_out[_numbers(chunk)] for path, is_left_out in left_out.items()}
    return left_null(found, dict(zip(columns, rows.columns, strict=True)))


def _stamped(chunk: Chunk, records: pa.RecordBatch) -> Chunk:
    """Add each change's partition and timestamp, which order a key's changes across partitions."""
    assert chunk.revisions is not None
    stamps = {name: records[name] for name in ("partition", "partition_count")}
    stamps["logged_us"] = records["timestamp"].view(pa.int64()).fill_null(0)
    if chunk.row_records:
        stamps = {name: each.take(chunk.row_records.numbers) for name, each in stamps.items()}
    return replace(chunk, revisions=chunk.revisions.having(**stamps))


def _labelled(label: str, problems: Problems | None) -> Problems | None:
    return problems and replace(problems, details=concat_text(label, problems.details))


def _weighted(rows: pa.RecordBatch, weight: int) -> pa.RecordBatch:
    # A retraction has only its key, whatever the table says of the other columns.
    schema = pa.schema([*(field.with_nullable(True) for field in rows.schema), WEIGHT])
    return pa.record_batch([*rows.columns, np.full(rows.num_rows, weight)], schema=schema)


def _merged(values: Chunk, keys: Chunk, records: pa.RecordBatch, label: str) -> Chunk:
    """Merge two chunks of the same records, each of which skipped those that the other decoded."""
    count = len(records)
    numbers = np.concatenate([_numbers(values), _numbers(keys)])
    order = np.argsort(numbers, kind="stable")
    rows = pa.concat_batches([values.batch, keys.batch]).take(order)
    problems = first_problems([values.problems, _labelled(label, keys.problems)])

    def describe(chosen: Indices) -> tuple[pa.Array, pa.Array]:
        positions, texts = values.describe(chosen)
        return positions, pc.coalesce(texts, printable(records["key"].take(chosen)))

    return Chunk(rows, describe, problems, RowRecords(numbers[order], count))
