"""Answers consumers' polls, heartbeats and reports. Each call blocks on the database."""

import secrets
from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa
from pydantic_core import from_json

from tailrace.dataflow.errors import NotFoundError, UsageError
from tailrace.dataflow.text import shorten, storable
from tailrace.protos import stages_pb2 as pb
from tailrace.workflows import instances as rules
from tailrace.workflows.instances import Instance, TaskStatus
from tailrace.workflows.limits import BATCH_BYTES, refusal_of_size
from tailrace.workflows.schema import instances, tasks
from tailrace.workflows.store import WorkflowStore
from tailrace.workflows.transaction import Transaction, Workflow

# An idle consumer is noted this often, since each note is a write.
PRESENCE_SECONDS = 2.0

_MOST_TASKS, _MOST_LEASES = 1000, 10_000
_NAME_CHARACTERS, _ERROR_CHARACTERS = 200, 2000
_LOST = "Its lease has expired, or its instance was cancelled."
_IS_DUE = sa.and_(
    tasks.c.workflow == sa.bindparam("workflow"),
    tasks.c.due_at <= sa.bindparam("now"),
    # No step is named "", so that lets expired leases in.
    tasks.c.step != sa.bindparam("spared"),
)
_DUE = (
    sa.select(tasks.c.instance)
    .where(_IS_DUE, tasks.c.stage == sa.bindparam("stage"))
    .order_by(tasks.c.due_at, tasks.c.instance)
    .limit(sa.bindparam("count"))
)
_IS_SUSPECT = tasks.c.expiries >= sa.bindparam("expiries")
_DUE_BESIDE_A_SUSPECT = _DUE.where(~_IS_SUSPECT | (tasks.c.step == TaskStatus.LEASED.value))
_OF_STAGES = tasks.c.stage.in_(sa.bindparam("stages", expanding=True))
_STAGES_DUE = sa.select(tasks.c.stage).where(_IS_DUE, _OF_STAGES).distinct()
_SUSPECTS_HELD = (
    sa.select(tasks.c.instance)
    .filter_by(workflow=sa.bindparam("workflow"), consumer=sa.bindparam("consumer"))
    .where(_OF_STAGES, tasks.c.due_at > sa.bindparam("now"))
    .where(_IS_SUSPECT, tasks.c.step == TaskStatus.LEASED.value)
    .limit(1)
)
_NUMBERS: sa.BindParameter[list[int]] = sa.bindparam("numbers", expanding=True)
_OUTPUTS = sa.select(tasks.c.instance, tasks.c.stage, tasks.c.output).where(
    tasks.c.workflow == sa.bindparam("workflow"), tasks.c.instance.in_(_NUMBERS)
)
_EVENTS = sa.select(instances.c.number, instances.c.event).where(
    instances.c.workflow == sa.bindparam("workflow"), instances.c.number.in_(_NUMBERS)
)


def look(store: WorkflowStore, name: str, stages: list[str]) -> list[str]:
    """Note that these stages have consumers, and say whose polls would now have an answer."""
    workflow, is_stopped = store.named(name)
    known = [stage for stage in stages if stage in workflow.definition.stages]
    seen = workflow.counters.consumed_at
    # Early, so that one write is made for them all before each poll would make its own.
    if any(workflow.now - seen.get(stage, 0) > PRESENCE_SECONDS * 0.75 for stage in known):
        with store.changing(workflow) as transaction:
            for stage in known:
                _note_consumer(transaction, stage)
    due = [] if is_stopped else store.database.rows(_STAGES_DUE, **_due(workflow), stages=known)
    return [*(row.stage for row in due), *set(stages).difference(known)]


def poll(store: WorkflowStore, request: pb.PollRequest) -> pb.PollResponse:
    """Lease to a consumer the tasks of a stage that are due."""
    workflow, is_stopped = store.named(request.workflow)
    stage = _key_of(workflow, request.stage)
    due = _due(workflow)
    has_work = not is_stopped and bool(store.database.rows(_DUE, **due, stage=stage, count=1))
    is_noted = workflow.now - workflow.counters.consumed_at.get(stage, 0) < PRESENCE_SECONDS
    leased: dict[int, pb.Task] = {}
    if has_work or not is_noted:
        with store.changing(workflow) as transaction:
            workflow = _note_consumer(transaction, request.stage)
            leased = _lease(transaction, stage, request) if has_work else {}
    response = pb.PollResponse(lease_seconds=workflow.definition.lease_seconds)
    response.tasks.extend(_with_inputs(store, workflow, stage, leased))
    return response


def heartbeat(store: WorkflowStore, request: pb.HeartbeatRequest) -> pb.HeartbeatResponse:
    """Extend a consumer's leases, and return those that it has lost."""
    lost = []
    with store.changing(store.named(request.workflow)[0]) as transaction:
        workflow, stage = _note_consumer(transaction, request.stage), request.stage.lower()
        for lease, instance in zip(
            request.leases, _holders(transaction, request.leases), strict=True
        ):
            task = instance.tasks.get(stage) if instance else None
            if task and task.is_held_by(lease, workflow.now, workflow.spares_leases):
                task.due_at = workflow.now + workflow.definition.lease_seconds
            else:
                lost.append(lease)
    return pb.HeartbeatResponse(lost=lost)


def report(store: WorkflowStore, request: pb.ReportRequest) -> pb.ReportResponse:
    """Apply a consumer's results to their tasks, and return those that are refused."""
    workflow, response = store.named(request.workflow)[0], pb.ReportResponse()
    # Before the lock is taken, since parsing can be slow.
    problems = [_problem_in(result, request) for result in request.results]
    with store.changing(workflow) as transaction:
        _note_consumer(transaction, stage := request.stage)
        holders = _holders(transaction, [result.lease for result in request.results])
        for result, instance, problem in zip(request.results, holders, problems, strict=True):
            if refusal := _accept(transaction, instance, stage.lower(), result, problem):
                response.refused[result.lease] = refusal
    return response


def _due(workflow: Workflow) -> dict[str, Any]:
    spared = TaskStatus.LEASED.value if workflow.spares_leases else ""
    return {"workflow": workflow.id, "now": workflow.now, "spared": spared}


def _key_of(workflow: Workflow, stage: str) -> str:
    definition = workflow.definition
    if stage.lower() not in definition.stages:
        names = ", ".join(each.name for each in definition.stages.values())
        raise NotFoundError(
            f"The workflow {definition.name} has no stage {shorten(stage)!r}. It has {names}."
        )
    return stage.lower()


def _note_consumer(transaction: Transaction, stage: str) -> Workflow:
    workflow = transaction.workflow
    workflow.counters.consumed_at[_key_of(workflow, stage)] = workflow.now
    return workflow


def _lease(transaction: Transaction, stage: str, request: pb.PollRequest) -> dict[int, pb.Task]:
    """Lease the tasks that are due.

    A suspect is a task whose leases keep expiring. A consumer holds one at most, so that a task
    which kills it gets no other parked.
    """
    workflow, at_once = transaction.workflow, max(request.max_tasks, 1)
    definition, now, find = workflow.definition, workflow.now, transaction.connection.scalars
    consumer = storable(request.consumer[:_NAME_CHARACTERS])
    # A reserve would lose its only attempt with its consumer, unstarted.
    reserve = request.reserve if definition.max_attempts > 1 else 0
    count = min(at_once + reserve, _MOST_TASKS, definition.instances_at_a_time)
    suspect = definition.suspect_expiries
    due = _due(workflow) | {"stage": stage, "count": count, "expiries": suspect}
    found, has_suspect = transaction.load(find(_DUE, due).all()), False
    if any(each.tasks[stage].attempts for each in found.values()):
        held = due | {"consumer": consumer, "stages": list(definition.stages)}
        if has_suspect := bool(find(_SUSPECTS_HELD, held).all()):
            found = transaction.load(find(_DUE_BESIDE_A_SUSPECT, due).all())
    leased: dict[int, pb.Task] = {}
    size = 0
    for number, instance in found.items():
        task = instance.tasks[stage]
        if task.step is TaskStatus.LEASED:
            rules.expire(task, definition, now)
            rules.refresh(instance, definition, now)
        if task.step is not TaskStatus.READY or (has_suspect and task.expiries >= suspect):
            continue
        size += instance.size
        if leased and (size > BATCH_BYTES or (task.attempts and len(leased) >= at_once)):
            break
        has_suspect |= task.expiries >= suspect
        token = f"{number}-{secrets.token_hex(8)}"
        rules.lease(task, token, consumer, now + definition.lease_seconds)
        instance_id = workflow.instance_id(number)
        leased[number] = pb.Task(
            id=f"{instance_id}-{stage}", instance_id=instance_id, attempt=task.attempts, lease=token
        )
    return leased


def _with_inputs(
    store: WorkflowStore, workflow: Workflow, stage: str, leased: dict[int, pb.Task]
) -> Iterable[pb.Task]:
    """Add events and earlier outputs to tasks. One whose instance was just cancelled is dropped."""
    if not leased:
        return []
    definition, chosen = workflow.definition, {"workflow": workflow.id, "numbers": list(leased)}
    if ancestors := definition.ancestors[stage]:
        for number, key, output in store.database.rows(_OUTPUTS, **chosen):
            if key in ancestors and output is not None:
                leased[number].outputs_json[definition.stages[key].name] = output
    for number, event in store.database.rows(_EVENTS, **chosen):
        leased[number].event_json = event
    whole = len(ancestors)
    return [task for task in leased.values() if task.event_json and len(task.outputs_json) == whole]


def _holders(transaction: Transaction, leases: Sequence[str]) -> list[Instance | None]:
    if len(leases) > _MOST_LEASES:
        raise UsageError(f"A call may name up to {_MOST_LEASES:,} leases.")
    prefixes = (lease.partition("-")[0] for lease in leases)
    numbers = [int(p) if p.isdecimal() and len(p) <= 18 else 0 for p in prefixes]
    found = transaction.load(numbers)
    return [found.get(number) for number in numbers]


def _problem_in(result: pb.Result, request: pb.ReportRequest) -> str | None:
    if result.WhichOneof("outcome") is None:
        raise UsageError("Each result needs output_json, error or released.")
    if not result.HasField("output_json"):
        return None
    if refusal := refusal_of_size(request.workflow, request.stage, result.output_json):
        return refusal
    try:
        from_json(result.output_json, allow_inf_nan=False)
    except ValueError as error:
        return f"The output of stage {request.stage} is not JSON: {error}."
    return None


def _accept(
    transaction: Transaction,
    instance: Instance | None,
    stage: str,
    result: pb.Result,
    problem: str | None,
) -> str | None:
    """Apply a consumer's result to its task. Returns the reason, if the result is refused."""
    workflow, task = transaction.workflow, instance.tasks.get(stage) if instance else None
    if instance is None or task is None or task.lease != result.lease:
        return _LOST
    if task.step is not TaskStatus.LEASED:  # A repeat, after an answer was lost.
        is_repeat = (task.step is TaskStatus.DONE) == result.HasField("output_json")
        return problem or (None if is_repeat else "Another result was reported for its lease.")
    if not task.is_held_by(result.lease, workflow.now, workflow.spares_leases):
        return _LOST
    if result.HasField("released"):
        rules.release(task, workflow.now)
    elif problem or result.HasField("error"):
        error = storable((problem or result.error)[:_ERROR_CHARACTERS])
        rules.fail(task, error, workflow.definition, workflow.now)
    else:
        rules.finish(task)
        transaction.keep_output(instance, stage, result.output_json)
    return problem
