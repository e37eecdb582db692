"""The state machine of an instance and its tasks. Nothing here does I/O or reads a clock.

A task's readiness is worked out from the definition as it is now, so stages can be added and
reordered under an instance in flight.
"""

import enum
from dataclasses import dataclass, field

from tailrace.workflows.definition import Definition


class State(enum.StrEnum):
    """Where an instance stands."""

    QUEUED = "queued"
    RUNNING = "running"
    PARKED = "parked"
    COMPLETED = "completed"
    """Until a checkpoint covers its row in the workflow's table."""


class TaskStatus(enum.StrEnum):
    """Where a task stands."""

    BLOCKED = "blocked"
    READY = "ready"
    LEASED = "leased"
    DONE = "done"
    PARKED = "parked"


@dataclass
class Task:
    """One instance's work in one stage. Its fields are columns of `workflow_tasks`."""

    step: TaskStatus = TaskStatus.BLOCKED
    due_at: float | None = None
    """When it may be leased: at the end of its back-off, or of the lease that it is under."""
    attempts: int = 0
    failures: int = 0
    """Since a user last retried it."""
    expiries: int = 0
    """How many of its latest failures in a row were expired leases."""
    lease: str | None = None
    consumer: str | None = None
    error: str | None = None

    def is_held_by(self, lease: str, now: float, is_spared: bool) -> bool:
        is_in_time = is_spared or now < (self.due_at or 0)
        return self.step is TaskStatus.LEASED and self.lease == lease and is_in_time


@dataclass
class Instance:
    """One event's way through a workflow's stages."""

    number: int
    state: State
    size: int
    """The bytes of its event and outputs."""
    tasks: dict[str, Task] = field(default_factory=dict)
    """By stage key. One that has never been offered may be missing."""


def refresh(instance: Instance, definition: Definition, now: float) -> None:
    """Bring the tasks in line with each other and with the definition."""
    if instance.state is State.COMPLETED:
        return
    stages, known = definition.stages, instance.tasks
    tasks = instance.tasks = {key: task for key, task in known.items() if key in stages}
    steps = {task.step for task in tasks.values()}
    done = {key for key, task in tasks.items() if task.step is TaskStatus.DONE}
    if len(done) == len(stages):
        instance.state = State.COMPLETED
    elif TaskStatus.PARKED in steps and TaskStatus.LEASED not in steps:
        instance.state = State.PARKED
    elif instance.state is State.PARKED:
        instance.state = State.QUEUED
    may_offer = instance.state is State.RUNNING and TaskStatus.PARKED not in steps
    for key, ancestors in definition.ancestors.items():
        if key in done:
            continue
        if may_offer and ancestors <= done:
            if (task := tasks.setdefault(key, Task())).step is TaskStatus.BLOCKED:
                task.step, task.due_at = TaskStatus.READY, now
        elif key in tasks and (task := tasks[key]).step is TaskStatus.READY:
            task.step, task.due_at = TaskStatus.BLOCKED, None


def lease(task: Task, token: str, consumer: str, until: float) -> None:
    """Give a task to a consumer until a deadline, as its next attempt."""
    task.step, task.due_at, task.lease, task.consumer = TaskStatus.LEASED, until, token, consumer
    task.attempts += 1


def release(task: Task, now: float) -> None:
    """Take back a task that its consumer has not started, at no cost of an attempt."""
    task.step, task.due_at, task.lease, task.consumer = TaskStatus.READY, now, None, None
    task.attempts -= 1


def finish(task: Task) -> None:
    """Mark a task as done. It keeps its lease's token, by which a repeated report is known."""
    task.step, task.due_at, task.error = TaskStatus.DONE, None, None


def fail(task: Task, error: str, definition: Definition, now: float) -> None:
    """Count a failure, and offer the task again after a back-off, or park it."""
    task.failures, task.expiries, task.error = task.failures + 1, 0, error
    if task.failures >= definition.max_attempts:
        task.step, task.due_at = TaskStatus.PARKED, None
    else:
        task.step, task.due_at = TaskStatus.READY, now + definition.backoff(task.failures)


def expire(task: Task, definition: Definition, now: float) -> None:
    """Fail a task whose lease has run out. That was wait enough, so no back-off follows."""
    expiries = task.expiries + 1
    fail(task, f"The lease of consumer {task.consumer} expired.", definition, now)
    task.lease, task.expiries = None, expiries
    if task.step is TaskStatus.READY:
        task.due_at = now


def retry(instance: Instance) -> bool:
    """Unpark an instance's tasks. Returns False if none was parked."""
    parked = [task for task in instance.tasks.values() if task.step is TaskStatus.PARKED]
    for task in parked:
        task.step, task.failures = TaskStatus.BLOCKED, 0
    return bool(parked)
