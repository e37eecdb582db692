"""Reads a file, a folder or a glob."""

from collections.abc import Sequence
from typing import Literal

import pyarrow as pa
from pydantic import Field

from tailrace.connectors import (
    Chunk,
    Indices,
    NoRows,
    Options,
    Reader,
    Source,
    Split,
    TailraceError,
    batch_of,
    open_filesystem,
)


class FileSourceOptions(Options):
    path: str = Field(description="A file, folder or glob, at any fsspec URL.")
    format: Literal["json", "csv", "parquet"] | None = Field(None, description="The format.")
    watch: bool = Field(False, description="Keep reading new files, without end.")


class FileSource(Source[FileSourceOptions]):
    options_model = FileSourceOptions
    identity_options = ("path",)

    @property
    def bounded(self) -> bool:
        return not self.options.watch

    def infer_schema(self) -> pa.Schema:
        return self._read(self._files()[0]).schema

    def splits(self, known: Sequence[Split] | None) -> list[Split]:
        seen = {split.id for split in known or ()}
        return [Split(path, b"0") for path in self._files() if path not in seen]

    def open(self, split: Split, columns: Sequence[str], metadata: Sequence[str]) -> Reader:
        return _WholeFileReader(split, self._read(split.id).select(columns))

    def _files(self) -> list[str]:
        filesystem, path = open_filesystem(self.table.resolve(self.options.path))
        files = sorted(filesystem.find(path) or filesystem.glob(path))
        if not files and self.bounded:
            raise TailraceError(f"There is no file at {path}.")
        return files

    def _read(self, path: str) -> pa.Table:
        from pyarrow import csv, json, parquet

        schema = self.table.schema
        match self.options.format or path.rpartition(".")[2]:
            case "csv":
                return csv.read_csv(path, convert_options=csv.ConvertOptions(column_types=schema))
            case "parquet":
                return parquet.ParquetFile(path).read()
        return json.read_json(path, parse_options=json.ParseOptions(explicit_schema=schema))


class _WholeFileReader(Reader):
    def __init__(self, split: Split, rows: pa.Table) -> None:
        self._path, self._next, self._rows = split.id, int(split.position), rows

    def poll(self, max_records: int) -> Chunk | NoRows:
        first, rows = self._next, self._rows.slice(self._next, max_records)
        count = min(max_records, self._rows.num_rows - first)
        if count <= 0:
            return NoRows.ENDED
        self._next += count

        def describe(records: Indices) -> tuple[pa.Array, pa.Array]:
            places = [f"{self._path} row {first + record + 1}" for record in records]
            return pa.array(places), pa.array(map(str, rows.take(records).to_pylist()))

        columns = [column.combine_chunks() for column in rows.columns]
        return Chunk(batch_of(columns, rows.schema, count), describe)

    def position(self) -> bytes:
        return str(self._next).encode()
