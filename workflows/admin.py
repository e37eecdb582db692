"""The API's views of workflows, and its commands on an instance. Each call blocks."""

import json
from datetime import UTC, datetime
from typing import Any, Self

import sqlalchemy as sa
from pydantic import BaseModel, Field

from tailrace.dataflow.errors import ConflictError, NotFoundError
from tailrace.dataflow.text import shorten
from tailrace.workflows import instances as rules
from tailrace.workflows.consumer_calls import PRESENCE_SECONDS
from tailrace.workflows.instances import Instance, State, Task, TaskStatus
from tailrace.workflows.limits import BATCH_BYTES
from tailrace.workflows.schema import instances, tasks
from tailrace.workflows.store import WorkflowStore
from tailrace.workflows.transaction import Transaction, Workflow


class StageView(BaseModel):
    """One stage of a workflow, with its counts of tasks."""

    name: str
    after: list[str]
    has_consumer: bool
    ready: int = Field(description="Tasks that wait for a consumer, or for a back-off.")
    leased: int


class WorkflowView(BaseModel):
    """A workflow's definition, with its counts of instances."""

    name: str
    pipeline: str
    triggers: list[str]
    stages: list[StageView]
    max_parallel: int
    max_backlog: int
    max_attempts: int
    queued: int
    running: int
    parked: int
    started: int = Field(description="Instances in all, like `completed` and `cancelled`.")
    completed: int
    cancelled: int
    waiting_for: str | None


class TaskView(BaseModel):
    """One instance's task in one stage."""

    stage: str
    status: TaskStatus
    attempts: int
    consumer: str | None
    error: str | None


class InstanceView(BaseModel):
    """One instance of a workflow, with its event and tasks."""

    id: str
    number: int
    status: State
    started_at: datetime
    stage: str | None = Field(description="The one that parked it, or else those under way.")
    error: str | None = Field(description="The latest failure of a task that is not done.")
    event: Any
    tasks: list[TaskView]

    @classmethod
    def of(cls, workflow: Workflow, row: Any, instance: Instance) -> Self:
        views = [
            TaskView(stage=stage.name, status=task.step, **vars(task))
            for key, stage in workflow.definition.stages.items()
            if instance.tasks and (task := instance.tasks.get(key, Task()))
        ]
        at = [view for view in views if view.status is TaskStatus.PARKED]
        at = at or [view for view in views if view.status in (TaskStatus.READY, TaskStatus.LEASED)]
        return cls(
            id=workflow.instance_id(row.number),
            number=row.number,
            status=instance.state,
            started_at=datetime.fromtimestamp(row.started_at, UTC),
            stage=", ".join(view.stage for view in at) or None,
            error=next((view.error for view in [*at, *views] if view.error), None),
            event=json.loads(row.event),
            tasks=views,
        )


def list_workflows(store: WorkflowStore) -> list[WorkflowView]:
    """Describe every workflow in the store."""
    return [view_of(store, pipeline, workflow) for pipeline, workflow in store.all()]


def view_of(store: WorkflowStore, pipeline: str, workflow: Workflow) -> WorkflowView:
    """Describe one workflow, with its counts and what it waits for."""
    definition, counters = workflow.definition, workflow.counters
    offered = sa.select(tasks.c.stage, tasks.c.step, sa.func.count()).where(
        tasks.c.workflow == workflow.id,
        tasks.c.stage.in_(definition.stages),
        tasks.c.due_at.is_not(None),
    )
    rows = store.database.rows(offered.group_by(tasks.c.stage, tasks.c.step))
    counts = {(stage, status): count for stage, status, count in rows}
    stages = []
    for key, stage in definition.stages.items():
        leased = counts.get((key, TaskStatus.LEASED), 0)
        # A busy consumer is heard from only by its heartbeats.
        patience = max(2 * PRESENCE_SECONDS, definition.lease_seconds if leased else 0)
        stages.append(
            StageView(
                name=stage.name,
                after=[definition.stages[each].name for each in stage.after],
                has_consumer=workflow.now - counters.consumed_at.get(key, 0) < patience,
                ready=counts.get((key, TaskStatus.READY), 0),
                leased=leased,
            )
        )
    return WorkflowView(
        **definition.model_dump(exclude={"stages"}),
        queued=counters.held[State.QUEUED],
        running=counters.held[State.RUNNING],
        parked=counters.held[State.PARKED],
        started=counters.started,
        completed=counters.completed,
        cancelled=counters.cancelled,
        pipeline=pipeline,
        stages=stages,
        waiting_for=_awaited(workflow, stages),
    )


def list_instances(
    store: WorkflowStore, name: str, state: State | None, after: int, limit: int
) -> tuple[list[InstanceView], bool]:
    """A page of instances, and whether more follow."""
    workflow = store.named(name)[0]
    query = sa.select(instances.c.number, instances.c.size).filter_by(workflow=workflow.id)
    query = query.filter_by(state=state.value) if state else query
    found = store.database.rows(
        query.where(instances.c.number > after).order_by("number").limit(limit + 1)
    )
    numbers, size = [], 0
    for row in found[:limit]:
        numbers.append(row.number)
        if (size := size + row.size) > BATCH_BYTES:
            break
    with store.database.connect() as connection:
        loaded = Transaction(connection, workflow).load(numbers)
    page = instances.select().filter_by(workflow=workflow.id).where(instances.c.number.in_(loaded))
    rows = store.database.rows(page.order_by("number"))
    views = [InstanceView.of(workflow, row, loaded[row.number]) for row in rows]
    if numbers and not views:  # They have all gone meanwhile.
        return list_instances(store, name, state, numbers[-1], limit)
    return views, len(found) > len(numbers)


def retry(store: WorkflowStore, name: str, instance_id: str) -> None:
    """Give a parked instance's failed tasks their attempts again."""
    with store.changing(store.named(name)[0]) as transaction:
        instance = _instance(transaction, instance_id)
        if not rules.retry(instance):
            raise ConflictError(f"The instance {instance_id} is {instance.state}, not parked.")


def cancel(store: WorkflowStore, name: str, instance_id: str) -> None:
    """Delete an instance that has not completed."""
    with store.changing(store.named(name)[0]) as transaction:
        instance = _instance(Transaction(transaction.connection, transaction.workflow), instance_id)
        if instance.state is State.COMPLETED:
            raise ConflictError(f"The instance {instance_id} has completed.")
        transaction.delete(instances.c.number == instance.number)
        transaction.workflow.counters.held[instance.state] -= 1
        transaction.workflow.counters.cancelled += 1


def _instance(transaction: Transaction, instance_id: str) -> Instance:
    workflow, digits = transaction.workflow, instance_id.rpartition("-")[2]
    number = int(digits) if digits.isdecimal() and len(digits) <= 18 else 0
    if workflow.instance_id(number) == instance_id and (found := transaction.load([number])):
        return found[number]
    raise NotFoundError(
        f"The workflow {workflow.definition.name} has no instance {shorten(instance_id)!r}. "
        "One that has completed or was cancelled is not kept."
    )


def _awaited(workflow: Workflow, stages: list[StageView]) -> str | None:
    definition, counters = workflow.definition, workflow.counters
    unserved = [stage for stage in stages if not stage.has_consumer]
    parked, name = counters.held[State.PARKED], definition.name
    if needed := [stage for stage in unserved if stage.ready or stage.leased]:
        unserved = needed
    elif parked:
        return f"a retry or cancel of {parked:,} parked instance{'s' * (parked > 1)} of {name}"
    if unserved:
        names = ", ".join(stage.name for stage in unserved)
        return f"a consumer of stage{'s' * (len(unserved) > 1)} {names} of workflow {name}"
    if 2 * counters.held[State.QUEUED] > definition.max_backlog:
        busiest = max(stages, key=lambda stage: stage.ready + stage.leased)
        return f"stage {busiest.name} of workflow {name} to work off its backlog"
    return None
