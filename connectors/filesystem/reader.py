"""What every reader of a file does before it reads: make sure it is still the same file."""

import logging
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Generic, TypeVar

import pyarrow as pa

from tailrace.connectors import WEIGHT, NoRows, Reader, Split, TailraceError, batch_of
from tailrace.connectors.filesystem.files import Status
from tailrace.connectors.filesystem.inputs import Inputs, Shelf
from tailrace.connectors.filesystem.position import Position, file_name
from tailrace.connectors.formats.json.decoder import read_values
from tailrace.connectors.formats.values.faults import Changes
from tailrace.connectors.formats.values.spelling import Spelling

logger = logging.getLogger(__name__)
WorkT = TypeVar("WorkT")


class FileReader(Reader, Generic[WorkT]):
    def __init__(
        self,
        inputs: Inputs,
        split: Split,
        columns: Sequence[str],
        metadata: Sequence[str],
        shelf: Shelf[WorkT],
    ) -> None:
        self._inputs = inputs
        self._name = file_name(split)
        self._position = Position.of(split)
        self._columns = list(columns)
        self._metadata = list(metadata)
        self._folder_texts = inputs.folder_texts(self._name)
        self._shelf = shelf
        self._work = shelf.take(self._shelf_key)
        """What is open or read ahead. A reader that is reopened here takes it off the shelf."""

    def position(self) -> bytes:
        return self._position.to_bytes()

    def close(self) -> None:
        if self._work is not None:
            self._shelf.put(self._shelf_key, self._work)
            self._work = None

    @property
    def _shelf_key(self) -> Hashable:
        return self._name, self._position

    def _verified_status(self) -> Status | None:
        """None if the file is gone, and no row is lost with it."""
        inputs, position = self._inputs, self._position
        status = inputs.files.status(self._name)
        if status is None:
            is_untouched = not position.started and (position.begin, position.end) == (0, None)
            if not (position.drained or is_untouched):
                raise inputs.vanished(self._name)
            if not position.drained:
                logger.warning("%s was removed before it was read.", inputs.url_of(self._name))
                self._position = replace(position, drained=True)
        elif not status.unchanged_since(position.stamp):
            verified = inputs.verify(self._name, status, position, may_defer=True)
            stamp = status.stamp if verified else position.stamp
            self._position = replace(position, stamp=stamp, caught_up=False)
        return status

    def _completed(self, stored: pa.RecordBatch, changes: Changes | None = None) -> pa.RecordBatch:
        """The rows with their folders' values, their metadata and any weight."""
        schema = pa.schema([self._inputs.schema.field(name) for name in self._columns])
        rows = batch_of([self._column(stored, field) for field in schema], schema, len(stored))
        url = self._inputs.url_of(self._name)
        for key in self._metadata:
            if changes and key in changes.metadata:
                rows = rows.append_column(key, changes.metadata[key])
            else:
                value = url.rpartition("/")[2] if key == "file.name" else url
                rows = rows.append_column(key, pa.repeat(value, rows.num_rows))
        return rows.append_column(WEIGHT, changes.weights) if changes else rows

    def _column(self, stored: pa.RecordBatch, field: pa.Field) -> pa.Array:
        if field.name not in stored.schema.names:
            return pa.repeat(self._folder_value(field), len(stored))
        values = stored[field.name]
        if values.null_count and field.name in self._folder_texts:
            return values.fill_null(self._folder_value(field))
        return values

    def _folder_value(self, field: pa.Field) -> pa.Scalar:
        written = self._folder_texts.get(field.name)
        text = pa.array([written if field.type == pa.string() else written or None], pa.string())
        values, faults = read_values(text, field.type, field.name, Spelling())
        if faults is not None:
            url = self._inputs.url_of(self._name)
            raise TailraceError(f"Cannot read the name of a folder of {url}: {faults[0]}.")
        return values[0]

    def _is_past_end(self) -> bool:
        position = self._position
        return position.started and position.end is not None and position.offset >= position.end

    def _is_still_caught_up(self) -> bool:
        if not (self._position.caught_up and self._inputs.options.watch):
            return False
        status = self._inputs.files.recent_status(self._name)
        if status is None:
            return self._position.drained
        return status.unchanged_since(self._position.stamp)

    def _reach_end(self, *, drained: bool) -> NoRows:
        self._position = replace(self._position, drained=drained, caught_up=True)
        return self._no_more_for_now()

    def _no_more_for_now(self) -> NoRows:
        return NoRows.CAUGHT_UP if self._inputs.options.watch else NoRows.ENDED
