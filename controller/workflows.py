"""Connects the workflow service to a controller's pipelines."""

import asyncio
import contextlib
from collections.abc import Mapping

import sqlalchemy as sa

from tailrace.controller.driver.driver import Driver
from tailrace.controller.protocol.execution import Execution
from tailrace.controller.protocol.records import Intent
from tailrace.controller.store.database import Database
from tailrace.controller.store.pipelines import find_pipelines
from tailrace.controller.store.schema import pipelines
from tailrace.dataflow.errors import ConflictError, TailraceError
from tailrace.dataflow.process.timers import next_tick
from tailrace.protos.plan_pb2 import Plan
from tailrace.protos.workflow_tables_pb2 import WorkflowCaller
from tailrace.workflows import admin
from tailrace.workflows.definition import workflows_of
from tailrace.workflows.service import CallerState, WorkflowService
from tailrace.workflows.store import WorkflowStore

_LOOK_SECONDS = 0.5


def pipelines_with(**columns: object) -> sa.Subquery:
    """Select the pipelines with these column values, in the shape that a WorkflowStore needs."""
    is_stopped = (pipelines.c.intent == Intent.STOP.value).label("is_stopped")
    shown = pipelines.c["id", "name", "attempt"]
    return sa.select(*shown, is_stopped).filter_by(**columns).subquery()


def check_workflow_names(database: Database, pipeline: str, plan: Plan) -> None:
    """Refuse a workflow whose name another pipeline has: consumers know it by that alone."""
    if not (own := workflows_of(plan)):
        return
    for other in find_pipelines(database):
        shared = own.keys() & workflows_of(other.record.settings.plan).keys()
        if shared and other.is_served and other.name != pipeline:
            raise ConflictError(
                f"The pipeline {other.name} has a workflow named {own[min(shared)].name} already. "
                "Give this one another name."
            )


class WorkflowHost:
    """Runs a controller's workflow service, and tells each pipeline what its workflows wait for."""

    def __init__(
        self, database: Database, token: str, drivers: Mapping[str, Driver], only: str | None
    ) -> None:
        """Serve the workflows of the pipeline with id `only`, or else of all submitted ones."""
        self._drivers = drivers
        served = pipelines_with(is_served=True) if only is None else pipelines_with(id=only)
        self.service = WorkflowService(database, served, token, self._input_of)
        self._watching = asyncio.create_task(self._watch())

    def close(self) -> None:
        self._watching.cancel()
        self.service.close()

    def _input_of(self, caller: WorkflowCaller) -> CallerState:
        driver = self._drivers.get(caller.pipeline)
        running = driver.state.attempt if driver else None
        if not (isinstance(running, Execution) and running.attempt == caller.attempt):
            return CallerState(driver.state.settings.parallelism if driver else 1)
        has_input_ended = caller.workflow.lower() in running.workflows.complete
        return CallerState(len(running.slots), has_input_ended, leaves_parked=running.is_scheduled)

    async def _watch(self) -> None:
        while True:
            await next_tick(_LOOK_SECONDS)
            for driver in list(self._drivers.values()):
                running, awaited = driver.state.attempt, None
                if isinstance(running, Execution) and (names := list(running.workflows.sources)):
                    with contextlib.suppress(TailraceError):  # The pipeline will say so itself.
                        awaited = await self.service.run(_awaited, driver.id, names)
                driver.progress.awaited_by_workflows = awaited


def _awaited(store: WorkflowStore, pipeline: str, names: list[str]) -> str | None:
    found = filter(None, (store.of_pipeline(pipeline, name) for name in names))
    views = (admin.view_of(store, "", workflow) for workflow in found)
    return "; ".join(view.waiting_for for view in views if view.waiting_for) or None
