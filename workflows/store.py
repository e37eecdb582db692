"""Finding workflows in the metadata database, and taking turns at changing them."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import sqlalchemy as sa

from tailrace.dataflow.errors import NotFoundError
from tailrace.dataflow.text import shorten
from tailrace.workflows.schema import instances, tasks, workflows
from tailrace.workflows.transaction import Transaction, Workflow


class Database(Protocol):
    """What workflows need of the controller's metadata database."""

    def connect(self) -> AbstractContextManager[sa.Connection]: ...
    def rows(self, query: sa.Executable, **values: Any) -> Sequence[Any]: ...
    def transaction(self) -> AbstractContextManager[sa.Connection]: ...
    def clock(self) -> sa.ColumnElement[float]: ...


class WorkflowStore:
    """The workflows of one controller's pipelines."""

    def __init__(
        self,
        database: Database,
        pipelines: sa.Subquery,
        on_offer: Callable[[Workflow, Collection[str]], None] = lambda workflow, stages: None,
        follows_outage: Callable[[float], bool] = lambda asked_at: False,
    ) -> None:
        """`pipelines` has `id`, `name`, `attempt` and `is_stopped` for those that are ours."""
        self.database = database
        self.pipelines = pipelines
        self._on_offer = on_offer
        self._follows_outage = follows_outage
        self._rows = sa.select(workflows, database.clock().label("now"))
        self._locked = self._rows.filter_by(id=sa.bindparam("id")).with_for_update()
        self._of_pipeline = self._rows.filter_by(
            pipeline=sa.bindparam("pipeline"), name=sa.bindparam("name")
        )
        self._ours = self._rows.join(self.pipelines, self.pipelines.c.id == workflows.c.pipeline)
        is_stopped, is_named = self.pipelines.c.is_stopped, workflows.c.name == sa.bindparam("name")
        self._named = self._ours.add_columns(is_stopped).where(is_named).order_by(is_stopped)

    def all(self) -> list[tuple[str, Workflow]]:
        """Every workflow, with its pipeline's name."""
        query = self._ours.add_columns(self.pipelines.c.name.label("pipeline_name"))
        rows = self.database.rows(query.order_by(workflows.c.name))
        return [(row.pipeline_name, Workflow.of(row)) for row in rows]

    def named(self, name: str) -> tuple[Workflow, bool]:
        """The workflow, and whether its pipeline is stopped."""
        asked_at = time.monotonic()
        rows = self.database.rows(self._named, name=name.lower()) if name.isprintable() else []
        if not rows:
            raise NotFoundError(f"There is no workflow {shorten(name)!r}.")
        return Workflow.of(rows[0], self._follows_outage(asked_at)), bool(rows[0].is_stopped)

    def of_pipeline(self, pipeline: str, name: str) -> Workflow | None:
        rows = self.database.rows(self._of_pipeline, pipeline=pipeline, name=name.lower())
        return next(map(Workflow.of, rows), None)

    @contextlib.contextmanager
    def changing(self, workflow: Workflow) -> Iterator[Transaction]:
        """Lock the workflow and read it again. Changes are durable once the block has ended."""
        asked_at = time.monotonic()
        with self.database.transaction() as connection:
            if (row := connection.execute(self._locked, {"id": workflow.id}).first()) is None:
                raise NotFoundError(f"The workflow {workflow.definition.name} has been removed.")
            transaction = Transaction(connection, Workflow.of(row, self._follows_outage(asked_at)))
            yield transaction
            transaction.finish()
        self._on_offer(transaction.workflow, transaction.offered)


def remove_workflows(database: Database, *conditions: sa.ColumnElement[bool]) -> None:
    """Delete the matching workflows, with all their instances and tasks."""
    with database.transaction() as connection:
        chosen = sa.select(workflows.c.id).where(*conditions).with_for_update()
        ids = connection.scalars(chosen).all()
        for column in (tasks.c.workflow, instances.c.workflow, workflows.c.id) if ids else ():
            connection.execute(column.table.delete().where(column.in_(ids)))
