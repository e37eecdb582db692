"""Pipelines in the metadata database: reading and changing one's rows, and finding them."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from tailrace.controller.protocol.records import Record, Run
from tailrace.controller.protocol.replicas import DesiredState
from tailrace.controller.store.database import Database
from tailrace.controller.store.rows import (
    BackfillFence,
    Checkpoint,
    LogEntry,
    StoredPipeline,
    UnreadableError,
    Version,
    columns_of,
    from_json,
    settings_columns,
    settings_of,
    to_json,
)
from tailrace.controller.store.schema import checkpoints, log, pipelines, runs, versions
from tailrace.dataflow.errors import ConflictError, RetryableError, TailraceError
from tailrace.dataflow.text import storable
from tailrace.workflows.schema import workflows
from tailrace.workflows.store import remove_workflows

KEPT_LOG_ENTRIES = 1000
KEPT_RUNS = 1000
# How many of the latest updates keep the checkpoint that they pinned.
KEPT_UPDATE_PINS = 10


class FencedError(RetryableError):
    """A write came from an attempt that is fenced off, or the pipeline is deleted."""

    def __init__(self) -> None:
        super().__init__("A later attempt has taken over the pipeline.")


class SupersededError(TailraceError):
    """A write came from a controller that no longer owns the pipeline."""

    def __init__(self) -> None:
        super().__init__("Another server has taken over the pipeline, or has deleted it.")


class PipelineStore:
    """One pipeline's rows in the metadata database. Writes need its owner's token.

    Every change to the fence or the latest checkpoint is one compare-and-set.
    """

    def __init__(self, database: Database, pipeline_id: str, owner: str = "") -> None:
        self.database = database
        self._id = pipeline_id
        self._owner = owner

    @property
    def owner(self) -> str:
        return self._owner

    @property
    def waits_for_resources(self) -> bool:
        """Whether a full disk is a transient error, as on a server."""
        return self.database.waits_for_resources

    def create(
        self,
        name: str,
        record: Record,
        *,
        is_served: bool,
        controller: str | None = None,
        desired_state: DesiredState | None = None,
    ) -> StoredPipeline:
        fence = {"attempt": 0, "next_checkpoint": 0, "latest_is_committed": False}
        identity = {"id": self._id, "name": name, "is_served": is_served, "owner": self._owner}
        identity["controller"] = controller
        identity["wish"] = desired_state and to_json(desired_state)
        try:
            self.database.execute(pipelines.insert().values(identity | fence | columns_of(record)))
        except sa.exc.IntegrityError:
            raise ConflictError(f"There is already a pipeline named {name}.") from None
        return self.read()

    def read(self) -> StoredPipeline:
        rows = self.database.rows(pipelines.select().filter_by(id=self._id))
        if not rows:
            raise FencedError
        return StoredPipeline.of(rows[0])

    def save(self, record: Record) -> None:
        update = pipelines.update().filter_by(id=self._id, owner=self._owner)
        if not self.database.execute(update.values(columns_of(record))):
            raise SupersededError
        # Second, or after a crash the list and the record could tell different ends of one run.
        if record.runs.run and not record.runs.open_run:
            self._list_run(record.runs.run)

    def take_over(self) -> StoredPipeline:
        """Shut out a controller that lost the database but lives on, and only then read."""
        self.database.execute(pipelines.update().filter_by(id=self._id).values(owner=self._owner))
        return self.read()

    def name_storage(self, stored: StoredPipeline, url: str) -> StoredPipeline:
        """Give a URL to what is in a state folder's own storage. Safe to repeat after a crash."""

        def details(checkpoint: Checkpoint) -> str:
            return replace(checkpoint, url=checkpoint.url or url).to_json()

        for each in self.checkpoints():
            update = checkpoints.update().filter_by(pipeline=self._id, number=each.number)
            self.database.execute(update.where(self._is_owner()).values(details=details(each)))
        self.compare_and_set(
            stored.attempt,
            latest_details=stored.latest and details(stored.latest),
            **settings_columns(replace(stored.record.settings, checkpoint_url=url)),
        )
        return self.read()

    def delete(self) -> None:
        """Delete all the pipeline's rows. Safe to repeat after an unknown outcome."""
        self.database.execute(pipelines.delete().filter_by(id=self._id, owner=self._owner))
        if self.database.rows(sa.select(pipelines.c.id).filter_by(id=self._id)):
            raise SupersededError
        for table in (checkpoints, log, runs, versions):
            self.database.execute(table.delete().filter_by(pipeline=self._id))
        remove_workflows(self.database, workflows.c.pipeline == self._id)

    def begin_attempt(self, is_wanted: Callable[[], bool] = lambda: True) -> StoredPipeline:
        """Fence off every earlier attempt, and only then read what they completed."""
        attempt = self._raise_fence(is_wanted)
        stored = self.read()
        if stored.attempt != attempt:
            raise FencedError
        if stored.latest is not None and (stored.has_pending_commit or stored.latest.backfill):
            self._list(stored.latest)  # A crash at the commit point leaves it unlisted.
        return stored

    def take_number(self, attempt: int) -> int:
        number = self.read().next_checkpoint
        self.compare_and_set(attempt, next_checkpoint=number + 1)
        return number

    def mark_complete(self, checkpoint: Checkpoint, *, is_committed: bool = False) -> None:
        self.compare_and_set(
            checkpoint.attempt,
            sa.func.coalesce(pipelines.c.latest_checkpoint, -1) < checkpoint.number,
            latest_checkpoint=checkpoint.number,
            latest_details=checkpoint.to_json(),
            latest_is_committed=is_committed,
        )
        self._list(checkpoint)

    def mark_committed(self, attempt: int, checkpoint: int) -> None:
        is_latest = pipelines.c.latest_checkpoint == checkpoint
        self.compare_and_set(attempt, is_latest, latest_is_committed=True)

    def swap_backfill_fence(self, expected: BackfillFence | None, new: BackfillFence) -> None:
        """Replace the backfill's fence, unless that has changed since it was read."""
        before = expected and expected.to_json()
        update = pipelines.update().filter_by(id=self._id, owner=self._owner, backfill_fence=before)
        if not self.database.execute(update.values(backfill_fence=new.to_json())):
            raise FencedError

    def checkpoints(self) -> list[Checkpoint]:
        """Return the kept checkpoints, oldest first."""
        rows = self.database.rows(
            checkpoints.select().filter_by(pipeline=self._id).order_by("number")
        )
        return [
            Checkpoint.from_json(row.details, is_pinned=row.is_pinned or bool(row.pinned_for))
            for row in rows
        ]

    def pin(self, number: int, *, is_pinned: bool) -> bool:
        """Pin or unpin a checkpoint. Returns False if no such checkpoint is kept."""
        update = checkpoints.update().filter_by(pipeline=self._id, number=number)
        return bool(self.database.execute(update.values(is_pinned=is_pinned, pinned_for=None)))

    def pin_for_update(self, number: int, version: int) -> bool:
        """Pin a checkpoint until later updates have pinned theirs. False if it is not kept."""
        own = checkpoints.update().filter_by(pipeline=self._id)
        is_old = checkpoints.c.pinned_for <= version - KEPT_UPDATE_PINS
        self.database.execute(own.where(is_old).values(pinned_for=None))
        return bool(self.database.execute(own.filter_by(number=number).values(pinned_for=version)))

    def forget_unless_pinned(self, number: int) -> bool:
        unpinned = checkpoints.delete().filter_by(pipeline=self._id, is_pinned=False)
        return bool(self.database.execute(unpinned.filter_by(number=number, pinned_for=None)))

    def keep_version(self, version: Version) -> None:
        """Store a version that is about to be replaced. Safe to repeat."""
        number = version.settings.version
        values = settings_columns(version.settings) | {"last_checkpoint": version.last_checkpoint}
        if not self._insert_as_owner(versions, number=number, **values):
            update = versions.update().filter_by(pipeline=self._id, number=number)
            if not self.database.execute(update.where(self._is_owner()).values(values)):
                raise SupersededError

    def earlier_versions(self) -> list[Version]:
        rows = self.database.rows(versions.select().filter_by(pipeline=self._id).order_by("number"))
        return [Version(settings_of(row), row.last_checkpoint) for row in rows]

    def ended_runs(self) -> list[Run]:
        rows = self.database.rows(runs.select().filter_by(pipeline=self._id).order_by("number"))
        return [from_json(Run, row.details) for row in rows]

    def append_log(self, entries: Sequence[LogEntry]) -> None:
        # A former owner's troubles do not belong in the pipeline's log.
        if self.database.rows(sa.select(self._is_owner()))[0][0]:
            self.write_log(entries)

    def write_log(self, entries: Sequence[LogEntry]) -> None:
        rows = [
            {"pipeline": self._id, "time": e.time, "level": e.level, "message": storable(e.message)}
            for e in entries
        ]
        self.database.execute(log.insert().values(rows))
        ids = sa.select(log.c.id).filter_by(pipeline=self._id).order_by(log.c.id.desc())
        newest_expired = ids.offset(KEPT_LOG_ENTRIES).limit(1).scalar_subquery()
        self.database.execute(
            log.delete().filter_by(pipeline=self._id).where(log.c.id <= newest_expired)
        )

    def log(self, level: str | None = None, count: int = KEPT_LOG_ENTRIES) -> list[LogEntry]:
        """The newest entries, oldest first."""
        query = log.select().filter_by(pipeline=self._id).order_by(log.c.id.desc()).limit(count)
        rows = self.database.rows(query.filter_by(level=level) if level else query)
        return [LogEntry(row.time, row.level, row.message, row.id) for row in reversed(rows)]

    def _raise_fence(self, is_wanted: Callable[[], bool]) -> int:
        """Take the next attempt number. Of two that race, the one still wanted ends up higher."""
        while True:
            earlier = self.read()
            if earlier.owner != self._owner:
                raise SupersededError
            if not is_wanted():
                raise FencedError
            with contextlib.suppress(FencedError):
                self.compare_and_set(earlier.attempt, attempt=earlier.attempt + 1)
                return earlier.attempt + 1

    def _list(self, checkpoint: Checkpoint) -> None:
        """List a checkpoint as kept, if it is still the latest. Later, its files may be gone."""
        latest = (pipelines.c.id, pipelines.c.latest_checkpoint, pipelines.c.latest_details)
        row = sa.select(*latest, sa.false()).filter_by(
            id=self._id, latest_checkpoint=checkpoint.number
        )
        columns = ["pipeline", "number", "details", "is_pinned"]
        with contextlib.suppress(sa.exc.IntegrityError):
            self.database.execute(checkpoints.insert().from_select(columns, row))

    def _list_run(self, run: Run) -> None:
        if self._insert_as_owner(runs, number=run.id, details=to_json(run)):
            is_old = runs.c.number <= run.id - KEPT_RUNS
            self.database.execute(runs.delete().filter_by(pipeline=self._id).where(is_old))

    def _insert_as_owner(self, table: sa.Table, **values: Any) -> bool:
        """False if the row is there already, or the pipeline is no longer ours."""
        values["pipeline"] = self._id
        row = sa.select(*(sa.cast(value, table.c[name].type) for name, value in values.items()))
        insert = table.insert().from_select(list(values), row.where(self._is_owner()))
        with contextlib.suppress(sa.exc.IntegrityError):
            return bool(self.database.execute(insert.execution_options(preserve_rowcount=True)))
        return False

    def _is_owner(self) -> sa.Exists:
        return sa.select(pipelines.c.id).filter_by(id=self._id, owner=self._owner).exists()

    def compare_and_set(
        self, expected_attempt: int, *conditions: sa.ColumnElement[bool], **values: Any
    ) -> None:
        update = pipelines.update().filter_by(
            id=self._id, attempt=expected_attempt, owner=self._owner
        )
        if not self.database.execute(update.where(*conditions).values(**values)):
            raise FencedError


def find_pipelines(database: Database, name: str | None = None) -> list[StoredPipeline]:
    """Return all pipelines and sets, or the one with a name, whoever owns them.

    An unreadable row is skipped, unless it is asked for by name.
    """
    query = pipelines.select() if name is None else pipelines.select().filter_by(name=name)
    rows = database.rows(query)
    found = []
    for row in rows:
        with contextlib.suppress(UnreadableError) if name is None else contextlib.nullcontext():
            found.append(StoredPipeline.of(row))
    return sorted(found, key=lambda stored: stored.name)
