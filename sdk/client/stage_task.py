"""What a stage's function is given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class StageTask:
    """One task of a workflow stage, as its function receives it."""

    id: str
    """The same on every attempt, and on no other task. Use it as an idempotency key."""
    instance_id: str
    attempt: int
    """From 1."""
    event: dict[str, Any]
    """The row that started the instance."""
    outputs: dict[str, Any]
    """By name, what each stage that this one follows returned."""


StageFunction = Callable[[StageTask], object]
