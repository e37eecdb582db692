"""A workflow's own row, and writing many rows at once."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import sqlalchemy as sa

from tailrace.workflows.definition import Definition, parse_definition
from tailrace.workflows.instances import State

Rows = Sequence[Mapping[str, Any]]


@dataclass
class Ledger:
    """Stored as JSON, which only ever gains fields, with defaults."""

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
    id: str
    pipeline: str
    definition: Definition
    ledger: Ledger
    now: float
    """When the row was read."""
    spares_leases: bool = False
    """None expires just after an outage, which consumers could not be heard through."""

    @classmethod
    def of(cls, row: Any, spares_leases: bool = False) -> Self:
        definition, ledger = parse_definition(row.definition), Ledger.from_json(row.ledger)
        return cls(row.id, row.pipeline, definition, ledger, row.now, spares_leases)

    def instance_id(self, number: int) -> str:
        return f"{self.id}-{number}"


# On PostgreSQL each batch is one statement. Between the messages of `executemany`, no timeout
# would free the locks of a controller that froze.
_BATCH = "json_populate_recordset(CAST(NULL AS {table}), :rows)"


def insert_rows(connection: sa.Connection, table: sa.Table, rows: Rows) -> None:
    if not rows:
        return
    if connection.dialect.name == "sqlite":
        values = ", ".join(f":{name}" for name in rows[0])
        insert = f"INSERT INTO {table} ({', '.join(rows[0])}) VALUES ({values})"
        connection.exec_driver_sql(insert, list(rows))
    else:
        insert = f"INSERT INTO {table} SELECT * FROM {_BATCH.format(table=table)}"
        connection.execute(sa.text(insert), {"rows": json.dumps(rows, ensure_ascii=False)})


def update_rows(connection: sa.Connection, table: sa.Table, rows: Rows) -> None:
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
