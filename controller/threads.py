"""Blocking calls that may never return."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from tailrace.dataflow.process.threads import in_own_thread

Result = TypeVar("Result")


async def run_in_own_thread(work: Callable[[], Result]) -> Result:
    """Like asyncio.to_thread, but a call that hangs takes no shared thread and delays no exit."""
    return await asyncio.wrap_future(in_own_thread(work))
