"""A workflow's row, and one transaction on it: load instances, change them, write what differs."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import sqlalchemy as sa

from tailrace.workflows.definition import Definition, parse_definition
from tailrace.workflows.instances import Instance, State, Task, TaskStatus, refresh
from tailrace.workflows.schema import instances, tasks, workflows

_NUMBERS_AT_A_TIME = 5000
_TASK_FIELDS = tuple(vars(Task()))
_STATUSES = {step.value: step for step in TaskStatus}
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
_NEW_COUNTERS = workflows.update().filter_by(id=sa.bindparam("workflow"))


@dataclass
class Counters:
    """A workflow's counts of instances, and how far its sink's writers have committed.

    The column `ledger` stores it as JSON, so it only ever gains fields, with defaults.
    """

    defining_attempt: int = 0
    writing_attempt: int = 0
    """Once an attempt commits, every parcel of the earlier ones has been started."""
    writers: dict[str, list[int]] = field(default_factory=dict)
    """For each writer of that attempt, its last parcel's number and its count of events."""
    started: int = 0
    completed: int = 0
    cancelled: int = 0
    last_completed_at: float = 0.0
    held: Counter[str] = field(default_factory=Counter)
    """The instances in each state."""
    consumed_at: dict[str, float] = field(default_factory=dict)
    """When a consumer of each stage was last heard from."""

    def to_json(self) -> str:
        return json.dumps(vars(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        values = json.loads(text)
        return cls(**values | {"held": Counter(values["held"])})

    @property
    def unfinished(self) -> int:
        return self.held.total() - self.held[State.COMPLETED]


@dataclass(frozen=True)
class Workflow:
    """A workflow's row, as it was read at the time `now`."""

    id: str
    pipeline: str
    definition: Definition
    counters: Counters
    now: float
    """When the row was read."""
    spares_leases: bool = False
    """True just after an outage. No lease expires then, as consumers could not be heard."""

    @classmethod
    def of(cls, row: Any, spares_leases: bool = False) -> Self:
        definition, counters = parse_definition(row.definition), Counters.from_json(row.ledger)
        return cls(row.id, row.pipeline, definition, counters, row.now, spares_leases)

    def instance_id(self, number: int) -> str:
        return f"{self.id}-{number}"


class Transaction:
    """A unit of work on one workflow, whose row is locked meanwhile."""

    def __init__(self, connection: sa.Connection, workflow: Workflow) -> None:
        self.connection = connection
        self.workflow = workflow
        self.offered: set[str] = set()
        """The stages that have gained a task."""
        self._loaded: dict[int, Instance] = {}
        self._stored: dict[int, Instance] = {}
        self._outputs: dict[tuple[int, str], str] = {}

    def load(self, numbers: Iterable[int]) -> dict[int, Instance]:
        """The instances that exist, in the order given."""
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
                    task = self._stored[number].tasks[stage] = Task(_STATUSES[step], *others)
                    is_final = task.step is TaskStatus.DONE
                    self._loaded[number].tasks[stage] = (
                        task if is_final else Task(task.step, *others)
                    )
        return {number: self._loaded[number] for number in wanted if number in self._loaded}

    def add(self, events: Collection[str]) -> None:
        workflow, counters = self.workflow, self.workflow.counters
        common = {"workflow": workflow.id, "state": State.QUEUED, "started_at": workflow.now}
        rows = [
            common | {"number": n, "place": n, "size": len(event.encode()), "event": event}
            for n, event in enumerate(events, counters.started + 1)
        ]
        _insert_rows(self.connection, instances, rows)
        counters.started += len(rows)
        counters.held[State.QUEUED] += len(rows)

    def keep_output(self, instance: Instance, stage: str, output: str) -> None:
        self._outputs[instance.number, stage] = output
        instance.size += len(output.encode())

    def delete(self, *conditions: sa.ColumnElement[bool]) -> int:
        """Delete the matching instances, which must not be loaded. The caller updates counters."""
        own = (instances.c.workflow == self.workflow.id, *conditions)
        is_theirs = tasks.c.instance.in_(sa.select(instances.c.number).where(*own))
        own_tasks = tasks.delete().filter_by(workflow=self.workflow.id)
        self.connection.execute(own_tasks.where(is_theirs))
        return self.connection.execute(instances.delete().where(*own)).rowcount

    def finish(self) -> None:
        """Write what was changed, and let as many queued instances run as there is room for."""
        self.write()
        workflow, held = self.workflow, self.workflow.counters.held
        definition, own = workflow.definition, {"workflow": workflow.id}
        room = definition.max_parallel - held[State.RUNNING]
        # Any more wait for the next transaction, which a consumer's poll is.
        if (count := min(room, held[State.QUEUED], definition.instances_at_a_time)) > 0:
            first = self.connection.scalars(_FIRST_QUEUED, own | {"count": count}).all()
            for instance in self.load(first).values():
                instance.state = State.RUNNING
            self.write()
        self.connection.execute(_NEW_COUNTERS, own | {"ledger": workflow.counters.to_json()})

    def write(self) -> None:
        """Refresh the loaded instances, write what differs, and unload them."""
        workflow = self.workflow
        changed, new_tasks, changed_tasks = (list[dict[str, Any]]() for _ in range(3))
        for number, instance in self._loaded.items():
            refresh(instance, workflow.definition, workflow.now)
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
                if task.step is TaskStatus.READY:
                    self.offered.add(stage)
        _update_rows(self.connection, instances, changed)
        _update_rows(self.connection, tasks, changed_tasks)
        _insert_rows(self.connection, tasks, new_tasks)
        self._loaded, self._stored, self._outputs = {}, {}, {}

    def _row_of(self, instance: Instance, before: State) -> dict[str, Any]:
        counters = self.workflow.counters
        counters.held[before] -= 1
        counters.held[instance.state] += 1
        place, completed_at = instance.number, None
        if instance.state is State.COMPLETED:
            counters.completed += 1
            # It is the event time of the workflow's table, so it must not go back with the clock.
            counters.last_completed_at = max(counters.last_completed_at, self.workflow.now)
            place, completed_at = counters.completed, counters.last_completed_at
        row = {"workflow": self.workflow.id, "number": instance.number, "state": instance.state}
        return row | {"size": instance.size, "place": place, "completed_at": completed_at}


# On PostgreSQL each batch is one statement. Between the messages of `executemany`, no timeout
# would free the locks of a controller that froze.
_BATCH = "json_populate_recordset(CAST(NULL AS {table}), :rows)"


def _insert_rows(
    connection: sa.Connection, table: sa.Table, rows: Sequence[Mapping[str, Any]]
) -> None:
    if not rows:
        return
    if connection.dialect.name == "sqlite":
        values = ", ".join(f":{name}" for name in rows[0])
        insert = f"INSERT INTO {table} ({', '.join(rows[0])}) VALUES ({values})"
        connection.exec_driver_sql(insert, list(rows))
    else:
        insert = f"INSERT INTO {table} SELECT * FROM {_BATCH.format(table=table)}"
        connection.execute(sa.text(insert), {"rows": json.dumps(rows, ensure_ascii=False)})


def _update_rows(
    connection: sa.Connection, table: sa.Table, rows: Sequence[Mapping[str, Any]]
) -> None:
    """Each row has the whole primary key, and the same other columns."""
    if not rows:
        return
    is_sqlite, keys = connection.dialect.name == "sqlite", table.primary_key.columns.keys()
    given = ":" if is_sqlite else "given."
    changes = ", ".join(f"{name} = {given}{name}" for name in rows[0] if name not in keys)
    match = " AND ".join(f"{table}.{name} = {given}{name}" for name in keys)
    if is_sqlite:
        connection.exec_driver_sql(f"UPDATE {table} SET {changes} WHERE {match}", list(rows))
    else:
        batch = _BATCH.format(table=table)
        update = f"UPDATE {table} SET {changes} FROM {batch} AS given WHERE {match}"
        connection.execute(sa.text(update), {"rows": json.dumps(rows, ensure_ascii=False)})
