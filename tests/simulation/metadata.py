"""The metadata database, a statement at a time.

Both stores pass each statement to `perform`, which may delay or fail it. SQL is too slow for a
thousand runs, so most use the one in memory.
"""

from dataclasses import replace
from functools import partial

from tailrace.controller.store.pipelines import (
    KEPT_UPDATE_PINS,
    FencedError,
    PipelineStore,
    SupersededError,
)
from tailrace.controller.store.rows import StoredPipeline


def directly(label, operation):
    return operation()


class FaultyDatabase:
    """A real database whose queries and statements go through `perform`."""

    def __init__(self, database, perform):
        self._database, self._perform = database, perform
        self.transaction = database.transaction

    def rows(self, query):
        return self._perform("query", partial(self._database.rows, query))

    def execute(self, statement):
        return self._perform("statement", partial(self._database.execute, statement))


class Rows:
    """One pipeline's rows in the store in memory."""

    def __init__(self):
        self.pipeline = None
        self.checkpoints = {}
        self.update_pins = {}
        """By a checkpoint's number, the version that has pinned it."""
        self.runs, self.versions = {}, {}


class MemoryStore(PipelineStore):
    """A store in memory. It replaces the statements, and what strings them together is real."""

    database = None

    def __init__(self, rows, pipeline_id, perform, owner=""):
        self._stored, self._id, self._perform, self._owner = rows, pipeline_id, perform, owner

    def create(self, name, record, *, is_served, controller=None):
        self._stored.pipeline = StoredPipeline(
            self._id, name, is_served, record, 0, 0, None, False, self._owner, controller
        )
        return self.read()

    def read(self):
        return self._perform("query", lambda: self._stored.pipeline)

    def save(self, record):
        if not self._update(lambda row: row.owner == self._owner, record=record):
            raise SupersededError
        if record.runs.run and not record.runs.open_run:
            self.list_run(record.runs.run)

    def take_over(self):
        self._update(lambda row: True, owner=self._owner)
        return self.read()

    def mark_complete(self, checkpoint, *, is_committed=False):
        def is_newer(row):
            return row.latest is None or row.latest.number < checkpoint.number

        self.compare_and_set(
            checkpoint.attempt, is_newer, latest=checkpoint, latest_is_committed=is_committed
        )
        self._list(checkpoint)

    def mark_committed(self, attempt, checkpoint):
        is_latest = partial(_is_latest, checkpoint)
        self.compare_and_set(attempt, is_latest, latest_is_committed=True)

    def swap_backfill_fence(self, expected, new):
        before = (self._owner, expected)
        if not self._update(lambda r: (r.owner, r.backfill_fence) == before, backfill_fence=new):
            raise FencedError

    def checkpoints(self):
        def select():
            listed, pins = sorted(self._stored.checkpoints.items()), self._stored.update_pins
            return [replace(each, is_pinned=True) if n in pins else each for n, each in listed]

        return self._perform("query", select)

    def pin(self, number, *, is_pinned):
        def update():
            listed = self._stored.checkpoints
            if number in listed:
                listed[number] = replace(listed[number], is_pinned=is_pinned)
                self._stored.update_pins.pop(number, None)
            return number in listed

        return self._perform("statement", update)

    def pin_for_update(self, number, version):
        pins = self._stored.update_pins

        def unpin_old():
            for old in [n for n, each in pins.items() if each <= version - KEPT_UPDATE_PINS]:
                del pins[old]

        def update():
            if is_kept := number in self._stored.checkpoints:
                pins[number] = version
            return is_kept

        self._perform("statement", unpin_old)
        return self._perform("statement", update)

    def keep_version(self, version):
        kept, number = self._stored.versions, version.settings.version

        def write(*, is_new):
            if matches := self._stored.pipeline.owner == self._owner and is_new != (number in kept):
                kept[number] = version
            return matches

        insert, update = partial(write, is_new=True), partial(write, is_new=False)
        if not (self._perform("statement", insert) or self._perform("statement", update)):
            raise SupersededError

    def forget_unless_pinned(self, number):
        def delete():
            listed = self._stored.checkpoints
            is_free = number in listed and number not in self._stored.update_pins
            return is_free and not listed[number].is_pinned and bool(listed.pop(number))

        return self._perform("statement", delete)

    def ended_runs(self):
        return self._perform("query", lambda: list(self._stored.runs.values()))

    def list_run(self, run):
        def insert():
            is_new = self._stored.pipeline.owner == self._owner and run.id not in self._stored.runs
            return is_new and self._stored.runs.setdefault(run.id, run)

        if self._perform("statement", insert):
            self._perform("statement", lambda: None)  # None is old enough to be deleted.

    def _list(self, checkpoint):
        def insert():
            if _is_latest(checkpoint.number, self._stored.pipeline):
                self._stored.checkpoints.setdefault(checkpoint.number, checkpoint)

        self._perform("statement", insert)

    def compare_and_set(self, expected_attempt, condition=lambda row: True, **values):
        fence = (expected_attempt, self._owner)
        if not self._update(lambda r: (r.attempt, r.owner) == fence and condition(r), **values):
            raise FencedError

    def _update(self, condition, **values):
        def update():
            if matches := condition(self._stored.pipeline):
                self._stored.pipeline = replace(self._stored.pipeline, **values)
            return matches

        return self._perform("statement", update)


def _is_latest(number, row):
    return row.latest is not None and row.latest.number == number
