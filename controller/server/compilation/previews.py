"""Running a script for a look at its rows, in a process that can be killed whatever it does."""

import asyncio
import contextlib
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from subprocess import DEVNULL, PIPE

from pydantic import TypeAdapter

from tailrace.controller.server.turns import take_turn
from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.failures import failure_of
from tailrace.dataflow.messages.preview import MAX_BYTES, End, Message, PreviewOrder
from tailrace.dataflow.process.threads import spawn
from tailrace.dataflow.secrets.keyring import TOKEN_VARIABLE
from tailrace.protos.plan_pb2 import Plan

AT_ONCE = 4

_QUEUE_SECONDS = 3.0
_START_SECONDS, _STOP_SECONDS = 40.0, 5.0
# Each idle thread and reserved arena would count against the process's memory.
_FRUGAL = {"OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
_MESSAGE: TypeAdapter[Message] = TypeAdapter(Message)

_turns = asyncio.Semaphore(AT_ONCE)
_running: set[asyncio.Task[None]] = set()


async def start_preview(
    plan: Plan, max_rows: int, seconds: float, unwanted: Callable[[], Awaitable[None]]
) -> AsyncIterator[Message]:
    """Start a preview, which runs until a limit or until `unwanted` returns, read or not.

    Its last message is an End, which comes once its process and files are gone.
    """
    for source in (node.source for node in plan.nodes):
        if harm := source.preview_harm:
            raise UsageError(
                f"The table {source.table.name} cannot be previewed: {harm}. Preview the query "
                "over a file of sample events instead."
            )
    turn = await take_turn(_turns, _QUEUE_SECONDS, f"running {AT_ONCE} previews")
    preview = _Preview(plan, max_rows, seconds)
    spawn(preview.run(unwanted), _running).add_done_callback(lambda _: turn.close())
    return preview.messages()


class _Preview:
    def __init__(self, plan: Plan, max_rows: int, seconds: float) -> None:
        self._plan, self._max_rows, self._seconds = plan, max_rows, seconds
        self._unread: asyncio.Queue[Message] = asyncio.Queue()  # MAX_BYTES bounds it.
        self._has_begun = asyncio.Event()
        self._end: End | None = None

    async def messages(self) -> AsyncIterator[Message]:
        while not isinstance(message := await self._unread.get(), End):
            yield message
        yield message

    async def run(self, unwanted: Callable[[], Awaitable[None]]) -> None:
        end = End(end="failed", error="The server is stopping.")
        try:
            folder = tempfile.mkdtemp(prefix="tailrace-preview-")
            try:
                end = await self._run_in(folder, unwanted)
            finally:
                shutil.rmtree(folder, ignore_errors=True)
        except Exception as error:
            end = End(end="failed", error=failure_of(error).message)
        finally:
            self._unread.put_nowait(end)

    async def _run_in(self, folder: str, unwanted: Callable[[], Awaitable[None]]) -> End:
        environment = {name: os.environ[name] for name in os.environ.keys() - {TOKEN_VARIABLE}}
        process = await asyncio.create_subprocess_exec(
            # -P keeps the user's folder off the import path.
            *(sys.executable, "-P", "-m", "tailrace.runtime.previewer"),
            stdin=PIPE,
            stdout=PIPE,
            stderr=DEVNULL,
            env=environment | _FRUGAL | {"TMPDIR": folder},
            start_new_session=True,
            limit=4 * MAX_BYTES,  # A line's rows are escaped once more.
        )
        assert process.stdin and process.stdout
        order = PreviewOrder(
            plan=self._plan.SerializeToString(),
            max_rows=self._max_rows,
            folder=folder,
            longest_seconds=int(_START_SECONDS + self._seconds + 2 * _STOP_SECONDS),
        )
        process.stdin.write(order.model_dump_json().encode() + b"\n")
        listening = asyncio.create_task(self._listen(process.stdout))
        limits = [asyncio.ensure_future(each) for each in (self._time_is_up(), unwanted())]
        try:
            await asyncio.wait([listening, *limits], return_when=asyncio.FIRST_COMPLETED)
            has_ended_itself = listening.done()
        finally:
            for limit in limits:
                limit.cancel()
            process.stdin.close()
            try:
                await asyncio.wait([listening], timeout=_STOP_SECONDS)
            finally:
                listening.cancel()
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), _STOP_SECONDS)
        if has_ended_itself:
            listening.result()
            return self._end or End(end="failed", error=_crash(process.returncode or 0))
        if not self._has_begun.is_set():
            return End(end="failed", error=f"The preview did not start in {_START_SECONDS:g} s.")
        return self._end or End(end="time_limit")

    async def _listen(self, output: asyncio.StreamReader) -> None:
        while (line := await output.readline()).endswith(b"\n"):
            self._has_begun.set()
            if isinstance(message := _MESSAGE.validate_json(line), End):
                self._end = message
                return
            self._unread.put_nowait(message)

    async def _time_is_up(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._has_begun.wait(), _START_SECONDS)
            await asyncio.sleep(self._seconds)


def _crash(status: int) -> str:
    how = signal.strsignal(-status) if status < 0 else f"status {status}"
    return (
        f"The preview's process ended ({how}). A function may have crashed it or used its memory."
    )
