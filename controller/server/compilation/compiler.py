"""Compiling what is submitted, in child processes that exit when they are idle.

The compiler needs sqlglot, DuckDB, Arrow and the connectors, which would double a server's memory.
"""

import asyncio
import os
from collections.abc import Mapping
from typing import Any

from tailrace.controller.server.api.requests import Script
from tailrace.dataflow.errors import RetryableError, UsageError
from tailrace.dataflow.process.children import start_child
from tailrace.dataflow.process.threads import in_own_thread, run_in_own_thread
from tailrace.dataflow.secrets import references
from tailrace.protos.plan_pb2 import Plan

_AT_ONCE = 2
_TIMEOUT_SECONDS = 60
_IDLE_SECONDS = 5.0


class Compiler:
    """A server's pool of compiler processes, each of which takes one request at a time."""

    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._idle: dict[_Process, asyncio.TimerHandle] = {}

    def warm_up(self) -> None:
        """Start a process now, for a request that is likely to come soon."""
        self._keep(_Process())

    def close(self) -> None:
        """End the idle processes. A busy one ends when its request is cancelled."""
        for process in list(self._idle):
            self._retire(process)

    async def compile(self, script: Script, earlier: Plan | None = None) -> Plan:
        """Compile a script. It keeps the inferred columns and the choices of an `earlier` plan."""
        plan: Plan = await self._call(
            "compile",
            query=script.query,
            filename=script.filename,
            base_folder=script.base_folder or os.getcwd(),
            variables=script.variables,
            includes=script.includes,
            udf_files={file.name: file.source for file in script.udfs},
            earlier=earlier or Plan(),
        )
        return plan

    async def compile_pipeline(self, script: Script, earlier: Plan | None = None) -> Plan:
        """Compile a script that the server is to run."""
        plan = await self.compile(script, earlier)
        if plan.bare_select:
            raise UsageError(
                "A server has nowhere to print a bare SELECT. INSERT its rows into a table, or "
                "use `tailrace run`."
            )
        return plan

    async def seal(self, script: Script) -> dict[str, Any]:
        """Return the `query`, `variables` and `includes` to store, with their secrets sealed."""
        parts = {"text": script.query, "variables": script.variables, "includes": script.includes}
        return dict(await self._call("seal", **parts))

    async def explain(self, plan: Plan) -> str:
        """Return a plan as `tailrace explain` prints it."""
        return str(await self._call("explain", plan=plan))

    async def describe_nodes(self, plan: Plan) -> dict[str, list[str]]:
        """Return the lines that `tailrace explain` prints for each node, by the node's id."""
        return dict(await self._call("describe_nodes", plan=plan))

    async def _call(self, function: str, **arguments: object) -> Any:
        try:
            async with self._turns, asyncio.timeout(_TIMEOUT_SECONDS):
                process = self._take()
                try:
                    outcome = await run_in_own_thread(process.call, function, arguments)
                except BaseException:
                    process.kill()
                    raise
                self._keep(process)
        except TimeoutError:
            raise UsageError(
                f"The script did not compile in {_TIMEOUT_SECONDS} s. If a table's columns "
                "are being inferred from slow storage, declare them."
            ) from None
        if isinstance(outcome, UsageError):
            raise outcome
        return outcome

    def _take(self) -> "_Process":
        while self._idle:
            process, retirement = self._idle.popitem()  # The latest, so that a spare one retires.
            retirement.cancel()
            if process.is_alive:
                return process
        return _Process()

    def _keep(self, process: "_Process") -> None:
        loop = asyncio.get_running_loop()
        self._idle[process] = loop.call_later(_IDLE_SECONDS, self._retire, process)

    def _retire(self, process: "_Process") -> None:
        self._idle.pop(process).cancel()
        process.kill()


class _Process:
    def __init__(self) -> None:
        self._process, self._connection = start_child(f"{__package__}.compiler_process")
        self._status = in_own_thread(self._process.wait)

    @property
    def is_alive(self) -> bool:
        return not self._status.done()

    def call(self, function: str, arguments: Mapping[str, object]) -> object:
        try:
            self._connection.send((function, arguments, 2 * _TIMEOUT_SECONDS))
            outcome, substitutions = self._connection.recv()
        except (EOFError, ConnectionError):
            status = self._status.result()
            raise RetryableError(f"The compiler's process exited with status {status}.") from None
        references.adopt(substitutions)  # The server's own messages may quote a table's options.
        return outcome

    def kill(self) -> None:
        self._process.kill()
