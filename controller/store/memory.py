"""A pipeline's metadata in memory, for one that is never resumed, and for the simulator."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tailrace.controller.protocol.records import Record, Run
from tailrace.controller.store.pipelines import (
    KEPT_UPDATE_PINS,
    FencedError,
    PipelineStore,
    SupersededError,
)
from tailrace.controller.store.rows import (
    BackfillFence,
    Checkpoint,
    LogEntry,
    StoredPipeline,
    Version,
)

Perform = Callable[[str, Callable[[], Any]], Any]
"""Runs a 'query' or a 'statement' atomically, and returns its result."""


@dataclass
class Rows:
    """What the metadata database would hold of one pipeline."""

    pipeline: StoredPipeline | None = None
    checkpoints: dict[int, Checkpoint] = field(default_factory=dict)
    update_pins: dict[int, int] = field(default_factory=dict)
    """By a checkpoint's number, the version that has pinned it."""
    runs: dict[int, Run] = field(default_factory=dict)
    versions: dict[int, Version] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def perform(self, kind: str, operation: Callable[[], Any]) -> Any:
        with self.lock:
            return operation()


class MemoryStore(PipelineStore):
    """Replaces each statement that a driver needs with an operation on `Rows`. It keeps no log."""

    waits_for_resources = False

    def __init__(self, rows: Rows, pipeline_id: str, perform: Perform, owner: str = "") -> None:
        self._rows, self._id, self._perform, self._owner = rows, pipeline_id, perform, owner

    def create(
        self, name: str, record: Record, *, is_served: bool, **others: Any
    ) -> StoredPipeline:
        self._rows.pipeline = StoredPipeline(
            self._id, name, is_served, record, 0, 0, None, False, self._owner, **others
        )
        return self.read()

    def read(self) -> StoredPipeline:
        stored: StoredPipeline = self._perform("query", self._row)
        return stored

    def save(self, record: Record) -> None:
        if not self._update(lambda row: row.owner == self._owner, record=record):
            raise SupersededError
        if record.runs.run and not record.runs.open_run:
            self._list_run(record.runs.run)

    def take_over(self) -> StoredPipeline:
        self._update(lambda row: True, owner=self._owner)
        return self.read()

    def mark_complete(self, checkpoint: Checkpoint, *, is_committed: bool = False) -> None:
        def is_newer(row: StoredPipeline) -> bool:
            return row.latest is None or row.latest.number < checkpoint.number

        self.compare_and_set(
            checkpoint.attempt, is_newer, latest=checkpoint, latest_is_committed=is_committed
        )
        self._list(checkpoint)

    def mark_committed(self, attempt: int, checkpoint: int) -> None:
        self.compare_and_set(attempt, partial(_is_latest, checkpoint), latest_is_committed=True)

    def swap_backfill_fence(self, expected: BackfillFence | None, new: BackfillFence) -> None:
        before = (self._owner, expected)
        if not self._update(lambda r: (r.owner, r.backfill_fence) == before, backfill_fence=new):
            raise FencedError

    def checkpoints(self) -> list[Checkpoint]:
        def select() -> list[Checkpoint]:
            listed, pins = sorted(self._rows.checkpoints.items()), self._rows.update_pins
            return [replace(each, is_pinned=True) if n in pins else each for n, each in listed]

        return list(self._perform("query", select))

    def pin(self, number: int, *, is_pinned: bool) -> bool:
        def update() -> bool:
            listed = self._rows.checkpoints
            if number in listed:
                listed[number] = replace(listed[number], is_pinned=is_pinned)
                self._rows.update_pins.pop(number, None)
            return number in listed

        return self._execute(update)

    def pin_for_update(self, number: int, version: int) -> bool:
        pins = self._rows.update_pins

        def unpin_old() -> None:
            for old in [n for n, each in pins.items() if each <= version - KEPT_UPDATE_PINS]:
                del pins[old]

        def update() -> bool:
            if is_kept := number in self._rows.checkpoints:
                pins[number] = version
            return is_kept

        self._execute(unpin_old)
        return self._execute(update)

    def forget_unless_pinned(self, number: int) -> bool:
        def delete() -> bool:
            listed = self._rows.checkpoints
            is_free = number in listed and number not in self._rows.update_pins
            return is_free and not listed[number].is_pinned and bool(listed.pop(number))

        return self._execute(delete)

    def keep_version(self, version: Version) -> None:
        kept, number = self._rows.versions, version.settings.version

        def write(*, is_new: bool) -> bool:
            if matches := self._row().owner == self._owner and is_new != (number in kept):
                kept[number] = version
            return matches

        insert, update = partial(write, is_new=True), partial(write, is_new=False)
        if not (self._execute(insert) or self._execute(update)):
            raise SupersededError

    def ended_runs(self) -> list[Run]:
        return list(self._perform("query", lambda: list(self._rows.runs.values())))

    def append_log(self, entries: Sequence[LogEntry]) -> None:
        pass

    def compare_and_set(self, expected_attempt: int, *conditions: Any, **values: Any) -> None:
        def matches(row: StoredPipeline) -> bool:
            is_current = (row.attempt, row.owner) == (expected_attempt, self._owner)
            return is_current and all(holds(row) for holds in conditions)

        if not self._update(matches, **values):
            raise FencedError

    def _list(self, checkpoint: Checkpoint) -> None:
        def insert() -> None:
            if _is_latest(checkpoint.number, self._row()):
                self._rows.checkpoints.setdefault(checkpoint.number, checkpoint)

        self._execute(insert)

    def _list_run(self, run: Run) -> None:
        def insert() -> object:
            is_new = self._row().owner == self._owner and run.id not in self._rows.runs
            return is_new and self._rows.runs.setdefault(run.id, run)

        if self._execute(insert):
            self._execute(lambda: None)  # The database would now delete its oldest runs.

    def _row(self) -> StoredPipeline:
        assert self._rows.pipeline is not None
        return self._rows.pipeline

    def _update(self, condition: Callable[[StoredPipeline], bool], **values: Any) -> bool:
        def update() -> bool:
            if matches := condition(self._row()):
                self._rows.pipeline = replace(self._row(), **values)
            return matches

        return self._execute(update)

    def _execute(self, statement: Callable[[], object]) -> bool:
        return bool(self._perform("statement", statement))


def _is_latest(number: int, row: StoredPipeline) -> bool:
    return row.latest is not None and row.latest.number == number
