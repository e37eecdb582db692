"""Answers the calls of a workflow's sink and source. Each call blocks on the database.

A worker of an earlier attempt may wake and make any of these calls late, so each is either
harmless then or checks the attempt.
"""

import contextlib
import json
import secrets
from dataclasses import replace
from itertools import accumulate, takewhile
from typing import Any

import sqlalchemy as sa

from tailrace.dataflow.errors import NotFoundError
from tailrace.protos import workflow_tables_pb2 as pb
from tailrace.workflows.definition import parse_definition
from tailrace.workflows.instances import State
from tailrace.workflows.limits import BATCH_BYTES
from tailrace.workflows.schema import instances, tasks, workflows
from tailrace.workflows.store import WorkflowStore, remove_workflows
from tailrace.workflows.transaction import Counters, Transaction, Workflow

_MOST_INSTANCES_READ = 2000


def define(store: WorkflowStore, request: pb.DefineRequest) -> None:
    """Create a workflow or update its definition, unless a later attempt has done so."""
    caller, definition = request.caller, parse_definition(request.definition_json)
    if store.of_pipeline(caller.pipeline, caller.workflow) is None:
        _create(store, caller, request.definition_json)
    workflow = _existing(store, caller)
    with store.changing(workflow) as transaction:
        counters = transaction.workflow.counters
        if caller.attempt < counters.defining_attempt:
            return
        counters.defining_attempt = caller.attempt
        if definition != transaction.workflow.definition:
            _redefine(transaction, request.definition_json)


def start(store: WorkflowStore, request: pb.StartRequest) -> bool:
    """Turn a parcel's events into instances, once. Returns whether that has been done."""
    with store.changing(_existing(store, request.caller)) as transaction:
        counters = transaction.workflow.counters
        last, count = counters.writers.get(request.writer, (0, 0))
        if request.writer_attempt < counters.writing_attempt or request.parcel <= last:
            return True
        if not request.events_json:
            return False
        if request.writer_attempt > counters.writing_attempt:
            counters.writing_attempt, counters.writers = request.writer_attempt, {}
        counters.writers[request.writer] = [request.parcel, count + len(request.events_json)]
        transaction.add(request.events_json)
        return True


def backlog(
    store: WorkflowStore, request: pb.BacklogRequest, read: pb.WorkflowPlace, writer_count: int
) -> pb.BacklogResponse:
    """How many more events a writer may stage.

    Completed instances count until they are read, or a slow sink would not push back.
    """
    if (workflow := store.of_pipeline(request.caller.pipeline, request.caller.workflow)) is None:
        return pb.BacklogResponse()
    definition, counters = workflow.definition, workflow.counters
    unread = min(counters.completed - _place_in(workflow, read), counters.held[State.COMPLETED])
    room = definition.max_parallel + definition.max_backlog - counters.unfinished - max(unread, 0)
    # A little room at a time would cost a checkpoint for every few events.
    share = -(-room // writer_count) if 2 * room >= definition.max_backlog else 0
    started = counters.writers.get(request.writer, (0, 0))[1]
    return pb.BacklogResponse(started=started, share=share, held=counters.held.total())


def read(
    store: WorkflowStore, request: pb.ReadRequest, *, has_input_ended: bool, leaves_parked: bool
) -> pb.ReadResponse:
    """The next page of completed instances.

    `has_input_ended` says that every event had become an instance before this call.
    """
    response = pb.ReadResponse(reached=request.after)
    if (workflow := store.of_pipeline(request.caller.pipeline, request.caller.workflow)) is None:
        return response
    counters, after = workflow.counters, _place_in(workflow, request.after)
    rows = _completed(store, workflow, after, request.max_instances)
    if not rows:
        awaited = counters.unfinished - (counters.held[State.PARKED] if leaves_parked else 0)
        response.has_ended = has_input_ended and not awaited
        return response
    outputs = _outputs(store, workflow, [row.number for row in rows])
    response.instance_ids.extend(workflow.instance_id(row.number) for row in rows)
    response.events_json.extend(row.event for row in rows)
    response.outputs_json.extend(outputs[row.number] for row in rows)
    response.started_us.extend(round(row.started_at * 1e6) for row in rows)
    response.completed_us.extend(round(row.completed_at * 1e6) for row in rows)
    response.reached.CopyFrom(pb.WorkflowPlace(workflow_id=workflow.id, place=rows[-1].place))
    return response


def acknowledge(store: WorkflowStore, request: pb.ReadRequest) -> None:
    """Delete the completed instances that a checkpoint has covered."""
    workflow = store.of_pipeline(request.caller.pipeline, request.caller.workflow)
    if workflow and (place := _place_in(workflow, request.after)):
        with store.changing(workflow) as transaction:
            count = transaction.delete(instances.c.state == "completed", instances.c.place <= place)
            transaction.workflow.counters.held[State.COMPLETED] -= count


def remove(store: WorkflowStore, request: pb.RemoveRequest) -> None:
    """Delete a workflow's instances, or the workflow itself, unless a later attempt defined it."""
    workflow = store.of_pipeline(request.caller.pipeline, request.caller.workflow)
    if workflow is None or request.caller.attempt < workflow.counters.defining_attempt:
        return
    if request.definition:
        remove_workflows(store.database, workflows.c.id == workflow.id)
        return
    with store.changing(workflow) as transaction:
        counters, attempt = transaction.workflow.counters, request.caller.attempt
        if attempt >= counters.defining_attempt:
            transaction.delete()
            counters.held.clear()
            if attempt > counters.writing_attempt:
                counters.writing_attempt, counters.writers = attempt, {}


def _create(store: WorkflowStore, caller: pb.WorkflowCaller, definition_json: str) -> None:
    """Insert the workflow's row, if the caller's attempt is current. Other workers may race."""
    counters = Counters(defining_attempt=caller.attempt, writing_attempt=caller.attempt)
    values = (secrets.token_hex(6), caller.workflow.lower(), definition_json, counters.to_json())
    row = sa.select(store.pipelines.c.id, *map(sa.literal, values))
    row = row.filter_by(id=caller.pipeline, attempt=caller.attempt)
    insert = workflows.insert().from_select(["pipeline", "id", "name", "definition", "ledger"], row)
    with contextlib.suppress(sa.exc.IntegrityError), store.database.connect() as connection:
        connection.execute(insert)


def _existing(store: WorkflowStore, caller: pb.WorkflowCaller) -> Workflow:
    if (workflow := store.of_pipeline(caller.pipeline, caller.workflow)) is None:
        raise NotFoundError(f"The metadata database has no record of workflow {caller.workflow}.")
    return workflow


def _redefine(transaction: Transaction, definition_json: str) -> None:
    """Move the unfinished instances to the new stages. Completed ones keep what they have."""
    workflow = transaction.workflow = replace(
        transaction.workflow, definition=parse_definition(definition_json)
    )
    stages, execute = workflow.definition.stages, transaction.connection.execute
    execute(workflows.update().filter_by(id=workflow.id).values(definition=definition_json))
    unfinished = sa.select(instances.c.number).where(
        instances.c.workflow == workflow.id, instances.c.state != "completed"
    )
    begun = (tasks.c.workflow == workflow.id, tasks.c.instance.in_(unfinished))
    numbers = execute(sa.select(tasks.c.instance).where(*begun).distinct()).scalars().all()
    execute(tasks.delete().where(*begun, tasks.c.stage.not_in(stages)))
    count = workflow.definition.instances_at_a_time
    for first in range(0, len(numbers), count):
        transaction.load(numbers[first : first + count])
        transaction.write()
    seen = workflow.counters.consumed_at
    workflow.counters.consumed_at = {key: time for key, time in seen.items() if key in stages}


def _place_in(workflow: Workflow, place: pb.WorkflowPlace) -> int:
    return int(place.place) if place.workflow_id == workflow.id else 0


def _completed(store: WorkflowStore, workflow: Workflow, after: int, count: int) -> list[Any]:
    if workflow.counters.completed <= after:
        return []
    is_new = (instances.c.state == "completed") & (instances.c.place > after)
    new = sa.select(instances.c.size).filter_by(workflow=workflow.id).where(is_new)
    new = new.order_by(instances.c.place)
    sizes = [row.size for row in store.database.rows(new.limit(min(count, _MOST_INSTANCES_READ)))]
    fitting = len(list(takewhile(lambda total: total <= BATCH_BYTES, accumulate(sizes))))
    return list(store.database.rows(new.with_only_columns(instances).limit(max(fitting, 1))))


def _outputs(store: WorkflowStore, workflow: Workflow, numbers: list[int]) -> dict[int, str]:
    """A JSON object for each instance."""
    stages = workflow.definition.stages
    query = sa.select(tasks.c.instance, tasks.c.stage, tasks.c.output).where(
        tasks.c.workflow == workflow.id, tasks.c.instance.in_(numbers)
    )
    members: dict[int, list[str]] = {number: [] for number in numbers}
    for number, key, output in store.database.rows(query.order_by(tasks.c.instance, tasks.c.stage)):
        name = stages[key].name if key in stages else key
        members[number].append(f"{json.dumps(name, ensure_ascii=False)}:{output}")
    return {number: f"{{{','.join(parts)}}}" for number, parts in members.items()}
