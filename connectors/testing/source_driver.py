"""The engine's side of a source's protocol, one step at a time."""

import contextlib
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tailrace.connectors.api.reader import Chunk, NoRows, Reader, Split, Undecoded, fetch
from tailrace.connectors.api.registry import parse_options
from tailrace.connectors.api.runtime import Runtime, Scope
from tailrace.connectors.api.source import Source
from tailrace.connectors.api.table import Table
from tailrace.connectors.testing.comparing import difference, edited_table, with_edits
from tailrace.connectors.testing.rigs import SCHEMA, Guarantee, Row, SourceRig, numbered_row
from tailrace.dataflow.changes.changelog import WEIGHT

_PAUSE_SECONDS = 0.005
_DISCOVERY_SECONDS = 0.1


class SourceDriver:
    """Simulates a pipeline that copies a source. A crash takes the copy back to its checkpoint."""

    def __init__(self, rig: SourceRig, columns: Sequence[str] | None = None) -> None:
        self.rig = rig
        self.scope = Scope(secrets.token_hex(6), secrets.token_hex(6), 0)
        self.max_records = 3
        self._backfill: str | None = None
        self._schema = SCHEMA if rig.publish else pa.schema([])
        self._schema = self._schema or self._new_source().infer_schema()
        self._columns = self._schema.names if columns is None else list(columns)
        self.given: list[Row] = []
        """All the rows of the input so far."""
        self._excused: list[Row] = []
        self._read: list[Row] = []
        self._saved_read: list[Row] = []
        self._saved_splits: list[Split] | None = None
        self._splits: dict[str, Split] = {}
        self._readers: dict[str, Reader] = {}
        self._dormant: set[str] = set()
        self._sources: list[Source[Any]] = []
        self._discover_at = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.crash()

    @property
    def rows(self) -> list[Row]:
        """The table that results from all the rows and changes read so far."""
        if self._read and self._enumerator.emits_edits:
            return edited_table(self._read)
        table: dict[object, Row] = {}
        for number, row in enumerate(self._read):
            values = {name: value for name, value in row.items() if name != WEIGHT.name}
            key = row.get("id") if self.rig.keyed and self._columns else number
            if row.get(WEIGHT.name, 1) > 0:
                table[key] = values
            else:
                table.pop(key, None)
        return list(table.values())

    @property
    def has_history(self) -> bool:
        with contextlib.closing(self._new_source()) as source:
            return source.has_history

    def start(self, parallelism: int = 2) -> None:
        """Begin an attempt from the latest checkpoint. The first fixes the start positions."""
        self.crash()
        self.scope = replace(self.scope, attempt=self.scope.attempt + 1)
        self._enumerator = self._new_source()
        self._sources = [self._new_source() for _ in range(parallelism)]
        self._splits = {split.id: split for split in self._saved_splits or ()}
        self._known, self._dormant = self._saved_splits, set()
        self._discover()
        if self._saved_splits is None:
            self._saved_splits = list(self._splits.values())

    def crash(self) -> None:
        if self.rig.guarantee is Guarantee.AT_MOST_ONCE:
            self._excused = [row for row in self.given if row not in self._saved_read]
        self.close_readers()
        if self._sources:
            for source in (self._enumerator, *self._sources):
                source.close()
        self._sources, self._read = [], list(self._saved_read)

    def close_readers(self) -> None:
        self._save_positions()
        while self._readers:
            self._readers.popitem()[1].close()

    def checkpoint(self, *, acknowledge: bool = True) -> None:
        self._save_positions()
        self._saved_splits, self._saved_read = list(self._splits.values()), list(self._read)
        for split in self._saved_splits:
            self.rig.check_holds_no_option(split.id.encode() + split.position)
        for number, source in enumerate(self._sources if acknowledge else ()):
            if own := self._saved_splits[number :: len(self._sources)]:
                source.acknowledge(own)

    def publish(self, count: int) -> None:
        """Add rows to the input. A bounded table is started again, which is how it finds them."""
        assert self.rig.publish is not None
        rows = [numbered_row(len(self.given) + number) for number in range(count)]
        if self._sources and self._enumerator.bounded:
            self.checkpoint()
            self.rig.publish(rows)
            self.start(len(self._sources))
        elif self._sources and not self.rig.takes_rows_while_down:
            self.poll()
            with ThreadPoolExecutor() as threads:
                publishing = threads.submit(self.rig.publish, rows)
                self.read_until(publishing.done, lambda: "The rows were not published.")
                publishing.result()
        else:
            self.rig.publish(rows)
        self.given += rows

    def poll(self) -> bool:
        """Poll each split once that is neither finished nor dormant, and say whether any answered.

        Undecoded records are decoded last, all together.
        """
        if not self._enumerator.bounded and time.monotonic() >= self._discover_at:
            self._discover()
        has_given = False
        undecoded: dict[Callable[..., Chunk], list[Undecoded[Any]]] = defaultdict(list)
        for number, split in enumerate(list(self._splits.values())):
            source = self._sources[number % len(self._sources)]
            if split.id in self._dormant and split.id in source.awakened([split]):
                self._dormant.remove(split.id)
            if split.finished or split.id in self._dormant:
                continue
            if split.id not in self._readers:
                self._readers[split.id] = self._open(source, split)
            polled = fetch(self._readers[split.id], self.max_records)
            if not isinstance(polled, NoRows):
                if (count := polled.record_count) > self.max_records:
                    raise AssertionError(f"A poll for {self.max_records} records gave {count}.")
                has_given = True
            if isinstance(polled, Undecoded):
                undecoded[polled.decode].append(polled)
            elif isinstance(polled, Chunk):
                self._take(polled)
            elif polled is not NoRows.CAUGHT_UP:
                self._set_aside(split.id, polled)
        for decode, parts in undecoded.items():
            chunk = decode([each.part for each in parts])
            counts = chunk.part_counts or [each.record_count for each in parts]
            if (len(counts), sum(counts)) != (len(parts), chunk.record_count):
                raise AssertionError(f"Parts of {counts} records gave {chunk.record_count}.")
            self._take(chunk)
        return has_given

    def read_until(self, condition: Callable[[], object], complaint: Callable[[], str]) -> None:
        deadline = time.monotonic() + self.rig.patience
        while not condition():
            if time.monotonic() > deadline:
                raise AssertionError(complaint())
            if not self.poll():
                time.sleep(_PAUSE_SECONDS)

    def read_some(self, count: int) -> None:
        """Read until that many more rows have come, or all there are."""
        goal = len(self._read) + count
        self.read_until(lambda: len(self._read) >= goal or not self._missing(), self._missing)

    def read_to_end(self) -> None:
        self.read_until(
            lambda: all(split.finished for split in self._splits.values()),
            lambda: "The table is bounded, but does not end.",
        )

    def expect_everything(self) -> None:
        """Read on, and find each row of the input as often as the guarantee says."""
        if self._enumerator.bounded:
            self.read_to_end()
        else:
            self.read_until(lambda: not self._missing(), self._missing)
            self.read_until(lambda: not self.poll(), lambda: "Rows keep coming.")
        if wrong := self._difference(self.rig.guarantee):
            raise AssertionError(wrong)

    def _open(self, source: Source[Any], split: Split) -> Reader:
        return source.open(split, self._columns, [])

    def _set_aside(self, name: str, outcome: NoRows) -> None:
        reader = self._readers.pop(name)
        self._splits[name] = Split(name, reader.position(), outcome is NoRows.ENDED)
        reader.close()
        if outcome is NoRows.DORMANT:
            self._dormant.add(name)

    def _missing(self) -> str:
        kinds = self._difference(self.rig.guarantee).splitlines()
        return next((kind for kind in kinds if " are missing" in kind), "")

    def _difference(self, guarantee: Guarantee) -> str:
        required = [row for row in self.given if row not in self._excused]
        least, most = (
            [{name: row[name] for name in self._columns} for row in rows]
            for rows in (required, self.given)
        )
        return difference(self.rows, least, most, guarantee)

    def _new_source(self) -> Source[Any]:
        rig, kind = self.rig, self.rig.loaded.source
        assert kind is not None, "The connector has no source."
        table = Table("rows", self._schema, str(rig.folder), rig.primary_key)
        source = kind(parse_options(kind.options_model, rig.options), table)
        folder = rig.folder / "checkpoints" / self.scope.owner
        source.runtime = Runtime(
            "contract",
            self.scope,
            str(folder),
            is_first_start=self.scope.attempt <= 1,
            backfill=self._backfill,
        )
        return source

    def _discover(self) -> None:
        found = self._enumerator.splits(self._known)
        obsolete = set(self._enumerator.obsolete(self._known or []))
        self._known = [*(s for s in self._known or () if s.id not in obsolete), *found]
        for name in obsolete - self._readers.keys():
            del self._splits[name]
        self._discover_at = time.monotonic() + _DISCOVERY_SECONDS
        for split in found:
            if split.id in self._splits:
                raise AssertionError(f"The split {split.id!r} was listed twice.")
            self._splits[split.id] = split

    def _save_positions(self) -> None:
        for name, reader in self._readers.items():
            self._splits[name] = replace(self._splits[name], position=reader.position())

    def _take(self, chunk: Chunk) -> None:
        batch, count = chunk.batch, chunk.record_count
        if chunk.problems:
            raise AssertionError(f"A good record was taken for a bad one: {chunk.problems.details}")
        types = [self._schema.field(name).type for name in self._columns]
        types += [WEIGHT.type] * self._enumerator.emits_changes
        if batch.schema.types != types:
            raise AssertionError(f"A batch has the types {batch.schema.types}, not {types}.")
        if any(len(texts) != count for texts in chunk.describe(np.arange(count))):
            raise AssertionError("describe() must give a position and a text for each record.")
        names = self._columns + [WEIGHT.name] * self._enumerator.emits_changes
        rows = batch.rename_columns(names).to_pylist() if names else [{}] * batch.num_rows
        if (chunk.edits is not None) != self._enumerator.emits_edits:
            raise AssertionError("A chunk must have edits if, and only if, its source emits them.")
        self._read += with_edits(rows, chunk.edits) if chunk.edits else rows
