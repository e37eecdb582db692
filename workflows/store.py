"""Finding workflows in the metadata database, and taking turns at changing them."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import sqlalchemy as sa

from tailrace.dataflow.errors import NotFoundError
from tailrace.dataflow.text import shorten
from tailrace.workflows.change import Change
from tailrace.workflows.rows import Workflow
from tailrace.workflows.schema import instances, tasks, workflows


class Database(Protocol):
    def connect(self) -> AbstractContextManager[sa.Connection]: ...
    def transaction(self) -> AbstractContextManager[sa.Connection]: ...
    def clock(self) -> sa.ColumnElement[float]: ...


class WorkflowStore:
    def __init__(
        self,
        database: Database,
        pipelines: sa.Subquery,
        on_offer: Callable[[Workflow, Collection[str]], None] = lambda workflow, stages: None,
    ) -> None:
        """`pipelines` gives `id`, `name` and `is_stopped` for those whose workflows are ours."""
        self.database = database
        self.pipelines = pipelines
        self._on_offer = on_offer
        self._rows = sa.select(workflows, database.clock().label("now"))
        self._ours = self._rows.join(self.pipelines, self.pipelines.c.id == workflows.c.pipeline)
        is_stopped, is_named = self.pipelines.c.is_stopped, workflows.c.name == sa.bindparam("name")
        self._named = self._ours.add_columns(is_stopped).where(is_named).order_by(is_stopped)

    def all(self) -> list[tuple[str, Workflow]]:
        """Each with its pipeline's name."""
        query = self._ours.add_columns(self.pipelines.c.name.label("pipeline_name"))
        rows = self.rows(query.order_by(workflows.c.name))
        return [(row.pipeline_name, Workflow.of(row)) for row in rows]

    def named(self, name: str) -> tuple[Workflow, bool]:
        """The workflow, and whether its pipeline is stopped."""
        rows = self.rows(self._named, name=name.lower()) if name.isprintable() else []
        if not rows:
            raise NotFoundError(f"There is no workflow {shorten(name)!r}.")
        return Workflow.of(rows[0]), bool(rows[0].is_stopped)

    def of_pipeline(self, pipeline: str, name: str) -> Workflow | None:
        query = self._rows.where(workflows.c.pipeline == pipeline, workflows.c.name == name.lower())
        return next(map(Workflow.of, self.rows(query)), None)

    @contextlib.contextmanager
    def changing(self, workflow: Workflow) -> Iterator[Change]:
        """The change has the workflow as it is now, and is durable when the block has ended."""
        with self.database.transaction() as connection:
            locked = self._rows.where(workflows.c.id == workflow.id).with_for_update()
            if (row := connection.execute(locked).first()) is None:
                raise NotFoundError(f"The workflow {workflow.definition.name} has been removed.")
            change = Change(connection, Workflow.of(row))
            yield change
            change.finish()
        self._on_offer(change.workflow, change.offered)

    def rows(self, query: sa.Executable, **values: Any) -> Sequence[Any]:
        with self.database.connect() as connection:
            return connection.execute(query, values).all()


def remove_workflows(database: Database, *conditions: sa.ColumnElement[bool]) -> None:
    with database.transaction() as connection:
        chosen = sa.select(workflows.c.id).where(*conditions).with_for_update()
        ids = connection.scalars(chosen).all()
        for column in (tasks.c.workflow, instances.c.workflow, workflows.c.id) if ids else ():
            connection.execute(column.table.delete().where(column.in_(ids)))
