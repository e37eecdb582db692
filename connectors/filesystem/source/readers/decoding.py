"""Decodes records from many files as one chunk, and still knows which file each came from."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import WEIGHT, Chunk, Indices, Problems, TailraceError, batch_of
from tailrace.connectors.filesystem.source.tracking.inputs import Inputs
from tailrace.connectors.formats.arrays import as_mask
from tailrace.connectors.formats.errors import Decoded
from tailrace.connectors.formats.values import ParseOptions, read_values


@dataclass(eq=False)
class Part(ABC):
    """Consecutive records of one file, which have been read but not decoded."""

    inputs: Inputs
    name: str
    records: pa.Array | pa.RecordBatch

    @property
    @abstractmethod
    def kind(self) -> Hashable:
        """Equal for parts whose records can be decoded in one call."""

    @abstractmethod
    def decode(self, parts: Sequence[Self], columns: Sequence[str]) -> Decoded:
        """Decode parts of this one's kind. Columns that their files lack are left out."""

    @abstractmethod
    def describe(self, wanted: Indices) -> tuple[pa.Array, pa.Array]:
        """The positions and the raw text of some of its records."""


@dataclass(frozen=True)
class PartDecoder:
    """The `decode` of all the readers of a table, so that the engine gathers their parts."""

    inputs: Inputs
    columns: tuple[str, ...]
    metadata: tuple[str, ...]

    def __call__(self, parts: Sequence[Part]) -> Chunk:
        kinds: dict[Hashable, list[int]] = {}
        for place, part in enumerate(parts):
            kinds.setdefault(part.kind, []).append(place)
        bounds = _bounds_of(parts)
        groups = [self._decode([parts[place] for place in places]) for places in kinds.values()]
        decoded = groups[0] if len(groups) == 1 else _merged(groups, list(kinds.values()), bounds)
        firsts = np.searchsorted(decoded.records, bounds)

        def describe(wanted: Indices) -> tuple[pa.Array, pa.Array]:
            records = decoded.records[wanted]
            owners = np.searchsorted(bounds, records, side="right") - 1
            starts = np.flatnonzero(np.diff(owners, prepend=-1))
            runs = zip(owners[starts], np.split(records, starts[1:]), strict=False)
            found = [parts[owner].describe(run - bounds[owner]) for owner, run in runs]
            places, texts = zip(*found or [(pa.array([], pa.string()),) * 2], strict=True)
            raw = pa.concat_arrays(texts)
            if decoded.texts is not None:
                raw = pc.coalesce(decoded.texts.take(wanted), raw)
            return pa.concat_arrays(places), raw

        row_records = decoded.changes.row_records if decoded.changes else None
        counts = np.diff(firsts).tolist()
        chunk = Chunk(decoded.batch, describe, decoded.problems, row_records, part_counts=counts)
        return decoded.changes.added_to(chunk) if decoded.changes else chunk

    def _decode(self, parts: Sequence[Part]) -> Decoded:
        """Rows of one kind, with their folders' values, their metadata and any weight."""
        with self.inputs.naming_faults(parts[0].name):
            decoded = parts[0].decode(parts, self.columns)
        files, changes = _Origins(parts, decoded), decoded.changes
        schema = pa.schema([self.inputs.schema.field(name) for name in self.columns])
        rows = batch_of([files.column(field) for field in schema], schema, len(decoded.batch))
        for key in self.metadata:
            if changes and key in changes.metadata:
                rows = rows.append_column(key, changes.metadata[key])
            else:
                rows = rows.append_column(key, files.metadata(key))
        if changes:
            rows = rows.append_column(WEIGHT, changes.weights)
        return Decoded(rows, decoded.problems, decoded.records, changes, texts=decoded.texts)


class _Origins:
    """What decoded rows take from the names of their files."""

    def __init__(self, parts: Sequence[Part], decoded: Decoded) -> None:
        self._parts, self._decoded, self._inputs = parts, decoded, parts[0].inputs

    def column(self, field: pa.Field) -> pa.Array:
        stored = self._decoded.batch
        values = stored[field.name] if field.name in stored.schema.names else None
        if values is not None and not values.null_count:
            return values
        written = [self._inputs.folder_texts(part.name).get(field.name) for part in self._parts]
        if values is None:
            return self._folder_values(field, written).take(self._owners())
        if written.count(None) == len(written):
            return values
        owners = self._owners()
        needed = set(np.unique(owners[as_mask(values.is_null())]).tolist())
        written = [text if place in needed else None for place, text in enumerate(written)]
        return pc.coalesce(values, self._folder_values(field, written).take(owners))

    def metadata(self, key: str) -> pa.Array:
        urls = [self._inputs.url_of(part.name) for part in self._parts]
        values = [url.rpartition("/")[2] for url in urls] if key == "file.name" else urls
        return pa.array(values, pa.string()).take(self._owners())

    def _folder_values(self, field: pa.Field, written: Sequence[str | None]) -> pa.Array:
        texts = written if field.type == pa.string() else [text or None for text in written]
        values, faults = read_values(
            pa.array(texts, pa.string()), field.type, field.name, ParseOptions()
        )
        if faults is not None and faults.null_count < len(faults):
            first = int(as_mask(faults.is_valid()).argmax())
            url = self._inputs.url_of(self._parts[first].name)
            raise TailraceError(f"Cannot read the name of a folder of {url}: {faults[first]}.")
        return values

    def _owners(self) -> Indices:
        """For each row, the number of its part."""
        firsts = np.searchsorted(_records_of_rows(self._decoded), _bounds_of(self._parts))
        return np.repeat(np.arange(len(self._parts)), np.diff(firsts))


def _bounds_of(parts: Sequence[Part]) -> Indices:
    return np.cumsum([0, *(len(part.records) for part in parts)])


def _records_of_rows(decoded: Decoded) -> Indices:
    if decoded.changes:
        return decoded.records[decoded.changes.row_records.numbers]
    return (
        np.delete(decoded.records, decoded.problems.records)
        if decoded.problems
        else decoded.records
    )


def _merged(
    groups: Sequence[Decoded], members: Sequence[Sequence[int]], bounds: Indices
) -> Decoded:
    """Put the results for several kinds back in the order of their parts, which hold no changes."""
    group_of_part = np.empty(len(bounds) - 1, np.int64)
    for number, parts in enumerate(members):
        group_of_part[parts] = number
    group_of_record = np.repeat(group_of_part, np.diff(bounds))
    origins = np.split(
        np.argsort(group_of_record, kind="stable"), np.cumsum(np.bincount(group_of_record))[:-1]
    )
    places = np.concatenate([o[group.records] for group, o in zip(groups, origins, strict=True)])
    order = np.argsort(places, kind="stable")
    is_bad = np.zeros(len(places), np.bool_)
    starts = np.cumsum([0, *(len(group.records) for group in groups)])
    for group, start in zip(groups, starts, strict=False):
        if group.problems:
            is_bad[start + group.problems.records] = True
    batch = pa.concat_batches([group.batch for group in groups])
    if batch.num_columns:
        batch = batch.take(np.argsort(places[~is_bad], kind="stable"))
    problems = texts = None
    if is_bad.any():
        details = pa.concat_arrays([group.problems.details for group in groups if group.problems])
        details = details.take(np.argsort(places[is_bad], kind="stable"))
        problems = Problems(np.flatnonzero(is_bad[order]), details)
    if any(group.texts is not None for group in groups):
        each = [
            pa.nulls(len(g.records), pa.string()) if g.texts is None else g.texts for g in groups
        ]
        texts = pa.concat_arrays(each).take(order)
    return Decoded(batch, problems, places[order], texts=texts)
