"""Reads JSON, CSV, Parquet and Debezium events from a file, a folder or a glob."""

from collections.abc import Sequence

import pyarrow as pa

from tailrace.connectors import Lookup, OptionError, Reader, Source, Split, Table, UsageError
from tailrace.connectors.filesystem.change_log import ChangeLog
from tailrace.connectors.filesystem.change_reader import ChangeReader
from tailrace.connectors.filesystem.files import Status
from tailrace.connectors.filesystem.inputs import METADATA_TYPES, Inputs, Shelf
from tailrace.connectors.filesystem.lister import Lister
from tailrace.connectors.filesystem.lookup import FileLookup
from tailrace.connectors.filesystem.parquet_reader import (
    Cursor,
    ParquetFile,
    ParquetReader,
    is_being_written,
)
from tailrace.connectors.filesystem.partitions import with_partition_columns
from tailrace.connectors.filesystem.position import file_name
from tailrace.connectors.filesystem.source_options import FileSourceOptions
from tailrace.connectors.filesystem.text_reader import Buffer, TextReader
from tailrace.connectors.formats import debezium_decoder
from tailrace.connectors.formats.inference import (
    infer_csv,
    infer_debezium,
    infer_json,
    merge_schemas,
)
from tailrace.connectors.formats.parquet_decoder import plain_type

_INFERENCE_BYTES = 2 << 20
_INFERENCE_FILES = 8
_SHELVED_READERS = 16
_INFER = {"csv": infer_csv, "json": infer_json, "debezium_json": infer_debezium}
_UNSTRUCTURED = pa.field("value", pa.string())


class FileSource(Source[FileSourceOptions]):
    options_model = FileSourceOptions
    identity_options = ("path",)
    metadata_types = METADATA_TYPES

    def __init__(self, options: FileSourceOptions, table: Table) -> None:
        super().__init__(options, table)
        self._inputs = Inputs(options, table)
        self._lister = Lister(self._inputs)
        self._buffers: Shelf[Buffer] = Shelf(_SHELVED_READERS)
        self._cursors: Shelf[tuple[Cursor, Cursor]] = Shelf(_SHELVED_READERS)
        if options.json_unstructured:
            _check_unstructured(options, table.schema)
        if self.emits_changes:
            self.metadata_types = METADATA_TYPES | debezium_decoder.METADATA_TYPES

    @property
    def bounded(self) -> bool:
        return not self.options.watch

    @property
    def emits_changes(self) -> bool:
        return self.options.format == "debezium_json"

    @property
    def supports_lookup(self) -> bool:
        return True

    def splits(self, known: Sequence[Split] | None) -> list[Split]:
        if not self.emits_changes:
            return self._lister.splits(known)
        if known and not all(split.finished for split in known):
            return []  # Its reader finds new files by itself.
        log = ChangeLog.after(self._inputs, known or ())
        has_more = log.has_more(self._lister.files_given(known))
        return [log.as_split(len(known or ()))] if has_more or self.options.watch else []

    def open(self, split: Split, columns: Sequence[str], metadata: Sequence[str]) -> Reader:
        if self.emits_changes:
            return ChangeReader(self.options, self.table, split, columns, metadata)
        if self._inputs.format_of(file_name(split)) == "parquet":
            return ParquetReader(self._inputs, split, columns, metadata, self._cursors)
        return TextReader(self._inputs, split, columns, metadata, self._buffers)

    def open_lookup(self, key_columns: Sequence[str], columns: Sequence[str]) -> Lookup:
        return FileLookup(
            lambda: FileSource(self.options, self.table),
            self._inputs.files,
            self.options.lookup_refresh_interval,
            key_columns,
            columns,
        )

    def infer_schema(self) -> pa.Schema:
        """From the start of the first file with rows, and of the next few if it is small."""
        if self.options.json_unstructured:
            return pa.schema([_UNSTRUCTURED])
        schemas: list[pa.Schema] = []
        sampled_bytes = 0
        files = self._lister.files(required=True)
        for name, status in files.items():
            with self._inputs.naming_faults(name):
                schema = self._infer_file(name, status) if status.size else None
            if schema is not None:
                schemas.append(schema)
                sampled_bytes += status.size
            if sampled_bytes >= _INFERENCE_BYTES or len(schemas) == _INFERENCE_FILES:
                break
        if not schemas:
            raise UsageError(
                f"There are no rows in {self._inputs.files.url} to infer columns from. "
                "List the columns after the table's name."
            )
        is_json = self._inputs.format_of(name) in ("json", "debezium_json")
        stored = merge_schemas(schemas, keys_may_be_missing=is_json)
        return with_partition_columns(stored, [self._inputs.partition(name) for name in files])

    def _infer_file(self, name: str, status: Status) -> pa.Schema | None:
        inputs = self._inputs
        if inputs.format_of(name) == "parquet":
            if self.options.watch and is_being_written(inputs, name, status):
                return None
            stored = ParquetFile(inputs, name, status).schema
            return pa.schema([(field.name, plain_type(field.type)) for field in stored])
        content = inputs.content(name, status)
        head = content.read(0, _INFERENCE_BYTES)
        if len(head) == _INFERENCE_BYTES and b"\n" not in head:
            head = content.read(0, max(self.options.max_record_size, _INFERENCE_BYTES))
        final = content.ends_at(len(head)) and inputs.is_final(content)
        return _INFER[inputs.format_of(name)](head, final, self.options)


def _check_unstructured(options: FileSourceOptions, schema: pa.Schema) -> None:
    if options.format not in (None, "json"):
        raise OptionError("json.unstructured", "json.unstructured needs format = 'json'.")
    declared = [(field.name.lower(), field.type) for field in schema]
    if declared not in ([], [(_UNSTRUCTURED.name, _UNSTRUCTURED.type)]):
        raise OptionError(
            "json.unstructured",
            "With json.unstructured, the only stored column is: value TEXT. "
            "Take fields out of it in computed columns, or in the query.",
        )
