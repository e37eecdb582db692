"""Reads JSON, CSV, Parquet, Avro, lines and Debezium events from a file, a folder or a glob."""

import math
import sys
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

import pyarrow as pa

from tailrace.connectors import (
    History,
    Lookup,
    OptionError,
    Reader,
    Source,
    Split,
    Statistics,
    Table,
    TailraceError,
    require,
)
from tailrace.connectors.filesystem.sink import s3
from tailrace.connectors.filesystem.source.history import FileHistory, MendedFiles
from tailrace.connectors.filesystem.source.inferred_columns import infer_columns
from tailrace.connectors.filesystem.source.lister import Lister
from tailrace.connectors.filesystem.source.lookup import FileLookup
from tailrace.connectors.filesystem.source.options import FileSourceOptions
from tailrace.connectors.filesystem.source.readers.avro import AvroFileReader
from tailrace.connectors.filesystem.source.readers.changes import (
    ChangeLog,
    ChangeReader,
    number_of,
    positions_in,
)
from tailrace.connectors.filesystem.source.readers.parquet import ParquetReader
from tailrace.connectors.filesystem.source.readers.text import TextReader
from tailrace.connectors.filesystem.source.statistics import statistics_of
from tailrace.connectors.filesystem.source.tracking.backfill_notes import BackfillNotes
from tailrace.connectors.filesystem.source.tracking.forgotten import (
    FORGOTTEN_ID,
    ForgottenReader,
    forgotten_history,
)
from tailrace.connectors.filesystem.source.tracking.inputs import METADATA_TYPES, Inputs
from tailrace.connectors.filesystem.source.tracking.position import Position, file_name
from tailrace.connectors.filesystem.source.tracking.superseded import SupersededSplits
from tailrace.connectors.formats.avro import require_avro
from tailrace.connectors.formats.debezium import EVENT_METADATA_TYPES, DebeziumCapableSource
from tailrace.connectors.formats.raw import RAW_TYPES, check_only_column
from tailrace.connectors.formats.sampling import IN_STAR, has_mark, settled

_UNSTRUCTURED = pa.field("value", pa.string())


class FileSource(DebeziumCapableSource[FileSourceOptions]):
    """The source of the `filesystem` connector, whose splits are byte ranges of files."""

    options_model = FileSourceOptions
    identity_options = ("path",)
    can_replay = True
    has_history = True
    reports_obsolete_history = True
    wants_acknowledge = False
    longest_rest_seconds = math.inf
    metadata_types = METADATA_TYPES

    def __init__(self, options: FileSourceOptions, table: Table) -> None:
        super().__init__(options, table)
        if options.path.startswith(s3.SCHEMES):
            require("s3fs", "s3", "Reading from S3", "path")
        self._inputs = Inputs(options, table)
        self._lister = Lister(self._inputs)
        self._replaced_ids: list[str] = []
        """Of the splits of a changelog that the one last found replaces."""
        if options.format == "avro":
            require_avro()
        if options.format in RAW_TYPES:
            check_only_column(table.schema, RAW_TYPES[options.format], "format")
        options.check_json_options(options.format or "json")
        if options.json_unstructured:
            _check_unstructured(options, table.schema)
        if self.emits_changes:
            if options.changed_files != "fail":
                reason = "Debezium events cannot be read again, since they must apply in order."
                raise OptionError("changed_files", reason)
            self.metadata_types = METADATA_TYPES | EVENT_METADATA_TYPES

    @property
    def bounded(self) -> bool:
        return not self.options.watch

    @property
    def polls_block(self) -> bool:
        protocol, is_url, _ = self.options.path.partition("://")
        return bool(is_url) and protocol not in ("file", "local")

    @property
    def emits_changes(self) -> bool:
        return self.options.format == "debezium_json"

    @property
    def supports_lookup(self) -> bool:
        return True

    @cached_property
    def _read_inputs(self) -> Inputs:
        """The readers' `Inputs`, whose schema also says whether inferred columns are settled."""
        is_resumed = hasattr(self, "runtime") and not self.runtime.is_first_start
        is_star = any(has_mark(field, IN_STAR) for field in self.table.schema)
        options, table = self.options, self.table
        if is_star and (is_resumed or options.watch):
            table = replace(table, schema=settled(table.schema))
        if self._is_backfill:  # No lister would drop its splits.
            options = options.model_copy(update={"changed_files": "fail"})
        is_same = options is self.options and table is self.table
        return self._inputs if is_same else Inputs(options, table)

    def splits(self, known: Sequence[Split] | None) -> list[Split]:
        # The source behind a lookup has no runtime, and needs its files now.
        runtime = self.runtime if hasattr(self, "runtime") else None
        if not self.emits_changes:
            if self.needs_order and "split_size" not in self.options.model_fields_set:
                self._lister.split_size = sys.maxsize
            return self._lister.splits(known, runtime, self.is_being_read)
        found = self._splits_of_changes(known, runtime is not None and runtime.is_scheduled)
        self._replaced_ids = [split.id for split in known or ()] if found else []
        return found

    def _splits_of_changes(self, known: Sequence[Split] | None, is_scheduled: bool) -> list[Split]:
        splits = known or ()
        # A backfill can keep the order of changes only within one split.
        must_join = len(splits) > 1 and not self.is_being_read
        is_finished = all(split.finished for split in splits)
        if not (is_finished or must_join):
            return []  # Its reader finds new files by itself.
        log = ChangeLog.after(self._inputs, splits)
        has_more = not is_finished or log.has_more(self._lister.files_given(known, is_scheduled))
        return [log.as_split(splits)] if has_more or must_join or self.options.watch else []

    def history_of(self, split: Split) -> History:
        if split.id == FORGOTTEN_ID:
            return forgotten_history(split, self._inputs)
        if self.emits_changes:
            log = ChangeLog.after(self._inputs, [split])
            return log.history(split, self._notes.end_before(number_of(split)))
        superseded = SupersededSplits(self.runtime.folder)
        return FileHistory(self._read_inputs, superseded, self._notes, self._mended).of(split)

    @cached_property
    def _mended(self) -> MendedFiles | None:
        return MendedFiles(self._read_inputs) if self.runtime.feeds_appends else None

    def forget(self) -> None:
        if self._is_backfill:
            self._notes.delete()

    @property
    def _is_backfill(self) -> bool:
        return hasattr(self, "runtime") and self.runtime.backfill is not None

    @cached_property
    def _notes(self) -> BackfillNotes:
        return BackfillNotes(self.runtime)

    @staticmethod
    def describe_position(split: Split) -> object:
        def describe(position: Position) -> dict[str, int]:
            return {"offset": position.offset, "count": position.count}

        try:
            if split.id == FORGOTTEN_ID:
                return Source.describe_position(split)
            if split.position.startswith(b"{"):  # One split reads all the files of a changelog.
                return {name: describe(each) for name, each in positions_in(split).items()}
            return describe(Position.of(split))
        except (TailraceError, ValueError):
            return Source.describe_position(split)

    def obsolete(self, known: Sequence[Split]) -> Collection[str]:
        return self._replaced_ids if self.emits_changes else self._lister.obsolete()

    def awakened(self, dormant: Collection[Split]) -> Collection[str]:
        return self._read_inputs.dormancy.awakened(dormant)

    def close(self) -> None:
        self._lister.close()

    def open(self, split: Split, columns: Sequence[str], metadata: Sequence[str]) -> Reader:
        if split.id == FORGOTTEN_ID:
            return ForgottenReader(split)
        if self.emits_changes:
            return ChangeReader(
                self.options,
                self.table,
                split,
                columns,
                metadata,
                on_stop=lambda end: self._notes.note_end(number_of(end), end.position),
            )
        if self._is_backfill:
            self._notes.begin()
        if (file_format := self._inputs.format_of(file_name(split))) == "parquet":
            return ParquetReader(self._read_inputs, split, columns, metadata, self.wanted)
        reader = AvroFileReader if file_format == "avro" else TextReader
        return reader(self._read_inputs, split, columns, metadata)

    @property
    def can_skip(self) -> bool:
        return self._inputs.may_be_parquet

    def statistics(self) -> Statistics:
        return Statistics() if self.polls_block else statistics_of(self._inputs)

    def open_lookup(self, key_columns: Sequence[str], columns: Sequence[str]) -> Lookup:
        return FileLookup(
            lambda: FileSource(self.options, self.table),
            self._inputs.files,
            self.options.lookup_refresh_interval,
            key_columns,
            columns,
        )

    def infer_schema(self) -> pa.Schema:
        if self.options.json_unstructured:
            return pa.schema([_UNSTRUCTURED])
        if self.options.format in RAW_TYPES:
            return pa.schema([("value", RAW_TYPES[self.options.format])])
        return infer_columns(self._inputs, self._lister.files(required=True))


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
