"""The gRPC services that consumers and workers call.

All lasting state is in the database, so any controller can serve a consumer.
"""

import asyncio
import contextlib
import functools
import threading
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import grpc
import sqlalchemy as sa

from tailrace.dataflow.errors import NotFoundError, RetryableError, TailraceError, UsageError
from tailrace.dataflow.network.rpc import is_authorized
from tailrace.dataflow.process.timers import next_tick
from tailrace.protos import stages_pb2, stages_pb2_grpc, workflow_tables_pb2_grpc
from tailrace.protos import workflow_tables_pb2 as pb
from tailrace.workflows import consumer_calls, worker_calls
from tailrace.workflows.store import Database, WorkflowStore
from tailrace.workflows.transaction import Workflow

Result = TypeVar("Result")

# How soon a waiting consumer sees a back-off end, or a task that another controller offered.
_LOOK_SECONDS = 0.2
_IDLE_LOOK_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 30.0
# Few, so that checkpoints and leases always find a connection to the database.
_THREADS = 3
_CODES = (
    (NotFoundError, grpc.StatusCode.NOT_FOUND),
    (UsageError, grpc.StatusCode.INVALID_ARGUMENT),
    (RetryableError, grpc.StatusCode.UNAVAILABLE),
    (TailraceError, grpc.StatusCode.FAILED_PRECONDITION),
)
_SHORTEST_OUTAGE_SECONDS = 2.0
# Time enough for every living consumer to connect again and send a heartbeat.
_OUTAGE_GRACE_SECONDS = 5.0


@dataclass(frozen=True)
class CallerState:
    """What the pipeline's controller knows of the attempt that is calling."""

    writer_count: int = 1
    has_input_ended: bool = False
    """The workflow's input has ended, and all its events have become instances."""
    leaves_parked: bool = False
    """A later run follows, so a parked instance need not hold this one up."""


def _guarded(call: Callable[[Any, Any], Awaitable[Result]]) -> Callable[..., Awaitable[Result]]:
    @functools.wraps(call)
    async def answer(service: "WorkflowService", request: Any, context: Any) -> Result:
        authorization = dict(context.invocation_metadata()).get("authorization")
        if not is_authorized(authorization, service.token):
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "A valid token is required.")
        try:
            return await call(service, request)
        except TailraceError as error:
            code = next(code for kind, code in _CODES if isinstance(error, kind))
            await context.abort(code, str(error))
            raise

    return answer


class WorkflowService:
    """Serves both services on the controller's event loop, with database work on threads."""

    def __init__(
        self,
        database: Database,
        pipelines: sa.Subquery,
        token: str,
        input_of: Callable[[pb.WorkflowCaller], CallerState],
    ) -> None:
        self._outages = _Outages()
        self.store = WorkflowStore(database, pipelines, self._offered, self._outages.is_recent)
        self.token = token
        self._input_of = input_of
        self._loop = asyncio.get_running_loop()
        self._threads = ThreadPoolExecutor(_THREADS, "workflows")
        self._waiting = _WaitingPolls()
        self._read: dict[tuple[str, str], pb.WorkflowPlace] = defaultdict(pb.WorkflowPlace)
        self._is_closed = False
        self._looking = asyncio.create_task(self._look())

    def add_to(self, server: grpc.aio.Server) -> None:
        stages_pb2_grpc.add_StagesServicer_to_server(self, server)
        workflow_tables_pb2_grpc.add_WorkflowTablesServicer_to_server(self, server)

    def close(self) -> None:
        """Stop, and answer the polls that are waiting."""
        self._is_closed = True
        self._looking.cancel()
        self._waiting.wake_all()

    async def run(self, work: Callable[..., Result], *arguments: Any, **named: Any) -> Result:
        call = functools.partial(work, self.store, *arguments, **named)
        try:
            return await self._loop.run_in_executor(self._threads, call)
        except RetryableError:
            self._outages.note()
            raise

    @_guarded
    async def Poll(self, request: stages_pb2.PollRequest) -> stages_pb2.PollResponse:
        deadline = self._loop.time() + min(request.wait_seconds, _LONGEST_WAIT_SECONDS)
        names = (request.workflow.lower(), request.stage.lower())
        while True:
            with self._waiting.register(*names) as wakeup:
                response = await self._lease(request)
                if response.tasks or self._is_closed or not self._loop.time() < deadline:
                    break
                try:
                    async with asyncio.timeout_at(deadline):
                        await wakeup.wait()
                except TimeoutError:
                    break
        if response.tasks:  # There may be more.
            self._waiting.wake_next(*names)
        return response

    @_guarded
    async def Heartbeat(self, request: stages_pb2.HeartbeatRequest) -> stages_pb2.HeartbeatResponse:
        return await self.run(consumer_calls.heartbeat, request)

    @_guarded
    async def Report(self, request: stages_pb2.ReportRequest) -> stages_pb2.ReportResponse:
        return await self.run(consumer_calls.report, request)

    @_guarded
    async def Define(self, request: pb.DefineRequest) -> pb.WorkflowDone:
        await self.run(worker_calls.define, request)
        return pb.WorkflowDone()

    @_guarded
    async def Start(self, request: pb.StartRequest) -> pb.StartResponse:
        return pb.StartResponse(is_started=await self.run(worker_calls.start, request))

    @_guarded
    async def Backlog(self, request: pb.BacklogRequest) -> pb.BacklogResponse:
        caller = request.caller
        read, writer_count = self._read[_key_of(caller)], self._input_of(caller).writer_count
        return await self.run(worker_calls.backlog, request, read, writer_count)

    @_guarded
    async def Read(self, request: pb.ReadRequest) -> pb.ReadResponse:
        known = self._input_of(request.caller)
        self._read[_key_of(request.caller)] = request.after
        return await self.run(
            worker_calls.read,
            request,
            has_input_ended=known.has_input_ended,
            leaves_parked=known.leaves_parked,
        )

    @_guarded
    async def Acknowledge(self, request: pb.ReadRequest) -> pb.WorkflowDone:
        await self.run(worker_calls.acknowledge, request)
        return pb.WorkflowDone()

    @_guarded
    async def Remove(self, request: pb.RemoveRequest) -> pb.WorkflowDone:
        await self.run(worker_calls.remove, request)
        return pb.WorkflowDone()

    async def _lease(self, request: stages_pb2.PollRequest) -> stages_pb2.PollResponse:
        is_over = threading.Event()
        try:
            return await self.run(_poll, request, is_over)
        finally:
            is_over.set()

    def _offered(self, workflow: Workflow, stages: Collection[str]) -> None:
        """Wake a poll for each stage that has gained a task. Thread-safe."""
        name = workflow.definition.name.lower()
        for stage in stages:
            self._loop.call_soon_threadsafe(self._waiting.wake_next, name, stage)

    async def _look(self) -> None:
        """Look for due tasks once for all waiting polls, so that idle consumers cost little."""
        while True:
            await next_tick(_LOOK_SECONDS if self._waiting.stages() else _IDLE_LOOK_SECONDS)
            for name, stages in self._waiting.stages().items():
                with contextlib.suppress(TailraceError):  # Each poll will meet it for itself.
                    stages = await self.run(consumer_calls.look, name, stages)
                for stage in stages:
                    self._waiting.wake_next(name, stage)
            self._outages.tick()


class _Outages:
    """Detects the controller's outages, in which consumers could not renew leases. Thread-safe.

    An outage ends when the process starts or thaws, and when the database answers again.
    """

    def __init__(self) -> None:
        self._ended_at = self._awake_at = time.monotonic()

    def tick(self) -> None:
        """Notice a freeze of this process. Call it several times a second."""
        now = time.monotonic()
        if now > self._awake_at + _SHORTEST_OUTAGE_SECONDS:
            self._ended_at = now
        self._awake_at = now

    def note(self) -> None:
        """Count a transient database error as an outage."""
        self._ended_at = time.monotonic()

    def is_recent(self, asked_at: float) -> bool:
        """Whether an outage has just ended. The caller's query took from `asked_at` until now."""
        self.tick()
        if self._awake_at > asked_at + _SHORTEST_OUTAGE_SECONDS:
            self._ended_at = self._awake_at
        return self._awake_at < self._ended_at + _OUTAGE_GRACE_SECONDS


class _WaitingPolls:
    """The waiting polls, by workflow and stage in lower case. A task wakes one of them."""

    def __init__(self) -> None:
        self._wakeups: dict[tuple[str, str], list[asyncio.Event]] = {}

    @contextlib.contextmanager
    def register(self, workflow: str, stage: str) -> Iterator[asyncio.Event]:
        wakeup, wakeups = asyncio.Event(), self._wakeups.setdefault((workflow, stage), [])
        wakeups.append(wakeup)
        try:
            yield wakeup
        finally:
            wakeups.remove(wakeup)
            if not wakeups:
                del self._wakeups[workflow, stage]

    def stages(self) -> dict[str, list[str]]:
        """The stages that are waited for, by workflow."""
        found: dict[str, list[str]] = {}
        for workflow, stage in self._wakeups:
            found.setdefault(workflow, []).append(stage)
        return found

    def wake_next(self, workflow: str, stage: str) -> None:
        for wakeup in self._wakeups.get((workflow, stage), ()):
            if not wakeup.is_set():
                wakeup.set()
                return

    def wake_all(self) -> None:
        for wakeups in self._wakeups.values():
            for wakeup in wakeups:
                wakeup.set()


def _poll(
    store: WorkflowStore, request: stages_pb2.PollRequest, is_over: threading.Event
) -> stages_pb2.PollResponse:
    """Lease tasks, and release them if the consumer has gone, or each would lose an attempt."""
    response = consumer_calls.poll(store, request)
    if response.tasks and is_over.is_set():
        results = [stages_pb2.Result(lease=task.lease, released=True) for task in response.tasks]
        names = {"workflow": request.workflow, "stage": request.stage}
        consumer_calls.report(store, stages_pb2.ReportRequest(**names, results=results))
    return response


def _key_of(caller: pb.WorkflowCaller) -> tuple[str, str]:
    return caller.pipeline, caller.workflow.lower()
