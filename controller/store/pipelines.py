"""What the metadata database knows of one pipeline."""

from dataclasses import asdict, dataclass
from typing import Any

import sqlalchemy as sa

from tailrace.controller.store.database import Database
from tailrace.controller.store.schema import checkpoints, pipelines
from tailrace.dataflow.errors import TailraceError


@dataclass(frozen=True)
class CheckpointRecord:
    number: int
    url: str | None
    """The checkpoint storage that it is in, or None for the state folder's."""
    lineage: str
    attempt: int


@dataclass(frozen=True)
class PipelineRecord:
    owner: str
    attempt: int
    next_checkpoint: int
    latest: CheckpointRecord | None
    latest_is_committed: bool


class FencedError(TailraceError):
    def __init__(self, name: str) -> None:
        super().__init__(f"Another process has taken over the pipeline {name}.")


def pipeline_names(database: Database) -> list[str]:
    with database.connect() as connection:
        return list(connection.scalars(sa.select(pipelines.c.name).order_by(pipelines.c.name)))


class PipelineStore:
    """Every change to the fence or the latest checkpoint is one compare-and-set."""

    def __init__(self, database: Database, name: str) -> None:
        self.name = name
        self._database = database

    def create(self, owner: str, status: str) -> None:
        self._execute(
            pipelines.insert().values(
                name=self.name,
                owner=owner,
                status=status,
                attempt=0,
                next_checkpoint=0,
                latest_is_committed=False,
            )
        )

    def find(self) -> PipelineRecord | None:
        with self._database.connect() as connection:
            query = pipelines.select().where(pipelines.c.name == self.name)
            row = connection.execute(query).one_or_none()
        if row is None:
            return None
        latest = None
        if row.latest_checkpoint is not None:
            latest = CheckpointRecord(
                row.latest_checkpoint, row.latest_url, row.latest_lineage, row.latest_attempt
            )
        return PipelineRecord(
            row.owner, row.attempt, row.next_checkpoint, latest, row.latest_is_committed
        )

    def save_status(self, status: str, error: str | None) -> None:
        self._execute(self._update().values(status=status, error=error))

    def begin_attempt(self) -> PipelineRecord:
        """Fence off every earlier attempt, and only then read what they completed."""
        earlier = self._read().attempt
        self._compare_and_set(earlier, attempt=earlier + 1)
        record = self._read()
        if record.attempt != earlier + 1:
            raise FencedError(self.name)
        return record

    def take_number(self, attempt: int) -> int:
        number = self._read().next_checkpoint
        self._compare_and_set(attempt, next_checkpoint=number + 1)
        return number

    def mark_complete(self, checkpoint: CheckpointRecord) -> None:
        self._compare_and_set(
            checkpoint.attempt,
            latest_checkpoint=checkpoint.number,
            latest_url=checkpoint.url,
            latest_lineage=checkpoint.lineage,
            latest_attempt=checkpoint.attempt,
            latest_is_committed=False,
        )
        self._execute(checkpoints.insert().values(pipeline=self.name, **asdict(checkpoint)))

    def mark_committed(self, attempt: int, checkpoint: int) -> None:
        is_latest = pipelines.c.latest_checkpoint == checkpoint
        self._compare_and_set(attempt, is_latest, latest_is_committed=True)

    def checkpoints(self) -> list[CheckpointRecord]:
        """Oldest first. A crash at the commit point can leave the latest one out."""
        query = checkpoints.select().where(checkpoints.c.pipeline == self.name)
        with self._database.connect() as connection:
            rows = connection.execute(query.order_by(checkpoints.c.number)).all()
        return [CheckpointRecord(row.number, row.url, row.lineage, row.attempt) for row in rows]

    def forget_checkpoint(self, number: int) -> None:
        self._execute(
            checkpoints.delete().where(
                checkpoints.c.pipeline == self.name, checkpoints.c.number == number
            )
        )

    def _read(self) -> PipelineRecord:
        record = self.find()
        if record is None:
            raise FencedError(self.name)
        return record

    def _update(self) -> sa.Update:
        return pipelines.update().where(pipelines.c.name == self.name)

    def _compare_and_set(
        self, expected_attempt: int, *conditions: sa.ColumnElement[bool], **values: Any
    ) -> None:
        update = self._update().where(pipelines.c.attempt == expected_attempt, *conditions)
        if not self._execute(update.values(**values)):
            raise FencedError(self.name)

    def _execute(self, statement: sa.Executable) -> int:
        with self._database.connect() as connection:
            return connection.execute(statement).rowcount
