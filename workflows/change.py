"""One transaction on a workflow: load some instances, change them, and write what differs."""

from collections.abc import Collection, Iterable
from typing import Any

import sqlalchemy as sa

from tailrace.workflows.instances import Instance, State, Step, Task, settle
from tailrace.workflows.rows import Workflow, insert_rows, update_rows
from tailrace.workflows.schema import instances, tasks, workflows

_NUMBERS_AT_A_TIME = 5000
_TASK_FIELDS = tuple(vars(Task()))
_STEPS = {step.value: step for step in Step}
_LOADED = (
    sa.select(instances.c.number, instances.c.state, instances.c.size, tasks.c.stage)
    .add_columns(*(tasks.c[name] for name in _TASK_FIELDS))
    .outerjoin(
        tasks, (tasks.c.workflow == instances.c.workflow) & (tasks.c.instance == instances.c.number)
    )
    .where(instances.c.workflow == sa.bindparam("workflow"))
    .where(instances.c.number.in_(sa.bindparam("numbers", expanding=True)))
)
_FIRST_QUEUED = (
    sa.select(instances.c.number)
    .filter_by(workflow=sa.bindparam("workflow"), state=State.QUEUED.value)
    .order_by(instances.c.place)
    .limit(sa.bindparam("count"))
)
_NEW_LEDGER = workflows.update().filter_by(id=sa.bindparam("workflow"))


class Change:
    def __init__(self, connection: sa.Connection, workflow: Workflow) -> None:
        self.connection = connection
        self.workflow = workflow
        self.offered: set[str] = set()
        """The stages that have gained a task."""
        self._loaded: dict[int, Instance] = {}
        self._stored: dict[int, Instance] = {}
        self._outputs: dict[tuple[int, str], str] = {}

    def load(self, numbers: Iterable[int]) -> dict[int, Instance]:
        """Those that exist, in the order given."""
        wanted = list(dict.fromkeys(numbers))
        missing = [number for number in wanted if number not in self._loaded]
        for first in range(0, len(missing), _NUMBERS_AT_A_TIME):
            some = missing[first : first + _NUMBERS_AT_A_TIME]
            rows = self.connection.execute(_LOADED, {"workflow": self.workflow.id, "numbers": some})
            for number, state, size, stage, step, *others in rows:
                if number not in self._loaded:
                    self._loaded[number] = Instance(number, State(state), size)
                    self._stored[number] = Instance(number, State(state), size)
                if stage is not None:
                    task = self._stored[number].tasks[stage] = Task(_STEPS[step], *others)
                    is_final = task.step is Step.DONE
                    self._loaded[number].tasks[stage] = (
                        task if is_final else Task(task.step, *others)
                    )
        return {number: self._loaded[number] for number in wanted if number in self._loaded}

    def add(self, events: Collection[str]) -> None:
        workflow, ledger = self.workflow, self.workflow.ledger
        common = {"workflow": workflow.id, "state": State.QUEUED, "started_at": workflow.now}
        rows = [
            common | {"number": n, "place": n, "size": len(event.encode()), "event": event}
            for n, event in enumerate(events, ledger.started + 1)
        ]
        insert_rows(self.connection, instances, rows)
        ledger.started += len(rows)
        ledger.held[State.QUEUED] += len(rows)

    def keep_output(self, instance: Instance, stage: str, output: str) -> None:
        self._outputs[instance.number, stage] = output
        instance.size += len(output.encode())

    def delete(self, *conditions: sa.ColumnElement[bool]) -> int:
        """The instances that match, none of which may be loaded. The caller mends the ledger."""
        own = (instances.c.workflow == self.workflow.id, *conditions)
        is_theirs = tasks.c.instance.in_(sa.select(instances.c.number).where(*own))
        own_tasks = tasks.delete().filter_by(workflow=self.workflow.id)
        self.connection.execute(own_tasks.where(is_theirs))
        return self.connection.execute(instances.delete().where(*own)).rowcount

    def finish(self) -> None:
        """Write what was changed, and let as many queued instances run as there is room for."""
        self.write()
        workflow, held = self.workflow, self.workflow.ledger.held
        definition, own = workflow.definition, {"workflow": workflow.id}
        room = definition.max_parallel - held[State.RUNNING]
        # Any more wait for the next change, which a consumer's poll is.
        if (count := min(room, held[State.QUEUED], definition.instances_at_a_time)) > 0:
            first = self.connection.scalars(_FIRST_QUEUED, own | {"count": count}).all()
            for instance in self.load(first).values():
                instance.state = State.RUNNING
            self.write()
        self.connection.execute(_NEW_LEDGER, own | {"ledger": workflow.ledger.to_json()})

    def write(self) -> None:
        """Settle the instances that are loaded, and let go of them."""
        workflow = self.workflow
        changed, new_tasks, changed_tasks = (list[dict[str, Any]]() for _ in range(3))
        for number, instance in self._loaded.items():
            settle(instance, workflow.definition, workflow.now)
            stored = self._stored[number]
            if (instance.state, instance.size) != (stored.state, stored.size):
                changed.append(self._row_of(instance, stored.state))
            for stage, task in instance.tasks.items():
                if task is (before := stored.tasks.get(stage)) or task == before:
                    continue
                row = {"workflow": workflow.id, "instance": number, "stage": stage} | vars(task)
                # A task that is done never changes again, so no output is overwritten.
                row["output"] = self._outputs.get((number, stage))
                (changed_tasks if before else new_tasks).append(row)
                if task.step is Step.READY:
                    self.offered.add(stage)
        update_rows(self.connection, instances, changed)
        update_rows(self.connection, tasks, changed_tasks)
        insert_rows(self.connection, tasks, new_tasks)
        self._loaded, self._stored, self._outputs = {}, {}, {}

    def _row_of(self, instance: Instance, before: State) -> dict[str, Any]:
        ledger = self.workflow.ledger
        ledger.held[before] -= 1
        ledger.held[instance.state] += 1
        place, completed_at = instance.number, None
        if instance.state is State.COMPLETED:
            ledger.completed += 1
            # It is the event time of the workflow's table, so it must not go back with the clock.
            ledger.last_completed_at = max(ledger.last_completed_at, self.workflow.now)
            place, completed_at = ledger.completed, ledger.last_completed_at
        row = {"workflow": self.workflow.id, "number": instance.number, "state": instance.state}
        return row | {"size": instance.size, "place": place, "completed_at": completed_at}
