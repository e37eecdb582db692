"""The engine's side of a backfill, beside a pipeline that a `SourceDriver` runs."""

import contextlib
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tailrace.connectors.api.reader import NoRows, Reader, Split, fetch
from tailrace.connectors.api.source import Source
from tailrace.connectors.testing.comparing import difference
from tailrace.connectors.testing.rigs import Row
from tailrace.connectors.testing.source_driver import SourceDriver


class BackfillDriver(SourceDriver):
    """Simulates a backfill of a pipeline's source. Leaving it before `switch` cancels it."""

    def __init__(self, pipeline: SourceDriver, columns: Sequence[str] | None = None) -> None:
        super().__init__(pipeline.rig, columns)
        self.scope = replace(pipeline.scope, lineage=secrets.token_hex(6))
        self._backfill = secrets.token_hex(6)
        self._pipeline = pipeline
        self._ends: dict[str, Split] = {}
        self._unread: set[str] = set()
        """The splits that have no history, and keep their ends' positions."""

    def __exit__(self, *_: object) -> None:
        self._forget()

    def catch_up(self, interruption: Callable[[], object] | None = None) -> None:
        """Checkpoint the pipeline, read to its positions, and expect the rows that it has.

        `interruption` is called before the ends move, and again after the first poll.
        """
        if not self._sources:
            self.start()
        if interruption:
            interruption()
        self._pipeline.checkpoint()
        self._ends |= {end.id: end for end in self._pipeline._saved_splits or ()}
        self._discover()
        for name, reader in self._readers.items():
            reader.stop_at(self._ends[name])
        self.checkpoint()
        if interruption:
            self.poll()
            interruption()
        self.read_until(
            lambda: all(split.finished for split in self._splits.values()),
            lambda: "A backfill does not reach its end.",
        )
        if wrong := self._difference_from_pipeline():
            raise AssertionError(f"A backfill differs from what the pipeline had read:\n{wrong}")

    def checkpoint(self, *, acknowledge: bool = False) -> None:
        super().checkpoint(acknowledge=False)

    def recover(self) -> None:
        """Crash, and go on from the backfill's own checkpoint at another parallelism."""
        self.start(3)

    def switch(self) -> None:
        """Restart the pipeline with the backfill's positions, rows and columns."""
        pipeline = self._pipeline
        self.checkpoint()
        self.crash()
        pipeline.crash()
        pipeline._saved_splits = [
            end if end.id in self._unread else replace(end, position=self._splits[end.id].position)
            for end in pipeline._saved_splits or ()
        ]
        pipeline._saved_read, pipeline._columns = self._saved_read, self._columns
        attempt = max(self.scope.attempt, pipeline.scope.attempt)
        pipeline.scope = replace(self.scope, attempt=attempt)
        pipeline.start()
        self._forget()

    def _forget(self) -> None:
        self.crash()
        if self._ends:
            self._ends = {}
            with contextlib.closing(self._new_source()) as source:
                source.forget()

    def _discover(self) -> None:
        """Find the start of each new split, and have every split polled again."""
        self._discover_at = float("inf")
        for name, end in self._ends.items():
            if name in self._splits:
                self._splits[name] = replace(self._splits[name], finished=name in self._unread)
                continue
            history = self._enumerator.history_of(end)
            if history.missing:
                raise AssertionError(f"History is said to be missing: {history.missing}")
            if history.start is None:
                self._unread.add(name)
            self._splits[name] = Split(name, history.start or b"", history.start is None)

    def _open(self, source: Source[Any], split: Split) -> Reader:
        reader = super()._open(source, split)
        reader.stop_at(self._ends[split.id])
        return reader

    def _set_aside(self, name: str, outcome: NoRows) -> None:
        """Keep the reader open, for the next end."""
        if outcome is NoRows.DORMANT:
            raise AssertionError(f"The split {name!r} went dormant in a backfill.")
        reader = self._readers[name]
        if fetch(reader, self.max_records) is not NoRows.ENDED:
            raise AssertionError(f"The split {name!r} went on after its end in a backfill.")
        self._splits[name] = Split(name, reader.position(), finished=True)

    def _difference_from_pipeline(self) -> str:
        pipeline, rows, guarantee = self._pipeline, self.rows, self.rig.guarantee
        shared = [name for name in self._columns if name in pipeline._columns]
        seen, read = _selected(rows, shared), _selected(pipeline.rows, shared)
        given = _selected(pipeline.given, self._columns)
        if self._enumerator.emits_edits:  # Rows are only added, so each moment's table is a prefix.
            table = given[: len(rows)]
            return difference(rows, table, table, guarantee) or difference(
                seen, read, seen, guarantee
            )
        return difference(seen, read, read, guarantee) or difference(rows, (), given, guarantee)


def _selected(rows: Sequence[Row], columns: Sequence[str]) -> list[Row]:
    return [{name: row[name] for name in columns} for row in rows]
