"""A worker's calls about one workflow, to the controller that ordered its attempt."""

from functools import cached_property
from typing import Any

import grpc
from pydantic import Field

from tailrace.connectors import Options, RetryableError, Runtime, TailraceError
from tailrace.dataflow.network.rpc import bearer
from tailrace.protos.workflow_tables_pb2 import WorkflowCaller
from tailrace.protos.workflow_tables_pb2_grpc import WorkflowTablesStub

_TIMEOUT_SECONDS = 60.0
_LASTING = (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.FAILED_PRECONDITION)


class WorkflowOptions(Options):
    definition: str = Field("", description="For the sink.")
    bounded: bool = Field(False, description="For the source: whether the workflow's input is.")


class Calls:
    def __init__(self, runtime: Runtime, workflow: str) -> None:
        assert runtime.controller is not None
        scope = runtime.scope
        self.caller = WorkflowCaller(pipeline=scope.owner, attempt=scope.attempt, workflow=workflow)
        self._channel = runtime.controller.channel()
        self._stub = WorkflowTablesStub(self._channel)
        self._metadata = [("authorization", bearer(runtime.controller.token))]

    def call(self, method: str, request: Any) -> Any:
        request.caller.CopyFrom(self.caller)
        try:
            return getattr(self._stub, method)(request, _TIMEOUT_SECONDS, self._metadata)
        except grpc.RpcError as error:
            kind = TailraceError if error.code() in _LASTING else RetryableError
            raise kind(f"Workflow {self.caller.workflow}: {error.details()}") from None

    def close(self) -> None:
        self._channel.close()


class Calling:
    """For a source or sink. It connects when it first has something to say."""

    runtime: Runtime
    table: Any

    @cached_property
    def calls(self) -> Calls:
        return Calls(self.runtime, self.table.name)

    def close(self) -> None:
        if "calls" in vars(self):
            self.calls.close()
