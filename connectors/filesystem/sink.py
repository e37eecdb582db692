"""Part files in a folder, exactly once: at most one for each writer and checkpoint."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import PurePosixPath
from typing import Literal

import pyarrow as pa
from pydantic import Field

from tailrace.connectors import (
    Folder,
    OptionError,
    Options,
    Scope,
    Sink,
    Table,
    Writer,
    naming_errors,
)
from tailrace.connectors.filesystem import part_names
from tailrace.connectors.filesystem.staging import StagedFile, check_writable, publish
from tailrace.connectors.formats.change_encoders import DebeziumEncoder
from tailrace.connectors.formats.encoders import ENCODERS, Encoder

_FORMAT_BY_EXTENSION = {f".{name}": name for name in ENCODERS} | {
    ".jsonl": "json",
    ".ndjson": "json",
}


class FileSinkOptions(Options):
    path: str = Field(min_length=1, description="The folder for the part files: a path or URL.")
    format: Literal["json", "debezium_json", "csv", "parquet"] | None = Field(
        None, description="The files' format. The default comes from the path's extension."
    )


class FileSink(Sink[FileSinkOptions]):
    options_model = FileSinkOptions

    def __init__(self, options: FileSinkOptions, table: Table) -> None:
        super().__init__(options, table)
        # Local parents may have any name, but fsspec expands patterns when it renames a file.
        if re.search(r"[*?\[]" if "://" in options.path else r"\*[^/]*$", options.path):
            raise OptionError("path", "A sink's path is a folder, so it cannot be a pattern.")
        extension = PurePosixPath(options.path).suffix.lower()
        chosen = options.format or _FORMAT_BY_EXTENSION.get(extension)
        if chosen is None:
            raise OptionError(
                "format",
                "The path does not say which format to write. "
                "Add format = 'json', 'csv' or 'parquet'.",
            )
        self._extension = "json" if self.accepts_changes else chosen
        ENCODERS[self._extension].check(table.schema)

    @property
    def accepts_changes(self) -> bool:
        return self.options.format == "debezium_json"

    @cached_property
    def _folder(self) -> Folder:
        return Folder(self.table.resolve(self.options.path))

    def open(self, scope: Scope, writer: int) -> Writer:
        check_writable(self._folder)
        return FileWriter(self._folder, self._extension, self._new_encoder, scope, writer)

    def _new_encoder(self) -> Encoder:
        if self.accepts_changes:
            return DebeziumEncoder(self.table)
        return ENCODERS[self._extension](self.table.schema)

    def commit(self, ticket: bytes) -> None:
        names = json.loads(ticket)
        publish(self._folder, names["staged"], names["published"])

    def discard_staged(self, scope: Scope) -> None:
        for name, written_by in self._files(scope, part_names.STAGED).items():
            if written_by.attempt < scope.attempt:
                self._folder.delete(name)

    def earlier_output(self, scope: Scope) -> str | None:
        return self._folder.url if self._of_other_lineages(scope, part_names.PUBLISHED) else None

    def remove_earlier_output(self, scope: Scope) -> None:
        # Staged files go first, so that a late commit cannot publish one behind our back.
        for kind in (part_names.STAGED, part_names.PUBLISHED):
            for name in self._of_other_lineages(scope, kind):
                self._folder.delete(name)

    def _files(self, scope: Scope, kind: re.Pattern[str]) -> dict[str, Scope]:
        return part_names.owned_by(scope.owner, kind, self._folder.names())

    def _of_other_lineages(self, scope: Scope, kind: re.Pattern[str]) -> list[str]:
        files = self._files(scope, kind)
        return [name for name, written_by in files.items() if written_by.lineage != scope.lineage]


class FileWriter(Writer):
    def __init__(
        self,
        folder: Folder,
        extension: str,
        new_encoder: Callable[[], Encoder],
        scope: Scope,
        writer: int,
    ) -> None:
        self._folder = folder
        self._extension = extension
        self._new_encoder = new_encoder
        self._scope = scope
        self._writer = writer
        self._files_started = 0
        self._current: tuple[StagedFile, Encoder] | None = None
        self._failure: BaseException | None = None

    def write(self, batch: pa.RecordBatch) -> None:
        with self._failing_for_good():
            if batch.num_rows:
                file, encoder = self._current or self._start_file()
                file.write(encoder.encode(batch))

    def prepare(self, checkpoint: int) -> list[bytes]:
        with self._failing_for_good():
            if self._current is None:
                return []
            file, encoder = self._current
            file.write([encoder.end()])
            file.seal()
        self._current = None
        published = part_names.published_name(
            self._scope, checkpoint, self._writer, self._extension
        )
        return [json.dumps({"staged": file.name, "published": published}).encode()]

    def close(self) -> None:
        if self._current:
            self._current[0].abandon()
            self._current = None

    def _start_file(self) -> tuple[StagedFile, Encoder]:
        self._files_started += 1
        name = part_names.staged_name(self._scope, self._files_started, self._writer)
        encoder = self._new_encoder()
        file = StagedFile(self._folder, name)
        self._current = file, encoder
        file.write([encoder.begin()])
        return self._current

    @contextlib.contextmanager
    def _failing_for_good(self) -> Iterator[None]:
        """After one failure some rows are missing, so no later call may succeed."""
        if self._failure:
            raise self._failure
        try:
            with naming_errors("write to", self._folder.url):
                yield
        except BaseException as failure:
            self._failure = failure
            self.close()
            raise
