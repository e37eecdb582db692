"""The gRPC services for consumers and workers. All that lasts is in the database, so any
controller can serve a consumer."""

import asyncio
import contextlib
import functools
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import grpc
import sqlalchemy as sa

from tailrace.dataflow.errors import NotFoundError, RetryableError, TailraceError, UsageError
from tailrace.dataflow.rpc import is_authorized
from tailrace.protos import stages_pb2, stages_pb2_grpc, workflow_tables_pb2_grpc
from tailrace.protos import workflow_tables_pb2 as pb
from tailrace.workflows import feeding, leasing
from tailrace.workflows.rows import Workflow
from tailrace.workflows.store import Database, WorkflowStore

Result = TypeVar("Result")

# How soon a waiting consumer sees a back-off end, or a task that another controller offered.
_LOOK_SECONDS = 0.2
_LONGEST_WAIT_SECONDS = 30.0
# Few, so that checkpoints and leases always find a connection to the database.
_THREADS = 3
_CODES = (
    (NotFoundError, grpc.StatusCode.NOT_FOUND),
    (UsageError, grpc.StatusCode.INVALID_ARGUMENT),
    (RetryableError, grpc.StatusCode.UNAVAILABLE),
    (TailraceError, grpc.StatusCode.FAILED_PRECONDITION),
)


@dataclass(frozen=True)
class Input:
    """What the pipeline's controller knows of the attempt that is calling."""

    writer_count: int = 1
    is_fed: bool = False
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
    def __init__(
        self,
        database: Database,
        pipelines: sa.Subquery,
        token: str,
        input_of: Callable[[pb.WorkflowCaller], Input],
    ) -> None:
        self.store = WorkflowStore(database, pipelines, self._offered)
        self.token = token
        self._input_of = input_of
        self._loop = asyncio.get_running_loop()
        self._threads = ThreadPoolExecutor(_THREADS, "workflows")
        self._bells: WeakValueDictionary[tuple[str, str], asyncio.Event] = WeakValueDictionary()
        self._read: dict[tuple[str, str], pb.WorkflowPlace] = defaultdict(pb.WorkflowPlace)
        self._is_closed = False

    def add_to(self, server: grpc.aio.Server) -> None:
        stages_pb2_grpc.add_StagesServicer_to_server(self, server)
        workflow_tables_pb2_grpc.add_WorkflowTablesServicer_to_server(self, server)

    def close(self) -> None:
        """Answer those who are waiting."""
        self._is_closed = True

    async def run(self, work: Callable[..., Result], *arguments: Any, **named: Any) -> Result:
        call = functools.partial(work, self.store, *arguments, **named)
        return await self._loop.run_in_executor(self._threads, call)

    @_guarded
    async def Poll(self, request: stages_pb2.PollRequest) -> stages_pb2.PollResponse:
        seconds = min(request.wait_seconds, _LONGEST_WAIT_SECONDS)
        deadline, key = (
            self._loop.time() + seconds,
            (request.workflow.lower(), request.stage.lower()),
        )
        while True:
            bell = self._bells.setdefault(key, asyncio.Event())
            response = await self.run(leasing.poll, request)
            if response.tasks or self._is_closed or not self._loop.time() < deadline:
                return response
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(bell.wait(), _LOOK_SECONDS)

    @_guarded
    async def Heartbeat(self, request: stages_pb2.HeartbeatRequest) -> stages_pb2.HeartbeatResponse:
        return await self.run(leasing.heartbeat, request)

    @_guarded
    async def Report(self, request: stages_pb2.ReportRequest) -> stages_pb2.ReportResponse:
        return await self.run(leasing.report, request)

    @_guarded
    async def Define(self, request: pb.DefineRequest) -> pb.WorkflowDone:
        await self.run(feeding.define, request)
        return pb.WorkflowDone()

    @_guarded
    async def Start(self, request: pb.StartRequest) -> pb.StartResponse:
        return pb.StartResponse(is_started=await self.run(feeding.start, request))

    @_guarded
    async def Backlog(self, request: pb.BacklogRequest) -> pb.BacklogResponse:
        caller = request.caller
        read, writer_count = self._read[_key_of(caller)], self._input_of(caller).writer_count
        return await self.run(feeding.backlog, request, read, writer_count)

    @_guarded
    async def Read(self, request: pb.ReadRequest) -> pb.ReadResponse:
        known = self._input_of(request.caller)
        self._read[_key_of(request.caller)] = request.after
        return await self.run(
            feeding.read, request, is_fed=known.is_fed, leaves_parked=known.leaves_parked
        )

    @_guarded
    async def Acknowledge(self, request: pb.ReadRequest) -> pb.WorkflowDone:
        await self.run(feeding.acknowledge, request)
        return pb.WorkflowDone()

    @_guarded
    async def Remove(self, request: pb.RemoveRequest) -> pb.WorkflowDone:
        await self.run(feeding.remove, request)
        return pb.WorkflowDone()

    def _offered(self, workflow: Workflow, stages: Collection[str]) -> None:
        """From the thread that made the change."""
        for stage in stages:
            self._loop.call_soon_threadsafe(self._ring, (workflow.definition.name.lower(), stage))

    def _ring(self, key: tuple[str, str]) -> None:
        if bell := self._bells.pop(key, None):
            bell.set()


def _key_of(caller: pb.WorkflowCaller) -> tuple[str, str]:
    return caller.pipeline, caller.workflow.lower()
