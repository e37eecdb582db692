"""Tailrace: streaming SQL with exactly-once results."""

from typing import TYPE_CHECKING

from tailrace.dataflow.errors import (
    ConflictError,
    NotFoundError,
    TailraceError,
    UsageError,
    WaitTimeoutError,
)
from tailrace.decorators import udaf, udf
from tailrace.stage_task import StageTask

if TYPE_CHECKING:
    from tailrace.client import Client

__all__ = [
    "Client",
    "ConflictError",
    "NotFoundError",
    "StageTask",
    "TailraceError",
    "UsageError",
    "WaitTimeoutError",
    "udaf",
    "udf",
]


def __getattr__(name: str) -> object:
    # Every process imports this package, and few need an HTTP library.
    if name == "Client":
        from tailrace.client import Client

        return Client
    raise AttributeError(f"module 'tailrace' has no attribute {name!r}")
