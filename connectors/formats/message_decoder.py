"""Decodes a batch of messages into a source's chunk, in the format that the options name."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import (
    WEIGHT,
    Chunk,
    Indices,
    OptionError,
    Problems,
    RowRecords,
    Table,
    UsageError,
    batch_of,
)
from tailrace.connectors.formats.arrays import as_mask, only, printable
from tailrace.connectors.formats.csv.messages import CsvDecoder
from tailrace.connectors.formats.debezium import EVENT_METADATA_TYPES, DebeziumDecoder
from tailrace.connectors.formats.errors import Decoded, error_where, first_problems, problems_of
from tailrace.connectors.formats.json.decoder import Decoder, JsonDecoder, UnstructuredDecoder
from tailrace.connectors.formats.message_options import SCHEMA_FORMATS, MessageSourceOptions
from tailrace.connectors.formats.raw import RAW_TYPES, RawDecoder, check_only_column
from tailrace.connectors.formats.schema_messages.decoder import SchemaDecoder
from tailrace.connectors.formats.schemas.framing import without_schema_ids
from tailrace.dataflow.units import format_size

_OVERSIZED_BYTES_KEPT = 1024


class MessageDecoder:
    """Decodes the messages of one table.

    Building one checks the options against the table, and does no I/O.
    """

    def __init__(self, options: MessageSourceOptions, table: Table) -> None:
        self._options = options
        self.emits_changes = options.format == "debezium_json"
        self.metadata_types = EVENT_METADATA_TYPES if self.emits_changes else {}
        self._only_type = RAW_TYPES.get(options.format)
        options.check_schema_options(options.format)
        options.check_json_options(options.format)
        if options.json_unstructured:
            if options.format not in ("json", *SCHEMA_FORMATS):
                raise OptionError(
                    "json.unstructured",
                    "json.unstructured needs format = 'json', 'avro' or 'protobuf'.",
                )
            self._only_type = pa.string()
        if self._only_type is not None:
            option = "json.unstructured" if options.json_unstructured else "format"
            check_only_column(table.schema, self._only_type, option)
        self._decoder = _decoder(options, table)

    def infer_schema(self) -> pa.Schema:
        if self._only_type is not None:
            return pa.schema([("value", self._only_type)])
        if isinstance(self._decoder, SchemaDecoder):
            return self._decoder.infer_schema()
        raise UsageError("its columns cannot be inferred; list them after the table's name")

    def chunk(
        self,
        messages: pa.Array,
        columns: Sequence[str],
        metadata: Sequence[str],
        *,
        positions: Callable[[Indices], pa.Array],
        own_metadata: Callable[[str], pa.Array] | None = None,
        keys: pa.Array | None = None,
    ) -> Chunk:
        """Decode binary messages, each as one record. NULL, blank or a tombstone gives no row.

        `positions` says in words where the messages with these numbers are. `own_metadata` gives
        each message's value for a key of the connector's, and is asked only for those in use.
        `keys` are the messages' keys as JSON, for change events that do not name their row.
        """
        limit = self._options.max_record_size
        too_long = np.zeros(len(messages), np.bool_)
        if messages.get_total_buffer_size() > limit:
            too_long = as_mask(pc.greater(pc.binary_length(messages), limit))
        values = only(messages, ~too_long)
        if self._options.is_framed and self._options.format == "json":
            values = without_schema_ids(values)
        if isinstance(self._decoder, DebeziumDecoder) and keys is not None:
            decoded = self._decoder.decode(values, columns, only(keys, ~too_long))
        else:
            decoded = self._decoder.decode(values, columns)
        if decoded.texts is not None:
            decoded = _by_message(decoded)
        sources = decoded.records_of_rows()
        is_plain = len(sources) == len(messages) and not (decoded.changes or decoded.row_records)

        rows = decoded.batch
        for key in metadata:
            if decoded.changes and key in decoded.changes.metadata:
                values = decoded.changes.metadata[key]
            else:
                assert own_metadata is not None
                values = own_metadata(key) if is_plain else own_metadata(key).take(sources)
            rows = rows.append_column(key, values)
        if decoded.changes:
            rows = rows.append_column(WEIGHT, decoded.changes.weights)

        def describe(records: Indices) -> tuple[pa.Array, pa.Array]:
            raw = messages.take(records)
            starts = pc.binary_slice(raw, 0, _OVERSIZED_BYTES_KEPT)
            return positions(records), printable(pc.if_else(too_long[records], starts, raw))

        if is_plain:
            return Chunk(rows, describe)
        reason = f"the message is longer than max_record_size, which is {format_size(limit)}"
        bad = decoded.problems and replace(
            decoded.problems, records=decoded.records[decoded.problems.records]
        )
        problems = first_problems([problems_of(error_where(too_long, reason)), bad])
        chunk = Chunk(rows, describe, problems, RowRecords(sources, len(messages)))
        return decoded.changes.added_to(chunk) if decoded.changes else chunk


def _decoder(options: MessageSourceOptions, table: Table) -> Decoder:
    if options.format in SCHEMA_FORMATS:
        return SchemaDecoder(options, table)
    if options.json_unstructured:
        return UnstructuredDecoder(table.schema)
    if options.format in RAW_TYPES:
        return RawDecoder(table.schema)
    if options.format == "csv":
        return CsvDecoder(table.schema, options)
    if options.format == "debezium_json":
        return DebeziumDecoder(table.schema, table.primary_key, options)
    return JsonDecoder(table.schema, options)


def _by_message(decoded: Decoded) -> Decoded:
    """Make each message one record again. One with a bad row gives none of its rows."""
    messages, numbers = np.unique(decoded.records, return_inverse=True)
    rows, problems = decoded.batch, decoded.problems
    if problems:
        bad, firsts = np.unique(numbers[problems.records], return_index=True)
        numbers = np.delete(numbers, problems.records)
        kept = np.flatnonzero(~np.isin(numbers, bad))
        rows = batch_of([column.take(kept) for column in rows.columns], rows.schema, len(kept))
        numbers, problems = numbers[kept], Problems(bad, problems.details.take(firsts))
    return Decoded(rows, problems, messages, row_records=RowRecords(numbers, len(messages)))
