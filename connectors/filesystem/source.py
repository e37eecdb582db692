"""Reads JSON, CSV and Parquet from a file, a folder or a glob."""

from collections.abc import Sequence

import pyarrow as pa

from tailrace.connectors import Reader, Source, Split, Table, UsageError
from tailrace.connectors.filesystem.files import Status
from tailrace.connectors.filesystem.inputs import METADATA_TYPES, Inputs, Shelf
from tailrace.connectors.filesystem.lister import Lister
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
from tailrace.connectors.formats.inference import infer_csv, infer_json, merge_schemas
from tailrace.connectors.formats.parquet_decoder import plain_type

_INFERENCE_BYTES = 2 << 20
_INFERENCE_FILES = 8
_SHELVED_READERS = 16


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

    @property
    def bounded(self) -> bool:
        return not self.options.watch

    def splits(self, known: Sequence[Split] | None) -> list[Split]:
        return self._lister.splits(known)

    def open(self, split: Split, columns: Sequence[str], metadata: Sequence[str]) -> Reader:
        if self._inputs.format_of(file_name(split)) == "parquet":
            return ParquetReader(self._inputs, split, columns, metadata, self._cursors)
        return TextReader(self._inputs, split, columns, metadata, self._buffers)

    def infer_schema(self) -> pa.Schema:
        """From the start of the first file with rows, and of the next few if it is small."""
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
        stored = merge_schemas(schemas, keys_may_be_missing=self._inputs.format_of(name) == "json")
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
        infer = infer_csv if inputs.format_of(name) == "csv" else infer_json
        return infer(head, final, self.options)
