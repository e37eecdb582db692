"""Compiling what is submitted, off the event loop."""

import asyncio
import os
from collections.abc import Mapping

from tailrace.compiler import compile_sql
from tailrace.controller.server.requests import Script
from tailrace.controller.threads import run_in_own_thread
from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.failures import failure_of
from tailrace.protos.plan_pb2 import Plan

# Compiling is Python, and more of it at once would starve the loop that hears heartbeats.
_AT_ONCE = 2
_TIMEOUT_SECONDS = 60.0


class Compiler:
    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def compile(self, script: Script, inferred: Mapping[str, bytes] | None = None) -> Plan:
        try:
            async with self._turns, asyncio.timeout(_TIMEOUT_SECONDS):
                return await run_in_own_thread(lambda: _compile(script, inferred or {}))
        except TimeoutError:
            raise UsageError(
                f"The script did not compile in {_TIMEOUT_SECONDS:.0f} s. If a table's columns "
                "are being inferred from slow storage, declare them."
            ) from None

    async def compile_pipeline(
        self, script: Script, inferred: Mapping[str, bytes] | None = None
    ) -> Plan:
        plan = await self.compile(script, inferred)
        if plan.bare_select:
            raise UsageError(
                "A server has nowhere to print a bare SELECT. INSERT its rows into a table, or "
                "use `tailrace run`."
            )
        return plan


def _compile(script: Script, inferred: Mapping[str, bytes]) -> Plan:
    try:
        return compile_sql(
            script.query,
            filename=script.filename,
            base_folder=script.base_folder or os.getcwd(),
            variables=script.variables,
            udf_files={file.name: file.source for file in script.udfs},
            inferred=lambda: inferred,
        )
    except UsageError:
        raise
    except Exception as error:  # A plugin or a storage library may raise anything.
        raise UsageError(f"Cannot compile the script: {failure_of(error).message}") from error
