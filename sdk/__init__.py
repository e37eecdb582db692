"""Tailrace: streaming SQL with exactly-once results."""

from typing import TYPE_CHECKING

from tailrace.client.stage_task import StageTask
from tailrace.dataflow.errors import (
    ConflictError,
    NotFoundError,
    TailraceError,
    UsageError,
    WaitTimeoutError,
)
from tailrace.udfs.decorators import udaf, udf

if TYPE_CHECKING:
    from tailrace.client.api import Client
    from tailrace.runtime.queries import RowsLeftOutWarning, Stream, query, stream

__all__ = [
    "Client",
    "ConflictError",
    "NotFoundError",
    "RowsLeftOutWarning",
    "StageTask",
    "Stream",
    "TailraceError",
    "UsageError",
    "WaitTimeoutError",
    "query",
    "stream",
    "udaf",
    "udf",
]


def __getattr__(name: str) -> object:
    # Every process imports this package, and few need an HTTP library or the whole engine.
    if name == "Client":
        from tailrace.client.api import Client

        return Client
    if name in ("RowsLeftOutWarning", "Stream", "query", "stream"):
        from tailrace.runtime import queries

        return getattr(queries, name)
    if name == "__version__":
        from importlib.metadata import version

        return version("tailrace")
    raise AttributeError(f"module 'tailrace' has no attribute {name!r}")


def __dir__() -> list[str]:
    """What a notebook completes, with the names that are not imported yet."""
    return sorted({*globals(), *__all__})
