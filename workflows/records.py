"""A workflow's own row in the metadata database."""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Self

from tailrace.workflows.definition import Definition, parse_definition
from tailrace.workflows.instances import State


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
